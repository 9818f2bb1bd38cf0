//! Naming objects in a message of bounded size.

use std::fmt;

use serde_json::Value;

use crate::json::text;

/// How many objects, or fields, are named. The rest are counted.
const NAMED: usize = 10;
/// No further object is named past this, so that the remedy after them is never cut off.
const ENOUGH_BYTES: usize = 800;
const LONGEST_FAULT: usize = 300;

/// Objects that have something wrong with them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Objects {
    /// The namespace and name of the first.
    first: (String, String),
    named: Vec<String>,
    count: usize,
}

impl Objects {
    pub(super) fn add(&mut self, object: &Value, fault: &str) {
        let metadata = &object["metadata"];
        let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
        if self.count == 0 {
            self.first = (namespace.to_owned(), name.to_owned());
        }
        self.count += 1;
        let bytes: usize = self.named.iter().map(String::len).sum();
        if self.named.len() < NAMED && bytes < ENOUGH_BYTES {
            let fault = &fault[..fault.floor_char_boundary(LONGEST_FAULT)];
            self.named.push(match namespace {
                "" => format!("{name} ({fault})"),
                _ => format!("{namespace}/{name} ({fault})"),
            });
        }
    }

    /// The namespace and name of the first, if there are any.
    pub fn first(&self) -> Option<(&str, &str)> {
        (self.count > 0).then_some((&self.first.0, &self.first.1))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

impl fmt::Display for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.named.join("; "))?;
        match self.count - self.named.len() {
            0 => Ok(()),
            more => write!(f, "; and {more} more"),
        }
    }
}

/// The first few of `all`, with commas.
pub(super) fn listed(all: impl IntoIterator<Item = impl ToString>) -> String {
    let mut all = all.into_iter();
    let mut named: Vec<_> = all.by_ref().take(NAMED).map(|one| one.to_string()).collect();
    named.extend(Some(all.count()).filter(|more| *more > 0).map(|more| format!("and {more} more")));
    named.join(", ")
}

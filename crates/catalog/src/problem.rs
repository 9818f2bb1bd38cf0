//! Faults in a catalog that leave the rest of it serving.

use std::fmt;

use olmfleet_model::{ChannelName, PackageName};
use serde::{Deserialize, Serialize};

use crate::limits;

/// A fault in a catalog, where it is, and what it costs.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem {
    /// What is not served because of it.
    pub effect: Effect,
    /// The package at fault, when that is known.
    pub package: Option<PackageName>,
    /// The file, relative to the catalog's root; empty for a catalog without files.
    pub file: String,
    /// What is wrong.
    pub cause: String,
}

/// What a [`Problem`] costs, worst first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    /// The package is not served.
    PackageWithheld,
    /// One channel is not served.
    ChannelWithheld(ChannelName),
    /// Only the faulty part, such as a `skipRange` or a document, is left out.
    Ignored,
}

impl Problem {
    /// A cause quotes the catalog, which may have many faults with the same long text.
    pub(crate) fn new(
        effect: Effect,
        package: Option<PackageName>,
        file: &str,
        cause: &str,
    ) -> Self {
        let cause = cause[..cause.floor_char_boundary(limits::CAUSE_BYTES)].into();
        Self { effect, package, file: file.into(), cause }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.file.is_empty() {
            write!(f, "{}: ", self.file)?;
        }
        match (&self.package, &self.effect) {
            (None, _) => {}
            (Some(package), Effect::Ignored) => write!(f, "package {package}: ")?,
            (Some(package), Effect::PackageWithheld) => {
                write!(f, "package {package} is not served: ")?;
            }
            (Some(package), Effect::ChannelWithheld(channel)) => {
                write!(f, "channel {channel} of package {package} is not served: ")?;
            }
        }
        f.write_str(&self.cause)
    }
}

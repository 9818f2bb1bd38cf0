//! Checking existing objects against a changed schema, in bounded memory.

use std::{collections::BTreeSet, sync::OnceLock};

use serde_json::Value;

use super::schema::{Judge, Verdict, essence};
use crate::json::text;

/// How many objects, and how many fields, a report names. The rest are counted or left out.
const NAMED: usize = 10;

/// The check of every object at one version of a CRD.
pub struct Scan {
    crd: String,
    version: String,
    old: Schema,
    new: Schema,
    rejected: usize,
    named: Vec<Rejected>,
    pruned: BTreeSet<String>,
    unchecked: bool,
}

struct Rejected {
    /// Its namespace and name.
    key: (String, String),
    description: String,
}

/// Compiled when the first object needs it: most CRDs have few objects, and most objects pass.
struct Schema {
    source: Value,
    judge: OnceLock<Judge>,
}

impl Schema {
    fn new(source: Value) -> Self {
        Self { source, judge: OnceLock::new() }
    }

    fn judge(&self, cel: &kube_cel::Validator, object: &Value) -> Verdict {
        self.judge.get_or_init(|| Judge::new(&self.source)).judge(&self.source, cel, object)
    }
}

/// What a finished [`Scan`] found.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Names the objects that only the new schema rejects.
    pub rejection: Option<String>,
    /// The namespace and name of each object that `rejection` names.
    pub culprits: Vec<(String, String)>,
    /// What a person should know, but is no reason to stop.
    pub warnings: Vec<String>,
}

impl Scan {
    /// `None` if the schemas say the same.
    pub(super) fn new(crd: &str, version: &str, old: &Value, new: &Value) -> Option<Self> {
        let (old, new) = (essence(old), essence(new));
        (old != new).then(|| Self {
            crd: crd.to_owned(),
            version: version.to_owned(),
            old: Schema::new(old),
            new: Schema::new(new),
            rejected: 0,
            named: Vec::new(),
            pruned: BTreeSet::new(),
            unchecked: false,
        })
    }

    /// The version in which the objects must be read.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Checks the next page of objects.
    pub fn feed(&mut self, page: &[Value]) {
        let cel = kube_cel::Validator::new();
        for object in page {
            let new = self.new.judge(&cel, object);
            self.unchecked |= new.unchecked;
            if !new.violations.is_empty() || !new.pruned.is_empty() {
                let old = self.old.judge(&cel, object);
                self.record(object, &old, &new);
            }
        }
    }

    /// Only what the old schema did not hold against the object counts.
    fn record(&mut self, object: &Value, old: &Verdict, new: &Verdict) {
        let room = NAMED.saturating_sub(self.pruned.len());
        self.pruned.extend(new.pruned.difference(&old.pruned).take(room).cloned());
        let fresh = new.violations.iter().find(|now| {
            !old.violations.iter().any(|then| then.path == now.path && then.rule == now.rule)
        });
        let Some(violation) = fresh else { return };
        self.rejected += 1;
        if self.named.len() < NAMED {
            let metadata = &object["metadata"];
            let key = (text(&metadata["namespace"]), text(&metadata["name"]));
            let name = match key {
                ("", name) => name.to_owned(),
                (namespace, name) => format!("{namespace}/{name}"),
            };
            let path = if violation.path.is_empty() { "." } else { &violation.path };
            let description = format!("{name} ({path}: {})", violation.message);
            self.named.push(Rejected { key: (key.0.to_owned(), key.1.to_owned()), description });
        }
    }

    /// Words what was found.
    pub fn finish(self) -> Report {
        let subject = format!("{} {}", self.crd, self.version);
        let mut warnings = Vec::new();
        if !self.pruned.is_empty() {
            let fields = Vec::from_iter(self.pruned).join(", ");
            warnings.push(format!(
                "the new schema of {subject} drops fields that existing objects set: {fields}"
            ));
        }
        if self.unchecked {
            warnings.push(format!(
                "existing objects were not checked against every rule in the new schema of \
                 {subject}, as only the API server can evaluate some of them"
            ));
        }
        let (culprits, mut names): (Vec<_>, Vec<_>) =
            self.named.into_iter().map(|named| (named.key, named.description)).unzip();
        if self.rejected > names.len() {
            names.push(format!("and {} more", self.rejected - names.len()));
        }
        let rejection = (self.rejected > 0).then(|| {
            format!(
                "error validating existing CRs against new CRD's schema for {subject}: updated \
                 validation is too restrictive for {}. Edit or delete these objects; this plan then \
                 resumes by itself",
                names.join("; ")
            )
        });
        Report { rejection, culprits, warnings }
    }
}

//! Checking existing objects against changed schemas, in bounded memory.

use std::{collections::BTreeSet, sync::OnceLock};

use olmfleet_catalog::crd::{FieldPath, Shape};
use serde_json::Value;

use super::{
    objects::{Objects, listed},
    schema::{SchemaValidator, ValidationResult},
};
use crate::json::text;

/// How many lost fields of `status` are remembered.
const STATUS_FIELDS: usize = 100;

/// The check of every object, as one version of a CRD shows it.
pub struct Scan {
    crd: String,
    version: String,
    pub(super) prunings: Vec<Pruning>,
    pub(super) validations: Vec<Validation>,
    lost: Objects,
    given_up: Objects,
    lost_status: BTreeSet<FieldPath>,
}

/// A change in which fields are kept.
pub(super) struct Pruning {
    pub before: Shape,
    pub after: Shape,
}

/// A change in which objects are valid.
pub(super) struct Validation {
    /// The version that has the new schema.
    version: String,
    old: Schema,
    new: Schema,
    /// Otherwise the objects stay valid in another version, or a webhook may mend them.
    blocks: bool,
    rejected: Objects,
    unchecked: bool,
}

/// Compiled when the first object needs it: most CRDs have few objects, and most objects pass.
struct Schema {
    source: Value,
    validator: OnceLock<SchemaValidator>,
}

impl Schema {
    fn new(source: Value) -> Self {
        Self { source, validator: OnceLock::new() }
    }

    fn validate(&self, cel: &kube_cel::Validator, object: &Value) -> ValidationResult {
        self.validator.get_or_init(|| SchemaValidator::new(&self.source)).validate(
            &self.source,
            cel,
            object,
        )
    }
}

/// What a finished [`Scan`] found.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ScanResult {
    /// The objects that would lose fields outside `status`, without anyone's consent.
    pub lost: Objects,
    /// Set if the new schema rejects objects that the old one accepts.
    pub rejection: Option<Rejection>,
    /// What a person should know, but is no reason to stop.
    pub warnings: Vec<String>,
}

/// Objects that only the new schema rejects.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "error validating existing CRs against new CRD's schema for {subject}: updated validation is \
     too restrictive for {objects}. Edit or delete these objects; this plan then resumes by itself"
)]
pub struct Rejection {
    subject: String,
    /// The objects, each with a rule that it breaks.
    pub objects: Objects,
}

impl Validation {
    pub fn new(version: &str, old: Value, new: Value, blocks: bool) -> Self {
        let old = Schema::new(old);
        let new = Schema::new(new);
        let rejected = Objects::default();
        Self { version: version.to_owned(), old, new, blocks, rejected, unchecked: false }
    }

    /// Only what the old schema did not hold against the object counts.
    fn check(&mut self, cel: &kube_cel::Validator, object: &Value) {
        let new = self.new.validate(cel, object);
        self.unchecked |= new.unchecked;
        if new.violations.is_empty() {
            return;
        }
        let old = self.old.validate(cel, object);
        let fresh = new.violations.iter().find(|now| {
            !old.violations.iter().any(|then| then.path == now.path && then.rule == now.rule)
        });
        if let Some(violation) = fresh {
            let path = if violation.path.is_empty() { "." } else { &violation.path };
            self.rejected.add(object, &format!("{path}: {}", violation.message));
        }
    }
}

impl Scan {
    /// One that checks nothing yet.
    pub(super) fn new(crd: &str, version: &str) -> Self {
        Self {
            crd: crd.to_owned(),
            version: version.to_owned(),
            prunings: Vec::new(),
            validations: Vec::new(),
            lost: Objects::default(),
            given_up: Objects::default(),
            lost_status: BTreeSet::new(),
        }
    }

    /// The version in which the objects must be read.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Checks the next page of objects. `may_lose` says whether a person has given up the fields of
    /// those in a namespace, which is empty for cluster-scoped ones.
    pub fn feed(&mut self, page: &[Value], may_lose: &dyn Fn(&str) -> bool) {
        let cel = kube_cel::Validator::new();
        for object in page {
            self.validations.iter_mut().for_each(|validation| validation.check(&cel, object));
            let lost = |Pruning { before, after }: &Pruning| before.lost_fields(after, object);
            let (status, data): (BTreeSet<_>, BTreeSet<_>) =
                self.prunings.iter().flat_map(lost).partition(FieldPath::is_status);
            let room = STATUS_FIELDS.saturating_sub(self.lost_status.len());
            self.lost_status.extend(status.into_iter().take(room));
            if data.is_empty() {
                continue;
            }
            let is_given_up = may_lose(text(&object["metadata"]["namespace"]));
            let objects = if is_given_up { &mut self.given_up } else { &mut self.lost };
            objects.add(object, &listed(data));
        }
    }

    /// Words what was found.
    pub fn finish(self) -> ScanResult {
        let Self { crd, validations, lost, given_up, lost_status, .. } = self;
        let mut warnings = Vec::new();
        let mut rejection = None;
        if !given_up.is_empty() {
            warnings.push(format!("by consent, objects of {crd} lose fields: {given_up}"));
        }
        if !lost_status.is_empty() {
            warnings.push(format!("objects of {crd} lose status fields: {}", listed(lost_status)));
        }
        for Validation { version, blocks, rejected, unchecked, .. } in validations {
            let subject = format!("{crd} {version}");
            if unchecked {
                warnings.push(format!(
                    "existing objects were not checked against every rule in the new schema of \
                     {subject}, as only the API server can evaluate some of them"
                ));
            }
            match rejected {
                none if none.is_empty() => {}
                objects if blocks => rejection = Some(Rejection { subject, objects }),
                objects => warnings.push(format!(
                    "as they are, existing objects are not valid as {subject}: {objects}"
                )),
            }
        }
        ScanResult { lost, rejection, warnings }
    }
}

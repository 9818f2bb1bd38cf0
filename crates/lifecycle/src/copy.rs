//! Copied CSVs, which tell a namespace that an operator elsewhere serves it.

use std::time::Duration;

use jiff::Timestamp;
use olm_api::{ClusterServiceVersion, CsvPhase, CsvReason, StringMap};
use olmfleet_model::Targets;
use serde_json::{Value, json};

use crate::{
    hash, json,
    labels::{self, COPIED_FROM, OPERATOR_NAMESPACE, TARGET_NAMESPACES},
};

/// How much of the original a copy holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Detail {
    /// All of it.
    Full,
    /// No icon, long description, examples or install strategy.
    Slim,
}

/// The hash of what an original's copies hold, or none if it is to have none. It does not change
/// from one passing phase to the next.
pub fn content_hash(csv: &ClusterServiceVersion) -> Option<String> {
    let barred = matches!(
        csv.status.reason,
        Some(CsvReason::InterOperatorGroupOwnerConflict | CsvReason::NoTargetNamespaces)
    );
    if barred || csv.status.phase.is_none() || csv.metadata.deletion_timestamp.is_some() {
        return None;
    }
    Some(hash::h62_json(&(body_hash(csv), is_settled(csv).then_some(&csv.status))))
}

/// Changes whenever a copy's metadata or spec must.
pub fn body_hash(csv: &ClusterServiceVersion) -> String {
    let metadata = &csv.metadata;
    hash::h62_json(&(
        &metadata.uid,
        metadata.generation,
        labels(csv),
        annotations(csv, Detail::Full),
    ))
}

/// How long to wait before copying the original as it is now. A phase that usually passes is
/// copied only once it has lasted, and listed targets wait less, since their RBAC needs the copy.
pub fn delay(csv: &ClusterServiceVersion, targets: &Targets, now: Timestamp) -> Option<Duration> {
    let patience = Duration::from_secs(if *targets == Targets::All { 30 } else { 2 });
    let since = csv.status.last_transition_time.as_ref().filter(|_| !is_settled(csv))?;
    let lasted = Duration::try_from(now.duration_since(since.0)).ok()?;
    patience.checked_sub(lasted)
}

fn is_settled(csv: &ClusterServiceVersion) -> bool {
    matches!(csv.status.phase, Some(CsvPhase::Succeeded | CsvPhase::Failed))
}

/// What every copy of one original holds.
#[derive(Debug, PartialEq)]
pub struct Template {
    /// The manifest, without a namespace or a status.
    pub body: Value,
    /// The status.
    pub status: Value,
}

impl Template {
    /// `manifest` is `csv` as the API server holds it, with the fields that our types lack.
    pub fn new(csv: &ClusterServiceVersion, mut manifest: Value, detail: Detail) -> Self {
        let mut spec = json::take(&mut manifest, "spec").unwrap_or_default();
        if detail == Detail::Slim {
            json::take(&mut spec, "icon");
            json::take(&mut spec, "description");
            // The CRD demands that a strategy be named.
            json::set(&mut spec, &["install"], json!({"strategy": csv.spec.install.strategy}));
        }
        let home = labels::namespace(&csv.metadata);
        let message = format!("The operator is running in {home} but is managing this namespace");
        let mut status = json::take(&mut manifest, "status").unwrap_or_default();
        json::set(&mut status, &["reason"], CsvReason::Copied.as_str());
        json::set(&mut status, &["message"], message);
        let body = json!({
            "apiVersion": manifest["apiVersion"],
            "kind": manifest["kind"],
            "metadata": {"name": csv.metadata.name, "labels": labels(csv), "annotations": annotations(csv, detail)},
            "spec": spec,
        });
        Self { body, status }
    }

    /// Whether a copy has the right labels, annotations and spec.
    pub fn body_matches(&self, copy: &Value) -> bool {
        let same = |field| copy.pointer(field) == self.body.pointer(field);
        ["/metadata/labels", "/metadata/annotations", "/spec"].into_iter().all(same)
    }
}

fn labels(csv: &ClusterServiceVersion) -> StringMap {
    let mut labels = csv.metadata.labels.clone().unwrap_or_default();
    labels.retain(|key, _| !key.starts_with("operators.coreos.com/"));
    labels.insert(COPIED_FROM.to_owned(), labels::namespace(&csv.metadata).to_owned());
    labels
}

fn annotations(csv: &ClusterServiceVersion, detail: Detail) -> StringMap {
    let mut annotations = csv.metadata.annotations.clone().unwrap_or_default();
    annotations.remove(TARGET_NAMESPACES);
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    if detail == Detail::Slim {
        annotations.remove("alm-examples");
    }
    annotations.insert(OPERATOR_NAMESPACE.to_owned(), labels::namespace(&csv.metadata).to_owned());
    annotations
}

#[cfg(test)]
mod tests {
    use super::*;

    fn original(phase: &str) -> (ClusterServiceVersion, Value) {
        let manifest = json!({
            "metadata": {
                "name": "op", "namespace": "home", "finalizers": ["f"],
                "labels": {"operators.coreos.com/op.home": "", "kept": "yes"},
                "annotations": {"olm.targetNamespaces": "a", "alm-examples": "[]"},
            },
            "spec": {"description": "long", "future": 1, "install": {"strategy": "deployment", "spec": {}}},
            "status": {"phase": phase, "lastTransitionTime": "1970-01-01T00:00:00Z"},
        });
        (serde_json::from_value(manifest.clone()).unwrap(), manifest)
    }

    #[test]
    fn a_copy_keeps_unknown_fields_and_drops_what_is_the_originals_own() {
        let (csv, manifest) = original("Succeeded");
        let copy = Template::new(&csv, manifest.clone(), Detail::Full);
        assert_eq!(copy.body["spec"], manifest["spec"]);
        assert_eq!(copy.status["reason"], "Copied");
        let metadata = json!({
            "name": "op",
            "labels": {"kept": "yes", "olm.copiedFrom": "home"},
            "annotations": {"alm-examples": "[]", "olm.operatorNamespace": "home"},
        });
        assert_eq!(copy.body["metadata"], metadata);
    }

    #[test]
    fn a_slim_copy_leaves_out_the_bulk() {
        let (csv, manifest) = original("Succeeded");
        let copy = Template::new(&csv, manifest, Detail::Slim).body;
        assert_eq!(copy["spec"], json!({"future": 1, "install": {"strategy": "deployment"}}));
        assert_eq!(copy["metadata"]["annotations"], json!({"olm.operatorNamespace": "home"}));
    }

    #[test]
    fn a_passing_phase_is_copied_once_it_has_lasted() {
        let delay = |phase, second| {
            delay(&original(phase).0, &Targets::All, Timestamp::from_second(second).unwrap())
        };
        assert_eq!(delay("Installing", 10), Some(Duration::from_secs(20)));
        assert_eq!([delay("Installing", 31), delay("Succeeded", 0)], [None, None]);
        assert_eq!(content_hash(&original("Pending").0), content_hash(&original("Installing").0));
    }
}

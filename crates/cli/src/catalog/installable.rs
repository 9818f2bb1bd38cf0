//! What every cluster would refuse of a bundle, found without one.

use std::io;

use olmfleet_catalog::{BlobSink, DiscardBlobs, is_object_name};
use olmfleet_lifecycle::labels::operator_label;
use olmfleet_lifecycle::steps::{CRD, CSV, Step, Target, bundle_steps};
use olmfleet_model::{BundleName, Digest};
use serde_json::Value;

/// A CSV's name is the value of a label on what it owns.
const LONGEST_NAME: usize = 63;
const NAME_RULE: &str = "may have only a-z, 0-9, - and ., with a letter or digit at each end";

/// Keeps nothing, and makes each bundle's steps as the agent would.
pub struct Installable;

impl BlobSink for Installable {
    fn put(&self, blob: &[u8]) -> io::Result<Digest> {
        DiscardBlobs.put(blob)
    }

    fn objection(&self, bundle: &BundleName, manifests: &[Value]) -> Option<String> {
        let bundle = bundle.as_str();
        if !is_object_name(bundle) {
            return Some(format!("its name {NAME_RULE}"));
        }
        if bundle.len() > LONGEST_NAME {
            return Some(format!("its name is longer than {LONGEST_NAME} characters"));
        }
        // The rest is in its image, which is not pulled.
        if !manifests.iter().any(|manifest| manifest["kind"] == CSV.name) {
            return None;
        }
        let namespace = "default";
        let operator_label = &operator_label("package", namespace);
        let target = Target { namespace, bundle, operator_label, replaces: "", properties: "" };
        match bundle_steps(target, manifests.to_vec()) {
            Ok(steps) => steps.iter().find_map(refusal),
            Err(invalid) => Some(invalid.to_string()),
        }
    }
}

/// What the API server would say of the step.
fn refusal(step: &Step) -> Option<String> {
    if step.kind == CRD && step.version != CRD.version {
        let version = CRD.api_version(&step.version);
        return Some(format!("CRD {} is in {version}, which Kubernetes does not serve", step.name));
    }
    // Other kinds, such as roles, allow more.
    let is_strict = step.kind == CRD || step.kind.group.is_empty();
    (is_strict && !is_object_name(&step.name))
        .then(|| format!("the name of {} {:?} {NAME_RULE}", step.kind.name, step.name))
}

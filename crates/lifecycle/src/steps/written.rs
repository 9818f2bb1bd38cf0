//! The steps of a plan that a person wrote.
//!
//! As under OLM, a CSV among them does not wait for the rest, and belongs to no package.

use olm_api::StepResource;
use serde_json::{Value, json};

use super::{
    APPLYING, CSV, InvalidBundle, Kind, PROPERTIES, SUBSCRIPTION, Step, Target, bundle_steps,
    kinds::Owned, stamp_csv,
};
use crate::json::{items, set, take, text};

/// The kind of the object that a step writes.
pub fn kind_of(resource: &StepResource) -> &str {
    if resource.kind == "BundleSecret" { "Secret" } else { &resource.kind }
}

/// The step for a manifest that a plan holds inline, and the CSVs that the manifest names as owners.
pub fn inline(
    namespace: &str,
    written: &olm_api::Step,
    mut manifest: Value,
) -> Result<(Step, Vec<String>), InvalidBundle> {
    let owners = items(&manifest["metadata"]["ownerReferences"]).iter();
    let owners = owners.filter(|owner| owner["kind"] == CSV.name);
    let owners: Vec<_> = owners.map(|owner| text(&owner["name"]).to_owned()).collect();
    // Go's clients leave these out of a typed object, and OLM does not read the group.
    let kind = kind_of(&written.resource);
    set(&mut manifest, &["kind"], kind);
    let given = text(&manifest["apiVersion"]);
    if let Some(kind) = Kind::named(kind).filter(|_| !given.contains('/')) {
        let api_version = kind.api_version(if given.is_empty() { kind.version } else { given });
        set(&mut manifest, &["apiVersion"], api_version);
    }
    let bundle = match written.resolving.as_str() {
        _ if kind == CSV.name => text(&manifest["metadata"]["name"]),
        "" => owners.first().map_or("", String::as_str),
        resolving => resolving,
    };
    let bundle = bundle.to_owned();
    let properties = text(&manifest["metadata"]["annotations"][PROPERTIES]).to_owned();
    let target = Target {
        namespace,
        bundle: &bundle,
        operator_label: "",
        replaces: "",
        properties: &properties,
    };
    let mut step = match kind == SUBSCRIPTION.name {
        true => Step::of_kind(target, SUBSCRIPTION, SUBSCRIPTION.version, manifest, false)?,
        false => Step::new(target, manifest, false)?,
    };
    if step.kind == CSV {
        stamp_csv(target, &mut step.manifest);
        unstamp(&mut step.manifest);
    }
    let may_be_owned = step.kind.owned != Owned::Never && !bundle.is_empty();
    step.owned = may_be_owned && (step.owned || !owners.is_empty());
    step.is_hand_written = true;
    Ok((step, owners))
}

/// The steps of a bundle that a plan refers to.
pub fn unpacked(target: Target, manifests: Vec<Value>) -> Result<Vec<Step>, InvalidBundle> {
    let mut steps = bundle_steps(target, manifests)?;
    unstamp(&mut steps[0].manifest);
    steps.iter_mut().for_each(|step| step.is_hand_written = true);
    Ok(steps)
}

fn unstamp(csv: &mut Value) {
    let annotations = &mut csv["metadata"]["annotations"];
    take(annotations, APPLYING);
    if annotations[PROPERTIES] == "" {
        take(annotations, PROPERTIES);
    }
}

impl Step {
    /// Whether its object gets an owner reference to a CSV, if the step creates it.
    pub fn has_owners(&self) -> bool {
        self.owned && self.kind.namespaced
    }

    /// Names a CSV that exists already as an owner.
    pub fn name_owner(&mut self, csv: &str, uid: &str) {
        let mut owners = items(&self.manifest["metadata"]["ownerReferences"]).to_vec();
        owners.push(json!({
            "apiVersion": CSV.api_version(CSV.version), "kind": CSV.name, "name": csv, "uid": uid,
        }));
        set(&mut self.manifest, &["metadata", "ownerReferences"], owners);
    }

    /// Adds the owners of [`Self::name_owner`] that `object` lacks.
    pub(crate) fn add_named_owners(&self, object: &mut Value) {
        for named in items(&self.manifest["metadata"]["ownerReferences"]) {
            let mut owners = items(&object["metadata"]["ownerReferences"]).to_vec();
            if owners.iter().all(|owner| owner["uid"] != named["uid"]) {
                owners.push(named.clone());
                set(object, &["metadata", "ownerReferences"], owners);
            }
        }
    }
}

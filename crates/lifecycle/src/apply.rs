//! What a step does, given the object that is there.

use serde_json::{Value, json};

use crate::{
    crd_safety::{converts_by_webhook, storage_version},
    hash::fnv,
    inventory::{CREATED, Claims, Origin, is_owned_by_a_csv},
    json::{entries, items, set, take, text},
    labels::{COPIED_FROM, OPERATOR_NAMESPACE, Owner},
    steps::{ALONGSIDE, CRD, CSV, Existing, NEXT_STORAGE, Step},
};

/// The write that a step needs.
#[derive(Debug, Clone, PartialEq)]
pub enum StepWrite {
    /// The object is as it should be.
    Keep,
    /// It does not exist.
    Create(Value),
    /// It is replaced by this, which names the UID and resourceVersion that it was made from.
    Update(Value),
    /// What has its name must be deleted first: it is a copy, or differs in an immutable field.
    Recreate(Value),
}

/// What a step needs to know besides its own object.
#[derive(Clone, Copy)]
pub struct StepInputs<'a> {
    /// The UID of the bundle's CSV, once that exists.
    pub csv_uid: Option<&'a str>,
    /// For a CRD: whether the bundle's CSV brings a conversion webhook for it.
    pub converted: bool,
    /// What the inventories say of the object.
    pub claims: &'a Claims,
    /// Whether an original CSV with this namespace and name exists.
    pub csv_exists: &'a (dyn Fn(&str, &str) -> bool + Sync),
}

impl Step {
    /// The write that takes the object from `live` to what this step wants.
    pub fn change(&self, live: Option<&Value>, inputs: StepInputs) -> StepWrite {
        let Some(live) = live else { return StepWrite::Create(self.fresh(inputs)) };
        if self.must_recreate(live, inputs.claims) {
            return StepWrite::Recreate(self.fresh(inputs));
        }
        if self.kind.existing == Existing::Untouched {
            return StepWrite::Keep;
        }
        let mut wanted =
            if self.is_merged() { inputs.claims.merge(self, live) } else { self.replacing(live) };
        self.link(&mut wanted, inputs.claims.origin(self, live), inputs);
        if self.kind == CRD {
            defer_conversion(&mut wanted, Some(live), inputs.converted);
        }
        if wanted == *live { StepWrite::Keep } else { StepWrite::Update(wanted) }
    }

    fn fresh(&self, inputs: StepInputs) -> Value {
        let mut object = self.manifest.clone();
        self.link(&mut object, Origin::Created, inputs);
        if self.kind == CRD {
            defer_conversion(&mut object, None, inputs.converted);
        }
        object
    }

    /// Gives a binding a name of its own if somebody else's binds another role under the shipped
    /// one. Nothing refers to a binding by name. Returns whether it did.
    pub fn step_aside(&mut self, package: &str, live: &Value, claims: &Claims) -> bool {
        let is_in_the_way = self.binds_another_role(live) && !self.must_recreate(live, claims);
        if is_in_the_way {
            self.take_own_name(package);
        }
        is_in_the_way
    }

    /// Takes the name that [`Self::step_aside`] gives.
    pub fn take_own_name(&mut self, package: &str) {
        let operator = fnv(&format!("{}/{package}", self.namespace));
        self.name = format!("{:.200}-{operator}", self.name);
        set(&mut self.manifest, &["metadata", "name"], self.name.as_str());
    }

    fn binds_another_role(&self, live: &Value) -> bool {
        let differs = |field: &&str| self.manifest["roleRef"][field] != live["roleRef"][field];
        self.is_binding() && ["kind", "name"].iter().any(differs)
    }

    fn must_recreate(&self, live: &Value, claims: &Claims) -> bool {
        match self.kind.name {
            "ClusterServiceVersion" => {
                let home = live["metadata"]["annotations"][OPERATOR_NAMESPACE].as_str();
                live["metadata"]["labels"][COPIED_FROM].is_string()
                    || home.is_some_and(|home| home != self.namespace)
                    || live["status"]["reason"] == "Copied"
            }
            // Projected for a copy of the same CSV, it would be taken back with that copy.
            "Role" | "RoleBinding" if live["metadata"]["labels"][COPIED_FROM].is_string() => true,
            "PriorityClass" if self.manifest["value"] != live["value"] => {
                claims.may_replace(self, live)
            }
            _ => self.binds_another_role(live) && claims.may_replace(self, live),
        }
    }

    /// The manifest, with all that others have added to the metadata of `live`.
    fn replacing(&self, live: &Value) -> Value {
        let mut wanted = self.manifest.clone();
        for (field, value) in entries(live) {
            if matches!(field.as_str(), "metadata" | "status") {
                wanted[field] = value.clone();
            }
        }
        for map in ["labels", "annotations"] {
            for (key, value) in entries(&self.manifest["metadata"][map]) {
                set(&mut wanted, &["metadata", map, key], value.clone());
            }
        }
        wanted
    }

    /// Ties `object` to the bundle's CSV. What was there before must not go with it.
    fn link(&self, object: &mut Value, origin: Origin, inputs: StepInputs) {
        // A hand-written step need not have one.
        if self.bundle.is_empty() {
            return;
        }
        if self.kind == CRD {
            self.note_alongside(object, inputs);
            if origin == Origin::Created && !self.is_hand_written {
                set(object, &["metadata", "annotations", CREATED], "true");
            }
        }
        // An object that other CSVs own would go with the last of them, unless this one does too.
        let is_owned = self.owned && origin == Origin::Created
            || self.kind.namespaced && is_owned_by_a_csv(object);
        if !is_owned {
            return;
        }
        let owner = Owner { kind: CSV.name, namespace: &self.namespace, name: &self.bundle };
        for (key, value) in owner.labels() {
            set(object, &["metadata", "labels", &key], value);
        }
        self.add_named_owners(object);
        let Some(uid) = inputs.csv_uid.filter(|_| self.kind.namespaced) else { return };
        let mut owners = items(&object["metadata"]["ownerReferences"]).to_vec();
        if owners.iter().any(|owner| owner["uid"] == uid) {
            return;
        }
        owners.retain(|owner| owner["kind"] != CSV.name || owner["name"] != self.bundle);
        owners.push(json!({
            "apiVersion": CSV.api_version(CSV.version), "kind": CSV.name, "name": self.bundle,
            "uid": uid, "controller": false, "blockOwnerDeletion": false,
        }));
        set(object, &["metadata", "ownerReferences"], owners);
    }

    fn note_alongside(&self, crd: &mut Value, inputs: StepInputs) {
        if let Some(Value::Object(annotations)) = crd.pointer_mut("/metadata/annotations") {
            annotations.retain(|key, csv| {
                let exists = |(namespace, name)| (inputs.csv_exists)(namespace, name);
                !key.starts_with(ALONGSIDE) || text(csv).split_once('/').is_some_and(exists)
            });
        }
        let csv = format!("{}/{}", self.namespace, self.bundle);
        let key = format!("{ALONGSIDE}{}", fnv(&csv));
        set(crd, &["metadata", "annotations", &key], csv);
    }
}

/// Leaves to the CSV's controller what needs its conversion webhook. A manifest knows neither the
/// Service nor the CA, and names a placeholder. And while objects are stored as they were, the
/// running operator needs no conversion, and a rollback finds no new stored version.
fn defer_conversion(crd: &mut Value, live: Option<&Value>, is_converted: bool) {
    if let Some(annotations) = crd.pointer_mut("/metadata/annotations") {
        take(annotations, NEXT_STORAGE);
    }
    if !is_converted {
        return;
    }
    let working = live.filter(|live| converts_by_webhook(live));
    let conversion = working.map(|live| live["spec"]["conversion"].clone());
    set(crd, &["spec", "conversion"], conversion.unwrap_or(json!({"strategy": "None"})));
    let (Some(stored), Some(next)) = (live.and_then(storage_version), storage_version(crd)) else {
        return;
    };
    let next = next.to_owned();
    let versions = items(&crd["spec"]["versions"]);
    if next != stored && versions.iter().any(|version| version["name"] == stored) {
        let mut versions = versions.to_vec();
        for version in &mut versions {
            let is_stored = version["name"] == stored;
            set(version, &["storage"], is_stored);
        }
        set(crd, &["spec", "versions"], versions);
        set(crd, &["metadata", "annotations", NEXT_STORAGE], next);
    }
}

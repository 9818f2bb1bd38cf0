//! From a wanted object and the live one to the write between them.

use serde_json::{Value, json};

use super::{
    Csv, Kind,
    cluster::{items, label, namespace_of, text},
    drift,
};
use crate::{hash::h62, labels};

/// A label with the hash of what we last asked for. It shows what comparing cannot: that a field
/// is no longer wanted.
pub(super) const WANTED_HASH: &str = "olmfleet.io/wanted-hash";

/// One write.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The object's kind.
    pub kind: Kind,
    /// Its namespace, or `""`.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// What to do with it.
    pub write: Write,
    /// Why.
    pub cause: Cause,
}

/// What to do with an object.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Create it.
    Create(Value),
    /// Apply a JSON merge patch.
    Patch {
        /// The patch.
        patch: Value,
        /// The version of the object that it was worked out from, if that matters.
        resource_version: Option<String>,
    },
    /// Apply a JSON patch, which can change an item of a list.
    Operations(Value),
    /// Delete it and create it again, because an immutable field differs.
    Recreate {
        /// The UID of the one to delete.
        uid: String,
        /// The one to create.
        object: Value,
    },
    /// Delete it.
    Delete {
        /// Its UID.
        uid: String,
    },
}

/// Why an object is written, from the least serious to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// Only labels, owners or leftovers: the operator is not affected, and its phase stays.
    Housekeeping,
    /// It is not what it should be.
    Outdated,
    /// It does not exist.
    Missing,
    /// Its certificate is due for renewal.
    Renewal,
}

impl Change {
    fn of(kind: Kind, object: &Value, write: Write, cause: Cause) -> Self {
        let namespace = text(object, "/metadata/namespace").to_owned();
        Self { kind, namespace, name: text(object, "/metadata/name").to_owned(), write, cause }
    }

    /// Whether it only undoes what somebody else did, and brings nothing that we newly want.
    pub fn undoes_drift(&self) -> bool {
        let Write::Patch { patch, .. } = &self.write else { return false };
        // A webhook's exemption comes and goes with the pods.
        let follows_pods = self.cause == Cause::Housekeeping && !patch["webhooks"].is_null();
        label(patch, WANTED_HASH).is_none() && !follows_pods
    }

    pub(super) fn create(kind: Kind, wanted: Value) -> Self {
        Self::of(kind, &wanted, Write::Create(typed(kind, wanted.clone())), Cause::Missing)
    }

    pub(super) fn recreate(kind: Kind, live: &Value, wanted: Value) -> Self {
        let uid = text(live, "/metadata/uid").to_owned();
        Self::of(kind, live, Write::Recreate { uid, object: typed(kind, wanted) }, Cause::Outdated)
    }

    pub(super) fn delete(kind: Kind, live: &Value) -> Option<Self> {
        let write = Write::Delete { uid: text(live, "/metadata/uid").to_owned() };
        let is_going = !live["metadata"]["deletionTimestamp"].is_null();
        (!is_going).then(|| Self::of(kind, live, write, Cause::Housekeeping))
    }

    /// The patch from `live` to `next`, if they differ.
    pub(super) fn update(kind: Kind, live: &Value, next: &Value) -> Option<Self> {
        let patch = drift::merge_patch(live, next);
        let members = patch.as_object().filter(|members| !members.is_empty())?;
        let only_metadata = members.keys().all(|key| key == "metadata");
        let cause = if only_metadata { Cause::Housekeeping } else { Cause::Outdated };
        let resource_version = live["metadata"]["resourceVersion"].as_str().map(str::to_owned);
        Some(Self::of(kind, live, Write::Patch { patch, resource_version }, cause))
    }

    /// Creates `wanted`, or lets `edit` bring the body of the live object in line with it.
    pub(super) fn ensure(
        kind: Kind,
        live: Option<Value>,
        wanted: Value,
        edit: impl FnOnce(&mut Value, &Value),
    ) -> Option<Self> {
        let Some(live) = live else { return Some(Self::create(kind, wanted)) };
        let immutable = ["roleRef", "type"];
        if immutable.iter().any(|key| !drift::covers(key, &live[key], &wanted[key])) {
            return Some(Self::recreate(kind, &live, wanted));
        }
        let mut next = with_metadata_of(&live, &wanted);
        edit(&mut next, &wanted);
        Self::update(kind, &live, &next)
    }

    /// Like [`Self::ensure`], for a kind whose whole body is ours.
    pub(super) fn ensure_exactly(kind: Kind, live: Option<Value>, wanted: Value) -> Option<Self> {
        Self::ensure(kind, live, wanted, |next, wanted| {
            for (key, body) in wanted.as_object().into_iter().flatten() {
                if key != "metadata" && !drift::covers(key, &next[key], body) {
                    next[key] = body.clone();
                }
            }
        })
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { kind, name, .. } = self;
        match self.cause {
            Cause::Missing if *kind == Kind::Deployment => {
                write!(f, "missing deployment with name={name}")
            }
            Cause::Missing => write!(f, "{kind} {name} is missing"),
            Cause::Renewal => write!(f, "the certificate in {kind} {name} is due for renewal"),
            _ => write!(f, "{kind} {name} is not as the ClusterServiceVersion describes it"),
        }
    }
}

pub(super) fn typed(kind: Kind, mut object: Value) -> Value {
    let kind = kind.resource();
    object["apiVersion"] = kind.api_version(kind.version).into();
    object["kind"] = kind.name.into();
    object
}

/// `live` with the labels, annotations and owner of `wanted`. Owners of other kinds stay.
pub(super) fn with_metadata_of(live: &Value, wanted: &Value) -> Value {
    let mut next = live.clone();
    for map in ["labels", "annotations"] {
        for (key, value) in wanted["metadata"][map].as_object().into_iter().flatten() {
            next["metadata"][map][key] = value.clone();
        }
    }
    if let Some(owner) = wanted["metadata"]["ownerReferences"].get(0) {
        let mut owners = items(&live["metadata"]["ownerReferences"]).to_vec();
        owners.retain(|other| other["kind"] != owner["kind"] || other["uid"] == owner["uid"]);
        if !owners.iter().any(|other| other["uid"] == owner["uid"]) {
            owners.push(owner.clone());
        }
        next["metadata"]["ownerReferences"] = owners.into();
    }
    next
}

/// Metadata for an object that the garbage collector removes with `csv`.
pub(super) fn dependent(csv: &Csv, name: &str) -> Value {
    let mut inherited = csv.metadata.labels.clone().unwrap_or_default();
    inherited.retain(|key, _| key.starts_with(labels::OPERATOR_PREFIX));
    inherited.insert(labels::MANAGED.to_owned(), "true".to_owned());
    json!({
        "name": name,
        "namespace": namespace_of(csv),
        "labels": inherited,
        "ownerReferences": [labels::owner_reference::<Csv>(&csv.metadata)],
    })
}

/// Adds the owner labels of `csv`, by which its finalizer finds an object.
pub(super) fn labelled(csv: &Csv, mut metadata: Value) -> Value {
    for (key, value) in labels::Owner::new::<Csv>(&csv.metadata).labels() {
        metadata["labels"][key] = value.into();
    }
    metadata
}

/// The namespace and name of the CSV that an object's owner labels name.
pub(super) fn owner_of(object: &Value) -> Option<(&str, &str)> {
    let is_csv = label(object, labels::OWNER_KIND) == Some("ClusterServiceVersion");
    label(object, labels::OWNER_NAMESPACE).zip(label(object, labels::OWNER)).filter(|_| is_csv)
}

/// A hash that fits a label.
pub(super) fn hash(value: &Value) -> String {
    h62(value.to_string())
}

//! What replacing a CustomResourceDefinition does to the fields of its objects.

mod shape;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use olmfleet_model::json::{items, text};
use serde_json::Value;
pub use shape::{FieldPath, Shape};

/// The versions of a CRD, from a bundle or from a cluster.
#[derive(Clone, Debug)]
pub struct Crd {
    /// Its name.
    pub name: String,
    /// Its versions, in its own order.
    pub versions: Vec<CrdVersion>,
    /// Whether a webhook converts between them. Otherwise only the `apiVersion` changes.
    pub converts_by_webhook: bool,
}

/// One version of a CRD.
#[derive(Clone, Debug)]
pub struct CrdVersion {
    /// Its name.
    pub name: String,
    /// Whether clients can use it.
    pub served: bool,
    /// Whether objects are written at it.
    pub storage: bool,
    /// Whether objects may be stored at it: it is, or has been, the storage version.
    pub stored: bool,
    /// The fields that it keeps.
    pub shape: Shape,
}

/// Two schemas that the same objects meet, before and after a change.
#[derive(Clone, Copy)]
pub struct Transition<'a> {
    /// The version in which the objects can be read today.
    pub read_as: &'a CrdVersion,
    /// What keeps their fields today.
    pub before: &'a CrdVersion,
    /// What would have to keep them.
    pub after: &'a CrdVersion,
}

impl Crd {
    /// Reads a manifest, with its status if it has one.
    pub fn of(crd: &Value) -> Self {
        let spec = &crd["spec"];
        let prunes = spec["preserveUnknownFields"] != true;
        let version = |version: &Value| {
            let storage = version["storage"] == true;
            let schema = if prunes { &version["schema"]["openAPIV3Schema"] } else { &Value::Null };
            CrdVersion {
                name: text(&version["name"]).to_owned(),
                served: version["served"] == true,
                storage,
                stored: storage
                    || items(&crd["status"]["storedVersions"]).contains(&version["name"]),
                shape: Shape::of_version(schema),
            }
        };
        Self {
            name: text(&crd["metadata"]["name"]).to_owned(),
            versions: items(&spec["versions"]).iter().map(version).collect(),
            converts_by_webhook: spec["conversion"]["strategy"] == "Webhook",
        }
    }

    /// The version of that name.
    pub fn version(&self, name: &str) -> Option<&CrdVersion> {
        self.versions.iter().find(|version| version.name == name)
    }

    /// The versions that clients can use.
    pub fn served(&self) -> impl Iterator<Item = &CrdVersion> {
        self.versions.iter().filter(|version| version.served)
    }

    /// Whether clients can use the version of that name.
    pub fn serves(&self, name: &str) -> bool {
        self.served().any(|version| version.name == name)
    }

    /// The version in which to read objects: the storage version if it is served.
    pub fn preferred(&self) -> Option<&CrdVersion> {
        self.served().find(|version| version.storage).or_else(|| self.served().next())
    }

    fn prefers(&self, name: &str) -> bool {
        self.preferred().is_some_and(|version| version.name == name)
    }

    /// Every way in which today's objects would meet a schema of `new`.
    pub fn transitions<'a>(&'a self, new: &'a Self) -> Vec<Transition<'a>> {
        // An object is pruned by the schema of the version that it is stored at, served or not.
        let same_version = self.versions.iter().filter_map(|before| {
            let after = new.version(&before.name).filter(|after| before.stored || after.served)?;
            let stand_in = self.preferred().filter(|_| before.storage && !self.converts_by_webhook);
            let read_as = if before.served { before } else { stand_in? };
            Some(Transition { read_as, before, after })
        });
        // Unconverted, it is also pruned by each version that it is written through or to.
        let takes_new_role = |after: &&CrdVersion| {
            let was = self.version(&after.name).filter(|_| !self.converts_by_webhook);
            (after.storage && !was.is_some_and(|was| was.storage))
                || (after.served && !was.is_some_and(|was| was.served))
                || (new.prefers(&after.name) && !self.prefers(&after.name))
        };
        let sources = self.served().filter(|before| before.stored || self.prefers(&before.name));
        let other_version = sources.filter(|_| !new.converts_by_webhook).flat_map(|before| {
            let others = new.versions.iter().filter(|after| after.name != before.name);
            others.filter(takes_new_role).map(|after| Transition { read_as: before, before, after })
        });
        same_version.chain(other_version).collect()
    }

    /// The fields outside `status` that an object would lose to `new`, if it set them.
    pub fn dropped_fields(&self, new: &Self) -> BTreeSet<FieldPath> {
        let dropped = |Transition { before, after, .. }| before.shape.dropped_fields(&after.shape);
        let all = self.transitions(new).into_iter().flat_map(dropped);
        all.filter(|field| !field.is_status()).collect()
    }

    /// Whether this serves every version that `other` serves, each with all its fields.
    pub fn covers(&self, other: &Self) -> bool {
        other.served().all(|theirs| {
            let ours = self.version(&theirs.name).filter(|ours| ours.served);
            ours.is_some_and(|ours| theirs.shape.dropped_fields(&ours.shape).is_empty())
        })
    }
}

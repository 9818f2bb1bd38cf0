//! What each installed bundle has written to the cluster.
//!
//! ```text
//! a plan lists its objects ─► writes them ─► notes their UIDs
//!                                                  │ its CSV is replaced or uninstalled
//!                       what no other inventory lists is deleted, or taken back field by field
//! ```
//!
//! There is one inventory per CSV. During an upgrade the old and the new one share objects just as
//! two installations do, so the old version keeps its rights until it has gone. Inventories are
//! cluster-scoped because they decide deletions: no role in a namespace reaches them.

mod adoption;
mod claims;
mod disposal;
mod installations;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use k8s_openapi::{ClusterResourceScope, Resource, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use adoption::{Candidate, Evidence, candidates, listed_in_plans};
pub(crate) use claims::is_owned_by_a_csv;
pub use claims::{CREATED, Claims};
pub use disposal::{Disposal, Holders, Next, Presence, Retained, Unlisted};
pub use installations::Installations;

pub use crate::fields::Fields;
use crate::{hash::fnv, steps::Kind};

/// Label on an inventory: the namespace of its CSV.
pub const NAMESPACE: &str = "olmfleet.io/namespace";

/// `inventories.olmfleet.io`. Its top-level field `manifests` holds the bundle, and is read only
/// when something is to be written from it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Inventory {
    /// Its name is [`name`] of its CSV.
    pub metadata: ObjectMeta,
    /// The record.
    pub spec: InventorySpec,
}

impl Resource for Inventory {
    const API_VERSION: &str = "olmfleet.io/v1";
    const GROUP: &str = "olmfleet.io";
    const KIND: &str = "Inventory";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "inventories";
    type Scope = ClusterResourceScope;
}

/// The objects of one bundle in one namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InventorySpec {
    /// Where the bundle is installed.
    pub namespace: String,
    /// The bundle's package.
    pub package: String,
    /// The name of the bundle, and of its CSV.
    pub csv: String,
    /// How far the installation has come.
    pub phase: Phase,
    /// Whether the bundle may hold more: it was installed without an inventory, and neither its
    /// catalog nor a plan says what it held.
    pub partial: bool,
    /// Every object but the CSV and its Subscription.
    pub objects: Vec<Entry>,
}

/// How far an installation has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// A plan is about to write the objects, so nobody else may delete them.
    Applying,
    /// The objects were written.
    #[default]
    Installed,
    /// The objects are to go once the CSV has.
    Uninstalling,
}

/// One object of an installation. A namespaced one is in the installation's namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Its kind.
    pub kind: &'static Kind,
    /// The API version that it is written at.
    pub version: String,
    /// Its name.
    pub name: String,
    /// Absent until the object has been seen to exist.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// Whether it may ever be deleted.
    pub origin: Origin,
    /// Whether it is a role or a binding made from the CSV's permissions, which nobody shares.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub generated: bool,
    /// What the bundle sets in it.
    #[serde(default, skip_serializing_if = "Fields::is_empty")]
    pub fields: Fields,
    /// Those of `fields` that somebody else had set first. They are never taken back.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub found: BTreeSet<String>,
}

/// Who made an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// This installation did, or another that it shares the object with or took over from.
    Created,
    /// It was there before, or nothing shows that it was not.
    Found,
}

/// The name of the inventory of a CSV. A namespace holds no dot, so no two CSVs share one.
pub fn name(namespace: &str, csv: &str) -> String {
    match format!("{namespace}.{csv}") {
        name if name.len() <= 253 => name,
        _ => format!("{namespace}.{}", fnv(csv)),
    }
}

impl InventorySpec {
    /// Its entry for an object, which is in `namespace` if it is in any.
    pub fn entry(&self, kind: &Kind, namespace: &str, name: &str) -> Option<&Entry> {
        if kind.namespaced && namespace != self.namespace {
            return None;
        }
        self.objects.iter().find(|entry| entry.name == name && entry.kind == kind)
    }

    /// Adds an entry, in place of one for the same object.
    pub fn insert(&mut self, entry: Entry) {
        let is_same = |known: &&mut Entry| known.name == entry.name && known.kind == entry.kind;
        match self.objects.iter_mut().find(is_same) {
            Some(known) => *known = entry,
            None => self.objects.push(entry),
        }
    }

    /// Whether both are versions of one operator in one namespace.
    pub fn is_same_operator(&self, other: &Self) -> bool {
        self.namespace == other.namespace && self.package == other.package
    }

    /// The object to create, or as a merge patch, the change to one `resource_version`.
    pub fn manifest(&self, resource_version: Option<&str>) -> Value {
        json!({
            "apiVersion": Inventory::API_VERSION,
            "kind": Inventory::KIND,
            "metadata": {
                "name": name(&self.namespace, &self.csv),
                "resourceVersion": resource_version,
                "labels": {NAMESPACE: self.namespace},
            },
            "spec": self,
        })
    }
}

impl std::fmt::Display for InventorySpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.csv)
    }
}

/// The CustomResourceDefinition of [`Inventory`].
pub fn crd() -> Value {
    open_crd::<Inventory>(&[("Namespace", "namespace"), ("Package", "package"), ("Phase", "phase")])
}

/// The CRD of a cluster-scoped record, with the heading and the field of each column. Its schema is
/// open, so that an agent can record more than the one that installed the CRD knew of.
pub fn open_crd<K: Resource>(columns: &[(&str, &str)]) -> Value {
    let columns = Vec::from_iter(columns.iter().map(
        |(name, field)| json!({"name": name, "type": "string", "jsonPath": format!(".spec.{field}")}),
    ));
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{}", K::URL_PATH_SEGMENT, K::GROUP)},
        "spec": {
            "group": K::GROUP,
            "scope": "Cluster",
            "names": {"kind": K::KIND, "plural": K::URL_PATH_SEGMENT},
            "versions": [{
                "name": K::VERSION,
                "served": true,
                "storage": true,
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": open},
            }],
        },
    })
}

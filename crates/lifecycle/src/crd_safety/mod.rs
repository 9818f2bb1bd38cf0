//! Whether a CustomResourceDefinition can be replaced without harming the objects stored under it.
//!
//! [`Replacement::review`] compares the two definitions. What it cannot decide from them alone it
//! returns as [`Scan`]s, which the caller feeds with the existing objects, a page at a time.

mod migration;
mod objects;
mod scan;
mod schema;
mod sharing;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use migration::{MigrationReview, review_migration};
pub use objects::Objects;
use olmfleet_catalog::crd::{Crd, Transition};
use scan::{Pruning, Validation};
pub use scan::{Rejection, Scan, ScanResult};
use schema::essence;
use serde_json::Value;
pub use sharing::{Consent, Keeper, User, may_lose};

use crate::json::{items, text};

/// The outcome of comparing a CRD in the cluster with the one that would replace it.
pub struct Review {
    /// Set when the replacement would leave stored objects unreadable.
    pub data_loss: Option<DataLoss>,
    /// One per version whose objects would meet another schema.
    pub scans: Vec<Scan>,
}

/// Objects may be stored at versions that the new CRD no longer defines.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "risk of data loss updating {crd}: new CRD removes version {} that is listed as a stored \
     version. {}",
    .versions.join(", "),
    self.remedy()
)]
pub struct DataLoss {
    crd: String,
    versions: Vec<String>,
    /// The version that the cluster writes today.
    storage: String,
}

impl DataLoss {
    fn remedy(&self) -> String {
        let Self { crd, storage, .. } = self;
        let migrate = format!("`olmfleet migrate-storage {crd}`; this plan then resumes by itself");
        if self.versions.contains(storage) {
            format!(
                "Objects are still written as {storage}: first install a release that keeps \
                 {storage} but stores a newer version, then run {migrate}"
            )
        } else {
            format!("Run {migrate}")
        }
    }
}

/// A CRD in the cluster and the one that would replace it. Both are `apiextensions.k8s.io/v1`.
pub struct Replacement<'a> {
    /// The one in the cluster.
    pub live: Crd,
    /// The one of the bundle.
    pub new: Crd,
    live_manifest: &'a Value,
    new_manifest: &'a Value,
}

impl<'a> Replacement<'a> {
    /// `live` has its status. `converted` says that the CSV of `new` brings a conversion webhook.
    pub fn new(live: &'a Value, new: &'a Value, converted: bool) -> Self {
        let mut next = Crd::of(new);
        next.converts_by_webhook |= converted;
        Self { live: Crd::of(live), new: next, live_manifest: live, new_manifest: new }
    }

    /// Compares the two.
    pub fn review(&self) -> Review {
        Review { data_loss: data_loss(self.live_manifest, self.new_manifest), scans: self.scans() }
    }

    fn scans(&self) -> Vec<Scan> {
        let Self { live, new, .. } = self;
        let shares_a_version = live.served().any(|version| new.serves(&version.name));
        let mut scans = BTreeMap::new();
        for Transition { read_as, before, after } in live.transitions(new) {
            let scan =
                scans.entry(&read_as.name).or_insert_with(|| Scan::new(&live.name, &read_as.name));
            if before.shape != after.shape {
                let (before, after) = (before.shape.clone(), after.shape.clone());
                scan.prunings.push(Pruning { before, after });
            }
            let old = essence(schema_of(self.live_manifest, &before.name));
            let next = essence(schema_of(self.new_manifest, &after.name));
            if before.served && after.served && old != next {
                let is_their_version = before.name == after.name || !shares_a_version;
                let blocks = is_their_version && !new.converts_by_webhook;
                scan.validations.push(Validation::new(&after.name, old, next, blocks));
            }
        }
        let has_work = |scan: &Scan| !(scan.prunings.is_empty() && scan.validations.is_empty());
        scans.into_values().filter(has_work).collect()
    }
}

/// The version in which the API server writes the objects of `crd`.
pub fn storage_version(crd: &Value) -> Option<&str> {
    versions(crd).iter().find(|version| version["storage"] == true).map(name)
}

/// Whether a webhook converts between the versions of `crd`.
pub fn converts_by_webhook(crd: &Value) -> bool {
    crd["spec"]["conversion"]["strategy"] == "Webhook"
}

fn data_loss(live: &Value, new: &Value) -> Option<DataLoss> {
    let stored = items(&live["status"]["storedVersions"]).iter().map(text);
    let lost: Vec<_> = stored
        .filter(|stored| !versions(new).iter().any(|version| name(version) == *stored))
        .map(str::to_owned)
        .collect();
    (!lost.is_empty()).then(|| DataLoss {
        crd: text(&live["metadata"]["name"]).to_owned(),
        versions: lost,
        storage: storage_version(live).unwrap_or_default().to_owned(),
    })
}

fn versions(crd: &Value) -> &[Value] {
    items(&crd["spec"]["versions"])
}

fn name(version: &Value) -> &str {
    text(&version["name"])
}

fn schema_of<'a>(crd: &'a Value, version: &str) -> &'a Value {
    let found = versions(crd).iter().find(|other| name(other) == version);
    found.map_or(&Value::Null, |version| &version["schema"]["openAPIV3Schema"])
}

//! Whether a CustomResourceDefinition can be replaced without harming the objects stored under it.
//!
//! [`review`] compares the two definitions. What it cannot decide from them alone it returns as
//! [`Scan`]s, which the caller feeds with the existing objects, a page at a time.

mod scan;
mod schema;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use scan::{Report, Scan};

use crate::json::{items, text};

/// The outcome of comparing a CRD in the cluster with the one that would replace it.
pub struct Review {
    /// Set when the replacement would leave stored objects unreadable.
    pub data_loss: Option<DataLoss>,
    /// One per version whose schema changes.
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

/// Compares the `live` CRD, with its status, to the `new` one. Both are `apiextensions.k8s.io/v1`.
pub fn review(live: &Value, new: &Value) -> Review {
    Review { data_loss: data_loss(live, new), scans: scans(live, new) }
}

/// The version in which the API server writes the objects of `crd`.
pub fn storage_version(crd: &Value) -> Option<&str> {
    versions(crd).iter().find(|version| version["storage"] == true).map(name)
}

/// A version in which the objects of `crd` can be read: the storage version if it is served.
pub fn served_version(crd: &Value) -> Option<&str> {
    preferred(crd).map(name)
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

fn scans(live: &Value, new: &Value) -> Vec<Scan> {
    let mut pairs: Vec<_> = served(live)
        .filter_map(|old| Some((old, served(new).find(|next| name(next) == name(old))?)))
        .collect();
    // With no version in common and no conversion, today's objects are served as they are under
    // a new version's name.
    if pairs.is_empty() && !converts_by_webhook(new) {
        pairs.extend(preferred(live).zip(preferred(new)));
    }
    let crd = text(&live["metadata"]["name"]);
    pairs
        .into_iter()
        .filter_map(|(old, next)| Scan::new(crd, name(old), schema_of(old), schema_of(next)))
        .collect()
}

fn versions(crd: &Value) -> &[Value] {
    items(&crd["spec"]["versions"])
}

fn served(crd: &Value) -> impl Iterator<Item = &Value> {
    versions(crd).iter().filter(|version| version["served"] == true)
}

fn preferred(crd: &Value) -> Option<&Value> {
    served(crd).find(|version| version["storage"] == true).or_else(|| served(crd).next())
}

fn name(version: &Value) -> &str {
    text(&version["name"])
}

fn schema_of(version: &Value) -> &Value {
    &version["schema"]["openAPIV3Schema"]
}

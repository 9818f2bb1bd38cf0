//! What is known about a catalog: where it is, and how loading it went.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use jiff::Timestamp;
use olmfleet_catalog::{BundleName, Catalog, Digest, PackageName};
use olmfleet_solve::CatalogId;
use serde::{Deserialize, Serialize};

/// Names a catalog within a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CatalogRef {
    /// The namespace of its CatalogSource.
    pub namespace: String,
    /// The name of its CatalogSource.
    pub name: String,
}

impl fmt::Display for CatalogRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// How loading a catalog went. With neither an index nor a failure, the first load is under way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CatalogState {
    /// The index of the last good content, which keeps serving through a failure.
    pub index: Option<Digest>,
    /// That content's summary, from which PackageManifests are served.
    pub summary: Option<Digest>,
    /// When that content was first loaded. A refresh that finds no change leaves this alone.
    pub loaded_at: Option<Timestamp>,
    /// The worst faults in that content, which leave the rest of it serving, or empty.
    pub warning: String,
    /// Why the latest attempt failed, if it did.
    pub failure: Option<CatalogFailure>,
}

/// Why a catalog cannot be refreshed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CatalogFailure {
    /// When the run of failures began.
    pub since: Timestamp,
    /// The cause, for people.
    pub message: String,
}

/// A catalog image that the resolver fetches on a cluster's behalf.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ImageCatalog {
    /// The image reference.
    pub image: String,
    /// The catalog's directory in the image. If empty, the image's label names it.
    pub directory: String,
    /// Seconds between checks for a new image, or 0 for none.
    pub poll_seconds: u32,
}

/// A catalog of a cluster, as the resolver has it.
#[derive(Clone, Default)]
pub struct KnownCatalog {
    /// Its name.
    pub catalog: CatalogRef,
    /// Dependencies come from catalogs of higher priority first.
    pub priority: i64,
    /// How loading it went.
    pub state: CatalogState,
    /// The content of `state.index`, once it has arrived.
    pub index: Option<Arc<Catalog>>,
    /// Set if this is content that a rollout holds, in place of the catalog's latest.
    pub hold: Option<Hold>,
}

/// The Subscription that sees held content. The generated ones that it needs do too.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hold {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub subscription: String,
    /// The revision of the assignment that this belongs to. `None` holds whatever has that name.
    pub revision: Option<String>,
    /// Bundles that must not start, of its own package or of its dependencies.
    pub rejected: BTreeSet<BundleName>,
    /// The bundles that its dependencies are to return to and stay at.
    pub returns: BTreeMap<PackageName, BundleName>,
}

impl KnownCatalog {
    /// Its name to the solver, which must tell held content from the latest.
    pub(crate) fn id(&self) -> CatalogId {
        let CatalogRef { namespace, name } = &self.catalog;
        let held = self.state.index.filter(|_| self.hold.is_some());
        CatalogId { held, ..CatalogId::new(namespace, name) }
    }

    /// Whether content is on its way, with none to serve meanwhile.
    pub(crate) fn is_loading(&self) -> bool {
        self.index.is_none() && self.state.failure.is_none()
    }
}

//! What is known about a catalog: where it is, and how loading it went.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Digest;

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
    /// If the resolver has read that content from an image: that image, by digest.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub image: String,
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

//! Copied CSVs, of which there can be very many.

use kube_cache::{Filter, Meta, Source};
use olm_api::ClusterServiceVersion;
use olmfleet_lifecycle::labels::{self, COPIED_FROM};

/// What is remembered of a copy.
#[derive(Debug, serde::Deserialize)]
#[serde(from = "Meta")]
pub struct CopyMeta {
    pub uid: Box<str>,
    /// The namespace that it claims its original is in.
    pub home: Box<str>,
    pub revision: u64,
    pub deleting: bool,
}

impl CopyMeta {
    pub fn source() -> Source {
        let labelled =
            Source::all::<ClusterServiceVersion>().filter(Filter::WithLabel(COPIED_FROM));
        labelled.metadata_only().page_size(50)
    }
}

impl From<Meta> for CopyMeta {
    fn from(Meta { metadata }: Meta) -> Self {
        Self {
            home: labels::label(&metadata, COPIED_FROM).unwrap_or_default().into(),
            uid: metadata.uid.unwrap_or_default().into(),
            revision: metadata.resource_version.and_then(|text| text.parse().ok()).unwrap_or(0),
            deleting: metadata.deletion_timestamp.is_some(),
        }
    }
}

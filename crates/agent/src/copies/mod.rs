//! Copied CSVs.
//!
//! The resolver says which originals are copied where. The agent keeps those operations in the
//! cluster, spreads each over its namespaces, and remembers of each copy only what tells whether
//! it has changed.

mod olm_config;
mod operations;
mod plan;
mod spread;
mod write;

use std::sync::Arc;

use kube_cache::{Filter, Meta, Source};
use olm_api::ClusterServiceVersion;
use olmfleet_lifecycle::labels::{self, COPIED_FROM};
use tokio::task::JoinSet;

use self::operations::Operations;
use crate::context::Context;

/// What is remembered of a copy.
#[derive(Debug, serde::Deserialize)]
#[serde(from = "Meta")]
pub struct CopyMeta {
    pub uid: Box<str>,
    /// The namespace that it claims its original is in.
    pub home: Box<str>,
    revision: u64,
    deleting: bool,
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

/// The hash of what an original's copies hold, or none if it is to have none.
pub fn copy_hash(_: &Context, csv: &ClusterServiceVersion) -> Option<String> {
    olmfleet_lifecycle::copy::content_hash(csv)
}

/// Starts the controllers.
pub fn start(ctx: &Arc<Context>, tasks: &mut JoinSet<()>) {
    let operations = Operations::start(ctx, tasks);
    tasks.spawn(spread::run(ctx.clone(), operations));
}

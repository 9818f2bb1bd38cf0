//! Reading, watching and writing the Kubernetes API, as JSON.

mod api;
mod crds;
mod epoch;
mod error;
mod events;
mod mirror;
mod pacing;
mod path;
mod selector;
mod watch;

pub use api::{Api, Json};
pub use crds::{CrdSummary, install_crds};
pub use error::{ApiError, Optional};
pub use events::{Events, reference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
pub use mirror::{Mirror, Mirrored};
pub use path::{Key, Path};
pub use selector::Selector;
pub use watch::{Filter, Source, WatchState};

/// An object of which only the metadata is kept.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
pub struct Meta {
    pub metadata: ObjectMeta,
}

impl Mirrored for Meta {
    fn trim(mut self) -> Option<Self> {
        self.metadata.managed_fields = None;
        Some(self)
    }
}

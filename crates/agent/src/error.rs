//! Why the agent fails.

use kube_cache::ApiError;

/// Why the agent could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no usable way to reach the cluster.
    #[error(transparent)]
    Client(#[from] kube_cache::ConnectError),
    /// A missing CRD was refused.
    #[error("cannot install the CustomResourceDefinition {name}")]
    InstallCrd {
        /// The CRD.
        name: String,
        /// The API server's answer.
        source: ApiError,
    },
    /// Another replica may be acting by now.
    #[error("this agent is no longer the leader: {0}")]
    LostLease(kube_cache::leader::LeaseLost),
    /// A request failed that is not tried again.
    #[error("a request to the cluster failed")]
    Request(#[from] ApiError),
    /// There is nothing to take over from, or to hand back to.
    #[error("found no Deployment olm-operator or catalog-operator in OLM's namespaces")]
    NoOlm,
    /// The OLM to take over from lacks this CRD, or the version of it that the agent reads.
    #[error("the cluster lacks the CustomResourceDefinition {0}; upgrade OLM first")]
    OlmTooOld(String),
    /// The dry run of a takeover ran out of time, so what it found is incomplete.
    #[error("the check did not finish within {} s, so nothing was changed", .0.as_secs())]
    CheckTimedOut(std::time::Duration),
    /// What a revert undoes is written again and again.
    #[error("something keeps writing {0}, so OLM's catalog-operator was not started")]
    StillManaged(String),
    /// The data directory cannot be used.
    #[error("cannot keep catalogs in {}", directory.display())]
    CatalogCache {
        /// The directory.
        directory: std::path::PathBuf,
        /// Why not.
        source: std::io::Error,
    },
    /// The settings for image registries cannot be used.
    #[error(transparent)]
    Registries(#[from] olmfleet_sources::oci::PullError),
    /// A controller panicked.
    #[error("a controller stopped unexpectedly")]
    Controller(#[from] tokio::task::JoinError),
}

//! What people and scripts do to one cluster, with their own credentials.

mod components;
mod migrate;
mod uninstall;
mod wait;

use std::future::Future;
use std::sync::Arc;

use kube_cache::{Api, ApiError, Cache, Cached, Source};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::state::assignments::MANAGED_FOR;

pub use migrate::Migration;
pub use uninstall::{Item, Uninstall};

/// Why a command did not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A request failed.
    #[error(transparent)]
    Request(#[from] ApiError),
    /// The object that was named does not exist.
    #[error("{0} not found")]
    NotFound(String),
    /// The Subscription cannot go on until somebody acts.
    #[error("{reason}: {message}")]
    NeedsAPerson {
        /// The cause, as one CamelCase word.
        reason: String,
        /// The cause and the remedy.
        message: String,
    },
    /// Other operators need the one to uninstall, so it would be installed again.
    #[error("{package} is needed by {}; uninstall that first", .dependents.join(", "))]
    Needed {
        /// The operator's package.
        package: String,
        /// The CSVs that need it.
        dependents: Vec<String>,
    },
    /// Another Subscription asks for the same operator.
    #[error(
        "the Subscription {0} asks for the same package; delete the one that you do not want with \
         kubectl, which leaves the operator running"
    )]
    Subscribed(String),
    /// The fleet would install the operator again.
    #[error(
        "the FleetSubscription {0} keeps this operator installed; take the cluster out of it or \
         delete it. If it is gone already, delete its FleetAssignment, and then the \
         Subscription's label {MANAGED_FOR}"
    )]
    Assigned(String),
    /// The stored versions were left as they are, for this reason.
    #[error("status.storedVersions is unchanged: {0}")]
    NotMigrated(String),
    /// Nothing was rewritten, because objects would or might lose these fields.
    #[error(
        "risk of data loss: {0}. Nothing was written; --allow-field-loss gives these fields up"
    )]
    FieldLoss(String),
}

/// A cluster, as a kubeconfig's user sees it.
pub struct Cluster {
    api: Api,
}

impl Cluster {
    /// Without `kubeconfig`: `$KUBECONFIG`, `~/.kube/config` or the pod's account.
    pub async fn connect(
        kubeconfig: Option<&std::path::Path>,
    ) -> Result<Self, crate::error::Error> {
        Ok(Self { api: Api::connect(kubeconfig).await? })
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.api.client().default_namespace()
    }
}

/// A cache that lasts as long as a command needs it.
struct Follower<T> {
    cache: Cache<T>,
    changed: Arc<Notify>,
    _watch: JoinSet<()>,
}

impl<T: Cached> Follower<T> {
    async fn start(api: &Api, source: Source) -> Self {
        let mut watch = JoinSet::new();
        let (cache, changed) = (Cache::start(api, source, &mut watch), Arc::new(Notify::new()));
        cache.synced().await;
        let notify = changed.clone();
        cache.subscribe(move |_, _, _| notify.notify_one());
        Self { cache, changed, _watch: watch }
    }

    fn changed(&self) -> impl Future<Output = ()> {
        self.changed.notified()
    }
}

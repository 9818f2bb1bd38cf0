//! The part of olmfleet that runs in each cluster.
//!
//! Watches keep the caches of one shared [`context::Context`] current. Each controller subscribes
//! to the caches it reads, queues the keys that changed, decides in a pure function and writes
//! the difference through [`kube_cache::Api`], which shows every write to the caches at once.

pub mod admin;
mod catalogs;

mod config;
mod context;
mod copies;
mod crds;
mod csv;
mod custom_resources;
mod events;
mod fleet;
mod groups;
mod identity;
mod inventory;
mod leader;
pub mod link;
mod monitor;
mod operators;
mod packages;
mod plans;
mod proxy;

mod subscriptions;
pub mod takeover;

use std::sync::Arc;

pub use config::Config;
use context::Context;
use inventory::Inventories;
use kube_cache::Api;
pub use kube_cache::ApiError;
pub use leader::while_leading;
use monitor::Activity;
pub use monitor::Monitor;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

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
    /// The OLM to take over from lacks this CRD.
    #[error("the cluster lacks the CustomResourceDefinition {0}; upgrade OLM first")]
    OlmTooOld(String),
    /// The data directory cannot be used.
    #[error("cannot keep catalogs in {}", directory.display())]
    Spool {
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

/// Runs the agent until `shutdown` is cancelled.
pub async fn run(config: Config, shutdown: CancellationToken) -> Result<(), Error> {
    // Every write can be repeated, so work in progress is simply dropped.
    let ended = shutdown.run_until_cancelled(serve(config.clone())).await;
    packages::withdraw(&config).await;
    ended.unwrap_or(Ok(()))
}

/// Manages the cluster whenever neither OLM nor another agent does.
async fn serve(config: Config) -> Result<(), Error> {
    config.monitor.set(Activity::Starting);
    let api = Api::connect(config.kubeconfig.as_deref()).await?;
    let olm = takeover::Guard::start(&api, &config).await;
    loop {
        if let Some(deployments) = olm.running() {
            tracing::warn!(
                deployments,
                "OLM is running, so nothing is written; see `olmfleet adopt`"
            );
            config.monitor.set(Activity::Yielding(deployments));
            olm.stopped().await;
            config.monitor.set(Activity::Starting);
        }
        let twin = tokio::select! {
            biased;
            () = olm.started() => None,
            twin = manage(config.clone(), api.clone()) => Some(twin?),
        };
        packages::withdraw(&config).await;
        if let Some(twin) = twin {
            tracing::warn!("another agent manages this cluster; standing by until it stops");
            config.monitor.set(Activity::StandingBy);
            twin.gone(&config.resolver).await;
            config.monitor.set(Activity::Starting);
        }
    }
}

/// Runs the controllers, until it turns out that another agent does so already.
async fn manage(config: Config, api: Api) -> Result<link::Twin, Error> {
    let mut tasks = JoinSet::new();
    let ctx = Context::start(config, api, &mut tasks).await?;
    let inventories = Inventories::start(&ctx, &mut tasks).await?;
    let csvs = csv::Controller::start(ctx.clone(), &mut tasks).await;
    ctx.config.monitor.follow(&ctx);
    tracing::info!("the agent has read the cluster");
    start_controllers(&ctx, &inventories, csvs, &mut tasks);
    loop {
        tokio::select! {
            Some(ended) = tasks.join_next() => ended?,
            Some(twin) = ctx.link.meets_twin() => return Ok(twin),
        }
    }
}

fn start_controllers(
    ctx: &Arc<Context>,
    inventories: &Arc<Inventories>,
    csvs: Arc<csv::Controller>,
    tasks: &mut JoinSet<()>,
) {
    tasks.spawn(subscriptions::run(ctx.clone()));
    tasks.spawn(fleet::run(ctx.clone(), inventories.clone()));
    tasks.spawn(csvs.clone().run());
    tasks.spawn(operators::run(ctx.clone()));
    tasks.spawn(identity::run(ctx.clone()));
    tasks.spawn(catalogs::run(ctx.clone()));
    tasks.spawn(packages::run(ctx.clone()));
    tasks.spawn(plans::run(ctx.clone(), inventories.clone(), csvs));
    tasks.spawn(inventory::repair::run(ctx.clone(), inventories.clone()));
    tasks.spawn(inventory::run(ctx.clone(), inventories.clone()));
    tasks.spawn(admin::on_delete::run(ctx.clone(), inventories.clone()));
    groups::start(ctx, tasks);
    copies::start(ctx, tasks);
}

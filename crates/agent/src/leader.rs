//! Of several replicas of the agent, one acts.

use kube_cache::leader::{self, Waiting};
use kube_cache::{Api, Key};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::error::Error;
use crate::monitor::Activity;

const LEASE_NAME: &str = "olmfleet-agent";

/// Runs `work` once this process holds the agent's Lease, and gives the Lease up when it ends.
///
/// Returns `None` if `shutdown` came first. If the Lease is lost, `work` is dropped and the process
/// should exit.
pub async fn while_leading<T>(
    config: &Config,
    shutdown: &CancellationToken,
    work: impl Future<Output = T>,
) -> Result<Option<T>, Error> {
    let api = Api::connect(config.kubeconfig.as_deref()).await?;
    let lease = Key::new(config.own_namespace(&api), LEASE_NAME);
    let on_wait = |waiting| {
        config.monitor.set(match waiting {
            Waiting::StandingBy => Activity::StandingBy,
            Waiting::CannotClaim(error) => Activity::CannotClaim(error),
        });
    };
    leader::while_leading(api, lease, shutdown, on_wait, work).await.map_err(Error::LostLease)
}

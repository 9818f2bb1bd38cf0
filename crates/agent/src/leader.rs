//! Leader election on a Lease, so that of several replicas one acts.
//!
//! Every write names the revision it read, and expiry is measured on our own clock from when we
//! first saw a revision, so clocks need not agree.

use std::convert::Infallible;
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::cluster::{Api, ApiError, Key, Path};
use crate::monitor::Activity;
use crate::{Config, Error, Monitor};

const LEASE_NAME: &str = "olmfleet-agent";
const NO_ANSWER: &str = "the API server did not answer in time";
const LEASE_DURATION: Duration = Duration::from_secs(30);
/// Shorter than the lease, so that a leader that is cut off stops before another starts.
const RENEW_DEADLINE: Duration = Duration::from_secs(20);
const RENEW_EVERY: Duration = Duration::from_secs(5);
const RETRY_EVERY: Duration = Duration::from_secs(2);
/// A claim that takes longer would leave no time to renew it.
const CLAIM_WITHIN: Duration = Duration::from_secs(15);
/// What a pod's 30 s of grace leave, after the APIService has been withdrawn.
const RELEASE_WITHIN: Duration = Duration::from_secs(8);

/// Runs `work` once this process holds the agent's Lease, and gives the Lease up when it ends.
///
/// Returns `None` if `shutdown` came first. If the Lease is lost, `work` is dropped and the process
/// should exit.
pub async fn while_leading<T>(
    config: &Config,
    shutdown: &CancellationToken,
    work: impl Future<Output = T>,
) -> Result<Option<T>, Error> {
    // A client of its own, so that renewals never queue behind the controllers' requests.
    let api = Api::connect(config.kubeconfig.as_deref()).await?;
    let namespace = config.namespace.as_deref().unwrap_or(api.client().default_namespace());
    let host = std::env::var("HOSTNAME").unwrap_or_default();
    let candidate = Candidate {
        key: Key::new(namespace, LEASE_NAME),
        identity: format!("{host}_{:016x}", fastrand::u64(..)),
        seen: Mutex::new((None, Instant::now())),
        api,
    };
    let Some(since) = shutdown.run_until_cancelled(candidate.acquire(&config.monitor)).await else {
        return Ok(None);
    };
    tracing::info!(lease = %candidate.key, "leading");
    let outcome = tokio::select! {
        outcome = work => outcome,
        Err(lost) = candidate.keep(since) => return Err(lost),
    };
    if !matches!(timeout(RELEASE_WITHIN, candidate.release()).await, Ok(Ok(()))) {
        tracing::warn!("cannot give up the Lease; the next leader will wait for it to expire");
    }
    Ok(Some(outcome))
}

struct Candidate {
    api: Api,
    key: Key,
    identity: String,
    /// The Lease's latest revision, and when we first saw it.
    seen: Mutex<(Option<String>, Instant)>,
}

enum Claim {
    Ours,
    HeldBy(String),
}

impl Candidate {
    /// Returns when the successful attempt began.
    async fn acquire(&self, monitor: &Monitor) -> Instant {
        let mut announced = String::new();
        loop {
            let began = Instant::now();
            let claim = timeout(CLAIM_WITHIN, self.claim()).await;
            match claim.unwrap_or_else(|_| Err(ApiError::Passing(NO_ANSWER.into()))) {
                Ok(Claim::Ours) => return began,
                Ok(Claim::HeldBy(leader)) => {
                    monitor.set(Activity::StandingBy);
                    if leader != announced {
                        tracing::info!(leader, "standing by");
                        announced = leader;
                    }
                }
                Err(ApiError::Conflict(_) | ApiError::AlreadyExists(_)) => {}
                Err(error) => {
                    tracing::warn!(lease = %self.key, %error, "cannot claim the Lease");
                    monitor.set(Activity::CannotClaim(error));
                }
            }
            sleep(RETRY_EVERY).await;
        }
    }

    /// Renewals overlap: one that hangs holds up no other, and one that is only slow still counts.
    async fn keep(&self, mut renewed: Instant) -> Result<Infallible, Error> {
        let (mut renewals, mut trouble) = (FuturesUnordered::new(), None);
        let mut due = renewed + RENEW_EVERY;
        loop {
            tokio::select! {
                biased;
                () = sleep_until(renewed + RENEW_DEADLINE) => {
                    return Err(Error::LostLease(trouble.unwrap_or_else(|| NO_ANSWER.into())));
                }
                Some((began, claim)) = renewals.next() => match claim {
                    Ok(Claim::Ours) => (renewed, trouble) = (renewed.max(began), None),
                    Ok(Claim::HeldBy(other)) => {
                        return Err(Error::LostLease(format!("{other} holds it now")));
                    }
                    Err(error) => {
                        trouble = Some(ApiError::to_string(&error));
                        due = due.min(Instant::now() + RETRY_EVERY);
                    }
                },
                () = sleep_until(due) => {
                    due = Instant::now() + RENEW_EVERY;
                    renewals.push(async { (Instant::now(), self.claim().await) });
                }
            }
        }
    }

    /// Takes or renews the Lease, unless another holds it and it has not expired.
    async fn claim(&self) -> Result<Claim, ApiError> {
        let path = Path::of::<Lease>(&self.key);
        let Some(lease) = self.api.get::<Lease>(&path).await? else {
            let mut lease = Lease { spec: Some(self.held(None)), ..Lease::default() };
            lease.metadata.name = Some(self.key.name.clone());
            return self.api.create(&path, &lease).await.map(|_| Claim::Ours);
        };
        let revision = lease.metadata.resource_version;
        let spec = lease.spec.unwrap_or_default();
        if let Some(leader) = rival(&spec, &self.identity, self.age_of(&revision)) {
            return Ok(Claim::HeldBy(leader.to_owned()));
        }
        let patch =
            json!({"metadata": {"resourceVersion": revision}, "spec": self.held(Some(spec))});
        self.api.patch(&path, &patch).await.map(|_| Claim::Ours)
    }

    /// How long ago we first saw this revision of the Lease.
    fn age_of(&self, revision: &Option<String>) -> Duration {
        let mut seen = self.seen.lock();
        if seen.0 != *revision {
            *seen = (revision.clone(), Instant::now());
        }
        seen.1.elapsed()
    }

    fn held(&self, before: Option<LeaseSpec>) -> LeaseSpec {
        let now = Some(MicroTime(jiff::Timestamp::now()));
        let mut spec = before.unwrap_or_default();
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
        }
        spec.lease_duration_seconds = Some(LEASE_DURATION.as_secs() as i32);
        LeaseSpec { renew_time: now, ..spec }
    }

    async fn release(&self) -> Result<(), ApiError> {
        let operations = json!([
            {"op": "test", "path": "/spec/holderIdentity", "value": self.identity},
            {"op": "remove", "path": "/spec/holderIdentity"},
        ]);
        self.api.json_patch(&Path::of::<Lease>(&self.key), &operations).await.map(drop)
    }
}

/// Who else holds a Lease that has been `unchanged` for this long.
fn rival<'a>(spec: &'a LeaseSpec, identity: &str, unchanged: Duration) -> Option<&'a str> {
    let seconds = spec.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
    let expired = unchanged >= seconds.map_or(LEASE_DURATION, Duration::from_secs);
    spec.holder_identity.as_deref().filter(|h| !h.is_empty() && *h != identity && !expired)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_is_free_when_released_expired_or_ours() {
        let held_by = |holder: &str| LeaseSpec {
            holder_identity: Some(holder.into()),
            lease_duration_seconds: Some(15),
            ..LeaseSpec::default()
        };
        let after = Duration::from_secs;
        assert_eq!(rival(&held_by("other"), "us", after(14)), Some("other"));
        assert_eq!(rival(&held_by("other"), "us", after(15)), None);
        assert_eq!(rival(&held_by("us"), "us", after(0)), None);
        assert_eq!(rival(&held_by(""), "us", after(0)), None);
    }
}

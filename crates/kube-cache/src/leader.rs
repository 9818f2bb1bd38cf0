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

use crate::{Api, ApiError, Key, Path};

const NO_ANSWER: &str = "the API server did not answer in time";
const LEASE_DURATION: Duration = Duration::from_secs(30);
/// Shorter than the lease, so that a leader that is cut off stops before another starts.
const RENEW_DEADLINE: Duration = Duration::from_secs(20);
const RENEW_EVERY: Duration = Duration::from_secs(5);
const RETRY_EVERY: Duration = Duration::from_secs(2);
/// A claim that takes longer would leave no time to renew it.
const CLAIM_WITHIN: Duration = Duration::from_secs(15);
/// What a pod's 30 s of grace leave, after the work has wound down.
const RELEASE_WITHIN: Duration = Duration::from_secs(8);

/// Why a process that led must stop: another may be acting by now.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LeaseLost(String);

/// Why a process does not lead yet.
pub enum Waiting {
    /// Another holds the Lease.
    StandingBy,
    /// It could not take over if it had to.
    CannotClaim(ApiError),
}

/// Runs `work` once this process holds the Lease `key`, and gives the Lease up when it ends.
///
/// Returns `None` if `shutdown` came first. If the Lease is lost, `work` is dropped and the process
/// should exit. Give it a client of its own, so that renewals never queue behind other requests.
pub async fn while_leading<T>(
    api: Api,
    key: Key,
    shutdown: &CancellationToken,
    on_wait: impl Fn(Waiting),
    work: impl Future<Output = T>,
) -> Result<Option<T>, LeaseLost> {
    let host = std::env::var("HOSTNAME").unwrap_or_default();
    let identity = format!("{host}_{:016x}", fastrand::u64(..));
    let candidate = Candidate { api, key, identity, seen: Mutex::new((None, Instant::now())) };
    let Some(since) = shutdown.run_until_cancelled(candidate.acquire(on_wait)).await else {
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
    async fn acquire(&self, on_wait: impl Fn(Waiting)) -> Instant {
        let mut announced = String::new();
        loop {
            let began = Instant::now();
            let claim = timeout(CLAIM_WITHIN, self.claim()).await;
            match claim.unwrap_or_else(|_| Err(ApiError::Transient(NO_ANSWER.into()))) {
                Ok(Claim::Ours) => return began,
                Ok(Claim::HeldBy(leader)) => {
                    on_wait(Waiting::StandingBy);
                    if leader != announced {
                        tracing::info!(leader, "standing by");
                        announced = leader;
                    }
                }
                Err(ApiError::Conflict(_) | ApiError::AlreadyExists(_)) => {}
                Err(error) => {
                    tracing::warn!(lease = %self.key, %error, "cannot claim the Lease");
                    on_wait(Waiting::CannotClaim(error));
                }
            }
            sleep(RETRY_EVERY).await;
        }
    }

    /// Renewals overlap: one that hangs holds up no other, and one that is only slow still counts.
    async fn keep(&self, mut renewed: Instant) -> Result<Infallible, LeaseLost> {
        let (mut renewals, mut trouble) = (FuturesUnordered::new(), None);
        let mut due = renewed + RENEW_EVERY;
        loop {
            tokio::select! {
                biased;
                () = sleep_until(renewed + RENEW_DEADLINE) => {
                    return Err(LeaseLost(trouble.unwrap_or_else(|| NO_ANSWER.into())));
                }
                Some((began, claim)) = renewals.next() => match claim {
                    Ok(Claim::Ours) => (renewed, trouble) = (renewed.max(began), None),
                    Ok(Claim::HeldBy(other)) => {
                        return Err(LeaseLost(format!("{other} holds it now")));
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

//! Leader election on a Lease, so that of several replicas one acts.
//!
//! Every write names the revision it read, and expiry is measured on our own clock from when we
//! first saw a revision, so clocks need not agree.

use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::cluster::{Api, ApiError, Key, Path};
use crate::{Config, Error};

const LEASE_NAME: &str = "olmfleet-agent";
const LEASE_DURATION: Duration = Duration::from_secs(30);
/// Shorter than the lease, so that a leader that is cut off stops before another starts.
const RENEW_DEADLINE: Duration = Duration::from_secs(20);
const RENEW_EVERY: Duration = Duration::from_secs(5);
const RETRY_EVERY: Duration = Duration::from_secs(2);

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
    let mut candidate = Candidate {
        key: Key::new(namespace, LEASE_NAME),
        identity: format!("{host}_{:016x}", fastrand::u64(..)),
        seen: (None, Instant::now()),
        api,
    };
    let Some(since) = shutdown.run_until_cancelled(candidate.acquire()).await else {
        return Ok(None);
    };
    tracing::info!(lease = %candidate.key, "leading");
    let outcome = tokio::select! {
        outcome = work => outcome,
        Err(lost) = candidate.keep(since) => return Err(lost),
    };
    if !matches!(timeout(RETRY_EVERY, candidate.release()).await, Ok(Ok(()))) {
        tracing::warn!("cannot give up the Lease; the next leader will wait for it to expire");
    }
    Ok(Some(outcome))
}

struct Candidate {
    api: Api,
    key: Key,
    identity: String,
    /// The Lease's latest revision, and when we first saw it.
    seen: (Option<String>, Instant),
}

enum Claim {
    Ours,
    HeldBy(String),
}

impl Candidate {
    /// Returns when the successful attempt began.
    async fn acquire(&mut self) -> Instant {
        let mut announced = String::new();
        loop {
            let began = Instant::now();
            match self.claim().await {
                Ok(Claim::Ours) => return began,
                Ok(Claim::HeldBy(leader)) if leader != announced => {
                    tracing::info!(leader, "standing by");
                    announced = leader;
                }
                Ok(_) | Err(ApiError::Conflict(_) | ApiError::AlreadyExists(_)) => {}
                Err(error) => tracing::warn!(lease = %self.key, %error, "cannot claim the Lease"),
            }
            sleep(RETRY_EVERY).await;
        }
    }

    async fn keep(&mut self, mut renewed: Instant) -> Result<Infallible, Error> {
        let mut trouble = None;
        loop {
            let deadline = renewed + RENEW_DEADLINE;
            let attempt = async {
                sleep(if trouble.is_some() { RETRY_EVERY } else { RENEW_EVERY }).await;
                (Instant::now(), self.claim().await)
            };
            match timeout_at(deadline, attempt).await {
                Ok((began, Ok(Claim::Ours))) => (renewed, trouble) = (began, None),
                Ok((_, Ok(Claim::HeldBy(other)))) => {
                    return Err(Error::LostLease(format!("{other} holds it now")));
                }
                Ok((_, Err(error))) => trouble = Some(error.to_string()),
                Err(_) => {
                    let silent = || "the API server did not answer in time".into();
                    return Err(Error::LostLease(trouble.unwrap_or_else(silent)));
                }
            }
        }
    }

    /// Takes or renews the Lease, unless another holds it and it has not expired.
    async fn claim(&mut self) -> Result<Claim, ApiError> {
        let path = Path::of::<Lease>(&self.key);
        let Some(lease) = self.api.get::<Lease>(&path).await? else {
            let mut lease = Lease { spec: Some(self.held(None)), ..Lease::default() };
            lease.metadata.name = Some(self.key.name.clone());
            return self.api.create(&path, &lease).await.map(|_| Claim::Ours);
        };
        let revision = lease.metadata.resource_version;
        if self.seen.0 != revision {
            self.seen = (revision.clone(), Instant::now());
        }
        let spec = lease.spec.unwrap_or_default();
        if let Some(leader) = rival(&spec, &self.identity, self.seen.1.elapsed()) {
            return Ok(Claim::HeldBy(leader.to_owned()));
        }
        let patch =
            json!({"metadata": {"resourceVersion": revision}, "spec": self.held(Some(spec))});
        self.api.patch(&path, &patch).await.map(|_| Claim::Ours)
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

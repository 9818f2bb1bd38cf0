//! The one judgement of whether an operator runs, and if not, why.
//!
//! It becomes the CSV's phase and message, from which the Subscription's `Ready`, `wait`, `explain`,
//! the fleet's views and rollouts all take it.

use jiff::Timestamp;
use olm_api::{CsvPhase, StrategyDeployment};
use serde_json::Value;

use super::{
    Cluster, Csv, Kind, api_services,
    cluster::{condition, namespace_of, text},
    pods::{PodCause, PodProblem, PodSummary},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    #[default]
    Healthy,
    /// Not working, for a reason that may pass.
    Waiting(String),
    /// Not working, and waiting is unlikely to help.
    Failing(String),
}

/// How an operator is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct HealthStatus {
    pub(super) health: Health,
    /// What its pods or its Deployment show, if it does not run and they say why.
    pub cause: Option<PodCause>,
    /// When time alone will change this.
    pub revisit: Option<Timestamp>,
}

impl From<Health> for HealthStatus {
    fn from(health: Health) -> Self {
        Self { health, ..Self::default() }
    }
}

/// The judgement of the least healthy part.
pub(super) fn of(csv: &Csv, cluster: &dyn Cluster, now: Timestamp) -> HealthStatus {
    let written =
        csv.status.conditions.iter().rfind(|entry| entry.phase == Some(CsvPhase::InstallReady));
    let written = written.and_then(|entry| entry.last_update_time.as_ref()).map(|time| time.0);
    let deployments = csv.spec.install.spec.deployments.iter().map(|described| {
        let live = cluster.get(Kind::Deployment, namespace_of(csv), &described.name);
        let live = &live.unwrap_or_default();
        Deployment { described, live, pods: &cluster.current_pods(live), written, now }.judge()
    });
    let worst = deployments.max().unwrap_or_default();
    let mut apis = csv.spec.api_services.owned.iter().filter(|_| worst.health == Health::Healthy);
    match apis.find(|api| !api_services::is_available(api, cluster)).map(api_services::name) {
        Some(name) => Health::Waiting(format!("APIService {name} is not available")).into(),
        None => worst,
    }
}

/// The judgement of one Deployment that another installer has written.
pub(super) fn of_deployment(
    described: &StrategyDeployment,
    live: &Value,
    pods: &[PodSummary],
    now: Timestamp,
) -> HealthStatus {
    Deployment { described, live, pods, written: None, now }.judge()
}

fn count(live: &Value, pointer: &str) -> i64 {
    live.pointer(pointer).and_then(Value::as_i64).unwrap_or_default()
}

/// Whether a Deployment's status speaks of its current spec.
pub fn is_observed(live: &Value) -> bool {
    count(live, "/status/observedGeneration") >= count(live, "/metadata/generation")
}

/// Whether any pod of a Deployment, of whichever version, takes requests.
pub(super) fn has_ready_pod(live: &Value) -> bool {
    count(live, "/status/readyReplicas") > 0
}

/// Whether a Deployment's current template, and no other, has ready pods. `Available` alone is
/// also true of no pod at all, when `maxUnavailable` allows that.
pub fn is_rolled_out(live: &Value) -> bool {
    is_observed(live)
        && has_ready_pod(live)
        && count(live, "/status/replicas") <= count(live, "/status/updatedReplicas")
        && condition(live, "Available")["status"] == "True"
}

struct Deployment<'a> {
    described: &'a StrategyDeployment,
    live: &'a Value,
    /// Those of its current template, as far as they are known.
    pods: &'a [PodSummary],
    /// When the CSV last wrote it.
    written: Option<Timestamp>,
    now: Timestamp,
}

impl Deployment<'_> {
    fn judge(&self) -> HealthStatus {
        let name = &self.described.name;
        let live = self.live;
        if !is_observed(live) {
            return self
                .waiting(format!("waiting for spec update of deployment {name:?} to be observed"));
        } else if live["spec"]["replicas"] == 0 {
            let is_meant =
                self.described.spec.get("replicas").is_some_and(|replicas| replicas == 0);
            let detail = "it asks for no pod".to_owned();
            let trouble = PodProblem { cause: PodCause::ScaledToZero, detail };
            return if is_meant { HealthStatus::default() } else { self.troubled(&trouble, true) };
        }
        // Until the controller has made a pod of the new template, the old ones may look current.
        let pods = if count(live, "/status/updatedReplicas") > 0 { self.pods } else { &[] };
        let is_steady = |pod: &PodSummary| pod.is_ready && pod.crash_loop(self.now).is_none();
        let looping = pods.iter().filter_map(|pod| pod.crash_loop(self.now)).max();
        let is_running = is_rolled_out(live) && (looping.is_none() || pods.iter().any(is_steady));
        let refusal = condition(live, "ReplicaFailure");
        let refusal = (refusal["status"] == "True").then(|| PodProblem {
            cause: PodCause::FailedCreate,
            detail: format!("{:.1000}", text(refusal, "/message")),
        });
        let trouble = pods.iter().filter_map(|pod| pod.trouble.clone()).chain(refusal).max();
        let slow = pods.iter().filter_map(|pod| pod.slow.as_ref()).min();
        let trouble =
            trouble.or(slow.filter(|(late, _)| *late <= self.now).map(|(_, why)| why.clone()));
        match (looping, trouble) {
            _ if is_running => HealthStatus::default(),
            (Some((trouble, end)), _) => {
                HealthStatus { revisit: *end, ..self.troubled(trouble, true) }
            }
            (None, Some(trouble)) => self.troubled(&trouble, self.is_past_deadline()),
            (None, None) if self.is_past_deadline() => {
                Health::Failing(format!("deployment {name:?} exceeded its progress deadline"))
                    .into()
            }
            (None, None) => HealthStatus {
                revisit: slow.map(|(late, _)| *late),
                ..self.waiting(self.progress())
            },
        }
    }

    /// Kubernetes leaves an earlier rollout's verdict in place for a moment on a reused ReplicaSet.
    fn is_past_deadline(&self) -> bool {
        let progressing = condition(self.live, "Progressing");
        let since = text(progressing, "/lastUpdateTime").parse::<Timestamp>().ok();
        progressing["reason"] == "ProgressDeadlineExceeded"
            && since.zip(self.written).is_none_or(|(since, written)| since > written)
    }

    fn progress(&self) -> String {
        let name = &self.described.name;
        match count(self.live, "/status/replicas") - count(self.live, "/status/updatedReplicas") {
            ..=0 => format!("deployment {name:?} not available: no pod is ready"),
            outdated => format!(
                "deployment {name:?} waiting for {outdated} outdated replica(s) to be terminated"
            ),
        }
    }

    fn waiting(&self, why: String) -> HealthStatus {
        let name = &self.described.name;
        Health::Waiting(format!("waiting for deployment {name} to become ready: {why}")).into()
    }

    fn troubled(&self, trouble: &PodProblem, is_failing: bool) -> HealthStatus {
        let ready = self.pods.iter().filter(|pod| pod.is_ready).count();
        let has_old_pod = count(self.live, "/status/replicas")
            > count(self.live, "/status/updatedReplicas")
            && count(self.live, "/status/readyReplicas") > i64::try_from(ready).unwrap_or(i64::MAX);
        let old = if has_old_pod { ". The previous version still runs" } else { "" };
        let why = format!("deployment {}: {trouble}{old}", self.described.name);
        let health = if is_failing { Health::Failing(why) } else { Health::Waiting(why) };
        HealthStatus { health, cause: Some(trouble.cause), revisit: None }
    }
}

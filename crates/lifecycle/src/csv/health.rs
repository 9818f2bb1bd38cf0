//! Whether an operator's objects are working.

use serde_json::Value;

use super::{
    Cluster, Csv, Kind, api_services,
    cluster::{condition, namespace_of, text},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    #[default]
    Healthy,
    /// Not working, for a reason that may pass.
    Waiting(String),
    /// Kubernetes has given up on a rollout.
    Stalled(String),
}

/// The health of the least healthy part.
pub(super) fn of(csv: &Csv, cluster: &dyn Cluster) -> Health {
    let deployments = csv.spec.install.spec.deployments.iter().map(|described| {
        let live = cluster.get(Kind::Deployment, namespace_of(csv), &described.name);
        of_deployment(&described.name, &live.unwrap_or_default())
    });
    match deployments.max().unwrap_or_default() {
        Health::Healthy => (csv.spec.api_services.owned.iter())
            .find(|api| !api_services::is_available(api, cluster))
            .map(|api| format!("APIService {} is not available", api_services::name(api)))
            .map_or(Health::Healthy, Health::Waiting),
        unhealthy => unhealthy,
    }
}

fn of_deployment(name: &str, live: &Value) -> Health {
    let count = |pointer| live.pointer(pointer).and_then(Value::as_i64).unwrap_or_default();
    let waiting =
        |why| Health::Waiting(format!("waiting for deployment {name} to become ready: {why}"));
    let outdated = count("/status/replicas") - count("/status/updatedReplicas");
    let available = condition(live, "Available");
    if count("/status/observedGeneration") < count("/metadata/generation") {
        waiting(format!("waiting for spec update of deployment {name:?} to be observed"))
    } else if condition(live, "Progressing")["reason"] == "ProgressDeadlineExceeded" {
        Health::Stalled(format!("deployment {name:?} exceeded its progress deadline"))
    } else if outdated > 0 {
        waiting(format!(
            "deployment {name:?} waiting for {outdated} outdated replica(s) to be terminated"
        ))
    } else if available["status"] != "True" {
        // Of the two, a refusal to create pods says more.
        let causes = [condition(live, "ReplicaFailure"), available].map(|c| text(c, "/message"));
        let cause = causes.into_iter().find(|cause| !cause.is_empty()).unwrap_or("no pod is ready");
        waiting(format!("deployment {name:?} not available: {cause}"))
    } else {
        Health::Healthy
    }
}

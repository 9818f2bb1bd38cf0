//! Keeps an operator's own admission webhook from refusing the pod that would answer it.
//!
//! While the Deployment behind a webhook has no ready pod, the webhook is not asked about workloads,
//! their configuration and their rights in the operator's own namespace. Everything else stays
//! refused, as its failure policy says.

use serde_json::{Value, json};

use super::{
    Cause, Chain, Change, Cluster, Csv, Kind,
    cluster::{items, namespace_of, text},
    health::has_ready_pod,
    made_for,
    webhooks::ADMISSION_KINDS,
};
use crate::service::service_name;

const CONDITION: &str = "olmfleet.io/recovery";
/// The API groups of the built-in objects that a bundle or its Deployments need.
const GROUPS: [&str; 5] = ["", "apps", "networking.k8s.io", "policy", "rbac.authorization.k8s.io"];

/// Adds or removes the exemption, also on the webhooks of the versions that `csv` replaces.
pub(super) fn changes(csv: &Csv, chain: &Chain, cluster: &dyn Cluster) -> Vec<Change> {
    let mut changes = Vec::new();
    for owner in chain.earlier.iter().copied().chain([csv]) {
        for kind in ADMISSION_KINDS {
            for live in made_for(kind, owner, cluster) {
                let mut next = live.clone();
                let hooks = next.get_mut("webhooks").and_then(Value::as_array_mut);
                for hook in hooks.into_iter().flatten() {
                    let is_exempt = covers_built_ins(hook) && is_down(owner, hook, cluster);
                    set_exemption(hook, is_exempt.then_some(namespace_of(csv)));
                }
                let change = Change::update(kind, &live, &next);
                changes
                    .extend(change.map(|change| Change { cause: Cause::Housekeeping, ..change }));
            }
        }
    }
    changes
}

fn covers_built_ins(hook: &Value) -> bool {
    let mut groups = items(&hook["rules"]).iter().flat_map(|rule| items(&rule["apiGroups"]));
    hook["failurePolicy"] != "Ignore"
        && groups.any(|group| GROUPS.iter().any(|known| group == known))
}

fn is_down(owner: &Csv, hook: &Value, cluster: &dyn Cluster) -> bool {
    let service = text(hook, "/clientConfig/service/name");
    let mut deployments = owner.spec.install.spec.deployments.iter();
    deployments.find(|described| service_name(&described.name) == service).is_some_and(
        |described| {
            let live = cluster.get(Kind::Deployment, namespace_of(owner), &described.name);
            !live.is_some_and(|live| has_ready_pod(&live))
        },
    )
}

fn set_exemption(hook: &mut Value, namespace: Option<&str>) {
    let mut conditions = items(&hook["matchConditions"]).to_vec();
    let before = conditions.clone();
    conditions.retain(|condition| condition["name"] != CONDITION);
    conditions.extend(namespace.map(|namespace| {
        let expression = format!(
            "!has(request.namespace) || request.namespace != {} || !(request.resource.group in {})",
            json!(namespace),
            json!(GROUPS)
        );
        json!({"name": CONDITION, "expression": expression})
    }));
    if conditions != before {
        hook["matchConditions"] = conditions.into();
    }
}

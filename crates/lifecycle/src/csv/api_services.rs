//! Aggregated APIs that an operator owns.

use olm_api::{ApiDescription, GroupVersionKind, Subscription};
use serde_json::{Value, json};

use super::{
    Chain, Change, Cluster, Csv, Kind,
    change::{labelled, owner_of},
    cluster::{condition, name_of, namespace_of},
    drift,
};
use crate::service::{port_or_default, service_name};

pub(super) fn name(api: &ApiDescription) -> String {
    format!("{}.{}", api.version, api.group)
}

pub(super) fn live(api: &ApiDescription, cluster: &dyn Cluster) -> Option<Value> {
    cluster.get(Kind::ApiService, "", &name(api))
}

/// Whether the API answers, and lists its kind.
pub(super) fn is_available(api: &ApiDescription, cluster: &dyn Cluster) -> bool {
    let ApiDescription { group, version, kind, .. } = api.clone();
    live(api, cluster).is_some_and(|live| condition(&live, "Available")["status"] == "True")
        && cluster.serves(&GroupVersionKind { group, version, kind })
}

/// An APIService that `csv` describes and something else is using.
pub(super) fn taken(csv: &Csv, chain: &Chain, cluster: &dyn Cluster) -> Option<String> {
    let is_ours = |(namespace, owner): (&str, &str)| {
        let mut line = chain.earlier.iter().copied().chain([csv]);
        namespace == namespace_of(csv) && line.any(|csv| name_of(csv) == owner)
            || !cluster.is_active(namespace, owner)
    };
    let is_taken = |live: Value| !owner_of(&live).is_some_and(is_ours);
    csv.spec
        .api_services
        .owned
        .iter()
        .find(|api| live(api, cluster).is_some_and(is_taken))
        .map(name)
}

/// The write that an APIService needs, if any.
pub(super) fn change(
    csv: &Csv,
    api: &ApiDescription,
    subscription: Option<&Subscription>,
    ca_bundle: &str,
    cluster: &dyn Cluster,
) -> Option<Change> {
    let live = live(api, cluster);
    let mut metadata = labelled(csv, json!({"name": name(api)}));
    if let Some(config) =
        subscription.and_then(|s| s.spec.config.as_ref()).filter(|_| live.is_none())
    {
        metadata["annotations"] = json!(config.annotations);
    }
    let spec = json!({
        "group": api.group,
        "version": api.version,
        "groupPriorityMinimum": 2000,
        "versionPriority": 15,
        "insecureSkipTLSVerify": false,
        "caBundle": ca_bundle,
        "service": {
            "namespace": namespace_of(csv),
            "name": service_name(&api.deployment_name),
            "port": port_or_default(api.container_port),
        },
    });
    let wanted = json!({"metadata": metadata, "spec": spec});
    Change::ensure(Kind::ApiService, live, wanted, |next, _| {
        drift::restore("spec", &mut next["spec"], &spec);
    })
}

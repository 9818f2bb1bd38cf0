//! What a deleted CSV leaves that the garbage collector cannot reach.

use serde_json::Value;

use super::{
    Chain, Change, Cluster, Csv, Kind,
    change::owner_of,
    cluster::{name_of, text},
    serving, webhooks,
};
use crate::{group::Grant, permissions};

/// Holds a CSV until those things are gone.
pub const FINALIZER: &str = "operators.coreos.com/csv-cleanup";

/// The writes that clean up after `csv`. CRDs and custom resources stay.
pub fn removal(csv: &Csv, chain: &Chain, cluster: &dyn Cluster) -> Vec<Change> {
    let staying = [&chain.earlier, &chain.later, &chain.unrelated].map(Vec::as_slice).concat();
    let mut changes = webhooks::conversion_resets(csv, &staying, cluster);
    let rest = [Kind::ApiService, Kind::ClusterRoleBinding, Kind::ClusterRole, Kind::RoleBinding];
    for kind in webhooks::ADMISSION_KINDS.into_iter().chain(rest) {
        let made = made_for(kind, csv, cluster);
        changes.extend(made.iter().filter_map(|live| Change::delete(kind, live)));
    }
    changes
}

/// The objects of a kind that were made for `csv` outside its namespace. Owner labels alone prove
/// nothing: people copy objects with their labels, and operators put their own on operands.
pub fn made_for(kind: Kind, csv: &Csv, cluster: &dyn Cluster) -> Vec<Value> {
    let mut labelled = cluster.owned(kind, csv);
    labelled.retain(|live| {
        let name = text(live, "/metadata/name");
        match kind {
            Kind::RoleBinding => {
                text(live, "/metadata/namespace") == "kube-system"
                    && serving::is_shared_binding(csv, name)
            }
            Kind::ClusterRole | Kind::ClusterRoleBinding => {
                permissions::is_generated_name(name_of(csv), &csv.spec.install.spec, name)
                    || serving::is_shared_binding(csv, name)
                    || Grant::of(csv).iter().any(|grant| grant.qualified_name() == name)
            }
            _ => calls_an_operator(kind, live),
        }
    });
    labelled
}

/// Whether an APIService or webhook configuration with owner labels was made for that owner.
pub fn calls_an_operator(kind: Kind, live: &Value) -> bool {
    match kind {
        Kind::ApiService => {
            let home = owner_of(live).map(|(namespace, _)| namespace);
            home == Some(text(live, "/spec/service/namespace"))
        }
        _ => webhooks::is_described(live),
    }
}

//! What a deleted CSV leaves that the garbage collector cannot reach.

use super::{Chain, Change, Cluster, Csv, Kind, cluster::text, webhooks};

/// Holds a CSV until those things are gone.
pub const FINALIZER: &str = "operators.coreos.com/csv-cleanup";

/// The writes that clean up after `csv`. CRDs and custom resources stay.
pub fn removal(csv: &Csv, chain: &Chain, cluster: &dyn Cluster) -> Vec<Change> {
    let staying = [&chain.earlier, &chain.later, &chain.unrelated].map(Vec::as_slice).concat();
    let mut changes = webhooks::conversion_resets(csv, &staying, cluster);
    let rest = [Kind::ApiService, Kind::ClusterRoleBinding, Kind::ClusterRole, Kind::RoleBinding];
    for kind in webhooks::ADMISSION_KINDS.into_iter().chain(rest) {
        let mut owned = cluster.owned(kind, csv);
        if kind == Kind::RoleBinding {
            owned.retain(|live| text(live, "/metadata/namespace") == "kube-system");
        }
        changes.extend(owned.iter().filter_map(|live| Change::delete(kind, live)));
    }
    changes
}

//! Questions about membership, answered from the caches.

use std::sync::Arc;

use kube_cache::Key;
use olm_api::{ClusterServiceVersion, OperatorGroup};
use olmfleet_lifecycle::group::{
    Apis, Installation, Membership, Reach, Tenancy, claimed_apis, provided_apis,
};
use olmfleet_lifecycle::labels;

use crate::state::Caches;

/// What its group makes of an original CSV.
pub fn verdict(caches: &Caches, csv: &ClusterServiceVersion) -> Membership {
    ask(caches, |tenancy| tenancy.verdict(csv))
}

/// Where an original CSV has copies and rights.
pub fn reach(caches: &Caches, csv: &ClusterServiceVersion) -> Reach {
    match csv.metadata.deletion_timestamp {
        Some(_) => Reach::Nowhere,
        None => ask(caches, |tenancy| tenancy.reach(csv)),
    }
}

/// Calls `listener` with each CSV whose verdict a change of a group may have changed.
pub fn on_verdict_change(caches: &Caches, listener: impl Fn(Key) + Send + Sync + 'static) {
    let csvs = caches.csvs.clone();
    caches.groups.subscribe(move |group, old, new| {
        let apis: Apis = old.into_iter().chain(new).flat_map(claimed_apis).collect();
        let affected = csvs.select(|key, csv| {
            key.namespace == group.namespace
                || !(apis.is_empty() || provided_apis(csv).is_disjoint(&apis))
        });
        affected.into_iter().for_each(|(key, _)| listener(key));
    });
}

pub fn claims(caches: &Caches, group: &OperatorGroup) -> Apis {
    ask(caches, |tenancy| tenancy.claims(group))
}

fn ask<T>(caches: &Caches, question: impl FnOnce(&Tenancy) -> T) -> T {
    let installations = |namespace: &str| {
        caches.csvs.within(namespace).into_iter().map(|csv| installation(caches, csv)).collect()
    };
    question(&Tenancy { groups: &caches.groups.all(), installations: &installations })
}

/// An installation is as old as its Subscription, which outlives each version.
fn installation(caches: &Caches, csv: Arc<ClusterServiceVersion>) -> Installation {
    let name = labels::name(&csv.metadata);
    let mut subscriptions = caches.subscriptions.within(labels::namespace(&csv.metadata));
    subscriptions.retain(|sub| sub.status.installed_csv == name || sub.status.current_csv == name);
    let objects = subscriptions.iter().map(|sub| &sub.metadata).chain([&csv.metadata]);
    let since = objects.filter_map(|metadata| Some(metadata.creation_timestamp.as_ref()?.0)).min();
    Installation { since: since.unwrap_or(jiff::Timestamp::MAX), csv }
}

//! Questions about membership, answered from the caches.

use std::sync::Arc;

use kube_cache::Key;
use olm_api::{ClusterServiceVersion, OperatorGroup};
use olmfleet_lifecycle::group::{
    Apis, Installation, Reach, Tenancy, Verdict, claimed_apis, provided_apis,
};
use olmfleet_lifecycle::labels;

use crate::context::Context;

/// What its group makes of an original CSV.
pub fn verdict(ctx: &Context, csv: &ClusterServiceVersion) -> Verdict {
    ask(ctx, |tenancy| tenancy.verdict(csv))
}

/// Where an original CSV has copies and rights.
pub fn reach(ctx: &Context, csv: &ClusterServiceVersion) -> Reach {
    match csv.metadata.deletion_timestamp {
        Some(_) => Reach::Nowhere,
        None => ask(ctx, |tenancy| tenancy.reach(csv)),
    }
}

/// Calls `listener` with each CSV whose verdict a change of a group may have changed.
pub fn on_verdict_change(ctx: &Context, listener: impl Fn(Key) + Send + Sync + 'static) {
    let csvs = ctx.csvs.clone();
    ctx.groups.subscribe(move |group, old, new| {
        let apis: Apis = old.into_iter().chain(new).flat_map(claimed_apis).collect();
        let affected = csvs.select(|key, csv| {
            key.namespace == group.namespace
                || !(apis.is_empty() || provided_apis(csv).is_disjoint(&apis))
        });
        affected.into_iter().for_each(|(key, _)| listener(key));
    });
}

pub(super) fn claims(ctx: &Context, group: &OperatorGroup) -> Apis {
    ask(ctx, |tenancy| tenancy.claims(group))
}

fn ask<T>(ctx: &Context, question: impl FnOnce(&Tenancy) -> T) -> T {
    let installations = |namespace: &str| {
        ctx.csvs.within(namespace).into_iter().map(|csv| installation(ctx, csv)).collect()
    };
    question(&Tenancy { groups: &ctx.groups.all(), installations: &installations })
}

/// An installation is as old as its Subscription, which outlives each version.
fn installation(ctx: &Context, csv: Arc<ClusterServiceVersion>) -> Installation {
    let name = labels::name(&csv.metadata);
    let mut subscriptions = ctx.subscriptions.within(labels::namespace(&csv.metadata));
    subscriptions.retain(|sub| sub.status.installed_csv == name || sub.status.current_csv == name);
    let objects = subscriptions.iter().map(|sub| &sub.metadata).chain([&csv.metadata]);
    let since = objects.filter_map(|metadata| Some(metadata.creation_timestamp.as_ref()?.0)).min();
    Installation { since: since.unwrap_or(jiff::Timestamp::MAX), csv }
}

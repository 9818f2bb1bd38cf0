//! A blob goes a day after anything last needed it. The day covers catalogs that are being loaded,
//! backups that are being read, and clusters that are away for a while.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use futures::TryStreamExt;
use olmfleet_model::Digest;
use olmfleet_store::{Scan, Store};
use serde_json::Value;

use super::Retention;
use crate::catalogs::Index;
use crate::clock::id_text;
use crate::error::{Error, Result};
use crate::records::{DECISIONS, FEEDS, MEMBERS, NAMESPACES, NamespaceRecord, ROLLOUTS};

pub const GRACE: Duration = Duration::from_hours(24);
/// The same on a volume that runs short of room.
pub const SHORT_GRACE: Duration = Duration::from_mins(15);
/// A blob that was needed more recently than this is not written to again.
const FRESH: Duration = Duration::from_hours(1);

fn parts(index: &Index) -> impl Iterator<Item = Digest> {
    index.catalog.blobs().chain([index.digest])
}

/// The catalogs that this process has in memory are those of its sessions and its offers.
fn in_use(retention: &Retention) -> HashSet<Digest> {
    retention.catalogs.indexes_in_use().iter().flat_map(|index| parts(index)).collect()
}

pub async fn keep_those_in_use(retention: &Retention) -> Result<()> {
    keep(&retention.store, &in_use(retention), GRACE).await.map(drop)
}

/// Returns the blobs that are not needed, and have not been for too long.
async fn keep(store: &Store, needed: &HashSet<Digest>, grace: Duration) -> Result<Vec<Digest>> {
    let (mut kept, mut overdue) = (Vec::new(), Vec::new());
    for blob in store.backend().blobs().await? {
        match needed.contains(&blob.digest) {
            true if blob.idle >= FRESH => kept.push(blob.digest),
            false if blob.idle >= grace => overdue.push(blob.digest),
            _ => {}
        }
    }
    store.backend().keep_blobs(kept).await?;
    Ok(overdue)
}

/// The blobs that this process uses, or that records name.
pub async fn needed(retention: &Retention) -> Result<HashSet<Digest>> {
    let mut needed = in_use(retention);
    for digest in named_indexes(&retention.store).await? {
        needed.insert(digest);
        match retention.catalogs.index(digest).await {
            Ok(index) => needed.extend(index.iter().flat_map(|index| parts(index))),
            Err(Error::Invalid(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(needed)
}

/// Returns how many it has deleted.
pub async fn expire(retention: &Retention, grace: Duration) -> Result<usize> {
    let mut deleted = 0;
    for digest in keep(&retention.store, &needed(retention).await?, grace).await? {
        deleted += usize::from(retention.store.backend().expire_blob(&digest, grace).await?);
    }
    Ok(deleted)
}

/// The catalog indexes that records name.
async fn named_indexes(store: &Store) -> Result<BTreeSet<Digest>> {
    let mut indexes = BTreeSet::new();
    let mut feeds = store.scan(&FEEDS, Scan::default());
    while let Some(feed) = feeds.try_next().await? {
        indexes.extend(feed.value.index.parse::<Digest>());
    }
    for table in [ROLLOUTS, MEMBERS] {
        let mut records = store.scan(&table, Scan::default());
        while let Some(record) = records.try_next().await? {
            digests_in(&record.value.read()?, &mut indexes);
        }
    }
    let mut namespaces = store.scan(&NAMESPACES, Scan::default());
    while let Some(namespace) = namespaces.try_next().await? {
        of_unfinished_plans(store, &namespace.value, &mut indexes).await?;
    }
    Ok(indexes)
}

/// Releases, baselines, assignments and ways back all name content. None can be overlooked here.
fn digests_in(value: &Value, found: &mut BTreeSet<Digest>) {
    match value {
        Value::String(text) => found.extend(text.parse::<Digest>()),
        Value::Array(items) => items.iter().for_each(|item| digests_in(item, found)),
        Value::Object(fields) => fields.values().for_each(|field| digests_in(field, found)),
        _ => {}
    }
}

async fn of_unfinished_plans(
    store: &Store,
    namespace: &NamespaceRecord,
    found: &mut BTreeSet<Digest>,
) -> Result<()> {
    let subscriptions = namespace.subscriptions.iter();
    let under_way = subscriptions.filter(|it| !it.ready || it.current_csv != it.installed_csv);
    let mut plans: HashSet<_> =
        under_way.map(|it| it.install_plan.as_str()).filter(|plan| !plan.is_empty()).collect();
    let mut history = namespace.history.iter().rev();
    while !plans.is_empty()
        && let Some(id) = history.next()
    {
        let decision = store.get(&DECISIONS, &id_text(*id)).await?;
        let made = decision.into_iter().flat_map(|decision| decision.value.plans);
        let bundles = made.filter(|plan| plans.remove(&*plan.name)).flat_map(|plan| plan.bundles);
        found.extend(bundles.filter_map(|bundle| bundle.catalog?.digest.parse::<Digest>().ok()));
    }
    Ok(())
}

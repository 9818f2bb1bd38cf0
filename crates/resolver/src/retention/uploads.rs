//! Uploaded indexes in the store. They only spare a cluster from uploading again, and serve
//! previews while it is away, so they give way to all else.

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use olmfleet_model::Digest;
use olmfleet_store::{Scan, Transaction};
use tokio::time::Instant;

use super::{Retention, blobs};
use crate::clock::{instant, now};
use crate::error::Result;
use crate::limits::MAX_SUPERSEDED_BYTES;
use crate::records::{UPLOADS, UploadRecord, commit_unless_changed, upload_key};

/// What the smallest upload counts as, so that the limit on their sum also bounds their number.
const LEAST_COUNTED_BYTES: u64 = 64 << 10;
/// Reclaiming reads much of the store, so uploads can ask for it only this often.
const RECLAIM_PAUSE: Duration = Duration::from_secs(10);

/// Stores a cluster's index with the proof that it has uploaded it, if there is room, and says
/// whether there was. Its uploads that are no longer `in_use` are superseded.
pub async fn store_upload(
    retention: &Retention,
    cluster: &str,
    mut writes: Transaction,
    (digest, blob): (Digest, Bytes),
    in_use: impl Fn(&Digest) -> bool,
) -> Result<bool> {
    let (store, size) = (&retention.store, blob.len() as u64);
    let has_room = async || -> Result<bool> {
        Ok(supersede(retention, cluster, writes.clone(), &in_use).await? <= MAX_SUPERSEDED_BYTES
            && store.backend().has_ample_room(size).await?)
    };
    if !(has_room().await? || (reclaim_if_due(retention).await? && has_room().await?)) {
        return Ok(false);
    }
    let proof = UploadRecord { size, time: now(), superseded: None };
    writes.put(&UPLOADS, &upload_key(cluster, &digest), &proof);
    store.commit(writes).await?;
    Ok(store.backend().put_blob(blob).await.is_ok())
}

/// Marks which of a cluster's uploads it no longer uses, and returns their size.
async fn supersede(
    retention: &Retention,
    cluster: &str,
    mut writes: Transaction,
    in_use: impl Fn(&Digest) -> bool,
) -> Result<u64> {
    let mut uploads = retention.store.scan(&UPLOADS, Scan::prefix(&format!("{cluster}/")));
    let mut bytes = 0;
    while let Some(mut upload) = uploads.try_next().await? {
        let is_superseded = !digest_in(&upload.key).is_some_and(|digest| in_use(&digest));
        if is_superseded != upload.value.superseded.is_some() {
            upload.value.superseded = now().filter(|_| is_superseded);
            writes.put(&UPLOADS, &upload.key, &upload.value);
        }
        bytes += if is_superseded { upload.value.size.max(LEAST_COUNTED_BYTES) } else { 0 };
    }
    if !writes.writes.is_empty() {
        retention.store.commit(writes).await?;
    }
    Ok(bytes)
}

fn digest_in(key: &str) -> Option<Digest> {
    key.split_once('/')?.1.parse().ok()
}

async fn reclaim_if_due(retention: &Retention) -> Result<bool> {
    let Ok(mut last) = retention.last_reclaim.try_lock() else { return Ok(false) };
    if last.is_some_and(|last| last.elapsed() < RECLAIM_PAUSE) {
        return Ok(false);
    }
    let reclaimed = reclaim(retention).await;
    *last = Some(Instant::now());
    reclaimed.map(|()| true)
}

/// Deletes the superseded uploads of every cluster. The same index may be another cluster's, or a
/// catalog's of the fleet: then only the proof goes.
pub async fn reclaim(retention: &Retention) -> Result<()> {
    let store = &retention.store;
    let all: Vec<_> = store.scan(&UPLOADS, Scan::default()).try_collect().await?;
    let (superseded, current): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|upload| upload.value.superseded.is_some());
    if superseded.is_empty() {
        return Ok(());
    }
    let mut needed: HashSet<_> = blobs::needed(retention).await?;
    needed.extend(current.iter().filter_map(|upload| digest_in(&upload.key)));
    let forget = async |upload: olmfleet_store::Record<UploadRecord>| -> Result<()> {
        if let Some(digest) = digest_in(&upload.key).filter(|digest| !needed.contains(digest)) {
            // One that was put again since is being loaded by someone else.
            let idle = instant(upload.value.superseded).elapsed().unwrap_or_default();
            store.backend().expire_blob(&digest, idle).await?;
        }
        let mut deletion = Transaction::default();
        deletion.expect(&UPLOADS, &upload.key, Some(upload.revision)).delete(&UPLOADS, &upload.key);
        commit_unless_changed(store, deletion).await.map(drop)
    };
    let each = futures::stream::iter(superseded.into_iter().map(Ok));
    each.try_for_each_concurrent(super::records::AT_ONCE, &forget).await
}

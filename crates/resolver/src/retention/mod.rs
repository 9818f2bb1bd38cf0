//! Keeps the store bounded. Each deletion is guarded by what it was judged on, so it can run beside
//! everything else. `docs/storage.md` lists the same periods.

mod blobs;
mod records;
mod uploads;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use olmfleet_store::Revision;
use tokio::time::sleep;

pub use self::uploads::store_upload;
use crate::error::Result;
use crate::shared::Shared;

/// How often each replica says which blobs it has in use.
const KEEP_INTERVAL: Duration = Duration::from_mins(10);
/// After a start, agents have reconnected by then, and every replica has said what they use.
const FIRST_SWEEP: Duration = Duration::from_mins(30);
/// How often it looks whether the volume runs short of room.
const ROOM_INTERVAL: Duration = Duration::from_mins(5);
const SWEEP_INTERVAL: Duration = Duration::from_hours(1);

pub async fn run(shared: Arc<Shared>) {
    let keep = async {
        loop {
            sleep(KEEP_INTERVAL).await;
            if let Err(error) = blobs::keep_those_in_use(&shared).await {
                tracing::warn!(%error, "cannot note which blobs are in use");
            }
        }
    };
    let sweep_in_turn = async {
        loop {
            shared.duties.take("retention").await.perform(sweep_regularly(&shared)).await;
        }
    };
    let watch_room = async {
        loop {
            sleep(ROOM_INTERVAL).await;
            if let Err(error) = make_room(&shared).await {
                tracing::warn!(%error, "cannot make room in the store");
            }
        }
    };
    tokio::join!(keep, sweep_in_turn, watch_room);
}

/// Only a store that is not shared runs short, so this process knows all that is in use.
async fn make_room(shared: &Shared) -> Result<()> {
    if !shared.store.backend().has_ample_room(0).await? {
        uploads::reclaim(shared).await?;
        let blobs = blobs::expire(shared, blobs::SHORT_GRACE).await?;
        tracing::warn!(
            blobs,
            "the store's volume is short of room; deleted unused catalog content"
        );
    }
    Ok(())
}

async fn sweep_regularly(shared: &Shared) {
    sleep(FIRST_SWEEP).await;
    loop {
        if let Err(error) = sweep(shared, SystemTime::now()).await {
            tracing::warn!(%error, "cannot delete what is no longer kept");
        }
        sleep(SWEEP_INTERVAL).await;
    }
}

/// Deletes what is known of a cluster whose record is revoked at `revision`.
pub async fn forget_cluster(shared: &Shared, name: &str, revision: Revision) -> Result<()> {
    let mut sweeper = records::Sweeper::new(shared, SystemTime::now());
    sweeper.cluster(name, revision).await?;
    sweeper.finish().await.map(drop)
}

pub async fn sweep(shared: &Shared, now: SystemTime) -> Result<()> {
    let mut sweeper = records::Sweeper::new(shared, now);
    sweeper.revoked_clusters().await?;
    sweeper.emptied_namespaces().await?;
    sweeper.approvals().await?;
    sweeper.audit().await?;
    sweeper.feeds().await?;
    uploads::reclaim(shared).await?;
    let blobs = blobs::expire(shared, blobs::GRACE).await?;
    sweeper.uploads().await?;
    let records = sweeper.finish().await?;
    if records + blobs > 0 {
        tracing::info!(records, blobs, "deleted what is no longer kept");
    }
    Ok(())
}

//! Keeps the store bounded. Each deletion is guarded by what it was judged on, so it can run beside
//! everything else. `docs/limits.md` lists the same periods.

mod blobs;
mod records;
mod uploads;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use olmfleet_store::Revision;
use tokio::time::sleep;

pub use self::uploads::store_upload;
use olmfleet_store::Store;
use tokio::time::Instant;

use crate::catalogs::Catalogs;
use crate::error::Result;
use crate::replicas::SingletonLeases;

/// How often each replica says which blobs it has in use.
const KEEP_INTERVAL: Duration = Duration::from_mins(10);
/// After a start, agents have reconnected by then, and every replica has said what they use.
const FIRST_SWEEP: Duration = Duration::from_mins(30);
/// How often it looks whether the volume runs short of room.
const ROOM_INTERVAL: Duration = Duration::from_mins(5);
const SWEEP_INTERVAL: Duration = Duration::from_hours(1);

pub struct Retention {
    pub store: Store,
    pub catalogs: Arc<Catalogs>,
    pub leases: SingletonLeases,
    /// How long the decisions of an emptied namespace or a revoked cluster are kept.
    pub history: Duration,
    /// How long audit records are kept.
    pub audit: Duration,
    /// When superseded uploads were last deleted to make room. Locked while they are.
    pub last_reclaim: tokio::sync::Mutex<Option<Instant>>,
}

pub async fn run(retention: Arc<Retention>) {
    let keep = async {
        loop {
            sleep(KEEP_INTERVAL).await;
            if let Err(error) = blobs::keep_those_in_use(&retention).await {
                tracing::warn!(%error, "cannot note which blobs are in use");
            }
        }
    };
    let sweep_in_turn = async {
        loop {
            retention.leases.take("retention").await.perform(sweep_regularly(&retention)).await;
        }
    };
    let watch_room = async {
        loop {
            sleep(ROOM_INTERVAL).await;
            if let Err(error) = make_room(&retention).await {
                tracing::warn!(%error, "cannot make room in the store");
            }
        }
    };
    tokio::join!(keep, sweep_in_turn, watch_room);
}

/// Only a store that is not shared runs short, so this process knows all that is in use.
async fn make_room(retention: &Retention) -> Result<()> {
    if !retention.store.backend().has_ample_room(0).await? {
        uploads::reclaim(retention).await?;
        let blobs = blobs::expire(retention, blobs::SHORT_GRACE).await?;
        tracing::warn!(
            blobs,
            "the store's volume is short of room; deleted unused catalog content"
        );
    }
    Ok(())
}

async fn sweep_regularly(retention: &Retention) {
    sleep(FIRST_SWEEP).await;
    loop {
        if let Err(error) = sweep(retention, SystemTime::now()).await {
            tracing::warn!(%error, "cannot delete what is no longer kept");
        }
        sleep(SWEEP_INTERVAL).await;
    }
}

/// Deletes what is known of a cluster whose record is revoked at `revision`.
pub async fn forget_cluster(retention: &Retention, name: &str, revision: Revision) -> Result<()> {
    let mut sweeper = records::Sweeper::new(retention, SystemTime::now());
    sweeper.cluster(name, revision).await?;
    sweeper.finish().await.map(drop)
}

pub async fn sweep(retention: &Retention, now: SystemTime) -> Result<()> {
    let mut sweeper = records::Sweeper::new(retention, now);
    sweeper.revoked_clusters().await?;
    sweeper.emptied_namespaces().await?;
    sweeper.bundle_apis().await?;
    sweeper.approvals().await?;
    sweeper.audit().await?;
    sweeper.feeds().await?;
    uploads::reclaim(retention).await?;
    let blobs = blobs::expire(retention, blobs::GRACE).await?;
    sweeper.uploads().await?;
    let records = sweeper.finish().await?;
    if records + blobs > 0 {
        tracing::info!(records, blobs, "deleted what is no longer kept");
    }
    Ok(())
}

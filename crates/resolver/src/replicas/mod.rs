//! Several resolvers on one store.
//!
//! Each rewrites its record every second. One that falls silent is struck off by the others, who
//! then end its streams and free its [leases](Duties). That only decides when work moves: what keeps
//! a replica that returns late from writing is the guard on each of its transactions.
//!
//! Silence is counted in the observer's own beats. So no clocks are compared, and an outage of the
//! store, or an observer's own freeze, strikes nobody off.

mod connections;
mod leases;
mod orphans;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use olmfleet_store::{Record, Revision, Scan, Store, Transaction};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

pub use self::connections::Connections;
pub use self::leases::{SingletonLease, SingletonLeases};
pub use self::orphans::succeed;
use crate::clock::{id_text, now};
use crate::error::Result;
use crate::records::{REPLICAS, commit_unless_changed};

const BEAT: Duration = Duration::from_secs(1);
const SILENT_BEATS: u32 = 10;
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

/// This process among those that use the store.
#[derive(Clone)]
pub struct Replica {
    pub store: Store,
    pub connections: Arc<Connections>,
    pub leases: SingletonLeases,
}

impl Replica {
    fn id(&self) -> u64 {
        self.connections.replica
    }
}

/// Makes this replica known. It stays so for as long as the future that is returned runs.
pub async fn join(this: Replica) -> Result<impl Future<Output = ()>> {
    beat(&this).await?;
    tracing::info!(replica = id_text(this.id()), "joined the replicas");
    Ok(async move {
        let struck_off = Notify::new();
        tokio::join!(keep_watch(&this, &struck_off), clear_up(&this, &struck_off));
    })
}

/// Hands its work over now, rather than when its silence is noticed.
pub async fn leave(this: &Replica) {
    let mut withdrawal = Transaction::default();
    withdrawal.delete(&REPLICAS, &id_text(this.id()));
    let leave = async {
        this.store.commit(withdrawal).await?;
        orphans::clear(this, |_| None).await.map(drop)
    };
    if !matches!(timeout(LEAVE_TIMEOUT, leave).await, Ok(Ok(()))) {
        tracing::warn!("cannot tell the other replicas that this one leaves");
    }
}

async fn beat(this: &Replica) -> Result<()> {
    let mut beat = Transaction::default();
    beat.put(&REPLICAS, &id_text(this.id()), &now().unwrap_or_default());
    Ok(this.store.commit(beat).await.map(drop)?)
}

async fn keep_watch(this: &Replica, struck_off: &Notify) {
    let mut silences = Silences::default();
    loop {
        sleep(BEAT).await;
        if let Err(error) = look_around(this, &mut silences, struck_off).await {
            tracing::debug!(%error, "missed a beat");
            silences = Silences::default();
        }
    }
}

async fn look_around(this: &Replica, silences: &mut Silences, struck_off: &Notify) -> Result<()> {
    beat(this).await?;
    let beats = this.store.scan(&REPLICAS, Scan::default());
    let beats = beats.map_ok(|Record { key, revision, .. }| (key, revision)).try_collect().await?;
    for (replica, last_beat) in silences.observe(beats) {
        let mut strike = Transaction::default();
        strike.expect(&REPLICAS, &replica, Some(last_beat)).delete(&REPLICAS, &replica);
        if commit_unless_changed(&this.store, strike).await? {
            tracing::warn!(replica, "a replica has fallen silent; its work is handed over");
            struck_off.notify_one();
        }
    }
    Ok(())
}

async fn clear_up(this: &Replica, struck_off: &Notify) {
    let mut beats = orphans::Beats::new();
    loop {
        match orphans::clear(this, |replica| beats.get(&id_text(replica)).copied()).await {
            Ok(alive) => beats = alive,
            Err(error) => tracing::debug!(%error, "cannot clear up after other replicas"),
        }
        let _ = timeout(orphans::INTERVAL, struck_off.notified()).await;
    }
}

/// For each replica and its latest beat, how many of ours it has been the latest for.
#[derive(Default)]
struct Silences(HashMap<(String, Revision), u32>);

impl Silences {
    /// Returns those that have been silent for too long.
    fn observe(&mut self, beats: Vec<(String, Revision)>) -> Vec<(String, Revision)> {
        let count = |beat| {
            let silence = self.0.get(&beat).map_or(0, |silence| silence + 1);
            (beat, silence)
        };
        self.0 = beats.into_iter().map(count).collect();
        let silent = self.0.iter().filter(|(_, silence)| **silence >= SILENT_BEATS);
        silent.map(|(beat, _)| beat.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unbroken_silence_counts() {
        let mut silences = Silences::default();
        let struck_off: Vec<_> = (0..=u64::from(SILENT_BEATS))
            .map(|now| {
                let beats = [("alive", now), ("hesitant", now / 9), ("dead", 0)];
                silences.observe(beats.map(|(name, at)| (name.into(), Revision(at))).into())
            })
            .collect();
        assert_eq!(struck_off.concat(), [("dead".into(), Revision(0))]);
    }
}

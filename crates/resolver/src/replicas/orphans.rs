//! Streams and leases that the store shows as held although nobody holds them: their replica is
//! gone, or could not write when it let go.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use futures::stream::{self, StreamExt, TryStreamExt};
use olmfleet_store::{Record, Scan, Transaction};
use prost_types::Timestamp;

use super::Replica;
use crate::clock::{id_text, instant, now};
use crate::error::Result;
use crate::records::{
    HEARTBEAT, HEARTBEAT_KEY, LEASES, REPLICAS, SESSIONS, SessionRecord, commit_unless_changed,
};

/// A stream is in the store a moment before this process lists it as its own.
const SETTLING: Duration = Duration::from_secs(30);
const AT_ONCE: usize = 256;
/// How often orphans are looked for even though nobody was struck off, and how often a resolver
/// that is alone notes that it lives. So a sign of life that is known is at most this old.
pub const INTERVAL: Duration = Duration::from_secs(15);

/// The last sign of life of each replica.
pub type Beats = HashMap<String, Timestamp>;

/// For a store that is not shared. Ends the streams that a crash has left in it, and for as long as
/// the future that is returned runs, lets the next process tell when this one's ended.
pub async fn succeed(this: Replica) -> impl Future<Output = ()> {
    let take_over = async {
        let last = this.store.get(&HEARTBEAT, HEARTBEAT_KEY).await?.map(|record| record.value);
        clear(&this, |_| last).await?;
        note_life(&this).await
    };
    if let Err(error) = take_over.await {
        tracing::warn!(%error, "cannot note which clusters the last resolver has lost");
    }
    async move {
        loop {
            tokio::time::sleep(INTERVAL).await;
            if !this.connections.is_empty()
                && let Err(error) = note_life(&this).await
            {
                tracing::debug!(%error, "missed a beat");
            }
        }
    }
}

async fn note_life(this: &Replica) -> Result<()> {
    let mut beat = Transaction::default();
    beat.put(&HEARTBEAT, HEARTBEAT_KEY, &now().unwrap_or_default());
    Ok(this.store.commit(beat).await.map(drop)?)
}

/// By when a stream that began at `since` had ended, if its resolver gave no sign after `last_beat`.
fn end_time(since: SystemTime, last_beat: Option<SystemTime>, now: SystemTime) -> SystemTime {
    let latest = last_beat.and_then(|beat| beat.max(since).checked_add(INTERVAL));
    latest.map_or(now, |latest| latest.min(now))
}

/// `last_beat` gives what is known of a replica that is gone. Returns the beats of those that live.
pub async fn clear(this: &Replica, last_beat: impl Fn(u64) -> Option<Timestamp>) -> Result<Beats> {
    let store = &this.store;
    let alive = store.scan(&REPLICAS, Scan::default()).map_ok(|record| (record.key, record.value));
    let alive: Beats = alive.try_collect().await?;
    let abandoned = |holder: u64, is_let_go_here: bool| {
        let (mut transaction, name) = (Transaction::default(), id_text(holder));
        // The backup of a shared store names replicas that an embedded one cannot have.
        if !store.backend().is_shared() {
            return Some(transaction);
        }
        if alive.contains_key(&name) {
            return (holder == this.id() && is_let_go_here).then_some(transaction);
        }
        transaction.expect(&REPLICAS, &name, None);
        Some(transaction)
    };

    let mut endings = Vec::new();
    let mut leases = store.scan(&LEASES, Scan::default());
    while let Some(Record { key, revision, value }) = leases.try_next().await? {
        if let Some(mut end) = abandoned(value.replica, !this.leases.is_held_here(&key)) {
            end.expect(&LEASES, &key, Some(revision)).delete(&LEASES, &key);
            endings.push(end);
        }
    }
    let mut sessions = store.scan(&SESSIONS, Scan::default());
    while let Some(Record { key, revision, value }) = sessions.try_next().await? {
        let is_settled = instant(value.since).elapsed().is_ok_and(|age| age > SETTLING);
        let is_let_go = is_settled && !this.connections.contains(&key);
        if let Some(mut end) = abandoned(value.replica, is_let_go).filter(|_| value.replica != 0) {
            let beat = last_beat(value.replica).map(|beat| instant(Some(beat)));
            let since = end_time(instant(value.since), beat, SystemTime::now());
            let ended = SessionRecord { replica: 0, since: Some(since.into()), ..value };
            end.expect(&SESSIONS, &key, Some(revision)).put(&SESSIONS, &key, &ended);
            endings.push(end);
        }
    }
    let commit = |end| async { commit_unless_changed(store, end).await.map(drop) };
    stream::iter(endings).map(Ok).try_for_each_concurrent(AT_ONCE, commit).await?;
    Ok(alive)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_ends_with_its_resolver_however_long_that_stays_down() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        assert_eq!(end_time(at(10), Some(at(500)), at(9000)), at(515));
        assert_eq!(end_time(at(505), Some(at(500)), at(9000)), at(520));
        assert_eq!(end_time(at(10), Some(at(500)), at(503)), at(503));
        assert_eq!(end_time(at(10), None, at(9000)), at(9000));
    }
}

//! Streams and duties that the store shows as held although nobody holds them: their replica is
//! gone, or could not write when it let go.

use std::collections::HashSet;
use std::time::Duration;

use futures::stream::{self, StreamExt, TryStreamExt};
use olmfleet_store::{Record, Scan, Transaction};

use super::commit_unless_changed;
use crate::clock::{id_text, instant, now};
use crate::error::Result;
use crate::records::{DUTIES, REPLICAS, SESSIONS, SessionRecord};
use crate::shared::Shared;

/// A stream is in the store a moment before this process lists it as its own.
const SETTLING: Duration = Duration::from_secs(30);
const AT_ONCE: usize = 256;

pub async fn clear(shared: &Shared) -> Result<()> {
    let store = &shared.store;
    let alive = store.scan(&REPLICAS, Scan::default()).map_ok(|record| record.key);
    let alive: HashSet<_> = alive.try_collect().await?;
    let abandoned = |holder: u64, is_let_go_here: bool| {
        let (mut transaction, name) = (Transaction::default(), id_text(holder));
        if alive.contains(&name) {
            return (holder == shared.replica && is_let_go_here).then_some(transaction);
        }
        transaction.expect(&REPLICAS, &name, None);
        Some(transaction)
    };

    let mut endings = Vec::new();
    let mut duties = store.scan(&DUTIES, Scan::default());
    while let Some(Record { key, revision, value }) = duties.try_next().await? {
        if let Some(mut end) = abandoned(value.replica, !shared.duties.is_held_here(&key)) {
            end.expect(&DUTIES, &key, Some(revision)).delete(&DUTIES, &key);
            endings.push(end);
        }
    }
    let mut sessions = store.scan(&SESSIONS, Scan::default());
    while let Some(Record { key, revision, value }) = sessions.try_next().await? {
        let is_settled = instant(value.since).elapsed().is_ok_and(|age| age > SETTLING);
        let is_let_go = is_settled && !shared.sessions.contains(&key);
        if let Some(mut end) = abandoned(value.replica, is_let_go).filter(|_| value.replica != 0) {
            let ended = SessionRecord { replica: 0, since: now(), ..value };
            end.expect(&SESSIONS, &key, Some(revision)).put(&SESSIONS, &key, &ended);
            endings.push(end);
        }
    }
    let commit = |end| async { commit_unless_changed(store, end).await.map(drop) };
    stream::iter(endings).map(Ok).try_for_each_concurrent(AT_ONCE, commit).await
}

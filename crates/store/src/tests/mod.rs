//! What every backend must do, then what only the embedded one does.

mod backups;
mod recovery;
mod server;

use std::fs;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};

use crate::*;

const NOTES: Table<String> = Table::new("notes");
const NOTES_TOO: Table<String> = Table::new("notes-too");

fn open(directory: &Path) -> Store {
    Store::new(Embedded::open(directory).unwrap())
}

fn put(key: &str, value: &str) -> Transaction {
    let mut transaction = Transaction::default();
    transaction.put(&NOTES, key, &value.to_owned());
    transaction
}

async fn read(store: &Store, key: &str) -> Option<String> {
    store.get(&NOTES, key).await.unwrap().map(|record| record.value)
}

async fn keys(store: &Store, scan: Scan<'_>) -> Vec<String> {
    store.scan(&NOTES, scan).map_ok(|record| record.key).try_collect().await.unwrap()
}

/// Runs each check, an `async fn(Store)`, on an empty store of each backend.
macro_rules! on_every_backend {
    ($($check:ident),* $(,)?) => {
        mod embedded {
            $(#[tokio::test]
            async fn $check() {
                let directory = tempfile::tempdir().unwrap();
                super::$check(super::open(directory.path())).await;
            })*
        }
        mod postgres {
            $(#[tokio::test]
            async fn $check() {
                let server = super::server::shared();
                super::$check(super::server::open(&super::server::database(&server)).await).await;
            })*
        }
    };
}

on_every_backend!(
    a_stale_epoch_writes_nothing,
    one_of_many_racing_writers_wins,
    scans_keep_to_their_prefix_and_resume,
    large_values_grow_and_shrink,
    a_watch_sees_only_its_table,
    blobs_are_found_by_digest,
    a_blob_expires_unless_it_is_needed,
    transactions_that_arrive_together_keep_their_order,
    a_watch_misses_no_key_of_a_large_commit,
    any_text_is_a_key_unless_it_is_too_long,
    a_snapshot_ignores_what_is_written_while_it_is_read,
);

async fn a_stale_epoch_writes_nothing(store: Store) {
    let old = store.commit(put("epoch", "")).await.unwrap();
    let new = store.commit(put("epoch", "")).await.unwrap();
    for (epoch, stored) in [(old, None), (new, Some("made".to_owned()))] {
        let mut fenced = put("decision", "made");
        fenced.expect(&NOTES, "epoch", Some(epoch));
        let refused = matches!(store.commit(fenced).await, Err(Error::Conflict { .. }));
        assert_eq!((refused, read(&store, "decision").await), (stored.is_none(), stored));
    }
}

async fn one_of_many_racing_writers_wins(store: Store) {
    let attempts = (0..50).map(|writer| {
        let mut create = put("lease", &writer.to_string());
        create.expect(&NOTES, "lease", None);
        store.commit(create)
    });
    let results = join_all(attempts).await;
    let winners: Vec<_> = (0..50).filter(|writer| results[*writer].is_ok()).collect();
    assert_eq!(winners.len(), 1);
    assert_eq!(read(&store, "lease").await, Some(winners[0].to_string()));
}

async fn scans_keep_to_their_prefix_and_resume(store: Store) {
    let all: Vec<_> = (0..600).map(|n| format!("b/{n:03}")).collect();
    let mut fill = put("a", "");
    for key in all.iter().map(String::as_str).chain(["b-1/0", "c"]) {
        fill.put(&NOTES, key, &String::new()).put(&NOTES_TOO, key, &String::new());
    }
    store.commit(fill).await.unwrap();
    assert_eq!(keys(&store, Scan::default()).await.len(), 603);
    for after in ["a", "b/", "b/087", "b/599", "c"] {
        let forward = Scan { after: Some(after), ..Scan::prefix("b/") };
        let later: Vec<_> = all.iter().filter(|key| key.as_str() > after).cloned().collect();
        assert_eq!(keys(&store, forward).await, later);
        let earlier: Vec<_> = all.iter().rev().filter(|k| k.as_str() < after).cloned().collect();
        assert_eq!(keys(&store, Scan { order: Order::Descending, ..forward }).await, earlier);
    }
}

async fn large_values_grow_and_shrink(store: Store) {
    for length in [0, 300_000, 4093, 4094, 9000, 1] {
        let value: String = ('a'..='w').cycle().take(length).collect();
        store.commit(put("key", &value)).await.unwrap();
        assert_eq!(read(&store, "key").await, Some(value));
        let everything = (std::ops::Bound::Unbounded, std::ops::Bound::Unbounded);
        assert_eq!(store.backend().scan(everything, Order::Ascending, 9).await.unwrap().len(), 1);
    }
}

async fn a_watch_sees_only_its_table(store: Store) {
    let mut watch = store.watch(&NOTES_TOO);
    store.commit(put("other", "")).await.unwrap();
    let mut write = Transaction::default();
    write.put(&NOTES_TOO, "ours", &String::new());
    store.commit(write).await.unwrap();
    assert_eq!(watch.next().await, Changed::Key("ours".into()));
}

async fn blobs_are_found_by_digest(store: Store) {
    let (backend, content) = (store.backend(), Bytes::from("content"));
    let digest = backend.put_blob(content.clone()).await.unwrap();
    assert_eq!(backend.get_blob(&digest).await.unwrap(), Some(content));
    let listed = backend.blobs().await.unwrap();
    assert_eq!(
        listed.iter().map(|blob| (blob.digest, blob.size)).collect::<Vec<_>>(),
        [(digest, 7)]
    );
    assert!(backend.expire_blob(&digest, Duration::ZERO).await.unwrap());
    assert_eq!(backend.get_blob(&digest).await.unwrap(), None);
}

async fn a_blob_expires_unless_it_is_needed(store: Store) {
    let (backend, mut digests) = (store.backend(), Vec::new());
    for content in ["forgotten", "kept", "put again"] {
        digests.push(backend.put_blob(content.into()).await.unwrap());
    }
    let idle = async |digest| {
        backend.blobs().await.unwrap().iter().find(|blob| blob.digest == digest).unwrap().idle
    };
    while idle(digests[2]).await < Duration::from_millis(50) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let absent = olmfleet_model::Digest::of("absent");
    backend.keep_blobs(vec![digests[1], absent]).await.unwrap();
    backend.put_blob("put again".into()).await.unwrap();
    let mut listed = backend.blobs().await.unwrap();
    listed.sort_by_key(|blob| blob.idle);
    assert_eq!((listed.len(), listed[2].digest), (3, digests[0]));
    assert!(listed[2].idle - listed[1].idle > Duration::from_millis(25), "{listed:?}");
    assert!(!backend.expire_blob(&digests[0], Duration::from_hours(1)).await.unwrap());
    assert!(backend.expire_blob(&digests[0], Duration::from_millis(50)).await.unwrap());
    assert!(!backend.expire_blob(&absent, Duration::ZERO).await.unwrap());
}

async fn transactions_that_arrive_together_keep_their_order(store: Store) {
    let old = store.commit(put("epoch", "old")).await.unwrap();
    let fenced = |key| {
        let mut write = put(key, "");
        write.expect(&NOTES, "epoch", Some(old));
        write
    };
    let mut undone = put("undone", "");
    undone.delete(&NOTES, "undone").delete(&NOTES, "redone").put(&NOTES, "redone", &String::new());
    let group = [fenced("before"), put("epoch", "new"), fenced("after"), undone, fenced("last")];
    let results = join_all(group.map(|transaction| store.commit(transaction))).await;
    let revisions: Vec<_> = results.into_iter().flatten().collect();
    assert!(revisions.len() == 3 && revisions.is_sorted_by(|a, b| a < b), "{revisions:?}");
    assert_eq!(keys(&store, Scan::default()).await, ["before", "epoch", "redone"]);
    assert_eq!(store.get(&NOTES, "epoch").await.unwrap().unwrap().revision, revisions[1]);
}

async fn a_watch_misses_no_key_of_a_large_commit(store: Store) {
    let all: Vec<_> = (0..300).map(|n| format!("{n:03} {}", "é".repeat(n + 200))).collect();
    let (mut watch, mut fill) = (store.watch(&NOTES), Transaction::default());
    for key in &all {
        fill.put(&NOTES, key, &String::new());
    }
    let mut refused = put("refused", "");
    refused.expect(&NOTES, "absent", Some(Revision(1)));
    store.commit(refused).await.unwrap_err();
    store.commit(fill).await.unwrap();
    for key in all {
        assert_eq!(watch.next().await, Changed::Key(key));
    }
}

async fn any_text_is_a_key_unless_it_is_too_long(store: Store) {
    let longest = "z".repeat(MAX_KEY_BYTES - "notes/".len());
    let sorted = ["", "\0", "\0\0", "'; --", "Z", "a b", "a-b", "a\\", &longest, "é"];
    join_all(sorted.map(|key| store.commit(put(key, key)))).await;
    assert_eq!(keys(&store, Scan::default()).await, sorted);
    let at_once =
        join_all(["absent"].iter().chain(&sorted).chain(&sorted).map(|it| read(&store, it)));
    let at_once: Vec<_> = at_once.await.into_iter().flatten().collect();
    assert_eq!(at_once, [sorted, sorted].concat());
    let too_long = longest + "z";
    assert!(matches!(store.commit(put(&too_long, "")).await, Err(Error::KeyTooLong)));
    assert_eq!(read(&store, &too_long.repeat(9)).await, None);
}

async fn everything(store: &Store) -> Vec<Entry> {
    let all = (std::ops::Bound::Unbounded, std::ops::Bound::Unbounded);
    store.backend().scan(all, Order::Ascending, usize::MAX).await.unwrap()
}

async fn a_snapshot_ignores_what_is_written_while_it_is_read(store: Store) {
    let rewrite = async |round: usize| {
        let mut edits = Transaction::default();
        for n in 0..900 {
            match (n + round) % 5 {
                0 => edits.delete(&NOTES, &format!("{n:03}")),
                _ if round > 0 && n % 2 == 0 => continue,
                _ => edits.put(&NOTES, &format!("{n:03}"), &round.to_string()),
            };
        }
        store.commit(edits).await.unwrap();
    };
    rewrite(0).await;
    let (before, mut read) = (everything(&store).await, Vec::new());
    let mut batches = store.backend().snapshot().await.unwrap().enumerate();
    rewrite(1).await;
    while let Some((round, batch)) = batches.next().await {
        read.extend(batch.unwrap());
        rewrite(round + 2).await;
    }
    read.sort_by(|a, b| a.key.cmp(&b.key));
    assert!(read == before && everything(&store).await != before);
}

#[tokio::test]
async fn what_was_acknowledged_is_on_disk_and_revisions_go_on() {
    let (live, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let store = open(live.path());
    let before = store.commit(put("key", "kept")).await.unwrap();
    // The files of a store that is still open are what a killed process leaves.
    fs::create_dir(copy.path().join("records")).unwrap();
    for file in ["format", "records/conf", "records/db"] {
        fs::copy(live.path().join(file), copy.path().join(file)).unwrap();
    }
    let recovered = open(copy.path());
    assert_eq!(read(&recovered, "key").await.as_deref(), Some("kept"));
    assert!(recovered.commit(put("key", "next")).await.unwrap() > before);
}

#[test]
fn a_store_that_is_open_newer_or_emptied_without_a_journal_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let refusal = || Embedded::open(directory.path()).err().unwrap().to_string();
    let store = open(directory.path());
    assert!(refusal().ends_with("is in use by another process"));
    drop(store);
    fs::remove_file(directory.path().join("records/db")).unwrap();
    fs::remove_file(directory.path().join("journal")).unwrap();
    assert!(refusal().ends_with("has lost its content"));
    fs::write(directory.path().join("format"), "99\n").unwrap();
    assert!(refusal().starts_with("the store has format 99"));
}

#[tokio::test]
async fn a_damaged_blob_is_absent_until_it_is_put_again() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path());
    let digest = store.backend().put_blob("content".into()).await.unwrap();
    let file = fs::read_dir(directory.path().join("blobs")).unwrap().next().unwrap().unwrap();
    fs::write(file.path(), "c0ntent").unwrap();
    assert_eq!(store.backend().get_blob(&digest).await.unwrap(), None);
    store.backend().put_blob("content".into()).await.unwrap();
    assert_eq!(store.backend().get_blob(&digest).await.unwrap(), Some("content".into()));
}

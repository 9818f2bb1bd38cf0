//! Ways of reading and writing that all tables share.

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use olmfleet_store::Error::Conflict;
use olmfleet_store::{Changed, Record, Revision, Store, Table, Transaction};
use prost::Message;
use tokio::time::sleep;

use crate::error::{Error, Result};

const READS_AT_ONCE: usize = 64;
const RETRY: Duration = Duration::from_secs(1);
/// How often an edit is tried again when someone else got in between.
const ATTEMPTS: usize = 8;

/// Makes an edit again from the start if someone else got in between.
pub async fn retrying<T, F: Future<Output = Result<T>>>(edit: impl Fn() -> F) -> Result<T> {
    let mut attempts = 1..ATTEMPTS;
    loop {
        match edit().await {
            Err(Error::Store(Conflict { .. })) if attempts.next().is_some() => {}
            outcome => return outcome,
        }
    }
}

/// A key, and its record if there is one.
type Found<T> = (String, Option<Record<T>>);

/// Reads records in the order given, several at a time.
pub fn get_each<T: Message + Default + 'static>(
    store: &Store,
    table: &'static Table<T>,
    keys: Vec<String>,
) -> BoxStream<'static, olmfleet_store::Result<Found<T>>> {
    let store = store.clone();
    let get = move |key: String| {
        let store = store.clone();
        async move {
            let record = store.get(table, &key).await?;
            Ok((key, record))
        }
    };
    stream::iter(keys).map(get).buffered(READS_AT_ONCE).boxed()
}

/// For work that is moot if someone else has got in between. Says whether it was committed.
pub async fn commit_unless_changed(store: &Store, transaction: Transaction) -> Result<bool> {
    match store.commit(transaction).await {
        Err(Conflict { .. }) => Ok(false),
        committed => Ok(committed.map(|_| true)?),
    }
}

/// Waits until a record is no longer at the revision `known`, through any outage of the store.
/// It is for records that only other replicas change, so with none it waits for ever.
pub async fn changed_elsewhere<T: Message + Default>(
    store: &Store,
    table: &Table<T>,
    key: &str,
    known: Option<Revision>,
) -> Option<Revision> {
    if !store.backend().is_shared() {
        return std::future::pending().await;
    }
    let mut changes = store.watch(table);
    loop {
        match store.get(table, key).await.map(|record| record.map(|it| it.revision)) {
            Ok(revision) if revision != known => return revision,
            Ok(_) => while matches!(changes.next().await, Changed::Key(other) if other != key) {},
            Err(_) => sleep(RETRY).await,
        }
    }
}

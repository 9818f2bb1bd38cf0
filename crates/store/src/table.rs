//! Typed tables of protobuf records over any backend.

use std::collections::VecDeque;
use std::fmt::Display;
use std::marker::PhantomData;
use std::ops::Bound;
use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use prost::Message;
use tokio::sync::broadcast;

use crate::backend::{BATCH, MAX_KEY_BYTES};
use crate::{
    Backend, Changes, Dictionary, Entry, Error, Order, Result, Revision, Span, Transaction,
};

/// Records of type `T` by key. The name and `T`'s field numbers are part of the stored format.
pub struct Table<T> {
    name: &'static str,
    dictionary: Option<&'static Dictionary>,
    record: PhantomData<fn() -> T>,
}

impl<T> Table<T> {
    /// Declares a table. Its name is made of lower-case letters and hyphens.
    pub const fn new(name: &'static str) -> Self {
        Self { name, dictionary: None, record: PhantomData }
    }

    /// Declares a table whose records are written compressed.
    pub const fn compressed(name: &'static str, dictionary: &'static Dictionary) -> Self {
        Self { name, dictionary: Some(dictionary), record: PhantomData }
    }

    /// Its name.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    fn full_key(&self, key: &str) -> String {
        [self.name, "/", key].concat()
    }
}

/// A record that was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Record<T> {
    /// Its key within the table.
    pub key: String,
    /// The commit that last wrote it.
    pub revision: Revision,
    /// Its content.
    pub value: T,
}

impl<T: Message + Default> Record<T> {
    fn decode(entry: Entry, dictionary: Option<&Dictionary>) -> Result<Self> {
        let damaged = |error: &dyn Display| Error::Damaged(format!("{}: {error}", entry.key));
        let encoded = match dictionary {
            Some(dictionary) => {
                dictionary.decompress(entry.value).map_err(|error| damaged(&error))?
            }
            None => entry.value,
        };
        let value = T::decode(encoded).map_err(|error| damaged(&error))?;
        let key = entry.key.split_once('/').map_or("", |(_, key)| key).to_owned();
        Ok(Self { key, revision: entry.revision, value })
    }
}

impl Transaction {
    /// Commits only if the record is at this revision, or with `None`, absent.
    pub fn expect<T>(&mut self, table: &Table<T>, key: &str, at: Option<Revision>) -> &mut Self {
        self.guards.push((table.full_key(key), at));
        self
    }

    /// Writes a record.
    pub fn put<T: Message>(&mut self, table: &Table<T>, key: &str, value: &T) -> &mut Self {
        let mut stored = value.encode_to_vec();
        if let Some(dictionary) = table.dictionary {
            stored = dictionary.compress(stored);
        }
        self.writes.push((table.full_key(key), Some(stored.into())));
        self
    }

    /// Deletes a record, if it is there.
    pub fn delete<T>(&mut self, table: &Table<T>, key: &str) -> &mut Self {
        self.writes.push((table.full_key(key), None));
        self
    }
}

/// Which records of a table to read. The default is all of them, least key first.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scan<'a> {
    /// What the keys start with.
    pub prefix: &'a str,
    /// The key to resume after, in the scan's direction.
    pub after: Option<&'a str>,
    /// The direction.
    pub order: Order,
}

impl<'a> Scan<'a> {
    /// The records whose keys start with `prefix`.
    pub fn prefix(prefix: &'a str) -> Self {
        Self { prefix, ..Self::default() }
    }
}

/// The keys from `least` up to `end` that come after `after`, unless there can be none.
fn remaining(least: &str, end: &str, after: Option<String>, order: Order) -> Option<Span> {
    let (from, to) = (Bound::Included(least.to_owned()), Bound::Excluded(end.to_owned()));
    match (after, order) {
        (Some(key), Order::Ascending) if *key >= *end => None,
        (Some(key), Order::Ascending) if *key >= *least => Some((Bound::Excluded(key), to)),
        (Some(key), Order::Descending) if *key <= *least => None,
        (Some(key), Order::Descending) if *key < *end => Some((from, Bound::Excluded(key))),
        _ => Some((from, to)),
    }
}

/// A handle on the fleet's durable state. Clones share it.
#[derive(Clone)]
pub struct Store(Arc<dyn Backend>);

impl Store {
    /// Puts tables on a backend.
    pub fn new(backend: impl Backend) -> Self {
        Self(Arc::new(backend))
    }

    /// The backend, for blobs and for work on all tables at once.
    pub fn backend(&self) -> &dyn Backend {
        &*self.0
    }

    /// Reads one record.
    pub async fn get<T: Message + Default>(
        &self,
        table: &Table<T>,
        key: &str,
    ) -> Result<Option<Record<T>>> {
        let entry = self.0.get(&table.full_key(key)).await?;
        entry.map(|entry| Record::decode(entry, table.dictionary)).transpose()
    }

    /// Reads records in the order of their keys, a batch at a time as the stream is polled.
    pub fn scan<T: Message + Default + 'static>(
        &self,
        table: &Table<T>,
        scan: Scan<'_>,
    ) -> BoxStream<'static, Result<Record<T>>> {
        let after = scan.after.map(|key| table.full_key(key));
        let entries = self.entries(table.full_key(scan.prefix), after, scan.order);
        let dictionary = table.dictionary;
        entries.map(move |entry| Record::decode(entry?, dictionary)).boxed()
    }

    fn entries(
        &self,
        least: String,
        after: Option<String>,
        order: Order,
    ) -> BoxStream<'static, Result<Entry>> {
        let end = format!("{least}{}", char::MAX);
        let first = remaining(&least, &end, after, order);
        let start = (self.clone(), least, end, first);
        let batches = stream::try_unfold(start, move |(store, least, end, span)| async move {
            let Some(span) = span else { return Ok::<_, Error>(None) };
            let batch = store.0.scan(span, order, BATCH).await?;
            let last = batch.get(BATCH - 1);
            let next = last.and_then(|last| remaining(&least, &end, Some(last.key.clone()), order));
            Ok(Some((stream::iter(batch).map(Ok), (store, least, end, next))))
        });
        batches.try_flatten().boxed()
    }

    /// Makes all of a transaction's writes or none, and returns once they are durable.
    pub async fn commit(&self, transaction: Transaction) -> Result<Revision> {
        if transaction.writes.iter().any(|(key, _)| key.len() > MAX_KEY_BYTES) {
            return Err(Error::KeyTooLong);
        }
        self.0.commit(transaction).await
    }

    /// Reports which records of a table change from now on.
    pub fn watch<T>(&self, table: &Table<T>) -> Watch {
        Watch { feed: self.0.changes(), prefix: table.full_key(""), ready: VecDeque::new() }
    }
}

/// The changes to one table.
pub struct Watch {
    feed: broadcast::Receiver<Changes>,
    prefix: String,
    ready: VecDeque<String>,
}

/// What a [`Watch`] saw.
#[derive(Debug, PartialEq, Eq)]
pub enum Changed {
    /// The record with this key was written or deleted.
    Key(String),
    /// Changes were missed: read again whatever matters.
    Unknown,
}

impl Watch {
    /// Waits for the next change. Dropping the future loses none.
    pub async fn next(&mut self) -> Changed {
        loop {
            if let Some(key) = self.ready.pop_front() {
                return Changed::Key(key);
            }
            match self.feed.recv().await {
                Ok(Changes::Keys(keys)) => {
                    let ours = keys.iter().filter_map(|key| key.strip_prefix(&self.prefix));
                    self.ready.extend(ours.map(str::to_owned));
                }
                Ok(Changes::Unknown) | Err(broadcast::error::RecvError::Lagged(_)) => {
                    return Changed::Unknown;
                }
                Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
            }
        }
    }
}

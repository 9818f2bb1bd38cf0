//! The backend for several resolvers: three tables in the schema `olmfleet` of a PostgreSQL database.
//!
//! A failure is that of one call. Connections are opened again as they are needed, so a process
//! outlasts a restart or a failover of the server.

mod database;
mod feed;
mod lookups;
mod restore;
mod schema;
mod writer;

use std::ops::Bound;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use deadpool_postgres::Object;
use futures::stream::{self, BoxStream, StreamExt};
use olmfleet_model::Digest;
use tokio::sync::broadcast;
use tokio_postgres::Row;

pub use self::database::Database;
use self::database::{Connections, in_time};
use self::feed::Feed;
use self::lookups::Lookups;
use self::writer::Writer;
use crate::backend::BATCH;
use crate::{Backend, BlobInfo, Changes, Entry, Error, Order, Result, Revision, Span, Transaction};

/// The writer and the change feed have one more each.
const READERS: usize = 12;

const ASCENDING: &str = "SELECT key, revision, value FROM olmfleet.records \
    WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3";
const DESCENDING: &str = "SELECT key, revision, value FROM olmfleet.records \
    WHERE key >= $1 AND key < $2 ORDER BY key DESC LIMIT $3";
const PUT_BLOB: &str = "INSERT INTO olmfleet.blobs (digest, content) VALUES ($1, $2) \
    ON CONFLICT (digest) DO UPDATE SET needed = now(), content = excluded.content";
const GET_BLOB: &str = "SELECT content FROM olmfleet.blobs WHERE digest = $1";
const RENEW_BLOB: &str = "UPDATE olmfleet.blobs SET needed = now() \
    WHERE digest = $1 AND sha256(content) = digest RETURNING true";
const LIST_BLOBS: &str = "SELECT digest, length(content), \
    extract(epoch FROM now() - needed)::float8 FROM olmfleet.blobs";
/// A row that is locked is being renewed by someone else, or deleted.
const KEEP_BLOBS: &str = "UPDATE olmfleet.blobs SET needed = now() WHERE digest IN \
    (SELECT digest FROM olmfleet.blobs WHERE digest = ANY ($1) FOR UPDATE SKIP LOCKED)";
const EXPIRE_BLOB: &str = "DELETE FROM olmfleet.blobs \
    WHERE digest = $1 AND needed <= now() - make_interval(secs => $2) RETURNING true";

/// A store in a database, which any number of processes can open.
pub struct Postgres {
    readers: Connections,
    lookups: Lookups,
    writer: Writer,
    feed: Feed,
}

impl Postgres {
    /// Connects, and creates or migrates the schema.
    pub async fn open(database: &Database) -> Result<Self> {
        let readers = database.connections(READERS)?;
        let mut client = readers.get().await?;
        let transaction = client.transaction().await?;
        schema::migrate(&transaction).await?;
        transaction.commit().await?;
        let writer = Writer::start(database.connections(1)?);
        let lookups = Lookups::start(readers.clone());
        Ok(Self { readers, lookups, writer, feed: Feed::start(database).await? })
    }
}

fn entries(rows: Vec<Row>) -> Result<Vec<Entry>> {
    let entry = |row: Row| {
        let key = String::from_utf8(row.try_get(0)?);
        Ok(Entry {
            key: key.map_err(|_| Error::Damaged("a key is not text".into()))?,
            revision: Revision(row.try_get::<_, i64>(1)?.cast_unsigned()),
            value: Bytes::copy_from_slice(row.try_get(2)?),
        })
    };
    rows.into_iter().map(entry).collect()
}

/// The least key of a span, and the least that is past it.
fn half_open((from, to): Span) -> (Vec<u8>, Vec<u8>) {
    let successor = |key: String| (key + "\0").into_bytes();
    let from = match from {
        Bound::Included(key) => key.into_bytes(),
        Bound::Excluded(key) => successor(key),
        Bound::Unbounded => Vec::new(),
    };
    let to = match to {
        Bound::Included(key) => successor(key),
        Bound::Excluded(key) => key.into_bytes(),
        // No UTF-8 text has this byte.
        Bound::Unbounded => vec![0xff],
    };
    (from, to)
}

#[async_trait]
impl Backend for Postgres {
    fn is_shared(&self) -> bool {
        true
    }

    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        self.lookups.get(key).await
    }

    async fn scan(&self, span: Span, order: Order, limit: usize) -> Result<Vec<Entry>> {
        let sql = if order == Order::Ascending { ASCENDING } else { DESCENDING };
        let ((from, to), limit) = (half_open(span), i64::try_from(limit).unwrap_or(i64::MAX));
        entries(self.readers.query(sql, &[&from, &to, &limit]).await?)
    }

    async fn snapshot(&self) -> Result<BoxStream<'static, Result<Vec<Entry>>>> {
        // The transaction ends with the connection, which never goes back to the pool.
        let client = Object::take(self.readers.get().await?);
        let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT FROM olmfleet.state";
        in_time(async { Ok(client.batch_execute(begin).await?) }).await?;
        let batches = stream::try_unfold((client, Bound::Unbounded), |(client, from)| async move {
            let ((from, to), limit) = (half_open((from, Bound::Unbounded)), BATCH as i64);
            let read = async { entries(client.query(ASCENDING, &[&from, &to, &limit]).await?) };
            let batch = in_time(read).await?;
            let next = batch.last().map(|last| Bound::Excluded(last.key.clone()));
            Ok(next.map(|next| (batch, (client, next))))
        });
        Ok(batches.boxed())
    }

    async fn commit(&self, transaction: Transaction) -> Result<Revision> {
        self.writer.commit(transaction).await
    }

    fn changes(&self) -> broadcast::Receiver<Changes> {
        self.feed.subscribe()
    }

    async fn put_blob(&self, content: Bytes) -> Result<Digest> {
        let digest = Digest::of(&content);
        let name = &digest.as_bytes()[..];
        // Most of a catalog is as it was, and need not travel again.
        if self.readers.query(RENEW_BLOB, &[&name]).await?.is_empty() {
            self.readers.query(PUT_BLOB, &[&name, &&content[..]]).await?;
        }
        Ok(digest)
    }

    async fn get_blob(&self, digest: &Digest) -> Result<Option<Bytes>> {
        let rows = self.readers.query(GET_BLOB, &[&&digest.as_bytes()[..]]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let content: Vec<u8> = row.try_get(0)?;
        if Digest::of(&content) != *digest {
            tracing::warn!(%digest, "ignoring a stored blob that does not match its digest");
            return Ok(None);
        }
        Ok(Some(content.into()))
    }

    async fn blobs(&self) -> Result<Vec<BlobInfo>> {
        let describe = |row: Row| {
            let hash = <[u8; 32]>::try_from(row.try_get::<_, &[u8]>(0)?);
            Ok(BlobInfo {
                digest: hash.map_err(|_| Error::Damaged("a blob has no digest".into()))?.into(),
                size: row.try_get::<_, i32>(1)?.unsigned_abs().into(),
                idle: Duration::try_from_secs_f64(row.try_get(2)?).unwrap_or_default(),
            })
        };
        self.readers.query(LIST_BLOBS, &[]).await?.into_iter().map(describe).collect()
    }

    async fn keep_blobs(&self, digests: Vec<Digest>) -> Result<()> {
        let names: Vec<_> = digests.iter().map(|digest| &digest.as_bytes()[..]).collect();
        self.readers.query(KEEP_BLOBS, &[&names]).await.map(drop)
    }

    async fn expire_blob(&self, digest: &Digest, idle: Duration) -> Result<bool> {
        let (name, seconds) = (&digest.as_bytes()[..], idle.as_secs_f64());
        Ok(!self.readers.query(EXPIRE_BLOB, &[&name, &seconds]).await?.is_empty())
    }
}

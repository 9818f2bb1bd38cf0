//! What a database must offer to hold a fleet.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use olmfleet_model::Digest;
use tokio::sync::broadcast;

use crate::Result;

/// The longest key, with its table's name, that can be written.
pub const MAX_KEY_BYTES: usize = 1024;
/// How many records a long read takes from the backend at a time.
pub(crate) const BATCH: usize = 256;

/// An ordered map of records, and blobs by digest. Keys are compared byte by byte.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Whether other processes may have it open too.
    fn is_shared(&self) -> bool;

    /// Reads one record.
    async fn get(&self, key: &str) -> Result<Option<Entry>>;

    /// Reads the first `limit` records of a span. Each is whole; together they are no snapshot.
    async fn scan(&self, span: Span, order: Order, limit: usize) -> Result<Vec<Entry>>;

    /// Reads every record as it is now, in batches and in no order, while writing goes on.
    async fn snapshot(&self) -> Result<BoxStream<'static, Result<Vec<Entry>>>>;

    /// Makes all of a transaction's writes or none, and returns once they are durable.
    async fn commit(&self, transaction: Transaction) -> Result<Revision>;

    /// Reports what is committed from now on, by any process.
    fn changes(&self) -> broadcast::Receiver<Changes>;

    /// Stores a blob durably under its digest, and notes that it is needed now.
    async fn put_blob(&self, content: Bytes) -> Result<Digest>;

    /// Whether a blob of this size would leave plenty of room. One that can be had again is not
    /// worth storing otherwise. A backend that cannot tell says yes.
    async fn has_ample_room(&self, _size: u64) -> Result<bool> {
        Ok(true)
    }

    /// Reads a blob. One that no longer matches its digest counts as absent.
    async fn get_blob(&self, digest: &Digest) -> Result<Option<Bytes>>;

    /// Lists all blobs.
    async fn blobs(&self) -> Result<Vec<BlobInfo>>;

    /// Notes that these blobs are needed now. Those that are absent stay so.
    async fn keep_blobs(&self, digests: Vec<Digest>) -> Result<()>;

    /// Removes a blob unless it was put or kept within `idle`, and says whether it did.
    async fn expire_blob(&self, digest: &Digest, idle: Duration) -> Result<bool>;
}

/// Names a commit. A record's revision only grows, also if it is deleted and written again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(pub u64);

/// A record as a backend holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The table's name, a slash, and the key within the table.
    pub key: String,
    /// The commit that last wrote it.
    pub revision: Revision,
    /// The encoded record.
    pub value: Bytes,
}

/// A range of keys, from the lower bound to the upper. It is never inverted.
pub type Span = (Bound<String>, Bound<String>);

/// The direction of a scan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// Least key first.
    #[default]
    Ascending,
    /// Greatest key first.
    Descending,
}

/// Writes that happen together, and only if every guard holds.
#[derive(Clone, Debug, Default)]
pub struct Transaction {
    /// Keys, each with the revision that it must have, or `None` if it must be absent.
    pub guards: Vec<(String, Option<Revision>)>,
    /// Keys, each with its new value, or `None` to delete it. The last write to a key wins.
    pub writes: Vec<(String, Option<Bytes>)>,
}

/// An item of the change feed.
#[derive(Clone, Debug)]
pub enum Changes {
    /// These keys were written or deleted.
    Keys(Arc<[String]>),
    /// The feed was interrupted, so anything may have changed.
    Unknown,
}

/// What retention needs to know about a blob.
#[derive(Clone, Debug)]
pub struct BlobInfo {
    /// Its name.
    pub digest: Digest,
    /// Its length in bytes.
    pub size: u64,
    /// How long ago it was last put or kept.
    pub idle: Duration,
}

//! The backend for one resolver: sled and files in one directory.
//!
//! ```text
//! format     the version of this layout, as text
//! records/   sled
//! journal    a second copy of the records that nobody could rebuild
//! damaged-*/ files that were found damaged, which nothing reads or deletes
//! blobs/     one file per digest
//! reserve    room that is given up to open the store on a full volume
//! ```

mod blobs;
mod integrity;
mod journal;
mod readers;
mod records;
mod recovery;
mod restore;
mod snapshot;
mod volume;
mod writer;

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use olmfleet_model::Digest;
use olmfleet_sources::write_synced;
use tokio::sync::broadcast;

use self::blobs::Blobs;
use self::journal::Scope;
use self::readers::Readers;
use self::records::Records;
use self::volume::Volume;
use self::writer::Writer;
use crate::{Backend, BlobInfo, Changes, Entry, Error, Order, Result, Revision, Span, Transaction};

/// The format that this build writes, and the latest that it reads.
pub const FORMAT: u32 = 2;

/// A store in a local directory, which one process at a time can open.
pub struct Embedded {
    writer: Writer,
    readers: Readers,
    records: Arc<Records>,
    blobs: Arc<Blobs>,
    // Last, so that it is released after everything else is closed.
    _lock: File,
}

impl Embedded {
    /// Opens the store in `directory`, or creates it. This blocks while sled recovers.
    pub fn open(directory: &Path) -> Result<Self> {
        Self::open_with(directory, &[])
    }

    /// Like [`Embedded::open`], but the tables named `rebuildable` are not journalled: writing
    /// them costs less, and they start empty if sled's files are lost.
    pub fn open_with(directory: &Path, rebuildable: &[&str]) -> Result<Self> {
        create_private(directory)?;
        let lock = File::open(directory)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse,
            TryLockError::Error(error) => error.into(),
        })?;
        let format = check_format(directory)?;
        let existed = format.is_some();
        let volume = Volume::open(directory)?;
        let (records, journal) = recovery::open(directory, existed, Scope::without(rebuildable))?;
        let records = Arc::new(records);
        let blobs = Arc::new(Blobs::open(directory.join("blobs"), volume)?);
        if format != Some(FORMAT) {
            write_format(directory)?;
        }
        let writer = Writer::start(records.clone(), journal)?;
        let readers = Readers::start(records.clone())?;
        Ok(Self { writer, readers, records, blobs, _lock: lock })
    }
}

/// Creates the directories that are missing, durably. A store holds the certificate authority's key.
fn create_private(directory: &Path) -> std::io::Result<()> {
    let directory = std::path::absolute(directory)?;
    let missing: Vec<_> = directory.ancestors().take_while(|path| !path.exists()).collect();
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
    let mut parents = missing.iter().filter_map(|path| path.parent());
    parents.try_for_each(|parent| File::open(parent)?.sync_all())
}

fn write_format(directory: &Path) -> std::io::Result<()> {
    write_synced(&directory.join("format"), format!("{FORMAT}\n").as_bytes())
}

/// The format of the store, if there is one already. It is read before sled may touch anything.
fn check_format(directory: &Path) -> Result<Option<u32>> {
    let path = directory.join("format");
    let text = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read?,
    };
    match String::from_utf8_lossy(&text).trim().parse() {
        Ok(found @ 1..=FORMAT) => Ok(Some(found)),
        Ok(found) if found > FORMAT => Err(Error::NewerFormat { found, supported: FORMAT }),
        _ => Err(Error::Damaged(format!("{} does not hold a format number", path.display()))),
    }
}

async fn blocking<S: Send + Sync + 'static, T: Send + 'static>(
    state: &Arc<S>,
    work: impl FnOnce(&S) -> Result<T> + Send + 'static,
) -> Result<T> {
    let state = state.clone();
    tokio::task::spawn_blocking(move || work(&state)).await.map_err(Error::unavailable)?
}

#[async_trait]
impl Backend for Embedded {
    fn is_shared(&self) -> bool {
        false
    }

    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        // Handing one read to another thread costs ten times as much as making it.
        tokio::task::coop::consume_budget().await;
        if let Some(found) = self.records.get_unless_busy(key) {
            return found;
        }
        let key = key.to_owned();
        self.readers.read(move |records| records.get(&key)).await
    }

    async fn scan(&self, span: Span, order: Order, limit: usize) -> Result<Vec<Entry>> {
        self.readers.read(move |records| records.scan(span, order, limit)).await
    }

    async fn snapshot(&self) -> Result<BoxStream<'static, Result<Vec<Entry>>>> {
        let start = (self.records.clone(), blocking(&self.records, Records::snapshot).await?);
        let batches = stream::try_unfold(start, |(records, snapshot)| async move {
            let walked = snapshot.clone();
            let batch = blocking(&records, move |records| records.walk(&walked)).await?;
            Ok(batch.map(|batch| (batch, (records, snapshot))))
        });
        Ok(batches.boxed())
    }

    async fn commit(&self, transaction: Transaction) -> Result<Revision> {
        self.writer.commit(transaction).await
    }

    fn changes(&self) -> broadcast::Receiver<Changes> {
        self.writer.changes()
    }

    async fn put_blob(&self, content: Bytes) -> Result<Digest> {
        blocking(&self.blobs, move |blobs| blobs.put(&content)).await
    }

    async fn has_ample_room(&self, size: u64) -> Result<bool> {
        blocking(&self.blobs, move |blobs| Ok(blobs.volume.has_ample_room(size)?)).await
    }

    async fn get_blob(&self, digest: &Digest) -> Result<Option<Bytes>> {
        let digest = *digest;
        blocking(&self.blobs, move |blobs| blobs.get(&digest)).await
    }

    async fn blobs(&self) -> Result<Vec<BlobInfo>> {
        blocking(&self.blobs, Blobs::list).await
    }

    async fn keep_blobs(&self, digests: Vec<Digest>) -> Result<()> {
        blocking(&self.blobs, move |blobs| digests.iter().try_for_each(|it| blobs.keep(it))).await
    }

    async fn expire_blob(&self, digest: &Digest, idle: Duration) -> Result<bool> {
        let digest = *digest;
        blocking(&self.blobs, move |blobs| blobs.expire(&digest, idle)).await
    }
}

//! The backup file, which depends on no backend.
//!
//! ```text
//! "olmfleet backup 2\n"
//! 'R' revision:u64 length:u32 key length:u32 value     for each record, in no order
//! 'B' length:u32 content                               for each blob
//! 'E' sha256                                           of every byte before the hash
//! ```
//!
//! Numbers are big-endian.

use std::io::{ErrorKind, Read};

use bytes::Bytes;
use futures::TryStreamExt;
use sha2::{Digest as _, Sha256};

use crate::{Entry, Error, MAX_KEY_BYTES, Result, Revision, Store, Transaction};

/// The format that this build writes, and the latest that it reads.
pub const FORMAT: u32 = 2;

const MAGIC: &[u8; 16] = b"olmfleet backup ";
const RECORD: u8 = b'R';
const BLOB: u8 = b'B';
const END: u8 = b'E';
const CHUNK_BYTES: usize = 1 << 20;

/// Where a backup goes, a chunk of at most 1 MiB at a time.
pub trait Sink: Send {
    /// Why it takes no more.
    type Error: From<Error>;
    /// Takes the next chunk.
    fn write(&mut self, chunk: Bytes) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

impl Sink for Vec<u8> {
    type Error = Error;

    async fn write(&mut self, chunk: Bytes) -> Result<()> {
        self.extend(chunk);
        Ok(())
    }
}

/// Writes the records as they are at one instant, and then the blobs. A blob is stored before a
/// record names it and outlives that record by far, so none that the records need is missing.
pub async fn write<S: Sink>(store: &Store, sink: &mut S) -> Result<(), S::Error> {
    let pending = [MAGIC, format!("{FORMAT}\n").as_bytes()].concat();
    let mut file = Writer { sink, pending, sum: Sha256::new() };
    let mut records = store.backend().snapshot().await?;
    while let Some(batch) = records.try_next().await? {
        for Entry { key, revision, value } in batch {
            file.pending.push(RECORD);
            file.pending.extend(revision.0.to_be_bytes());
            file.field(key.as_bytes()).await?;
            file.field(&value).await?;
        }
    }
    drop(records);
    for blob in store.backend().blobs().await? {
        if let Some(content) = store.backend().get_blob(&blob.digest).await? {
            file.pending.push(BLOB);
            file.field(&content).await?;
        }
    }
    file.pending.push(END);
    file.flush().await?;
    file.sink.write(Bytes::copy_from_slice(&file.sum.finalize())).await
}

struct Writer<'a, S> {
    sink: &'a mut S,
    pending: Vec<u8>,
    sum: Sha256,
}

impl<S: Sink> Writer<'_, S> {
    async fn field(&mut self, content: &[u8]) -> Result<(), S::Error> {
        let length = u32::try_from(content.len()).map_err(Error::unavailable)?;
        self.pending.extend(length.to_be_bytes());
        self.pending.extend(content);
        if self.pending.len() >= CHUNK_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), S::Error> {
        let ready = Bytes::from(std::mem::take(&mut self.pending));
        self.sum.update(&ready);
        for chunk in ready.chunks(CHUNK_BYTES) {
            self.sink.write(ready.slice_ref(chunk)).await?;
        }
        Ok(())
    }
}

/// How much a backup holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    /// The number of records.
    pub records: u64,
    /// The number of blobs.
    pub blobs: u64,
}

/// A part of a backup. None can be trusted until the last has been read.
#[derive(Default)]
pub(crate) struct Batch {
    pub records: Vec<Entry>,
    pub blobs: Vec<Bytes>,
}

/// Reads a backup, and blocks while it does.
pub struct Reader<R> {
    source: R,
    sum: Sha256,
    contents: Contents,
    ended: bool,
    /// The greatest revision so far.
    last: Revision,
    amendments: Vec<(String, Option<Bytes>)>,
}

fn bad(why: &str) -> Error {
    Error::BadBackup(why.to_owned())
}

fn cut_short() -> Error {
    bad("it is cut short or damaged")
}

impl<R: Read> Reader<R> {
    /// Reads the first line, and refuses what is not a backup or is of a newer format.
    pub fn new(source: R) -> Result<Self> {
        let contents = Contents::default();
        let (last, amendments) = (Revision(0), Vec::new());
        let mut reader =
            Self { source, sum: Sha256::new(), contents, ended: false, last, amendments };
        let foreign = || bad("it is not a file that `olmfleet backup` wrote");
        if reader.array()? != *MAGIC {
            return Err(foreign());
        }
        let mut found = 0_u32;
        loop {
            found = match reader.array()? {
                [digit @ b'0'..=b'9'] if found < 100_000 => found * 10 + u32::from(digit - b'0'),
                [b'\n'] if found > FORMAT => {
                    return Err(Error::NewerBackup { found, supported: FORMAT });
                }
                [b'\n'] if found > 0 => return Ok(reader),
                _ => return Err(foreign()),
            };
        }
    }

    /// Reads as if the writes of `transaction` were the last commit before the backup, so that a
    /// restored store never exists without them.
    pub fn amended(self, transaction: Transaction) -> Self {
        Self { amendments: transaction.writes, ..self }
    }

    /// Reads all of it, only to see that it is whole.
    pub fn verify(mut self) -> Result<Contents> {
        while self.batch()?.is_some() {}
        Ok(self.contents)
    }

    pub(crate) fn contents(&self) -> Contents {
        self.contents
    }

    /// `None` once the checksum has been found right.
    pub(crate) fn batch(&mut self) -> Result<Option<Batch>> {
        if self.ended {
            return Ok(None);
        }
        let (mut batch, mut bytes) = (Batch::default(), 0);
        while !self.ended && bytes < 4 * CHUNK_BYTES {
            match self.array()? {
                [RECORD] => {
                    let record = self.record()?;
                    bytes += record.key.len() + record.value.len() + size_of::<Entry>();
                    self.contents.records += 1;
                    self.last = self.last.max(record.revision);
                    if self.amendments.iter().all(|(key, _)| *key != record.key) {
                        batch.records.push(record);
                    }
                }
                [BLOB] => {
                    let blob = self.field()?;
                    bytes += blob.len() + size_of::<Bytes>();
                    self.contents.blobs += 1;
                    batch.blobs.push(blob.into());
                }
                [END] => {
                    self.end()?;
                    let revision = Revision(self.last.0 + 1);
                    let written =
                        |(key, value): (_, Option<_>)| Some(Entry { key, revision, value: value? });
                    batch.records.extend(self.amendments.drain(..).filter_map(written));
                }
                _ => return Err(bad("it is damaged")),
            }
        }
        Ok(Some(batch))
    }

    fn record(&mut self) -> Result<Entry> {
        let revision = u64::try_from(i64::from_be_bytes(self.array()?)).ok();
        let key = String::from_utf8(self.field()?).ok().filter(|key| key.len() <= MAX_KEY_BYTES);
        let (revision, key) = revision.zip(key).ok_or_else(|| bad("it is damaged"))?;
        Ok(Entry { key, revision: Revision(revision), value: self.field()?.into() })
    }

    fn end(&mut self) -> Result<()> {
        let expected: [u8; 32] = self.sum.finalize_reset().into();
        if self.array()? != expected || self.source.read(&mut [0]).map_err(unreadable)? != 0 {
            return Err(bad("it is damaged: its checksum does not match"));
        }
        self.ended = true;
        Ok(())
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.source.read_exact(&mut bytes).map_err(unreadable)?;
        self.sum.update(bytes);
        Ok(bytes)
    }

    /// Grows as it reads, so that a damaged length allocates no more than the file holds.
    fn field(&mut self) -> Result<Vec<u8>> {
        let (length, mut content) = (u32::from_be_bytes(self.array()?).into(), Vec::new());
        let read = self.source.by_ref().take(length).read_to_end(&mut content);
        if (read.map_err(unreadable)? as u64) < length {
            return Err(cut_short());
        }
        self.sum.update(&content);
        Ok(content)
    }
}

fn unreadable(error: std::io::Error) -> Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => cut_short(),
        _ => Error::BadBackup(error.to_string()),
    }
}

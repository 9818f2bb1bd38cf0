//! A second copy of the records that nobody could rebuild, in a file that survives a power cut.
//!
//! ```text
//! "olmfleet journal\n"
//! revision:u64 complement:u64          the last revision that was acknowledged
//! length:u64 sha256 frame              again and again
//! ```
//!
//! It starts as a checkpoint, which is synced and renamed into place. Each group of transactions
//! then appends one frame and syncs it. Once it has doubled, a new checkpoint replaces it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufReader, ErrorKind, Read, Write};
use std::ops::Bound;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use prost::Message;
use sha2::{Digest as _, Sha256};

use super::records::{Records, Staged};
use crate::backend::BATCH;
use crate::{Entry, Error, Order, Result, Revision, Span};

const FILE: &str = "journal";
const MAGIC: &[u8; 17] = b"olmfleet journal\n";
const HEADER_BYTES: u64 = MAGIC.len() as u64 + 16;
/// A small journal is not rewritten until it has grown by this much.
const LEAST_GROWTH: u64 = 4 << 20;

/// Which records are journalled: all but those of some tables.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    /// The prefixes of the keys that are left out, in order.
    left_out: Vec<String>,
}

impl Scope {
    pub fn without(tables: &[&str]) -> Self {
        let mut left_out: Vec<_> = tables.iter().map(|table| format!("{table}/")).collect();
        left_out.sort();
        left_out.dedup();
        Self { left_out }
    }

    pub fn contains(&self, key: &str) -> bool {
        !self.left_out.iter().any(|prefix| key.starts_with(prefix))
    }

    fn spans(&self) -> impl Iterator<Item = Span> {
        let starts = self.left_out.iter().map(|prefix| format!("{prefix}{}", char::MAX));
        let ends = self.left_out.iter().cloned().map(Bound::Excluded);
        let starts = [Bound::Unbounded].into_iter().chain(starts.map(Bound::Included));
        starts.zip(ends.chain([Bound::Unbounded]))
    }

    /// Reads its records from sled in the order of their keys, a batch at a time.
    pub fn walk(
        &self,
        records: &Records,
        mut visit: impl FnMut(Vec<Entry>) -> Result<()>,
    ) -> Result<()> {
        for (mut from, to) in self.spans() {
            loop {
                let batch = records.scan((from, to.clone()), Order::Ascending, BATCH)?;
                let Some(last) = batch.last() else { break };
                from = Bound::Excluded(last.key.clone());
                visit(batch)?;
            }
        }
        Ok(())
    }
}

#[derive(Message)]
struct Frame {
    #[prost(message, repeated, tag = "1")]
    changes: Vec<Change>,
    /// The revision that the journal has reached. A checkpoint has it only in its last frame.
    #[prost(uint64, optional, tag = "2")]
    last: Option<u64>,
    /// The [`Scope`], in the last frame of a checkpoint.
    #[prost(string, repeated, tag = "3")]
    left_out: Vec<String>,
}

#[derive(Message)]
struct Change {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(uint64, tag = "2")]
    revision: u64,
    /// Absent for a deletion.
    #[prost(bytes = "bytes", optional, tag = "3")]
    value: Option<Bytes>,
}

impl Frame {
    fn to_bytes(&self) -> Vec<u8> {
        let body = self.encode_to_vec();
        [&(body.len() as u64).to_be_bytes()[..], &Sha256::digest(&body), &body].concat()
    }
}

fn acknowledgement(last: Revision) -> Vec<u8> {
    [last.0.to_be_bytes(), (!last.0).to_be_bytes()].concat()
}

/// The journal of an open store. Only the thread that writes records uses it.
pub struct Journal {
    directory: PathBuf,
    scope: Scope,
    file: File,
    length: u64,
    checkpoint_at: u64,
}

impl Journal {
    /// Replaces the journal in `directory`, whole or not at all, by what `records` hold now.
    pub fn checkpoint(directory: &Path, scope: Scope, records: &Records) -> Result<Self> {
        let (draft, last) = (directory.join("journal.new"), records.last_revision()?);
        let write = || {
            let mut options = File::options();
            let mut file =
                options.write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(&[&MAGIC[..], &acknowledgement(last)].concat())?;
            scope.walk(records, |batch| {
                let change = |Entry { key, revision, value }| Change {
                    key,
                    revision: revision.0,
                    value: Some(value),
                };
                let changes = batch.into_iter().map(change).collect();
                Ok(file.write_all(&Frame { changes, ..Frame::default() }.to_bytes())?)
            })?;
            let (last, left_out) = (Some(last.0), scope.left_out.clone());
            file.write_all(&Frame { changes: Vec::new(), last, left_out }.to_bytes())?;
            file.sync_all()?;
            Ok::<_, Error>(file)
        };
        let file = write().inspect_err(|_| drop(fs::remove_file(&draft)))?;
        let length = file.metadata()?.len();
        fs::rename(&draft, directory.join(FILE))?;
        File::open(directory)?.sync_all()?;
        let checkpoint_at = length + length.max(LEAST_GROWTH);
        Ok(Self { directory: directory.to_owned(), scope, file, length, checkpoint_at })
    }

    /// Goes on after the last whole frame.
    pub fn resume(directory: &Path, summary: Summary) -> Result<Self> {
        let Summary { scope, length, checkpoint_length, last, .. } = summary;
        let file = File::options().write(true).open(directory.join(FILE))?;
        file.set_len(length)?;
        // A process that was killed may have written its last frame without syncing it.
        file.sync_all()?;
        file.write_all_at(&acknowledgement(last), MAGIC.len() as u64)?;
        let checkpoint_at = checkpoint_length + checkpoint_length.max(LEAST_GROWTH);
        Ok(Self { directory: directory.to_owned(), scope, file, length, checkpoint_at })
    }

    /// Writes a group of transactions to sled, and its share of them here. Both are synced.
    ///
    /// sled comes first. If it is found to be behind, it has therefore lost something.
    pub fn write(&mut self, records: &Records, staged: &Staged, last: Revision) -> Result<()> {
        let ours = staged.iter().filter(|(key, _)| self.scope.contains(key));
        let change = |(key, new): (&String, &Option<(Revision, Bytes)>)| {
            let (revision, value) = new.clone().unzip();
            Change { key: key.clone(), revision: revision.unwrap_or(last).0, value }
        };
        let changes: Vec<_> = ours.map(change).collect();
        if changes.is_empty() {
            return records.write(staged, last, records.journalled()?);
        }
        records.write(staged, last, Some(last))?;
        if self.length >= self.checkpoint_at {
            *self = Self::checkpoint(&self.directory, self.scope.clone(), records)?;
            return Ok(());
        }
        let frame = Frame { changes, last: Some(last.0), left_out: Vec::new() }.to_bytes();
        self.file.write_all_at(&frame, self.length)?;
        self.file.sync_data()?;
        self.length += frame.len() as u64;
        // This tells a journal that was cut short from an append that never ended. It needs no
        // sync of its own, since lagging behind does no harm.
        Ok(self.file.write_all_at(&acknowledgement(last), MAGIC.len() as u64)?)
    }
}

/// What a store's directory has for a journal.
pub enum Found {
    Absent,
    /// It had reached at least this revision.
    Damaged(Revision),
    Whole(Summary),
}

/// A journal without its values.
pub struct Summary {
    pub scope: Scope,
    pub last: Revision,
    /// The records that exist.
    pub revisions: BTreeMap<String, Revision>,
    checkpoint_length: u64,
    length: u64,
}

pub fn path(directory: &Path) -> PathBuf {
    directory.join(FILE)
}

pub fn inspect(directory: &Path) -> Result<Found> {
    let mut frames = match File::open(path(directory)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Found::Absent),
        file => Frames::new(file?)?,
    };
    let Some(acknowledged) = frames.header()? else { return Ok(Found::Damaged(Revision(0))) };
    let (mut revisions, mut checkpoint, mut last) = (BTreeMap::new(), None, Revision(0));
    while let Some(frame) = frames.next()? {
        for Change { key, revision, value } in frame.changes {
            match value {
                Some(_) => revisions.insert(key, Revision(revision)),
                None => revisions.remove(&key),
            };
        }
        if let Some(reached) = frame.last {
            last = Revision(reached);
            checkpoint.get_or_insert((Scope { left_out: frame.left_out }, frames.position));
        }
    }
    Ok(match checkpoint {
        Some((scope, checkpoint_length)) if last >= acknowledged => {
            let length = frames.position;
            Found::Whole(Summary { scope, last, revisions, checkpoint_length, length })
        }
        _ => Found::Damaged(acknowledged),
    })
}

/// Fills an empty sled with the records of the journal that `summary` describes.
pub fn replay(directory: &Path, summary: &Summary, records: &Records) -> Result<()> {
    let mut frames = Frames::new(File::open(path(directory))?)?;
    frames.header()?;
    let mut staged = Staged::new();
    while let Some(frame) = frames.next()? {
        for Change { key, revision, value } in frame.changes {
            if summary.revisions.get(&key) == Some(&Revision(revision)) {
                staged.insert(key, value.map(|value| (Revision(revision), value)));
            }
        }
        if staged.len() >= 16 * BATCH {
            // At revision zero, so that a replay that is interrupted counts as a loss again.
            records.write(&std::mem::take(&mut staged), Revision(0), None)?;
        }
    }
    records.write(&staged, summary.last, Some(summary.last))
}

struct Frames {
    source: BufReader<File>,
    size: u64,
    /// The end of what has been found whole.
    position: u64,
}

impl Frames {
    fn new(file: File) -> Result<Self> {
        Ok(Self { size: file.metadata()?.len(), source: BufReader::new(file), position: 0 })
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.source.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// The acknowledged revision, unless the header is damaged.
    fn header(&mut self) -> Result<Option<Revision>> {
        if self.size < HEADER_BYTES || self.array()? != *MAGIC {
            return Ok(None);
        }
        self.position = HEADER_BYTES;
        let (last, complement) = (self.array()?, self.array()?);
        let last = u64::from_be_bytes(last);
        Ok((!last == u64::from_be_bytes(complement)).then_some(Revision(last)))
    }

    /// `None` at the end, and at the first frame that is not whole.
    fn next(&mut self) -> Result<Option<Frame>> {
        let Some(room) = (self.size - self.position).checked_sub(8 + 32) else { return Ok(None) };
        let (length, sum) = (u64::from_be_bytes(self.array()?), self.array::<32>()?);
        if length > room {
            return Ok(None);
        }
        let mut body = Vec::new();
        self.source.by_ref().take(length).read_to_end(&mut body)?;
        if Sha256::digest(&body)[..] != sum {
            return Ok(None);
        }
        self.position += 8 + 32 + length;
        Frame::decode(Bytes::from(body)).map(Some).map_err(|why| Error::Damaged(why.to_string()))
    }
}

//! How records lie in sled.
//!
//! sled puts pages of more than about 128 KiB, sixteen values each, in side files that it never
//! syncs. So a record is cut into parts: the first follows a header under the record's own key, and
//! the others go under keys that sort after all text.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Bound;
use std::path::Path;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use super::integrity::{Mark, catching_panics, check_a_copy, drop_unfinished_snapshots};
use super::snapshot::Snapshot;
use crate::backend::BATCH;
use crate::{Entry, Error, Order, Result, Revision, Span};

const PART_SIZE: usize = 4096;
/// No UTF-8 text starts with these bytes.
const PART_PREFIX: u8 = 0xfe;
const LAST_REVISION_KEY: &[u8] = b"\xffrevision";
/// sled counts bytes on disk; in memory, its pages take several times as much.
const CACHE_BYTES: u64 = 32 << 20;

/// New values by key, each with the revision of its transaction. `None` deletes.
pub type Staged = BTreeMap<String, Option<(Revision, Bytes)>>;

pub struct Records {
    db: sled::Db,
    /// sled's own file. sled's flush does not ask the disk to keep what it wrote.
    file: File,
    mark: Mark,
    /// Keeps a reader from seeing the parts of two versions of a record.
    parts: RwLock<()>,
    snapshots: Mutex<Vec<Weak<Mutex<Snapshot>>>>,
}

struct Header {
    revision: Revision,
    further_parts: u32,
}

impl Header {
    fn split<'a>(key: &str, stored: &'a [u8]) -> Result<(Self, &'a [u8])> {
        let short = || Error::Damaged(format!("{key} has no header"));
        let (revision, rest) = stored.split_first_chunk().ok_or_else(short)?;
        let (parts, first) = rest.split_first_chunk().ok_or_else(short)?;
        let revision = Revision(u64::from_be_bytes(*revision));
        Ok((Self { revision, further_parts: u32::from_be_bytes(*parts) }, first))
    }

    fn before(&self, first: &[u8]) -> Vec<u8> {
        [&self.revision.0.to_be_bytes()[..], &self.further_parts.to_be_bytes(), first].concat()
    }
}

fn part_key(key: &str, part: u32) -> Vec<u8> {
    [&[PART_PREFIX], key.as_bytes(), &[PART_PREFIX], &part.to_be_bytes()].concat()
}

/// Files that sled cannot make sense of are damaged, whatever it calls that.
fn unreadable(error: sled::Error) -> Error {
    use std::io::ErrorKind::{InvalidData, InvalidInput, NotFound, UnexpectedEof};
    match error {
        sled::Error::Io(cause)
            if !matches!(cause.kind(), InvalidData | InvalidInput | NotFound | UnexpectedEof) =>
        {
            cause.into()
        }
        other => Error::Damaged(other.to_string()),
    }
}

impl Records {
    /// Fails with [`Error::Damaged`] unless the files pass `verify`. sled may have changed them by
    /// then, unless they are the `only_copy` of anything: those are tried on a copy first.
    pub fn open(
        directory: &Path,
        existed: bool,
        only_copy: bool,
        verify: impl Fn(&Self) -> Result<()> + Sync,
    ) -> Result<Self> {
        let open = |directory: &Path| {
            catching_panics(|| {
                let records = Self::recover(directory, existed)?;
                verify(&records)?;
                records.read_through().map(|()| records)
            })
        };
        let is_checked = only_copy
            && existed
            && directory.exists()
            && check_a_copy(directory, |copy| open(copy).map(drop))?;
        if is_checked { Self::recover(directory, existed) } else { open(directory) }
    }

    fn recover(directory: &Path, existed: bool) -> Result<Self> {
        let lost = || Error::Damaged("records/db has lost its content".into());
        let path = directory.join("db");
        if existed && !path.exists() {
            return Err(lost());
        }
        drop_unfinished_snapshots(directory)?;
        let config = sled::Config::new().path(directory).cache_capacity(CACHE_BYTES);
        let db = config.open().map_err(unreadable)?;
        let (parts, snapshots) = Default::default();
        let (file, mark) = (File::open(path)?, Mark::open(directory)?);
        let records = Self { db, file, mark, parts, snapshots };
        if !records.db.contains_key(LAST_REVISION_KEY)? {
            // sled takes a file that it cannot read for an empty one.
            if existed {
                return Err(lost());
            }
            records.write(&Staged::new(), Revision(0), None)?;
        }
        Mark::check(directory, records.last_revision()?)?;
        Ok(records)
    }

    /// sled checks a page only when it reads it.
    fn read_through(&self) -> Result<()> {
        let read = self.db.iter().try_for_each(|entry| entry.map(drop));
        read.map_err(|error| Error::Damaged(error.to_string()))
    }

    pub fn last_revision(&self) -> Result<Revision> {
        let stored = self.db.get(LAST_REVISION_KEY)?.unwrap_or_default();
        Ok(Header::split("the last revision", &stored)?.0.revision)
    }

    /// The revision that the journal was to reach. `None` if the last writer kept no journal.
    pub fn journalled(&self) -> Result<Option<Revision>> {
        let stored = self.db.get(LAST_REVISION_KEY)?.unwrap_or_default();
        let (_, noted) = Header::split("the last revision", &stored)?;
        Ok(noted.try_into().ok().map(u64::from_be_bytes).map(Revision))
    }

    pub fn revision(&self, key: &str) -> Result<Option<Revision>> {
        Ok(self.header(key)?.map(|header| header.revision))
    }

    fn header(&self, key: &str) -> Result<Option<Header>> {
        self.db.get(key)?.map(|stored| Ok(Header::split(key, &stored)?.0)).transpose()
    }

    pub fn get(&self, key: &str) -> Result<Option<Entry>> {
        let _whole = self.parts.read();
        self.get_locked(key)
    }

    /// Like [`Records::get`], unless that would wait for the writer.
    pub fn get_unless_busy(&self, key: &str) -> Option<Result<Option<Entry>>> {
        self.parts.try_read().map(|_whole| self.get_locked(key))
    }

    fn get_locked(&self, key: &str) -> Result<Option<Entry>> {
        self.db.get(key)?.map(|stored| self.assemble(key.to_owned(), &stored)).transpose()
    }

    pub fn scan(&self, (from, to): Span, order: Order, limit: usize) -> Result<Vec<Entry>> {
        let to = match to {
            Bound::Unbounded => Bound::Excluded(vec![PART_PREFIX]),
            bound => bound.map(String::into_bytes),
        };
        let entry = |found: sled::Result<(sled::IVec, sled::IVec)>| {
            let (key, stored) = found?;
            self.assemble(String::from_utf8_lossy(&key).into_owned(), &stored)
        };
        let _whole = self.parts.read();
        let range = self.db.range((from.map(String::into_bytes), to));
        match order {
            Order::Ascending => range.take(limit).map(entry).collect(),
            Order::Descending => range.rev().take(limit).map(entry).collect(),
        }
    }

    pub fn snapshot(&self) -> Result<Arc<Mutex<Snapshot>>> {
        let mut snapshots = self.snapshots.lock();
        let snapshot = Arc::new(Mutex::new(Snapshot::at(self.last_revision()?)));
        snapshots.push(Arc::downgrade(&snapshot));
        Ok(snapshot)
    }

    /// The next records of a snapshot, unless it has been read to its end.
    pub fn walk(&self, snapshot: &Mutex<Snapshot>) -> Result<Option<Vec<Entry>>> {
        let _between_writes = self.snapshots.lock();
        let mut snapshot = snapshot.lock();
        let Some(ahead) = snapshot.ahead() else { return Ok(None) };
        Ok(Some(snapshot.pass(self.scan(ahead, Order::Ascending, BATCH)?)))
    }

    fn assemble(&self, key: String, stored: &[u8]) -> Result<Entry> {
        let (header, first) = Header::split(&key, stored)?;
        let mut value = first.to_vec();
        for part in 0..header.further_parts {
            let missing = || Error::Damaged(format!("{key} lacks a part"));
            value.extend_from_slice(&self.db.get(part_key(&key, part))?.ok_or_else(missing)?);
        }
        Ok(Entry { key, revision: header.revision, value: value.into() })
    }

    /// Writes everything at once and waits for the disk. Only one thread may call this.
    pub fn write(
        &self,
        staged: &Staged,
        last: Revision,
        journalled: Option<Revision>,
    ) -> Result<()> {
        let mut batch = sled::Batch::default();
        for (key, new) in staged {
            for part in 0..self.header(key)?.map_or(0, |old| old.further_parts) {
                batch.remove(part_key(key, part));
            }
            let Some((revision, value)) = new else {
                batch.remove(key.as_bytes());
                continue;
            };
            let mut parts = value.chunks(PART_SIZE);
            let first = parts.next().unwrap_or_default();
            let mut header = Header { revision: *revision, further_parts: 0 };
            for part in parts {
                batch.insert(part_key(key, header.further_parts), part);
                header.further_parts += 1;
            }
            batch.insert(key.as_bytes(), header.before(first));
        }
        let noted = Vec::from_iter(journalled.iter().flat_map(|revision| revision.0.to_be_bytes()));
        batch.insert(LAST_REVISION_KEY, Header { revision: last, further_parts: 0 }.before(&noted));
        {
            let mut snapshots = self.snapshots.lock();
            snapshots.retain(|snapshot| snapshot.strong_count() > 0);
            for snapshot in snapshots.iter().filter_map(Weak::upgrade) {
                for old in staged.keys().filter_map(|key| self.get(key).transpose()) {
                    snapshot.lock().preserve(&old?);
                }
            }
            let _whole = self.parts.write();
            self.db.apply_batch(batch)?;
        }
        self.db.flush()?;
        self.file.sync_data()?;
        Ok(self.mark.set(last)?)
    }
}

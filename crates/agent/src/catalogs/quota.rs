//! How much of the spool each namespace takes, and which blobs the loads under way have written.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use olmfleet_catalog::{BlobSink, Digest};
use olmfleet_sources::BlobDir;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// The content of the CatalogSources of a namespace other than the global one.
pub const NAMESPACE_BYTES: u64 = 1 << 30;
/// How much may be written before unused content is looked for.
const SWEEP_AFTER_BYTES: u64 = 64 << 20;
/// What the smallest file takes on a disk.
const BLOCK: u64 = 4096;

#[derive(Default)]
pub struct Quota {
    usage: Mutex<Usage>,
    loads: AtomicU64,
    pub sweep_due: Notify,
}

#[derive(Default)]
struct Usage {
    /// By the UID of each CatalogSource: its namespace, and the size of its last good content.
    kept: HashMap<String, (String, u64)>,
    loading: HashMap<u64, Written>,
    since_sweep: u64,
}

struct Written {
    namespace: String,
    blobs: HashSet<Digest>,
    bytes: u64,
}

/// Where one load puts its blobs. They are not swept while it is held.
pub struct Load {
    quota: Arc<Quota>,
    blobs: BlobDir,
    id: u64,
    /// What its namespace's loads may write together.
    room: u64,
    limit: u64,
}

impl Quota {
    /// Begins a load, which is to take the place of what the CatalogSource `uid` has.
    pub fn load(self: &Arc<Self>, blobs: &BlobDir, namespace: &str, uid: &str, limit: u64) -> Load {
        let (mut usage, id) = (self.usage.lock(), self.loads.fetch_add(1, Relaxed));
        let neighbours =
            usage.kept.iter().filter(|(other, (home, _))| *other != uid && home == namespace);
        let room = limit.saturating_sub(neighbours.map(|(_, (_, bytes))| bytes).sum());
        let written = Written { namespace: namespace.to_owned(), blobs: HashSet::new(), bytes: 0 };
        usage.loading.insert(id, written);
        Load { quota: self.clone(), blobs: blobs.clone(), id, room, limit }
    }

    pub fn keep(&self, namespace: &str, uid: &str, bytes: u64) {
        self.usage.lock().kept.insert(uid.to_owned(), (namespace.to_owned(), bytes));
    }

    pub fn release(&self, uid: &str) {
        self.usage.lock().kept.remove(uid);
    }

    /// Returns the blobs that the sweep must leave, because loads are under way.
    pub fn start_sweep(&self) -> HashSet<Digest> {
        let mut usage = self.usage.lock();
        usage.since_sweep = 0;
        usage.loading.values().flat_map(|written| &written.blobs).copied().collect()
    }
}

impl BlobSink for Load {
    fn put(&self, blob: &[u8]) -> io::Result<Digest> {
        let (digest, size) = (Digest::of(blob), (blob.len() as u64).max(BLOCK));
        let mut usage = self.quota.usage.lock();
        if let Some(own) = usage.loading.get(&self.id).filter(|own| !own.blobs.contains(&digest)) {
            let nearby = usage.loading.values().filter(|other| other.namespace == own.namespace);
            if nearby.map(|other| other.bytes).sum::<u64>() + size > self.room {
                let limit = self.limit >> 20;
                let cause = format!("the catalogs of a namespace may take {limit} MiB together");
                return Err(io::Error::new(ErrorKind::QuotaExceeded, cause));
            }
            usage.loading.entry(self.id).and_modify(|own| {
                own.blobs.insert(digest);
                own.bytes += size;
            });
        }
        drop(usage);
        self.blobs.put(blob)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        let mut usage = self.quota.usage.lock();
        usage.since_sweep += usage.loading.remove(&self.id).map_or(0, |written| written.bytes);
        if usage.since_sweep >= SWEEP_AFTER_BYTES {
            self.quota.sweep_due.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_is_charged_for_its_other_catalogs_and_its_loads_under_way() {
        let directory = tempfile::tempdir().unwrap();
        let (blobs, quota) = (BlobDir::open(directory.path()).unwrap(), Arc::new(Quota::default()));
        let load = |namespace, uid| quota.load(&blobs, namespace, uid, 2 * BLOCK);
        quota.keep("team", "old", BLOCK);
        let first = load("team", "new");
        let digest = first.put(b"fits").unwrap();
        assert_eq!(first.put(b"too much").unwrap_err().kind(), ErrorKind::QuotaExceeded);
        assert!(load("team", "third").put(b"too much").is_err());
        assert!(load("other", "other").put(b"elsewhere").is_ok());
        assert!(load("team", "old").put(b"in place of its own").is_ok());
        assert_eq!(quota.start_sweep(), [digest].into());
        drop(first);
        assert!(quota.start_sweep().is_empty() && load("team", "third").put(b"now").is_ok());
    }
}

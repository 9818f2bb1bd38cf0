//! How much of the cache each namespace takes, and which blobs the loads under way have written.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use olmfleet_catalog::BlobSink;
use olmfleet_model::Digest;
use olmfleet_sources::{BlobDir, Stored};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// What the catalogs of a namespace may take.
#[derive(Clone, Copy)]
pub struct Share {
    /// All their content, on disk.
    pub content: u64,
    /// Their package summaries, which are in memory while PackageManifests are listed.
    pub summaries: u64,
    /// What all the loads under way in the cluster may keep in memory before a large one of this
    /// namespace ends.
    pub memory: usize,
}

impl Share {
    pub const TENANT: Self = Self { content: 1 << 30, summaries: 64 << 20, memory: 384 << 20 };
    pub const GLOBAL: Self = Self { content: u64::MAX, summaries: u64::MAX, memory: usize::MAX };
}

/// The size of a CatalogSource's last good content.
#[derive(Clone, Copy, Default)]
pub struct Kept {
    pub content: u64,
    pub summaries: u64,
}

/// A load that keeps no more than this in memory goes on whatever the others keep.
const SMALL_LOAD_BYTES: usize = 2 << 20;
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
    /// By namespace, and the UID of each CatalogSource.
    kept: HashMap<String, HashMap<String, Kept>>,
    loading: HashMap<u64, Written>,
    since_sweep: u64,
}

#[derive(Default)]
struct Written {
    namespace: String,
    blobs: HashSet<Digest>,
    bytes: u64,
    memory: usize,
}

/// Where one load puts its blobs. They are not swept while it is held.
pub struct Load {
    quota: Arc<Quota>,
    blobs: BlobDir,
    id: u64,
    namespace: String,
    uid: String,
    share: Share,
}

impl Usage {
    /// What the other CatalogSources of a load's namespace have.
    fn beside(&self, load: &Load) -> impl Iterator<Item = Kept> {
        let all = self.kept.get(&load.namespace).into_iter().flatten();
        all.filter(|(uid, _)| **uid != load.uid).map(|(_, kept)| *kept)
    }
}

impl Quota {
    /// Begins a load, which is to take the place of what the CatalogSource `uid` has.
    pub fn load(
        self: &Arc<Self>,
        blobs: &BlobDir,
        namespace: &str,
        uid: &str,
        share: Share,
    ) -> Load {
        let (id, namespace) = (self.loads.fetch_add(1, Relaxed), namespace.to_owned());
        let written = Written { namespace: namespace.clone(), ..Written::default() };
        self.usage.lock().loading.insert(id, written);
        Load {
            quota: self.clone(),
            blobs: blobs.clone(),
            id,
            namespace,
            uid: uid.to_owned(),
            share,
        }
    }

    pub fn keep(&self, namespace: &str, uid: &str, kept: Kept) {
        let mut usage = self.usage.lock();
        usage.kept.entry(namespace.to_owned()).or_default().insert(uid.to_owned(), kept);
    }

    pub fn release(&self, uid: &str) {
        self.usage.lock().kept.retain(|_, sources| {
            sources.remove(uid);
            !sources.is_empty()
        });
    }

    /// Returns the blobs that the sweep must leave, because loads are under way.
    pub fn start_sweep(&self) -> HashSet<Digest> {
        let mut usage = self.usage.lock();
        usage.since_sweep = 0;
        usage.loading.values().flat_map(|written| &written.blobs).copied().collect()
    }
}

fn exceeded(what: &str, limit: u64) -> io::Error {
    io::Error::new(
        ErrorKind::QuotaExceeded,
        format!("{what} may take {} MiB together", limit >> 20),
    )
}

impl Load {
    /// Passes on what was loaded, if the namespace has room for its summaries.
    pub fn admit(&self, stored: Stored) -> io::Result<Stored> {
        let own = self.blobs.size(&stored.summary).unwrap_or(0);
        let others: u64 = self.quota.usage.lock().beside(self).map(|kept| kept.summaries).sum();
        match own + others <= self.share.summaries {
            true => Ok(stored),
            false => Err(exceeded("the PackageManifests of a namespace", self.share.summaries)),
        }
    }
}

impl BlobSink for Load {
    fn allow_memory(&self, bytes: usize) -> io::Result<()> {
        let loading = &mut self.quota.usage.lock().loading;
        loading.entry(self.id).and_modify(|own| own.memory = bytes);
        let total = || loading.values().map(|load| load.memory).sum::<usize>();
        if bytes > SMALL_LOAD_BYTES && total() > self.share.memory {
            return Err(exceeded(
                "in memory, the catalogs that are being loaded",
                self.share.memory as u64,
            ));
        }
        Ok(())
    }

    fn put(&self, blob: &[u8]) -> io::Result<Digest> {
        let (digest, size) = (Digest::of(blob), (blob.len() as u64).max(BLOCK));
        let mut usage = self.quota.usage.lock();
        if let Some(own) = usage.loading.get(&self.id).filter(|own| !own.blobs.contains(&digest)) {
            let nearby = usage.loading.values().filter(|other| other.namespace == own.namespace);
            let taken =
                nearby.map(|other| other.bytes).chain(usage.beside(self).map(|kept| kept.content));
            if taken.sum::<u64>() + size > self.share.content {
                return Err(exceeded("the catalogs of a namespace", self.share.content));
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
    fn summaries_and_the_memory_of_loads_are_shared_too() {
        let directory = tempfile::tempdir().unwrap();
        let (blobs, quota) = (BlobDir::open(directory.path()).unwrap(), Arc::new(Quota::default()));
        let load = |uid| quota.load(&blobs, "team", uid, Share::TENANT);
        let (first, second) = (load("first"), load("second"));
        first.allow_memory(Share::TENANT.memory).unwrap();
        assert!(second.allow_memory(SMALL_LOAD_BYTES).is_ok());
        assert!(second.allow_memory(SMALL_LOAD_BYTES + 1).is_err());

        quota.keep("team", "first", Kept { content: 0, summaries: Share::TENANT.summaries });
        let summary = blobs.put(b"summary").unwrap();
        let stored = Stored { index: summary, summary, blobs: vec![], warning: String::new() };
        assert!(first.admit(stored.clone()).is_ok() && second.admit(stored).is_err());
    }

    #[test]
    fn a_namespace_is_charged_for_its_other_catalogs_and_its_loads_under_way() {
        let directory = tempfile::tempdir().unwrap();
        let (blobs, quota) = (BlobDir::open(directory.path()).unwrap(), Arc::new(Quota::default()));
        let load = |namespace, uid| {
            quota.load(&blobs, namespace, uid, Share { content: 2 * BLOCK, ..Share::TENANT })
        };
        quota.keep("team", "old", Kept { content: BLOCK, summaries: 0 });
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

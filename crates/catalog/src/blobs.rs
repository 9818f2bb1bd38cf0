//! Where the blobs of a catalog go while it loads.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use olmfleet_model::{BundleName, Digest};
use serde_json::Value;

/// Keeps blobs by digest.
pub trait BlobSink {
    /// Keeps `blob` and returns its digest. Putting a blob twice is harmless.
    fn put(&self, blob: &[u8]) -> io::Result<Digest>;

    /// Hears how much memory the load keeps so far, and may end it where loads share a limit.
    fn allow_memory(&self, _bytes: usize) -> io::Result<()> {
        Ok(())
    }

    /// Sees each bundle with any manifests that the catalog has of it, and may say why no cluster
    /// would install it. That becomes a problem of the catalog.
    fn objection(&self, _bundle: &BundleName, _manifests: &[Value]) -> Option<String> {
        None
    }
}

/// Keeps nothing, for callers that need only the index.
#[derive(Debug, Clone, Copy)]
pub struct DiscardBlobs;

impl BlobSink for DiscardBlobs {
    fn put(&self, blob: &[u8]) -> io::Result<Digest> {
        Ok(Digest::of(blob))
    }
}

/// Keeps blobs in memory.
#[derive(Debug, Default)]
pub struct MemoryBlobs(Mutex<BTreeMap<Digest, Vec<u8>>>);

impl MemoryBlobs {
    /// A copy of the blob with this digest.
    pub fn get(&self, digest: &Digest) -> Option<Vec<u8>> {
        self.lock().get(digest).cloned()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Digest, Vec<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl BlobSink for MemoryBlobs {
    fn put(&self, blob: &[u8]) -> io::Result<Digest> {
        let digest = Digest::of(blob);
        self.lock().insert(digest, blob.to_vec());
        Ok(digest)
    }
}

//! The layers that an unfinished download leaves for the next attempt.

use std::collections::HashMap;
use std::fs::File;

use olmfleet_model::Digest;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

/// The MiB of disk that all failing images may hold together.
static ROOM: Semaphore = Semaphore::const_new(1024);

/// Verified layers of one image. Dropping this deletes them.
#[derive(Default)]
pub(crate) struct KeptLayers(Mutex<HashMap<Digest, (File, SemaphorePermit<'static>)>>);

impl KeptLayers {
    /// Does nothing if there is no room.
    pub(super) fn keep(&self, digest: Digest, size: u64, file: File) {
        let mebibytes = u32::try_from(size.div_ceil(1 << 20)).unwrap_or(u32::MAX);
        if let Ok(room) = ROOM.try_acquire_many(mebibytes) {
            self.0.lock().insert(digest, (file, room));
        }
    }

    pub(super) fn take(&self, digest: &Digest) -> Option<File> {
        self.0.lock().remove(digest).map(|(file, _room)| file)
    }
}

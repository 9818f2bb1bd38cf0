//! The room on the store's volume. Records come first: sled stops at a write that fails, and needs
//! room even to open.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

const MIB: u64 = 1 << 20;
const RESERVE: &str = "reserve";

/// What is left free: a share of a small volume, and a fixed amount of a large one.
struct Margin {
    one_in: u64,
    most: u64,
}

/// The size of the file that is given up so that the store opens on a full volume.
const TO_OPEN: Margin = Margin { one_in: 8, most: 16 * MIB };
/// What no blob may take.
const FOR_RECORDS: Margin = Margin { one_in: 8, most: 512 * MIB };
/// With less than this, blobs that can be had again are not stored.
const AMPLE: Margin = Margin { one_in: 4, most: 2048 * MIB };

#[derive(Clone, Copy)]
struct Space {
    total: u64,
    free: u64,
}

impl Space {
    fn margin(self, margin: Margin) -> u64 {
        (self.total / margin.one_in).min(margin.most)
    }

    /// Some file systems do not tell their size.
    fn leaves(self, margin: Margin, after: u64) -> bool {
        self.total == 0 || self.free >= after.saturating_add(self.margin(margin))
    }
}

pub struct Volume {
    directory: PathBuf,
    /// The bytes of the blobs that are being written.
    claimed: Mutex<u64>,
}

impl Volume {
    /// Gives up the reserve if the store could not open otherwise.
    pub fn open(directory: &Path) -> io::Result<Self> {
        let volume = Self { directory: directory.to_owned(), claimed: Mutex::new(0) };
        if !volume.space()?.leaves(TO_OPEN, 0) && fs::remove_file(directory.join(RESERVE)).is_ok() {
            tracing::warn!("the store's volume is nearly full; using its reserve to start");
        }
        Ok(volume)
    }

    fn space(&self) -> io::Result<Space> {
        let stat = rustix::fs::statvfs(&self.directory)?;
        let bytes = |blocks: u64| blocks.saturating_mul(stat.f_frsize);
        Ok(Space { total: bytes(stat.f_blocks), free: bytes(stat.f_bavail) })
    }

    /// Sets the reserve aside, if it is absent and there is room to spare.
    pub fn restock(&self) -> io::Result<()> {
        let (space, path) = (self.space()?, self.directory.join(RESERVE));
        let size = space.margin(TO_OPEN);
        if path.metadata().is_ok_and(|file| file.len() >= size) || !space.leaves(FOR_RECORDS, size)
        {
            return Ok(());
        }
        let mut file = File::create(path)?;
        rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, size)
            .or_else(|_| io::copy(&mut io::repeat(1).take(size), &mut file).map(drop))
    }

    pub fn has_ample_room(&self, size: u64) -> io::Result<bool> {
        Ok(self.space()?.leaves(AMPLE, *self.claimed.lock() + size))
    }

    /// Runs `write`, unless its `size` bytes would take the room that is kept for records.
    pub fn write(&self, size: u64, write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        {
            let mut claimed = self.claimed.lock();
            self.restock()?;
            if !self.space()?.leaves(FOR_RECORDS, *claimed + size) {
                let cause =
                    "No space left for catalogs; the rest of the volume is kept for records";
                return Err(io::Error::new(ErrorKind::StorageFull, cause));
            }
            *claimed += size;
        }
        let written = write();
        *self.claimed.lock() -= size;
        written
    }
}

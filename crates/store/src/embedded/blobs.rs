//! Blobs as synced files, since sled does not sync large values.

use std::fs::{self, File, Metadata};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use olmfleet_model::Digest;
use olmfleet_sources::write_synced;
use parking_lot::RwLock;

use super::volume::Volume;
use crate::{BlobInfo, Result};

pub struct Blobs {
    directory: PathBuf,
    pub volume: Volume,
    /// Keeps a blob from being removed just as it is found to be needed.
    removal: RwLock<()>,
}

/// A file's time of modification is when it was last needed.
fn idle(file: &Metadata) -> Result<Duration> {
    Ok(file.modified()?.elapsed().unwrap_or_default())
}

impl Blobs {
    pub fn open(directory: PathBuf, volume: Volume) -> Result<Self> {
        fs::create_dir_all(&directory)?;
        for file in fs::read_dir(&directory)? {
            let file = file?;
            let interrupted_write = file.file_name().to_string_lossy().starts_with(".tmp");
            if interrupted_write {
                fs::remove_file(file.path())?;
            }
        }
        volume.restock()?;
        Ok(Self { directory, volume, removal: RwLock::new(()) })
    }

    fn path(&self, digest: &Digest) -> PathBuf {
        self.directory.join(digest.to_string().replace(':', "-"))
    }

    pub fn put(&self, content: &[u8]) -> Result<Digest> {
        let digest = Digest::of(content);
        let path = self.path(&digest);
        let _held = self.removal.read();
        if fs::read(&path).is_ok_and(|stored| stored == content) {
            File::open(&path)?.set_modified(SystemTime::now())?;
        } else {
            self.volume.write(content.len() as u64, || write_synced(&path, content))?;
        }
        Ok(digest)
    }

    pub fn get(&self, digest: &Digest) -> Result<Option<Bytes>> {
        let content = match fs::read(self.path(digest)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        if Digest::of(&content) != *digest {
            tracing::warn!(%digest, "ignoring a stored blob that does not match its digest");
            return Ok(None);
        }
        Ok(Some(content.into()))
    }

    pub fn list(&self) -> Result<Vec<BlobInfo>> {
        let mut blobs = Vec::new();
        for file in fs::read_dir(&self.directory)? {
            let file = file?;
            if let Ok(digest) = file.file_name().to_string_lossy().replace('-', ":").parse() {
                let metadata = file.metadata()?;
                blobs.push(BlobInfo { digest, size: metadata.len(), idle: idle(&metadata)? });
            }
        }
        Ok(blobs)
    }

    pub fn keep(&self, digest: &Digest) -> Result<()> {
        let _held = self.removal.read();
        match File::open(self.path(digest)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            file => Ok(file?.set_modified(SystemTime::now())?),
        }
    }

    pub fn expire(&self, digest: &Digest, least_idle: Duration) -> Result<bool> {
        let (_alone, path) = (self.removal.write(), self.path(digest));
        let is_due = match fs::metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            file => idle(&file?)? >= least_idle,
        };
        if is_due {
            fs::remove_file(path)?;
        }
        Ok(is_due)
    }
}

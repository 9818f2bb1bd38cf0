//! Blobs as synced files, since sled does not sync large values.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::SystemTime;

use bytes::Bytes;
use olmfleet_catalog::Digest;
use olmfleet_sources::write_synced;

use crate::{BlobInfo, Result};

pub struct Blobs {
    directory: PathBuf,
}

impl Blobs {
    pub fn open(directory: PathBuf) -> Result<Self> {
        fs::create_dir_all(&directory)?;
        for file in fs::read_dir(&directory)? {
            let file = file?;
            let interrupted_write = file.file_name().to_string_lossy().starts_with(".tmp");
            if interrupted_write {
                fs::remove_file(file.path())?;
            }
        }
        Ok(Self { directory })
    }

    fn path(&self, digest: &Digest) -> PathBuf {
        self.directory.join(digest.to_string().replace(':', "-"))
    }

    pub fn put(&self, content: &[u8]) -> Result<Digest> {
        let digest = Digest::of(content);
        let path = self.path(&digest);
        if fs::read(&path).is_ok_and(|stored| stored == content) {
            File::open(&path)?.set_modified(SystemTime::now())?;
        } else {
            write_synced(&path, content)?;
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
                blobs.push(BlobInfo { digest, size: metadata.len(), stored: metadata.modified()? });
            }
        }
        Ok(blobs)
    }

    pub fn delete(&self, digest: &Digest) -> Result<()> {
        match fs::remove_file(self.path(digest)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}

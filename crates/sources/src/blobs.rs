//! Content by digest, as files.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use olmfleet_catalog::{BlobSink, Digest};

/// A directory of files, each named after the digest of its content. Every method blocks.
#[derive(Clone, Debug)]
pub struct BlobDir {
    root: PathBuf,
}

impl BlobDir {
    /// Opens the directory, creating it if need be.
    pub fn open(root: impl Into<PathBuf>) -> io::Result<Self> {
        let root = root.into();
        fs::create_dir_all(&root)?;
        Ok(Self { root })
    }

    /// Stores `content` so that it survives a power cut.
    pub fn put(&self, content: &[u8]) -> io::Result<Digest> {
        let digest = Digest::of(content);
        let path = self.path(&digest);
        // The new time keeps `retain` away until the caller has recorded that it uses the blob.
        if File::open(&path).and_then(|file| file.set_modified(SystemTime::now())).is_err() {
            write_synced(&path, content)?;
        }
        Ok(digest)
    }

    /// The content with this digest. A damaged file is removed and counts as absent.
    pub fn get(&self, digest: &Digest) -> io::Result<Option<Vec<u8>>> {
        match fs::read(self.path(digest)) {
            Ok(content) if Digest::of(&content) == *digest => Ok(Some(content)),
            Ok(_) => fs::remove_file(self.path(digest)).map(|()| None),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether there is a file for this digest.
    pub fn contains(&self, digest: &Digest) -> bool {
        self.path(digest).exists()
    }

    /// Removes the files that are not in `keep` and were last stored more than `grace` ago.
    pub fn retain(&self, keep: &HashSet<Digest>, grace: Duration) -> io::Result<()> {
        let keep: HashSet<PathBuf> = keep.iter().map(|digest| self.path(digest)).collect();
        for entry in fs::read_dir(&self.root)? {
            let entry = entry?;
            let age = entry.metadata().ok().and_then(|file| file.modified().ok()?.elapsed().ok());
            if age.is_some_and(|age| age >= grace) && !keep.contains(&entry.path()) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    fn path(&self, digest: &Digest) -> PathBuf {
        self.root.join(digest.hex())
    }
}

impl BlobSink for BlobDir {
    fn put(&self, blob: &[u8]) -> io::Result<Digest> {
        Self::put(self, blob)
    }
}

/// Replaces the file at `path` in one step, durably.
pub fn write_synced(path: &Path, content: &[u8]) -> io::Result<()> {
    let directory = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(directory)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_content_is_never_returned_and_can_be_stored_again() {
        let directory = tempfile::tempdir().unwrap();
        let blobs = BlobDir::open(directory.path()).unwrap();
        let digest = blobs.put(b"content").unwrap();
        fs::write(blobs.path(&digest), b"cont").unwrap();
        assert_eq!(blobs.get(&digest).unwrap(), None);
        blobs.put(b"content").unwrap();
        assert_eq!(blobs.get(&digest).unwrap().unwrap(), b"content");
    }

    #[test]
    fn only_old_unused_blobs_are_removed() {
        let directory = tempfile::tempdir().unwrap();
        let blobs = BlobDir::open(directory.path()).unwrap();
        let (used, unused) = (blobs.put(b"used").unwrap(), blobs.put(b"unused").unwrap());
        blobs.retain(&HashSet::from([used]), Duration::from_secs(600)).unwrap();
        assert!(blobs.contains(&unused));
        blobs.retain(&HashSet::from([used]), Duration::ZERO).unwrap();
        assert!(blobs.contains(&used) && !blobs.contains(&unused));
    }
}

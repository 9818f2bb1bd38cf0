//! Content by digest, as files.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use olmfleet_catalog::BlobSink;
use olmfleet_model::Digest;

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

    /// The size of the file for this digest, if there is one.
    pub fn size(&self, digest: &Digest) -> Option<u64> {
        self.path(digest).metadata().ok().map(|file| file.len())
    }

    /// Removes the files that were last stored before `as_of` and are not in `keep`, but for the
    /// newest `spare` bytes of those that were stored within `grace`.
    pub fn retain(
        &self,
        keep: &HashSet<Digest>,
        as_of: SystemTime,
        grace: Duration,
        spare: u64,
    ) -> io::Result<()> {
        let keep: HashSet<PathBuf> = keep.iter().map(|digest| self.path(digest)).collect();
        let stored =
            |path: &Path| path.metadata().and_then(|file| Ok((file.modified()?, file.len())));
        let mut unused = Vec::new();
        for entry in fs::read_dir(&self.root)? {
            let path = entry?.path();
            if !keep.contains(&path)
                && let Ok((time, size)) = stored(&path)
            {
                unused.push((Reverse(time), size, path));
            }
        }
        unused.sort();
        let mut newer = 0;
        for (Reverse(time), size, path) in unused {
            let Ok(age) = as_of.duration_since(time) else { continue };
            newer += size;
            let is_untouched = || stored(&path).is_ok_and(|(now, _)| now == time);
            if (age >= grace || newer > spare) && is_untouched() {
                fs::remove_file(path)?;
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
    fn unused_blobs_are_removed_when_they_are_old_or_too_many() {
        let directory = tempfile::tempdir().unwrap();
        let blobs = BlobDir::open(directory.path()).unwrap();
        let (used, unused) = (blobs.put(b"used").unwrap(), blobs.put(b"unused").unwrap());
        let keep = HashSet::from([used]);
        let minute = Duration::from_secs(60);
        File::open(blobs.path(&unused)).unwrap().set_modified(SystemTime::now() - minute).unwrap();
        let newer = blobs.put(b"newer").unwrap();
        let left = |as_of, grace, spare| {
            blobs.retain(&keep, as_of, grace, spare).unwrap();
            [used, newer, unused].map(|digest| blobs.contains(&digest))
        };
        assert_eq!(left(SystemTime::UNIX_EPOCH, Duration::ZERO, 0), [true; 3]);
        assert_eq!(left(SystemTime::now(), 10 * minute, 100), [true; 3]);
        assert_eq!(left(SystemTime::now(), 10 * minute, 10), [true, true, false]);
        assert_eq!(left(SystemTime::now(), Duration::ZERO, 100), [true, false, false]);
    }
}

//! The directory that holds catalog content, and which content each CatalogSource last had.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use bytes::Bytes;
use jiff::Timestamp;
use olmfleet_catalog::Digest;
use olmfleet_plan::CatalogState;
use olmfleet_sources::{BlobDir, Stored, blocking, record, write_synced};
use serde::{Deserialize, Serialize};

/// Longer than any load, whose blobs are in use before a record names them.
const GRACE: Duration = Duration::from_secs(3600);

/// Everything in it can be fetched again, so what cannot be read counts as absent.
pub struct Spool {
    pub blobs: BlobDir,
    root: PathBuf,
}

/// A CatalogSource's last good content, in a file named after its UID.
#[derive(Serialize, Deserialize)]
struct Record {
    stored: Stored,
    loaded_at: Timestamp,
}

impl Record {
    fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    fn is_complete(&self, blobs: &BlobDir) -> bool {
        self.stored.blobs.iter().all(|digest| blobs.contains(digest))
    }
}

impl Spool {
    pub fn open(root: &Path) -> io::Result<Self> {
        let spool = Self { blobs: BlobDir::open(root.join("blobs"))?, root: root.to_owned() };
        // What a killed process was unpacking.
        let _ = fs::remove_dir_all(spool.scratch());
        fs::create_dir_all(spool.scratch())?;
        fs::create_dir_all(spool.records())?;
        Ok(spool)
    }

    pub fn scratch(&self) -> PathBuf {
        self.root.join("scratch")
    }

    fn records(&self) -> PathBuf {
        self.root.join("sources-v1")
    }

    pub async fn read(&self, digest: Digest) -> Option<Bytes> {
        let blobs = self.blobs.clone();
        let read = blocking(move || blobs.get(&digest)).await;
        read.inspect_err(|error| tracing::warn!(%digest, %error, "cannot read catalog content"))
            .ok()?
            .map(Bytes::from)
    }

    pub async fn last_good(&self, uid: &str) -> CatalogState {
        let (path, blobs) = (self.records().join(uid), self.blobs.clone());
        let found = blocking(move || Record::read(&path).filter(|it| it.is_complete(&blobs))).await;
        let mut state = CatalogState::default();
        if let Some(Record { stored, loaded_at }) = found {
            record(&mut state, Ok(&stored), loaded_at);
        }
        state
    }

    pub async fn remember(&self, uid: &str, stored: Stored, loaded_at: Option<Timestamp>) {
        let path = self.records().join(uid);
        let record = Record { stored, loaded_at: loaded_at.unwrap_or_default() };
        let written = blocking(move || write_synced(&path, &serde_json::to_vec(&record)?)).await;
        if let Err(error) = written {
            tracing::warn!(%error, "cannot record a catalog; it will not outlast a restart");
        }
    }

    /// Keeps only the content of the `live` UIDs. Returns those whose content is not all there.
    pub async fn sweep(&self, live: Vec<String>) -> io::Result<Vec<String>> {
        let (records, blobs) = (self.records(), self.blobs.clone());
        blocking(move || {
            let (mut keep, mut damaged) = (HashSet::new(), Vec::new());
            for file in fs::read_dir(records)? {
                let file = file?;
                let uid = file.file_name().to_string_lossy().into_owned();
                let is_old = file.metadata()?.modified()?.elapsed().is_ok_and(|age| age > GRACE);
                if is_old && !live.contains(&uid) {
                    fs::remove_file(file.path())?;
                } else if let Some(record) = Record::read(&file.path()) {
                    damaged.extend((!record.is_complete(&blobs)).then_some(uid));
                    keep.extend(record.stored.blobs);
                }
            }
            blobs.retain(&keep, GRACE).map(|()| damaged)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn last_good_content_outlasts_a_restart_only_if_it_is_whole() {
        let directory = tempfile::tempdir().unwrap();
        let spool = Spool::open(directory.path()).unwrap();
        let (index, summary) = (spool.blobs.put(b"index").unwrap(), Digest::of(b"summary"));
        let stored = Stored { index, summary, blobs: vec![index, summary], warning: String::new() };
        spool.remember("uid", stored, Some(Timestamp::UNIX_EPOCH)).await;

        let spool = Spool::open(directory.path()).unwrap();
        assert_eq!(spool.last_good("uid").await, CatalogState::default());
        assert_eq!(spool.sweep(vec!["uid".into()]).await.unwrap(), ["uid"]);
        spool.blobs.put(b"summary").unwrap();
        assert_eq!(spool.last_good("uid").await.index, Some(index));
    }
}

//! Making a store from a backup.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::Path;

use super::blobs::Blobs;
use super::journal::Scope;
use super::records::Records;
use super::volume::Volume;
use super::{Embedded, create_private, recovery, write_format};
use crate::backup::{Contents, Reader};
use crate::{Error, Result, Revision};

impl Embedded {
    /// Creates `directory` as a store with a backup's content. Its parent must exist. The store is
    /// built beside it and renamed, so it appears whole or not at all. `rebuildable` is as in
    /// [`Embedded::open_with`].
    pub fn restore(
        directory: &Path,
        rebuildable: &[&str],
        mut backup: Reader<impl Read>,
    ) -> Result<Contents> {
        match fs::read_dir(directory).map(|mut files| files.next().is_none()) {
            Ok(false) => return Err(Error::NotEmpty),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
        let directory = std::path::absolute(directory)?;
        let parent = directory.parent().unwrap_or(&directory);
        let scratch = tempfile::Builder::new().prefix(".restoring-").tempdir_in(parent)?;
        let built = scratch.path().join("store");
        create_private(&built)?;
        let records = Records::open(&built.join("records"), false, false, |_| Ok(()))?;
        let blobs = Blobs::open(built.join("blobs"), Volume::open(&built)?)?;
        let mut last = Revision(0);
        while let Some(batch) = backup.batch()? {
            for blob in batch.blobs {
                blobs.put(&blob)?;
            }
            last = batch.records.iter().map(|record| record.revision).fold(last, Revision::max);
            let entries = batch.records.into_iter();
            let staged = entries.map(|it| (it.key, Some((it.revision, it.value)))).collect();
            records.write(&staged, last, None)?;
        }
        recovery::start_journal(&built, Scope::without(rebuildable), &records)?;
        write_format(&built)?;
        drop(records);
        fs::rename(built, &directory)?;
        File::open(parent)?.sync_all()?;
        Ok(backup.contents())
    }
}

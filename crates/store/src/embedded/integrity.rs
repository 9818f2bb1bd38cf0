//! Finding damage before sled does.
//!
//! sled takes damage for the end of its log: it erases all that follows and opens without a word.
//! So the last revision is also noted outside it, and with no journal to fall back on, a start is
//! tried on a copy first.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::{io, thread};

use crate::{Error, Result, Revision};

const MARK: &str = "acknowledged";

/// The last revision that was durable. It is never synced, since lagging behind does no harm.
pub struct Mark(File);

impl Mark {
    /// Fails if the records in `directory`, which end at `last`, once went further.
    pub fn check(directory: &Path, last: Revision) -> Result<()> {
        let noted = fs::read(directory.join(MARK)).unwrap_or_default();
        match noted.try_into().map(u64::from_be_bytes) {
            Ok(noted) if noted > last.0 => {
                Err(Error::Damaged(format!("its records end at revision {} of {noted}", last.0)))
            }
            _ => Ok(()),
        }
    }

    pub fn open(directory: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.write(true).create(true).truncate(false).open(directory.join(MARK)).map(Self)
    }

    pub fn set(&self, last: Revision) -> io::Result<()> {
        self.0.write_all_at(&last.0.to_be_bytes(), 0)
    }
}

/// sled panics on some damage.
pub fn catching_panics<T: Send>(read: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let outcome = thread::scope(|scope| scope.spawn(read).join());
    outcome.unwrap_or_else(|_| Err(Error::Damaged("sled cannot read it".into())))
}

/// Runs `check` on a copy of `directory`, and fails if that is damaged. Says whether it could.
pub fn check_a_copy(directory: &Path, check: impl FnOnce(&Path) -> Result<()>) -> Result<bool> {
    let trial = directory.with_extension("trial");
    let _ = fs::remove_dir_all(&trial);
    let outcome = copy(directory, &trial).map_err(Error::from).and_then(|()| check(&trial));
    let _ = fs::remove_dir_all(&trial);
    match outcome {
        Err(damage @ Error::Damaged(_)) => Err(damage),
        // A disk with no room for the copy is no reason to stay down.
        Err(error) => {
            tracing::warn!(%error, "cannot check a copy of the store before opening it");
            Ok(false)
        }
        Ok(()) => Ok(true),
    }
}

/// A start that was killed or ran out of room leaves half a snapshot, which sled takes for damage.
pub fn drop_unfinished_snapshots(directory: &Path) -> io::Result<()> {
    let files = fs::read_dir(directory).into_iter().flatten().flatten().map(|file| file.path());
    let is_unfinished = |path: &PathBuf| path.extension().is_some_and(|it| it == "generating");
    files.filter(is_unfinished).try_for_each(fs::remove_file)
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        match entry.file_type()?.is_dir() {
            true => copy(&entry.path(), &target)?,
            false => drop(fs::copy(entry.path(), target)?),
        }
    }
    Ok(())
}

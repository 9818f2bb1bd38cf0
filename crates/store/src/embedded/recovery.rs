//! Opening sled and the journal, each of which is rebuilt from the other if it has lost anything.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::journal::{self, Found, Journal, Scope, Summary};
use super::records::{Records, Staged};
use crate::{Error, Result};

/// With neither of the two whole, it fails and changes no file.
pub fn open(directory: &Path, existed: bool, scope: Scope) -> Result<(Records, Journal)> {
    let (sled, found) = (directory.join("records"), journal::inspect(directory)?);
    let existed = existed || !matches!(found, Found::Absent);
    let only_copy = !matches!(found, Found::Whole(_));
    let opened = Records::open(&sled, existed, only_copy, |records| verify(records, &found));
    let records = match (opened, &found) {
        (Err(Error::Damaged(cause)), Found::Whole(summary)) => {
            let aside = set_aside(directory, &sled)?;
            tracing::error!(
                cause,
                aside = aside.as_ref().map(|path| path.display().to_string()),
                "the records are damaged, and are rebuilt from the journal; only history is lost"
            );
            rebuild(directory, &sled, summary)?
        }
        (Err(Error::Damaged(cause)), Found::Damaged(_)) => {
            return Err(Error::Damaged(format!("{cause}, and its journal is damaged too")));
        }
        (opened, _) => opened?,
    };
    match found {
        Found::Whole(summary)
            if summary.scope == scope && records.journalled()? == Some(summary.last) =>
        {
            return Ok((records, Journal::resume(directory, summary)?));
        }
        Found::Damaged(_) => {
            let aside = set_aside(directory, &journal::path(directory))?;
            let aside = aside.map(|path| path.display().to_string());
            tracing::warn!(aside, "the journal is damaged, and is written anew from the records");
        }
        _ => {}
    }
    let journal = start_journal(directory, scope, &records)?;
    Ok((records, journal))
}

pub fn start_journal(directory: &Path, scope: Scope, records: &Records) -> Result<Journal> {
    let last = records.last_revision()?;
    records.write(&Staged::new(), last, Some(last))?;
    Journal::checkpoint(directory, scope, records)
}

/// sled opens at an earlier state without a word, so it is held against the journal.
fn verify(records: &Records, found: &Found) -> Result<()> {
    let least = match found {
        Found::Absent => return Ok(()),
        Found::Damaged(acknowledged) => *acknowledged,
        Found::Whole(summary) => summary.last,
    };
    let journalled = records.journalled()?;
    let reached = journalled.unwrap_or(records.last_revision()?);
    if reached < least {
        let (reached, least) = (reached.0, least.0);
        return Err(Error::Damaged(format!("its records end at revision {reached} of {least}")));
    }
    match found {
        Found::Whole(summary) if journalled == Some(least) => compare(records, summary),
        // sled is ahead: by a change that was never acknowledged, or by what the journal has lost.
        _ => Ok(()),
    }
}

fn compare(records: &Records, summary: &Summary) -> Result<()> {
    let differs = |key: &str| Err(Error::Damaged(format!("{key} differs from the journal")));
    let mut expected = summary.revisions.iter();
    summary.scope.walk(records, |batch| {
        let mut entries = batch.iter();
        let odd = entries.find(|entry| expected.next() != Some((&entry.key, &entry.revision)));
        odd.map_or(Ok(()), |entry| differs(&entry.key))
    })?;
    expected.next().map_or(Ok(()), |(key, _)| differs(key))
}

fn rebuild(directory: &Path, sled: &Path, summary: &Summary) -> Result<Records> {
    let fill = |records| journal::replay(directory, summary, &records).map(|()| records);
    // Or a full disk would have one more attempt set aside at each start.
    Records::open(sled, false, false, |_| Ok(())).and_then(fill).inspect_err(|_| {
        let _ = fs::remove_dir_all(sled);
    })
}

/// Moves a file or a directory, if it exists, into a new directory `damaged-*`.
fn set_aside(directory: &Path, damaged: &Path) -> io::Result<Option<PathBuf>> {
    match fs::symlink_metadata(damaged) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        found => found?,
    };
    let aside = tempfile::Builder::new().prefix("damaged-").tempdir_in(directory)?.keep();
    fs::rename(damaged, aside.join(damaged.file_name().unwrap_or_default()))?;
    File::open(&aside)?.sync_all()?;
    File::open(directory)?.sync_all()?;
    Ok(Some(aside))
}

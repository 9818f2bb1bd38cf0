//! Reading all records as they were at one revision, while writing goes on.
//!
//! sled has no snapshots. The reader walks the keys and skips what is newer; the writer hands it
//! each record that it is about to replace ahead of the walk.

use std::ops::Bound;

use crate::{Entry, Revision, Span};

pub struct Snapshot {
    revision: Revision,
    /// The last key that the walk has passed.
    passed: Option<String>,
    displaced: Vec<Entry>,
    finished: bool,
}

impl Snapshot {
    pub fn at(revision: Revision) -> Self {
        Self { revision, passed: None, displaced: Vec::new(), finished: false }
    }

    /// Takes note of a record that is about to be replaced or deleted.
    pub fn preserve(&mut self, old: &Entry) {
        let is_ahead = !self.finished && self.passed.as_ref().is_none_or(|key| *key < old.key);
        if is_ahead && old.revision <= self.revision {
            self.displaced.push(old.clone());
        }
    }

    /// The keys that are still to be walked.
    pub fn ahead(&self) -> Option<Span> {
        let from = self.passed.clone().map_or(Bound::Unbounded, Bound::Excluded);
        (!self.finished).then_some((from, Bound::Unbounded))
    }

    /// Turns the next records of the store into the next of the snapshot.
    pub fn pass(&mut self, mut current: Vec<Entry>) -> Vec<Entry> {
        self.finished = current.is_empty();
        self.passed = current.last().map(|last| last.key.clone());
        current.retain(|entry| entry.revision <= self.revision);
        current.append(&mut self.displaced);
        current
    }
}

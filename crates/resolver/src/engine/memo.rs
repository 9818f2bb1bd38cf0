//! The answers to recent questions, bounded in bytes.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::mem;
use std::sync::Arc;

use olmfleet_model::Digest;
use olmfleet_solve::{Outcome, Pick, Solution};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::limits::MAX_MEMO_BYTES;

/// What the memo takes for a question, besides its solution.
const ENTRY_BYTES: usize = 512;
/// A node of a `BTreeMap` takes the room of this many entries, however few it has.
const NODE_ENTRIES: usize = 11;

/// Locked while it is being worked out.
pub type Answer = Arc<Mutex<Option<Solved>>>;

pub struct Solved {
    pub solution: Arc<Solution>,
    pub expires: Option<Instant>,
}

#[derive(Default)]
struct Entry {
    answer: Answer,
    solution_bytes: usize,
}

/// Two generations. When the recent one is full, what was not asked again during it is dropped.
#[derive(Default)]
pub struct Memo {
    recent: HashMap<Digest, Entry>,
    recent_bytes: usize,
    older: HashMap<Digest, Entry>,
}

impl Memo {
    pub fn answer(&mut self, key: Digest) -> Answer {
        if let Some(entry) = self.recent.get(&key) {
            return entry.answer.clone();
        }
        let entry = self.older.remove(&key).unwrap_or_default();
        let answer = entry.answer.clone();
        self.insert(key, entry);
        answer
    }

    /// Counts a solution that has been put in its answer.
    pub fn weigh(&mut self, key: Digest, solution_bytes: usize) {
        let recent = self.recent.remove(&key);
        self.recent_bytes -= recent.as_ref().map_or(0, |entry| ENTRY_BYTES + entry.solution_bytes);
        if let Some(entry) = recent.or_else(|| self.older.remove(&key)) {
            self.insert(key, Entry { solution_bytes, ..entry });
        }
    }

    fn insert(&mut self, key: Digest, entry: Entry) {
        let bytes = ENTRY_BYTES + entry.solution_bytes;
        if bytes > MAX_MEMO_BYTES / 2 {
            return;
        }
        if self.recent_bytes + bytes > MAX_MEMO_BYTES / 2 {
            (self.older, self.recent_bytes) = (mem::take(&mut self.recent), 0);
        }
        self.recent_bytes += bytes;
        self.recent.insert(key, entry);
    }
}

/// About how much memory a solution takes. Its `Debug` text has every string that it holds,
/// whichever fields it gains.
pub fn size_of_solution(solution: &Solution) -> usize {
    struct Length(usize);

    impl Write for Length {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0 += text.len();
            Ok(())
        }
    }

    let mut length = Length(0);
    let _ = write!(length, "{solution:?}");
    let outcomes = solution.outcomes.len().next_multiple_of(NODE_ENTRIES);
    length.0
        + outcomes * size_of::<(String, Outcome)>()
        + solution.picks.capacity() * size_of::<Pick>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_solution_weighs_the_whole_node_that_holds_it() {
        let solution =
            Solution { outcomes: [("app".into(), Outcome::UpToDate)].into(), ..<_>::default() };
        assert!(size_of_solution(&solution) > 11 * size_of::<Outcome>());
    }
}

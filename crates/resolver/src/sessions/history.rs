//! Which of a namespace's decisions are kept.

use crate::limits::{MAX_HISTORY, MAX_NAMESPACE_HISTORY_BYTES};

/// The ids of decisions, oldest first, and the sizes of their records.
#[derive(Default)]
pub struct History {
    pub ids: Vec<u64>,
    pub sizes: Vec<u32>,
}

impl History {
    /// The oldest decisions may have been stored without their size.
    pub fn new(ids: Vec<u64>, known: &[u32]) -> Self {
        let padded = known.iter().rev().copied().chain(std::iter::repeat(0));
        let mut sizes: Vec<_> = padded.take(ids.len()).collect();
        sizes.reverse();
        Self { ids, sizes }
    }

    pub fn latest(&self) -> Option<u64> {
        self.ids.last().copied()
    }

    /// The size of all but the latest decision, which is always kept.
    pub fn past_bytes(&self) -> u64 {
        self.sizes.iter().rev().skip(1).copied().map(u64::from).sum()
    }

    /// Adds a decision, and returns those that make way for it. `room` is what the cluster has
    /// left for this namespace's past.
    pub fn push(&mut self, id: u64, size: usize, room: u64) -> Vec<u64> {
        self.ids.push(id);
        self.sizes.push(size.try_into().unwrap_or(u32::MAX));
        let (mut expired, room) = (Vec::new(), room.min(MAX_NAMESPACE_HISTORY_BYTES));
        while self.ids.len() > MAX_HISTORY || self.past_bytes() > room {
            self.sizes.remove(0);
            expired.push(self.ids.remove(0));
        }
        expired
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_make_way_by_count_and_by_size_but_never_the_latest() {
        let mut history = History::new((0..50).collect(), &[]);
        assert_eq!(history.push(50, 1 << 20, u64::MAX), [0]);
        assert_eq!(history.push(51, 1 << 20, u64::MAX), [1]);
        assert_eq!(history.push(52, 9 << 20, u64::MAX), Vec::from_iter(2..=50));
        assert_eq!(history.push(53, 100, u64::MAX), [51, 52]);
        assert_eq!(history.push(54, 100, 99), [53]);
        assert_eq!((history.ids, history.sizes), (vec![54], vec![100]));
    }
}

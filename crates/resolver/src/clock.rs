//! Times, and ids that sort by time.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use prost_types::Timestamp;

/// The low bits of an id tell replicas apart; the others count microseconds.
const REPLICA_BITS: u32 = 12;

pub fn now() -> Option<Timestamp> {
    Some(SystemTime::now().into())
}

/// An absent or impossible time counts as long past.
pub fn instant(time: Option<Timestamp>) -> SystemTime {
    time.and_then(|time| time.try_into().ok()).unwrap_or(UNIX_EPOCH)
}

/// An id as keys and responses spell it.
pub fn id_text(id: u64) -> String {
    format!("{id:016x}")
}

/// Hands out ids that only grow, also if the clock steps back.
pub struct Ids {
    replica: u64,
    last: AtomicU64,
}

impl Ids {
    /// `floor` is the greatest id in the store.
    pub fn new(replica: u64, floor: u64) -> Self {
        Self { replica: replica % (1 << REPLICA_BITS), last: (floor >> REPLICA_BITS).into() }
    }

    pub fn next(&self) -> u64 {
        let micros = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        self.last.fetch_max(micros, Ordering::Relaxed);
        (self.last.fetch_add(1, Ordering::Relaxed) + 1) << REPLICA_BITS | self.replica
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_pass_one_from_a_clock_that_was_ahead() {
        let ahead = Ids::new(u64::MAX, 0).next() + (3_600_000_000 << REPLICA_BITS);
        let ids = Ids::new(1, ahead);
        assert!([ahead, ids.next(), ids.next()].map(id_text).is_sorted_by(|a, b| a < b));
    }
}

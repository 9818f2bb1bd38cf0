//! Pauses between attempts.
//!
//! A pause follows from a count of failures, because callers keep one count for each key and ask
//! for the pause at any time. An iterator of pauses, as retry libraries have, would not do.

use std::ops::Range;
use std::time::Duration;

/// A pause that doubles with each failure.
#[derive(Clone, Debug)]
pub struct Backoff {
    /// After one failure.
    pub first: Duration,
    /// Where doubling stops.
    pub longest: Duration,
    /// Each pause is multiplied by a random factor in this range.
    pub jitter: Range<f64>,
}

impl Backoff {
    /// The pause after so many failures in a row.
    pub fn pause(&self, failures: u32) -> Duration {
        let doubled = self.first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        let Range { start, end } = self.jitter;
        doubled.min(self.longest).mul_f64(start + (end - start) * fastrand::f64())
    }
}

/// The usual pause after so many failures in a row: from 25 ms, doubling to 30 s.
pub fn backoff(failures: u32) -> Duration {
    const USUAL: Backoff = Backoff {
        first: Duration::from_millis(25),
        longest: Duration::from_secs(30),
        jitter: 0.8..1.2,
    };
    USUAL.pause(failures)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest() {
        let backoff = Backoff {
            first: Duration::from_secs(1),
            longest: Duration::from_secs(5),
            jitter: 1.0..1.0,
        };
        let pauses = [0, 1, 2, 3, 4, u32::MAX].map(|failures| backoff.pause(failures).as_secs());
        assert_eq!(pauses, [1, 1, 2, 4, 5, 5]);
    }
}

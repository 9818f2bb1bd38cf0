//! Decides when a request may go out.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};

const SLOTS: usize = 24;
const BACKGROUND_SLOTS: u32 = 8;
/// How many of those a background request takes while other work is being written.
const YIELDING_COST: u32 = 4;
/// A write is likely to be followed by another within this time.
const BUSY: Duration = Duration::from_millis(50);
const LONGEST_THROTTLE: Duration = Duration::from_secs(30);

/// How urgent a request is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Normal,
    /// Bulk work, which makes way for the rest and never quite stops.
    Background,
}

/// Bounds concurrency instead of the request rate.
pub struct Pacing {
    normal: Semaphore,
    background: Semaphore,
    busy_until: Mutex<Instant>,
    throttled_until: Mutex<Instant>,
}

impl Pacing {
    pub fn new() -> Self {
        Self {
            normal: Semaphore::new(SLOTS),
            background: Semaphore::new(BACKGROUND_SLOTS as usize),
            busy_until: Mutex::new(Instant::now()),
            throttled_until: Mutex::new(Instant::now()),
        }
    }

    /// Waits for a slot, and for the end of any pause that the server asked for.
    pub async fn admit(&self, lane: Lane, writes: bool) -> Option<SemaphorePermit<'_>> {
        let slot = match lane {
            Lane::Normal => self.normal.acquire().await,
            Lane::Background => {
                let mut slot = self.background.acquire().await;
                if *self.busy_until.lock() > Instant::now() {
                    drop(slot);
                    slot = self.background.acquire_many(YIELDING_COST).await;
                }
                slot
            }
        };
        let throttled_until = *self.throttled_until.lock();
        if throttled_until > Instant::now() {
            tokio::time::sleep_until(throttled_until).await;
        }
        if writes && lane == Lane::Normal {
            *self.busy_until.lock() = Instant::now() + BUSY;
        }
        slot.ok()
    }

    /// Whether no request is under way.
    pub fn is_idle(&self) -> bool {
        self.normal.available_permits() + self.background.available_permits()
            == SLOTS + BACKGROUND_SLOTS as usize
    }

    /// Holds back every request, not only the refused one: the server is asking for less load.
    pub fn throttle(&self, pause: Duration) {
        let mut until = self.throttled_until.lock();
        *until = (*until).max(Instant::now() + pause.min(LONGEST_THROTTLE));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn background_slots(pacing: &Pacing) -> usize {
        let admitted = std::iter::from_fn(|| pacing.admit(Lane::Background, true).now_or_never());
        admitted.collect::<Vec<_>>().len()
    }

    #[tokio::test(start_paused = true)]
    async fn bulk_work_makes_way_for_other_writes() {
        let pacing = Pacing::new();
        assert_eq!(background_slots(&pacing), 8);
        drop(pacing.admit(Lane::Normal, true).await);
        assert_eq!(background_slots(&pacing), 2);
        tokio::time::advance(BUSY).await;
        assert_eq!(background_slots(&pacing), 8);
    }
}

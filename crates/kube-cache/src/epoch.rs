//! Keeps writes from resting on caches that show different histories of the cluster.
//!
//! etcd may have been restored whenever the API server was away or has forgotten our revision.
//! That ends the epoch, and every cache lists again. Until the last has done so some would show
//! the restored cluster and some the lost one, which together can ask for what neither does.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// A time in which the cluster's history is known to be unbroken. A cache holds the one that it
/// last listed in.
#[derive(Clone, Default)]
pub(crate) struct Epoch(Arc<CancellationToken>);

impl Epoch {
    pub async fn ended(&self) {
        self.0.cancelled().await;
    }

    /// One that ends with this, but holds back no write.
    pub fn detached(&self) -> Self {
        Self(Arc::new(self.0.child_token()))
    }
}

#[derive(Default)]
pub(crate) struct Epochs(Mutex<State>);

#[derive(Default)]
struct State {
    current: Epoch,
    ended: Vec<Weak<CancellationToken>>,
    /// When the caches last ceased to be all of one epoch.
    broken: Option<Instant>,
}

impl Epochs {
    pub fn current(&self) -> Epoch {
        self.0.lock().current.clone()
    }

    /// Ends `epoch`, and says whether it was still the current one.
    pub fn end(&self, epoch: &Epoch) -> bool {
        let mut state = self.0.lock();
        let is_current = Arc::ptr_eq(&state.current.0, &epoch.0);
        if is_current {
            state.current = Epoch::default();
            state.ended.retain(|ended| ended.strong_count() > 0);
            if state.ended.is_empty() {
                state.broken = Some(Instant::now());
            }
            state.ended.push(Arc::downgrade(&epoch.0));
            epoch.0.cancel();
        }
        is_current
    }

    /// Whether some cache has yet to list in the current epoch.
    pub fn are_mixed(&self) -> bool {
        self.mixed_since().is_some()
    }

    pub fn mixed_since(&self) -> Option<Instant> {
        let state = self.0.lock();
        state.broken.filter(|_| state.ended.iter().any(|ended| ended.strong_count() > 0))
    }
}

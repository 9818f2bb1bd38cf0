//! What bounds the streams that people hold open.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::limits::MAX_WATCHES;

pub struct Watches {
    permits: Arc<Semaphore>,
    pub shutdown: CancellationToken,
}

/// Counts against the limit until it is dropped.
pub struct WatchPermit {
    _permit: OwnedSemaphorePermit,
    shutdown: CancellationToken,
}

impl Watches {
    pub fn new(shutdown: CancellationToken) -> Self {
        Self { permits: Arc::new(Semaphore::new(MAX_WATCHES)), shutdown }
    }

    pub fn admit(&self) -> Result<WatchPermit> {
        let full =
            |_| Error::OverLimit(format!("the resolver serves at most {MAX_WATCHES} watches"));
        let permit = self.permits.clone().try_acquire_owned().map_err(full)?;
        Ok(WatchPermit { _permit: permit, shutdown: self.shutdown.clone() })
    }
}

impl WatchPermit {
    /// Waits for the watch's next item, unless the resolver shuts down first.
    pub async fn next<T>(&self, item: impl Future<Output = Result<T>>) -> Result<T> {
        self.shutdown.run_until_cancelled(item).await.ok_or(Error::ShuttingDown)?
    }
}

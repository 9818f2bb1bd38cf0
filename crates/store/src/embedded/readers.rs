//! The few threads that read.
//!
//! The runtime's own pool would start hundreds for a fleet that connects at once, and every thread
//! that has touched sled makes all the others slower.

use std::sync::Arc;

use tokio::runtime::{Builder, Handle, Runtime};

use super::records::Records;
use crate::{Error, Result};

pub struct Readers {
    records: Arc<Records>,
    handle: Handle,
    /// Only its pool for blocking work is used.
    pool: Option<Runtime>,
}

impl Readers {
    pub fn start(records: Arc<Records>) -> Result<Self> {
        // With two at least, a long scan holds up no other read.
        let threads = std::thread::available_parallelism().map_or(0, usize::from).max(2);
        let mut builder = Builder::new_current_thread();
        let pool = builder.max_blocking_threads(threads).thread_name("store-reader").build()?;
        Ok(Self { records, handle: pool.handle().clone(), pool: Some(pool) })
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Records) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let records = self.records.clone();
        self.handle.spawn_blocking(move || work(&records)).await.map_err(Error::unavailable)?
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        // Dropping it would wait for its threads, which a task may not do.
        self.pool.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

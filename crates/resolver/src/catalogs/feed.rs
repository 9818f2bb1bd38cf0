//! A catalog that the resolver loads itself. Its last good content outlasts failures and restarts.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use olmfleet_catalog::{BlobSink, Digest};
use olmfleet_plan::{CatalogFailure, CatalogState};
use olmfleet_store::{Store, Transaction};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::{Catalogs, Index};
use crate::error::{Error, Result};
use crate::records::FEEDS;

/// A catalog's state, and the index that the state names.
#[derive(Clone, Default)]
pub struct Served {
    pub state: CatalogState,
    pub index: Option<Arc<Index>>,
}

impl Served {
    /// Content with no history.
    pub fn of(index: Arc<Index>) -> Self {
        let state = CatalogState { index: Some(index.digest), ..CatalogState::default() };
        Self { state, index: Some(index) }
    }
}

pub struct Feed {
    /// Where the content comes from, such as `directory/NAME`.
    key: String,
    served: Mutex<Served>,
    changed: watch::Sender<()>,
}

impl Feed {
    /// Starts with what was last published under `key`, if anything.
    pub async fn open(catalogs: &Catalogs, key: String) -> Result<Self> {
        let stored = catalogs.store.get(&FEEDS, &key).await?;
        let state = stored.and_then(|record| CatalogState::try_from(record.value).ok());
        let mut served = Served::default();
        if let Some(state) = state
            && let Some(digest) = state.index
            && let Ok(index @ Some(_)) = catalogs.index(digest).await
        {
            served = Served { state, index };
        }
        Ok(Self { key, served: Mutex::new(served), changed: catalogs.changed.clone() })
    }

    pub fn current(&self) -> Served {
        self.served.lock().clone()
    }

    /// Serves the index with this digest, whose blobs are in the store, or says why loading failed.
    pub async fn publish(&self, catalogs: &Catalogs, loaded: Result<Digest, String>) {
        let old = self.current();
        let switched = match loaded {
            Ok(digest) => self.switch(catalogs, &old, digest).await.map_err(|e| e.to_string()),
            Err(message) => Err(message),
        };
        let new = switched.unwrap_or_else(|message| {
            let since = old.state.failure.as_ref().map_or_else(Timestamp::now, |run| run.since);
            let mut new = old.clone();
            new.state.failure = Some(CatalogFailure { since, message });
            new
        });
        if new.state == old.state {
            return;
        }
        match (&new.state.failure, new.state.index) {
            (None, Some(digest)) => tracing::info!(catalog = self.key, %digest, "loaded a catalog"),
            (failure, _) => {
                let error = failure.as_ref().map(|failure| failure.message.as_str());
                tracing::warn!(catalog = self.key, error, "cannot load a catalog");
            }
        }
        *self.served.lock() = new;
        self.changed.send_replace(());
    }

    /// Lets go of the last good content, once nobody needs it.
    pub async fn forget(&self, catalogs: &Catalogs) {
        let mut forget = Transaction::default();
        forget.delete(&FEEDS, &self.key);
        if let Err(error) = catalogs.store.commit(forget).await {
            tracing::warn!(catalog = self.key, %error, "cannot forget a catalog");
        }
    }

    async fn switch(&self, catalogs: &Catalogs, old: &Served, digest: Digest) -> Result<Served> {
        if old.state.index == Some(digest) {
            let state = CatalogState { failure: None, ..old.state.clone() };
            return Ok(Served { state, index: old.index.clone() });
        }
        let lost = || Error::Internal(format!("the index {digest} is not in the store"));
        let index = catalogs.index(digest).await?.ok_or_else(lost)?;
        for problem in index.catalog.problems().iter().take(10) {
            tracing::warn!(catalog = self.key, %problem, "part of a catalog is faulty");
        }
        let state = CatalogState {
            index: Some(digest),
            summary: Some(index.catalog.summaries()),
            loaded_at: Some(Timestamp::now()),
            warning: olmfleet_sources::warning(&index.catalog),
            ..CatalogState::default()
        };
        let mut remember = Transaction::default();
        remember.put(&FEEDS, &self.key, &(&state).into());
        catalogs.store.commit(remember).await?;
        Ok(Served { state, index: Some(index) })
    }
}

/// Lets a loader on a blocking thread put blobs in the store.
pub struct StoreSink(Store, Handle);

impl StoreSink {
    pub fn new(catalogs: &Catalogs) -> Self {
        Self(catalogs.store.clone(), Handle::current())
    }
}

impl BlobSink for StoreSink {
    fn put(&self, blob: &[u8]) -> io::Result<Digest> {
        let put = self.0.backend().put_blob(Bytes::copy_from_slice(blob));
        self.1.block_on(put).map_err(io::Error::other)
    }
}

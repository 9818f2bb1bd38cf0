//! The catalogs that are in memory because they are being asked about.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use olmfleet_catalog::{BundleContent, Catalog, InvalidBlob, PackageSummary};
use olmfleet_model::{Digest, PackageName};
use olmfleet_sources::blocking;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::catalogs::Catalogs;

/// The size of the indexes and summaries in memory. A larger catalog is there alone.
const ROOM_MIB: usize = 32;
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// Clients ask many questions in a row, and then none for minutes.
const KEPT_FOR: Duration = Duration::from_secs(30);
const BUNDLE_MIB: usize = 16;

pub struct Shelf {
    catalogs: Arc<Catalogs>,
    open: Mutex<HashMap<Digest, Weak<Open>>>,
    /// Each task keeps a catalog open for a while.
    keepers: Mutex<JoinSet<()>>,
    room: Arc<Semaphore>,
    /// One catalog and one bundle are parsed at a time.
    opening: tokio::sync::Mutex<()>,
    reading: tokio::sync::Mutex<()>,
}

pub struct Open {
    pub catalog: Catalog,
    pub summaries: HashMap<PackageName, PackageSummary>,
    _room: OwnedSemaphorePermit,
}

fn damaged(error: InvalidBlob) -> Status {
    Status::data_loss(error.to_string())
}

impl Shelf {
    pub fn new(catalogs: Arc<Catalogs>) -> Self {
        Self {
            catalogs,
            open: Mutex::default(),
            keepers: Mutex::default(),
            room: Arc::new(Semaphore::new(ROOM_MIB)),
            opening: Default::default(),
            reading: Default::default(),
        }
    }

    pub async fn open(&self, index: Digest) -> Result<Arc<Open>, Status> {
        let shared = || self.open.lock().get(&index).and_then(Weak::upgrade);
        if let Some(open) = shared() {
            return Ok(open);
        }
        let _turn = self.opening.lock().await;
        if let Some(open) = shared() {
            return Ok(open);
        }
        let open = Arc::new(self.read(index).await?);
        self.keep(index, open.clone());
        Ok(open)
    }

    async fn read(&self, index: Digest) -> Result<Open, Status> {
        let blob = self.blob(index).await?;
        let size = blob.len();
        let catalog = blocking(move || Catalog::from_bytes(&blob)).await.map_err(damaged)?;
        let blob = self.blob(catalog.summaries()).await?;
        let _room = self.room_for(size + blob.len()).await?;
        let summaries = blocking(move || -> Result<HashMap<_, _>, InvalidBlob> {
            let named = |summary: PackageSummary| (summary.name.clone(), summary);
            PackageSummary::read_all(&blob)?.map(|summary| summary.map(named)).collect()
        });
        Ok(Open { catalog, summaries: summaries.await.map_err(damaged)?, _room })
    }

    async fn room_for(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Status> {
        let mebibytes = bytes.div_ceil(1 << 20).min(ROOM_MIB);
        if self.room.available_permits() < mebibytes {
            self.keepers.lock().abort_all();
        }
        let room = timeout(LONGEST_WAIT, self.room.clone().acquire_many_owned(mebibytes as u32));
        let full = || Status::resource_exhausted("other catalogs are being read; try again");
        room.await.ok().and_then(Result::ok).ok_or_else(full)
    }

    fn keep(&self, index: Digest, open: Arc<Open>) {
        let mut all = self.open.lock();
        all.retain(|_, other| other.strong_count() > 0);
        all.insert(index, Arc::downgrade(&open));
        let mut keepers = self.keepers.lock();
        while keepers.try_join_next().is_some() {}
        keepers.spawn(async move {
            sleep(KEPT_FOR).await;
            drop(open);
        });
    }

    /// The manifests of a bundle that the catalog itself holds, as JSON. The CSV is first.
    pub async fn manifests(&self, content: Digest) -> Result<Vec<String>, Status> {
        let _turn = self.reading.lock().await;
        let blob = self.blob(content).await?;
        if blob.len() > BUNDLE_MIB << 20 {
            let why = format!("a bundle is larger than the {BUNDLE_MIB} MiB that are served");
            return Err(Status::resource_exhausted(why));
        }
        blocking(move || {
            let content = BundleContent::from_bytes(&blob).map_err(damaged)?;
            Ok(content.manifests().iter().map(ToString::to_string).collect())
        })
        .await
    }

    async fn blob(&self, digest: Digest) -> Result<Bytes, Status> {
        let blob = self.catalogs.fetch_blob(digest).await;
        blob.map_err(|error| Status::unavailable(error.to_string()))
    }
}

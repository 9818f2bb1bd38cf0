//! The indexes of the catalogs that an agent loads.
//!
//! Naming a digest is not enough to use it: the decisions would tell what is in another cluster's
//! private catalog. Each cluster uploads an index once, and the store remembers that it did.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use jiff::Timestamp;
use olmfleet_catalog::Digest;
use olmfleet_plan::CatalogFailure;
use olmfleet_protocol::blobs::Assembler;
use olmfleet_protocol::v1::{self as pb, resolver_message::Kind};
use olmfleet_store::Scan;
use tokio::time::Instant;

use super::lease::Fence;
use super::{Outbox, brief};
use crate::catalogs::Index;
use crate::clock::now;
use crate::error::{Error, Result};
use crate::limits::{
    MAX_INDEX_BYTES, MAX_INDEX_BYTES_IN_USE, MAX_INDEX_BYTES_STORED, MIB, STALL_TIMEOUT,
};
use crate::records::{UPLOADS, UploadRecord};
use crate::shared::Shared;

/// How long decisions wait for an index, before they say that its catalog is loading.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// What the smallest upload counts as, so that the limit on their sum also bounds their number.
const LEAST_COUNTED_BYTES: u64 = 64 << 10;

pub enum Upload {
    /// Decisions that could use it are put off until then.
    Awaited(Instant),
    Late,
    Ready(Arc<Index>),
    /// It is asked for again then.
    Failed(CatalogFailure, Instant),
}

struct Transfer {
    digest: Digest,
    assembler: Assembler,
    stalls_at: Instant,
}

pub struct Uploads<'a> {
    shared: &'a Shared,
    fence: &'a Fence,
    indexes: BTreeMap<Digest, Upload>,
    /// One at a time, which bounds the memory that they take.
    transfer: Option<Transfer>,
    /// Whether [`Uploads::get`] may answer differently than when this was last cleared.
    pub changed: bool,
}

pub fn upload_key(cluster: &str, digest: &Digest) -> String {
    format!("{cluster}/{digest}")
}

impl<'a> Uploads<'a> {
    pub fn new(shared: &'a Shared, fence: &'a Fence) -> Self {
        Self { shared, fence, indexes: BTreeMap::new(), transfer: None, changed: false }
    }

    pub fn get(&self, digest: &Digest) -> Option<&Upload> {
        self.indexes.get(digest)
    }

    /// Holds exactly these indexes from now on, and asks for the next one that is lacking.
    pub async fn want(&mut self, digests: BTreeSet<Digest>, outbox: &Outbox) -> Result<()> {
        self.indexes.retain(|digest, _| digests.contains(digest));
        for digest in digests {
            if !self.indexes.contains_key(&digest) {
                let recalled = self.recall(digest).await.transpose();
                self.indexes.insert(digest, Upload::Awaited(Instant::now() + PATIENCE));
                recalled.map_or(Ok(()), |index| self.settle(digest, index))?;
            }
        }
        let lacking = |upload: &Upload| match upload {
            Upload::Awaited(_) | Upload::Late => true,
            Upload::Failed(_, retry) => *retry <= Instant::now(),
            Upload::Ready(_) => false,
        };
        if self.transfer.is_none()
            && let Some((&digest, _)) = self.indexes.iter().find(|(_, upload)| lacking(upload))
        {
            let assembler = Assembler::new(digest, MAX_INDEX_BYTES);
            let stalls_at = Instant::now() + STALL_TIMEOUT;
            self.transfer = Some(Transfer { digest, assembler, stalls_at });
            outbox.send(Kind::BlobRequest(pb::BlobRequest { digest: digest.to_string() })).await?;
        }
        Ok(())
    }

    /// An index that this cluster has uploaded before.
    async fn recall(&self, digest: Digest) -> Result<Option<Arc<Index>>> {
        let key = upload_key(&self.fence.cluster, &digest);
        let Some(upload) = self.shared.store.get(&UPLOADS, &key).await? else { return Ok(None) };
        self.check_room(upload.value.size)?;
        self.shared.catalogs.index(digest).await
    }

    fn check_room(&self, size: u64) -> Result<()> {
        let held = self.indexes.values().map(|upload| match upload {
            Upload::Ready(index) => index.bytes,
            _ => 0,
        });
        if held.sum::<u64>() + size > MAX_INDEX_BYTES_IN_USE {
            let limit = MAX_INDEX_BYTES_IN_USE / MIB;
            return Err(Error::OverLimit(format!("a cluster may use {limit} MiB of indexes")));
        }
        Ok(())
    }

    /// Chunks that were not asked for are dropped.
    pub async fn receive(&mut self, chunk: &pb::BlobChunk) -> Result<()> {
        let Some(transfer) = self.transfer_of(&chunk.digest) else { return Ok(()) };
        transfer.stalls_at = Instant::now() + STALL_TIMEOUT;
        let digest = transfer.digest;
        let index = match transfer.assembler.add(chunk) {
            Ok(None) => return Ok(()),
            Ok(Some(blob)) => self.keep(digest, blob).await,
            Err(error) => Err(Error::Invalid(error.to_string())),
        };
        self.transfer = None;
        self.settle(digest, index)
    }

    pub fn missing(&mut self, missing: &pb::BlobMissing) -> Result<()> {
        if self.transfer_of(&missing.digest).is_none() {
            return Ok(());
        }
        self.abandon(format!("the agent cannot send it: {}", brief(&missing.message)))
    }

    fn transfer_of(&mut self, digest: &str) -> Option<&mut Transfer> {
        self.transfer.as_mut().filter(|transfer| digest.parse() == Ok(transfer.digest))
    }

    fn abandon(&mut self, why: String) -> Result<()> {
        let transfer = self.transfer.take();
        transfer.map_or(Ok(()), |transfer| self.settle(transfer.digest, Err(Error::Aborted(why))))
    }

    async fn keep(&self, digest: Digest, blob: Bytes) -> Result<Arc<Index>> {
        let (store, cluster, size) = (&self.shared.store, &self.fence.cluster, blob.len() as u64);
        self.check_room(size)?;
        // A proof lasts as long as its blob, so these are all that the store holds for the cluster.
        let mut earlier = store.scan(&UPLOADS, Scan::prefix(&format!("{cluster}/")));
        let (key, mut stored) = (upload_key(cluster, &digest), size);
        while let Some(upload) = earlier.try_next().await? {
            stored +=
                if upload.key == key { 0 } else { upload.value.size.max(LEAST_COUNTED_BYTES) };
        }
        if stored > MAX_INDEX_BYTES_STORED {
            return Err(Error::OverLimit(format!(
                "the resolver stores {} MiB of indexes for a cluster; \
                 each goes a day after its last use",
                MAX_INDEX_BYTES_STORED / MIB
            )));
        }
        // It counts before it is parsed, which bounds the work that goes into what is no index.
        let mut proof = self.fence.transaction();
        proof.put(&UPLOADS, &key, &UploadRecord { size, time: now() });
        store.commit(proof).await?;
        self.shared.metrics.uploaded_bytes.inc_by(size);
        self.shared.catalogs.add_index(digest, blob).await
    }

    /// A fault of the index is its catalog's alone; a fault of the store ends the session.
    fn settle(&mut self, digest: Digest, index: Result<Arc<Index>>) -> Result<()> {
        self.changed = true;
        let Some(upload) = self.indexes.get_mut(&digest) else { return Ok(()) };
        *upload = match index {
            Ok(index) => Upload::Ready(index),
            Err(error @ Error::Store(_)) => return Err(error),
            Err(error) => {
                tracing::warn!(cluster = self.fence.cluster, %digest, %error, "refused an index");
                let message = format!("the resolver cannot use its index: {error}");
                let failure = CatalogFailure { since: Timestamp::now(), message };
                Upload::Failed(failure, Instant::now() + RETRY_INTERVAL)
            }
        };
        Ok(())
    }

    /// When [`Uploads::tick`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        let waits = self.indexes.values().filter_map(|upload| match upload {
            Upload::Awaited(until) => Some(*until),
            Upload::Failed(_, retry) if self.transfer.is_none() => Some(*retry),
            _ => None,
        });
        waits.chain(self.transfer.as_ref().map(|transfer| transfer.stalls_at)).min()
    }

    pub fn tick(&mut self) -> Result<()> {
        let now = Instant::now();
        self.changed = true;
        for upload in self.indexes.values_mut() {
            if matches!(upload, Upload::Awaited(until) if *until <= now) {
                *upload = Upload::Late;
            }
        }
        match &self.transfer {
            Some(transfer) if transfer.stalls_at <= now => {
                self.abandon("its upload stalled".into())
            }
            _ => Ok(()),
        }
    }
}

//! The indexes of the catalogs that an agent loads.
//!
//! Naming a digest is not enough to use it: the decisions would tell what is in another cluster's
//! private catalog. Each cluster uploads an index once, and the store remembers that it did.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use olmfleet_model::{CatalogFailure, Digest};
use olmfleet_protocol::blobs::Assembler;
use olmfleet_protocol::v1::resolver_message::Kind;
use olmfleet_protocol::v1::{self as pb};
use tokio::time::Instant;

use super::lease::Fence;
use super::{Outbox, Sessions, brief};
use crate::catalogs::Index;
use crate::error::{Error, Result};
use crate::limits::{
    ASSURED_INDEX_BYTES, MAX_CLUSTER_INDEX_BYTES, MAX_FLEET_INDEX_BYTES, MAX_INDEX_BYTES, MIB,
    STALL_TIMEOUT,
};
use crate::records::{UPLOADS, upload_key};
use crate::retention::store_upload;

/// How long decisions wait for an index, before they say that its catalog is loading.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

/// Which namespaces have a CatalogSource with each index.
#[derive(Default)]
pub struct Wanted {
    pub global_namespace: String,
    pub users: BTreeMap<Digest, BTreeSet<String>>,
}

impl Wanted {
    fn is_used_in(&self, digest: &Digest, namespace: &str) -> bool {
        self.users.get(digest).is_some_and(|users| users.contains(namespace))
    }

    /// Whether an index fits beside those that are `held`, each with its size.
    fn check_room(&self, held: &[(Digest, u64)], digest: Digest, size: u64) -> Result<()> {
        let total = |counts: &dyn Fn(&Digest) -> bool| {
            size + held.iter().filter(|(held, _)| counts(held)).map(|(_, size)| size).sum::<u64>()
        };
        let is_global = |digest: &Digest| self.is_used_in(digest, &self.global_namespace);
        let has_room = |namespace: &String| {
            total(&|held| !is_global(held) && self.is_used_in(held, namespace)) <= MAX_INDEX_BYTES
        };
        let for_tenants = MAX_CLUSTER_INDEX_BYTES - MAX_INDEX_BYTES;
        if total(&|_| true) > MAX_CLUSTER_INDEX_BYTES {
            Err(over("a cluster", MAX_CLUSTER_INDEX_BYTES))
        } else if is_global(&digest) {
            Ok(())
        } else if !self.users.get(&digest).into_iter().flatten().any(has_room) {
            Err(over("a namespace", MAX_INDEX_BYTES))
        } else if total(&|held| !is_global(held)) > for_tenants {
            Err(over("a cluster, outside its global namespace,", for_tenants))
        } else {
            Ok(())
        }
    }
}

fn over(who: &str, limit: u64) -> Error {
    Error::OverLimit(format!("{who} may use {} MiB of indexes", limit / MIB))
}

pub enum Upload {
    /// Decisions that could use it are put off until then.
    Awaited(Instant),
    /// They have been put off until then, and go on without it.
    Late(Instant),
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
    sessions: &'a Sessions,
    fence: &'a Fence,
    wanted: Wanted,
    indexes: BTreeMap<Digest, Upload>,
    /// One at a time, which bounds the memory that they take.
    transfer: Option<Transfer>,
    /// Whether [`Uploads::get`] may answer differently than when this was last cleared.
    pub changed: bool,
}

impl<'a> Uploads<'a> {
    pub fn new(sessions: &'a Sessions, fence: &'a Fence) -> Self {
        let (wanted, indexes) = Default::default();
        Self { sessions, fence, wanted, indexes, transfer: None, changed: false }
    }

    pub fn get(&self, digest: &Digest) -> Option<&Upload> {
        self.indexes.get(digest)
    }

    /// Holds exactly these indexes from now on, and asks for the next one that is lacking.
    pub async fn want(&mut self, wanted: Wanted, outbox: &Outbox) -> Result<()> {
        self.indexes.retain(|digest, _| wanted.users.contains_key(digest));
        let digests: Vec<_> = wanted.users.keys().copied().collect();
        self.wanted = wanted;
        for digest in digests {
            if !self.indexes.contains_key(&digest) {
                let recalled = self.recall(digest).await.transpose();
                self.indexes.insert(digest, Upload::Awaited(Instant::now() + PATIENCE));
                recalled.map_or(Ok(()), |index| self.settle(digest, index))?;
            }
        }
        // Global catalogs come first, and then whatever has waited longest.
        let place = |(digest, upload): (&Digest, &Upload)| {
            let due = match upload {
                Upload::Awaited(due) | Upload::Late(due) => *due,
                Upload::Failed(_, retry) if *retry <= Instant::now() => *retry,
                _ => return None,
            };
            Some((!self.wanted.is_used_in(digest, &self.wanted.global_namespace), due, *digest))
        };
        if self.transfer.is_none()
            && let Some((.., digest)) = self.indexes.iter().filter_map(place).min()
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
        let Some(upload) = self.sessions.store.get(&UPLOADS, &key).await? else { return Ok(None) };
        self.check_room(digest, upload.value.size)?;
        let index = self.sessions.catalogs.index(digest).await?;
        index.map(|index| self.check_room(digest, index.bytes).map(|()| index)).transpose()
    }

    fn check_room(&self, digest: Digest, size: u64) -> Result<()> {
        let held = self.indexes.values().filter_map(|upload| match upload {
            Upload::Ready(index) => Some((index.digest, index.bytes)),
            _ => None,
        });
        let held: Vec<_> = held.collect();
        self.wanted.check_room(&held, digest, size)?;
        if size + held.iter().map(|(_, size)| size).sum::<u64>() > ASSURED_INDEX_BYTES {
            let all = self.sessions.catalogs.indexes_in_use();
            let others = all.iter().filter(|index| index.digest != digest);
            if size + others.map(|index| index.bytes).sum::<u64>() > MAX_FLEET_INDEX_BYTES {
                return Err(over("the clusters of a resolver", MAX_FLEET_INDEX_BYTES));
            }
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
            // Its catalog has changed again meanwhile.
            Ok(Some(_)) if !self.indexes.contains_key(&digest) => {
                Err(Error::Aborted("it is superseded".into()))
            }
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
        let (sessions, cluster, size) = (self.sessions, &self.fence.cluster, blob.len() as u64);
        self.check_room(digest, size)?;
        sessions.metrics.uploaded_bytes.inc_by(size);
        let index = sessions.catalogs.parse_index(digest, blob.clone()).await?;
        self.check_room(digest, index.bytes)?;
        let in_use = |digest: &Digest| self.indexes.contains_key(digest);
        if !store_upload(
            &sessions.retention,
            cluster,
            self.fence.transaction(),
            (digest, blob),
            in_use,
        )
        .await?
        {
            tracing::warn!(cluster, %digest, "no room to store an index; using it from memory");
        }
        Ok(index)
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
                let since = match upload {
                    Upload::Failed(earlier, _) => earlier.since,
                    _ => Timestamp::now(),
                };
                let failure = CatalogFailure { since, message };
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
            if let Upload::Awaited(until) = *upload
                && until <= now
            {
                *upload = Upload::Late(until);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_leaves_room_for_its_neighbours_and_all_for_the_global_one() {
        let homes = ["a", "a", "b", "c", "d", "olm", "olm"];
        let digest = |n: usize| Digest::of(n.to_string());
        let users =
            homes.iter().enumerate().map(|(n, home)| (digest(n), [home.to_string()].into()));
        let wanted = Wanted { global_namespace: "olm".into(), users: users.collect() };
        let (mut held, mut refusals) = (Vec::new(), Vec::new());
        for (n, home) in homes.iter().enumerate() {
            match wanted.check_room(&held, digest(n), MAX_INDEX_BYTES) {
                Ok(()) => held.push((digest(n), MAX_INDEX_BYTES)),
                Err(error) => refusals.push(format!("{home}: {error}")),
            }
        }
        let expected = [
            "a: a namespace may use 64 MiB of indexes",
            "d: a cluster, outside its global namespace, may use 192 MiB of indexes",
            "olm: a cluster may use 256 MiB of indexes",
        ];
        assert_eq!(refusals, expected);
    }
}

//! Keeps each namespace's settled view in the store, so that any replica can preview any cluster.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use olmfleet_model::Digest;
use olmfleet_store::{Record, Scan, Store, Transaction};

use crate::clock::now;
use crate::engine::{BundleApis, PackedView};
use crate::error::Result;
use crate::limits::MAX_SHARED_API_BYTES;
use crate::records::{BUNDLE_APIS, BundleApisRecord, VIEWS, ViewRecord, namespace_key};

pub struct StoredViews {
    /// Of what is stored, by namespace.
    hashes: HashMap<String, u64>,
    /// Those that the next commit adds to [`BUNDLE_APIS`].
    uncommitted: Vec<Arc<BundleApis>>,
    /// What this stream has added there.
    shared_bytes: usize,
}

fn hash(view: &[u8], apis: impl Iterator<Item = Digest>) -> u64 {
    let mut hasher = DefaultHasher::new();
    view.hash(&mut hasher);
    apis.for_each(|digest| digest.hash(&mut hasher));
    hasher.finish()
}

impl StoredViews {
    pub async fn open(store: &Store, cluster: &str) -> Result<Self> {
        let prefix = namespace_key(cluster, "");
        let remember = |Record { key, value, .. }: Record<ViewRecord>| {
            let digests = value.frames().map(|(digest, _)| digest);
            (key[prefix.len()..].to_owned(), hash(&value.view, digests))
        };
        let hashes =
            store.scan(&VIEWS, Scan::prefix(&prefix)).map_ok(remember).try_collect().await?;
        Ok(Self { hashes, uncommitted: Vec::new(), shared_bytes: 0 })
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &String> {
        self.hashes.keys()
    }

    pub fn hash(&self, namespace: &str) -> Option<u64> {
        self.hashes.get(namespace).copied()
    }

    /// Adds the writes that are needed, if any are.
    pub fn enter(
        &mut self,
        cluster: &str,
        namespace: &str,
        new: &PackedView,
        writes: &mut Transaction,
    ) {
        let hash = hash(new.encoded(), new.apis().iter().map(|apis| apis.frame().0));
        if new.encoded().is_empty() {
            if self.hashes.remove(namespace).is_some() {
                writes.delete(&VIEWS, &namespace_key(cluster, namespace));
            }
        } else if self.hash(namespace) != Some(hash) {
            self.hashes.insert(namespace.to_owned(), hash);
            let record = self.record(new, writes);
            writes.put(&VIEWS, &namespace_key(cluster, namespace), &record);
        }
    }

    fn record(&mut self, view: &PackedView, writes: &mut Transaction) -> ViewRecord {
        let mut record =
            ViewRecord { view: Bytes::copy_from_slice(view.encoded()), ..<_>::default() };
        for apis in view.apis() {
            let (digest, frame) = apis.frame();
            if apis.is_stored() || self.share(apis, writes) {
                record.apis.push(Bytes::new());
                record.api_digests.push(Bytes::copy_from_slice(digest.as_bytes()));
            } else {
                record.apis.push(frame.clone());
            }
        }
        record
    }

    /// A shared record outlives its view by a day, so a CSV that is edited for ever gets none.
    fn share(&mut self, apis: &Arc<BundleApis>, writes: &mut Transaction) -> bool {
        let (digest, frame) = apis.frame();
        if self.shared_bytes + frame.len() > MAX_SHARED_API_BYTES {
            return false;
        }
        self.shared_bytes += frame.len();
        writes.put(
            &BUNDLE_APIS,
            &digest.hex(),
            &BundleApisRecord { frame: frame.clone(), time: now() },
        );
        self.uncommitted.push(apis.clone());
        true
    }

    pub fn committed(&mut self) {
        std::mem::take(&mut self.uncommitted).iter().for_each(|apis| apis.note_stored());
    }
}

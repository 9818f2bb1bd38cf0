//! Keeps each namespace's standing in the store, so that any replica can preview any cluster.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use futures::TryStreamExt;
use olmfleet_fleet::preview::settled_view;
use olmfleet_model::NamespaceView;
use olmfleet_store::{Record, Scan, Store, Transaction};

use crate::engine::{BundleApisCache, PackedView};
use crate::error::Result;
use crate::records::{VIEWS, ViewRecord, namespace_key};

/// What is stored of a view. Its `view` is empty if there is nothing to store.
pub fn encode(view: &NamespaceView, apis: &BundleApisCache) -> ViewRecord {
    PackedView::new(settled_view(view), apis).into_record()
}

/// The hash of what is stored, by namespace.
pub struct StoredViews(HashMap<String, u64>);

fn hash(standing: &ViewRecord) -> u64 {
    let mut hasher = DefaultHasher::new();
    standing.hash(&mut hasher);
    hasher.finish()
}

impl StoredViews {
    pub async fn open(store: &Store, cluster: &str) -> Result<Self> {
        let prefix = namespace_key(cluster, "");
        let remember =
            |it: Record<ViewRecord>| (it.key[prefix.len()..].to_owned(), hash(&it.value));
        Ok(Self(store.scan(&VIEWS, Scan::prefix(&prefix)).map_ok(remember).try_collect().await?))
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// Adds the write that is needed, if one is.
    pub fn enter(
        &mut self,
        cluster: &str,
        namespace: &str,
        new: &ViewRecord,
        writes: &mut Transaction,
    ) {
        let (key, hash) = (|| namespace_key(cluster, namespace), hash(new));
        if new.view.is_empty() {
            if self.0.remove(namespace).is_some() {
                writes.delete(&VIEWS, &key());
            }
        } else if self.0.insert(namespace.to_owned(), hash) != Some(hash) {
            writes.put(&VIEWS, &key(), new);
        }
    }
}

//! The package summaries of every catalog, on disk, so that they outlast the resolver's absence
//! and cost no memory between requests.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use jiff::Timestamp;
use kube_cache::{Cache, Key, Queue};
use olm_api::CatalogSource;
use olmfleet_catalog::PackageSummary;
use olmfleet_model::{CatalogRef, CatalogState, Digest};
use olmfleet_sources::{blocking, write_synced};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::manifest::Origin;
use crate::catalogs::Catalogs;
use crate::link::Link;

const WORKERS: usize = 4;
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// One file a catalog: a line with its [`Label`], then its summary blob.
pub struct PackageCache {
    directory: PathBuf,
    sources: Cache<CatalogSource>,
    global_namespace: String,
    labels: Mutex<BTreeMap<Key, Label>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Label {
    catalog: CatalogRef,
    /// That of the CatalogSource; none for a catalog that only the resolver knows.
    uid: Option<String>,
    summary: Digest,
    loaded_at: Timestamp,
}

fn key_of(catalog: &CatalogRef) -> Key {
    Key::new(&catalog.namespace, &catalog.name)
}

fn split(file: &[u8]) -> Option<(Label, &[u8])> {
    let (label, blob) = file.split_at(file.iter().position(|&byte| byte == b'\n')? + 1);
    Some((serde_json::from_slice(label).ok()?, blob))
}

impl PackageCache {
    /// Takes up what an earlier process left. What is damaged is removed, and so fetched again.
    pub async fn open(
        directory: PathBuf,
        sources: Cache<CatalogSource>,
        global_namespace: String,
    ) -> io::Result<Self> {
        blocking(move || {
            fs::create_dir_all(&directory)?;
            let cache = Self { directory, sources, global_namespace, labels: Mutex::default() };
            for entry in fs::read_dir(&cache.directory)? {
                let path = entry?.path();
                match split(&fs::read(&path)?) {
                    Some((label, blob))
                        if Digest::of(blob) == label.summary
                            && path == cache.path(&key_of(&label.catalog)) =>
                    {
                        cache.labels.lock().insert(key_of(&label.catalog), label);
                    }
                    _ => fs::remove_file(path)?,
                }
            }
            Ok(cache)
        })
        .await
    }

    /// The catalogs that a namespace sees: its own, then the global ones. Empty stands for all.
    pub fn visible(&self, namespace: &str) -> Vec<Origin> {
        let seen = [namespace, &self.global_namespace];
        let labels = self.labels.lock().clone().into_iter();
        let labels =
            labels.filter(|(key, _)| namespace.is_empty() || seen.contains(&&*key.namespace));
        let origin = |(key, label): (Key, Label)| match self.sources.get(&key) {
            Some(source) => (source.metadata.uid == label.uid).then(|| Origin::from(&*source)),
            None if label.uid.is_some() => None,
            None => Some(Origin { key, created: label.loaded_at, ..Origin::default() }),
        };
        let mut origins: Vec<_> = labels.filter_map(origin).collect();
        origins.sort_by_key(|origin| origin.key.namespace != namespace);
        origins
    }

    /// A catalog's packages; none if they cannot be read, so that others still list. Blocks.
    pub fn read(&self, key: &Key) -> Vec<PackageSummary> {
        let read = || -> Result<_, Box<dyn std::error::Error>> {
            let file = fs::read(self.path(key))?;
            let (_, blob) = split(&file).ok_or("the file is damaged")?;
            Ok(PackageSummary::read_all(blob)?.collect::<Result<_, _>>()?)
        };
        read().unwrap_or_else(|error| {
            tracing::warn!(catalog = %key, %error, "cannot read a catalog's packages");
            Vec::new()
        })
    }

    /// Follows the cluster's catalogs and the resolver's, for ever.
    pub async fn keep_current(&self, catalogs: &Catalogs, link: &Link) {
        let queue = Queue::of_objects("package summaries");
        let changed = queue.clone();
        catalogs.subscribe(move |key| changed.add(key.clone()));
        let follow_resolver = async {
            let mut states = link.catalogs();
            loop {
                let known: Vec<_> = self.labels.lock().keys().cloned().collect();
                let sent: Vec<_> = states.borrow_and_update().keys().map(key_of).collect();
                known.into_iter().chain(sent).for_each(|key| queue.add(key));
                if states.changed().await.is_err() {
                    return;
                }
            }
        };
        tokio::join!(
            follow_resolver,
            queue.run(WORKERS, |key| self.update(catalogs, link, &queue, key))
        );
    }

    async fn update(
        &self,
        catalogs: &Catalogs,
        link: &Link,
        queue: &Queue<Key>,
        key: Key,
    ) -> io::Result<()> {
        let catalog = CatalogRef { namespace: key.namespace.clone(), name: key.name.clone() };
        let uid = self.sources.get(&key).and_then(|source| source.metadata.uid.clone());
        let state = match catalogs.views(&key.namespace).remove(&key.name) {
            Some(view) if view.fetch.is_none() => Some(view.state),
            None if key.namespace != self.global_namespace => None,
            _ => link.catalogs().borrow().get(&catalog).cloned(),
        };
        let held = self.labels.lock().get(&key).cloned();
        let is_same_catalog = held.as_ref().is_some_and(|held| held.uid == uid);
        match state {
            Some(CatalogState { summary: Some(summary), loaded_at, .. }) => {
                if is_same_catalog && held.is_some_and(|held| held.summary == summary) {
                    return Ok(());
                }
                let label =
                    Label { catalog, uid, summary, loaded_at: loaded_at.unwrap_or_default() };
                self.store(label, &catalogs.fetch_blob(summary).await.map_err(io::Error::other)?)
                    .await
            }
            // Still loading: the last content serves.
            _ if is_same_catalog && (uid.is_some() || state.is_some()) => Ok(()),
            // Only the resolver can say that one of its own is gone.
            _ if is_same_catalog && !link.is_connected() => {
                queue.add_after(key, ASK_AGAIN_AFTER);
                Ok(())
            }
            _ => self.remove(&key).await,
        }
    }

    async fn store(&self, label: Label, blob: &[u8]) -> io::Result<()> {
        let key = key_of(&label.catalog);
        let (path, file) =
            (self.path(&key), [&serde_json::to_vec(&label)?, &b"\n"[..], blob].concat());
        blocking(move || write_synced(&path, &file)).await?;
        self.labels.lock().insert(key, label);
        Ok(())
    }

    async fn remove(&self, key: &Key) -> io::Result<()> {
        let removed = self.labels.lock().remove(key);
        match removed {
            Some(_) => tokio::fs::remove_file(self.path(key)).await,
            None => Ok(()),
        }
    }

    fn path(&self, key: &Key) -> PathBuf {
        self.directory.join(Digest::of(key.to_string()).hex())
    }
}

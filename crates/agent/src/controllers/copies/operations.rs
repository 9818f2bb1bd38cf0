//! The copy operations in force: the resolver's latest, or else those last kept in the cluster.
//!
//! An operator's rights in its target namespaces hang on its copies. So while the resolver is
//! away, every original is copied as far as its group reaches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_cache::{Api, ApiError, Cache, Filter, Key, Path, Queue, Source};
use olm_api::ClusterServiceVersion;
use olmfleet_lifecycle::{copy, labels};
use olmfleet_model::{CopyOperation, ObjectRef, Targets};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::link::Link;
use crate::state::Caches;

const CONFIG_MAP: &str = "olmfleet-copy-operations";
const LABEL: &str = "olmfleet.io/copy-operations";
const FORMAT: &str = "operations.v1.json";

/// What the resolver has said about one original.
#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    /// Nothing yet.
    Undecided,
    Withdrawn,
    Copy(Targets),
}

/// An operation without its hash: copies follow their original, whatever it becomes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Kept {
    source: ObjectRef,
    targets: Targets,
}

#[derive(Deserialize)]
struct Stored {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

#[derive(Clone)]
pub struct Operations {
    live: watch::Receiver<BTreeMap<String, Vec<CopyOperation>>>,
    link_has_failed: watch::Receiver<bool>,
    stored: Cache<Stored>,
    /// The namespaces that keep their copies when the OLMConfig disables them.
    pub protected: Arc<BTreeSet<String>>,
}

impl Operations {
    pub fn start(
        api: &Api,
        link: &Link,
        protected: BTreeSet<String>,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let source = Source::all::<ConfigMap>().filter(Filter::WithLabel(LABEL));
        Self {
            live: link.copies(),
            link_has_failed: link.has_failed(),
            stored: Cache::start(api, source, tasks),
            protected: Arc::new(protected),
        }
    }

    pub async fn synced(&self) {
        self.stored.synced().await;
    }

    pub fn order(&self, csv: &ClusterServiceVersion) -> Order {
        let home = labels::namespace(&csv.metadata);
        let (operations, otherwise) = match self.live(home) {
            Some(live) => (live, Order::Withdrawn),
            None if *self.link_has_failed.borrow() => {
                return copy::content_hash(csv)
                    .map_or(Order::Withdrawn, |_| Order::Copy(Targets::All));
            }
            None => (self.stored(home), Order::Undecided),
        };
        let mut operations = operations.into_iter();
        let found = operations.find(|kept| csv.metadata.uid.as_ref() == Some(&kept.source.uid));
        found.map_or(otherwise, |kept| Order::Copy(kept.targets))
    }

    fn live(&self, namespace: &str) -> Option<Vec<Kept>> {
        let kept =
            |op: &CopyOperation| Kept { source: op.source.clone(), targets: op.targets.clone() };
        Some(self.live.borrow().get(namespace)?.iter().map(kept).collect())
    }

    fn stored(&self, namespace: &str) -> Vec<Kept> {
        let stored = self.stored.get(&Key::new(namespace, CONFIG_MAP));
        let parsed = stored.and_then(|stored| serde_json::from_str(stored.data.get(FORMAT)?).ok());
        parsed.unwrap_or_default()
    }

    /// Keeps the operations in the cluster, and calls `changed` with the name of each CSV whose
    /// order may have changed.
    pub async fn run(&self, caches: &Caches, api: &Api, changed: impl Fn(&str)) {
        let queue = Queue::of_namespaces("copy operations");
        let add = queue.clone();
        self.stored.subscribe(move |key, _, _| add.add(key.namespace.clone()));
        let follow = async {
            let (mut live, mut last) = (self.live.clone(), BTreeMap::new());
            loop {
                let latest = live.borrow_and_update().clone();
                let namespaces: BTreeSet<_> = last.keys().chain(latest.keys()).collect();
                for namespace in
                    namespaces.into_iter().filter(|ns| last.get(*ns) != latest.get(*ns))
                {
                    caches
                        .csvs
                        .within(namespace)
                        .iter()
                        .for_each(|csv| changed(labels::name(&csv.metadata)));
                    queue.add(namespace.clone());
                }
                last = latest;
                if live.changed().await.is_err() {
                    return;
                }
            }
        };
        let stand_in = async {
            if self.link_has_failed.clone().wait_for(|failed| *failed).await.is_ok() {
                caches.csvs.entries().iter().for_each(|(key, _)| changed(&key.name));
            }
        };
        tokio::join!(
            follow,
            stand_in,
            queue.run(2, |namespace| self.store(caches, api, namespace))
        );
    }

    async fn store(&self, caches: &Caches, api: &Api, namespace: String) -> Result<(), ApiError> {
        let stored = self.stored(&namespace);
        let mut wanted = self.live(&namespace).unwrap_or_else(|| stored.clone());
        let only_home = Targets::List([namespace.clone()].into());
        wanted.retain(|kept| {
            kept.targets != only_home
                && caches.csvs.get(&Key::new(&namespace, &kept.source.name)).is_some()
        });
        let key = Key::new(&namespace, CONFIG_MAP);
        let path = Path::of::<ConfigMap>(&key);
        if wanted.is_empty() && self.stored.get(&key).is_some() {
            return api.delete(&path, None).await;
        } else if wanted == stored || !caches.is_active(&namespace) {
            return Ok(());
        }
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": CONFIG_MAP, "labels": {LABEL: "", labels::MANAGED: "true"}},
            "data": {FORMAT: serde_json::to_string(&wanted)?},
        });
        api.apply(&path, &manifest).await.map(drop)
    }
}

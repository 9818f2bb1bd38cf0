//! Whether the objects that inventories list are still there.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_cache::{Api, Cache, Cached, Filter, Key, Source};
use olmfleet_lifecycle::inventory::Entry;
use olmfleet_lifecycle::labels::{MANAGED, label};
use olmfleet_lifecycle::permissions::PERMISSIONS_HASH;
use olmfleet_lifecycle::steps::{Kind, kinds};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::paths;
use crate::state::Caches;

/// Is told of an object that was deleted, made anew or, if it is generated, edited. With no key:
/// of any object of the kind.
type Listener = Arc<dyn Fn(&str, Option<&Key>) + Send + Sync>;

#[derive(Deserialize)]
struct Identity {
    metadata: Uid,
}

#[derive(Deserialize)]
struct Uid {
    uid: String,
}

/// The agent's caches, and for other kinds a watch from when an inventory first lists one.
pub struct Presence {
    caches: Arc<Caches>,
    api: Api,
    listener: Listener,
    started: Mutex<(HashSet<&'static str>, JoinSet<()>)>,
    synced: Arc<Mutex<HashMap<&'static str, Cache<Identity>>>>,
}

impl Presence {
    pub fn new(caches: Arc<Caches>, api: Api, listener: Listener) -> Self {
        fn follow<T: Cached>(
            cache: &Cache<T>,
            kind: &'static str,
            listener: &Listener,
            metadata: fn(&T) -> &ObjectMeta,
        ) {
            let listener = listener.clone();
            cache.subscribe(move |key, old, new| {
                let Some(old) = old.map(metadata) else { return };
                let is_same = new.is_some_and(|new| metadata(new).uid == old.uid);
                if !is_same || label(old, PERMISSIONS_HASH).is_some() {
                    listener(kind, Some(key));
                }
            });
        }
        follow(&caches.crds, kinds::CRD.name, &listener, |object| &object.metadata);
        follow(&caches.service_accounts, kinds::SERVICE_ACCOUNT.name, &listener, |object| {
            &object.metadata
        });
        follow(&caches.roles, kinds::ROLE.name, &listener, |object| &object.metadata);
        follow(&caches.role_bindings, kinds::ROLE_BINDING.name, &listener, |object| {
            &object.metadata
        });
        follow(&caches.cluster_roles, kinds::CLUSTER_ROLE.name, &listener, |object| {
            &object.metadata
        });
        follow(
            &caches.cluster_role_bindings,
            kinds::CLUSTER_ROLE_BINDING.name,
            &listener,
            |object| &object.metadata,
        );
        Self { caches, api, listener, started: Mutex::default(), synced: Arc::default() }
    }

    /// As much of an entry's object as is cached: all of a role or a binding, and else its UID.
    /// Null if it is absent, and `None` while that is not known.
    pub fn get(&self, namespace: &str, entry: &Entry) -> Option<Value> {
        let key = &Key::new(if entry.kind.namespaced { namespace } else { "" }, &entry.name);
        let identified = |uid: Option<String>| uid.map(|uid| json!({"metadata": {"uid": uid}}));
        Some(match entry.kind {
            kinds::ROLE => json!(self.caches.roles.get(key)),
            kinds::ROLE_BINDING => json!(self.caches.role_bindings.get(key)),
            kinds::CLUSTER_ROLE => json!(self.caches.cluster_roles.get(key)),
            kinds::CLUSTER_ROLE_BINDING => json!(self.caches.cluster_role_bindings.get(key)),
            kinds::SERVICE_ACCOUNT => {
                json!(identified(
                    self.caches
                        .service_accounts
                        .get(key)
                        .and_then(|account| account.metadata.uid.clone())
                ))
            }
            kinds::CRD => {
                json!(identified(
                    self.caches.crds.get(key).and_then(|crd| crd.metadata.uid.clone())
                ))
            }
            _ => {
                let found = self.cache(entry.kind, &entry.version)?.get(key);
                json!(identified(found.map(|object| object.metadata.uid.clone())))
            }
        })
    }

    fn cache(&self, kind: &'static Kind, version: &str) -> Option<Cache<Identity>> {
        let (started, tasks) = &mut *self.started.lock();
        if started.insert(kind.name) {
            let source = Source::new(paths::collection(kind, version, ""));
            let source = source.filter(Filter::WithLabel(MANAGED)).metadata_only().advisory();
            let cache = Cache::<Identity>::start(&self.api, source, tasks);
            let (synced, listener) = (self.synced.clone(), self.listener.clone());
            tasks.spawn(async move {
                cache.synced().await;
                let on_change = listener.clone();
                cache.subscribe(move |key, old, new| {
                    let [old, new] = [old, new].map(|object| Some(&object?.metadata.uid));
                    if old.is_some() && old != new {
                        on_change(kind.name, Some(key));
                    }
                });
                synced.lock().insert(kind.name, cache);
                listener(kind.name, None);
            });
        }
        self.synced.lock().get(kind.name).cloned()
    }
}

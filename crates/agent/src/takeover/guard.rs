//! Noticing that OLM's controllers run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_cache::{Api, Cache, Key, Path, Source};
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::config::Config;

const CONTROLLERS: [&str; 2] = ["olm-operator", "catalog-operator"];

/// Where OLM's releases, its chart and OpenShift put it. Looking everywhere would let any tenant
/// stop the agent with a Deployment of that name.
const NAMESPACES: [&str; 3] =
    ["olm", "operator-lifecycle-manager", "openshift-operator-lifecycle-manager"];

/// One of OLM's Deployments.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Controller {
    pub metadata: ObjectMeta,
    pub spec: Replicas,
    status: Replicas,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Replicas {
    pub replicas: u32,
    terminating_replicas: u32,
}

impl Controller {
    fn is_running(&self) -> bool {
        self.spec.replicas > 0 || self.status.replicas > 0 || self.status.terminating_replicas > 0
    }
}

/// Watches OLM's Deployments.
pub struct Guard {
    namespaces: BTreeSet<String>,
    caches: Vec<Cache<Controller>>,
    changed: Arc<Notify>,
    _watches: JoinSet<()>,
}

impl Guard {
    pub async fn start(api: &Api, config: &Config) -> Self {
        let (mut watches, changed) = (JoinSet::new(), Arc::new(Notify::new()));
        let mut caches = Vec::new();
        for name in CONTROLLERS {
            let named = Path::all::<Deployment>().only(name);
            let (cache, notify) =
                (Cache::start(api, Source::new(named), &mut watches), changed.clone());
            cache.subscribe(move |_, _, _| notify.notify_one());
            cache.synced().await;
            caches.push(cache);
        }
        let namespaces = NAMESPACES.into_iter().chain([&*config.global_catalog_namespace]);
        Self {
            namespaces: namespaces.map(str::to_owned).collect(),
            caches,
            changed,
            _watches: watches,
        }
    }

    /// OLM's Deployments, running or not.
    pub fn controllers(&self) -> Vec<(Key, Arc<Controller>)> {
        let is_olm = |key: &Key, _: &Controller| {
            CONTROLLERS.contains(&&*key.name) && self.namespaces.contains(&key.namespace)
        };
        let all = self.caches.iter().flat_map(|cache| cache.select(is_olm));
        Vec::from_iter(all.collect::<BTreeMap<_, _>>())
    }

    /// The names of those that run, if any does.
    pub fn running(&self) -> Option<String> {
        let running =
            self.controllers().into_iter().filter(|(_, controller)| controller.is_running());
        running.map(|(key, _)| key.to_string()).reduce(|all, next| format!("{all}, {next}"))
    }

    pub async fn started(&self) {
        while self.running().is_none() {
            self.changed.notified().await;
        }
    }

    pub async fn stopped(&self) {
        while self.running().is_some() {
            self.changed.notified().await;
        }
    }
}

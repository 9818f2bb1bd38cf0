//! Noticing that OLM's controllers run.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use kube::core::Selector;
use kube_cache::{Api, Cache, Key, Path, Source};
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::config::Config;

/// The controller that acts on Subscriptions and InstallPlans.
pub const CATALOG_OPERATOR: &str = "catalog-operator";
const CONTROLLERS: [&str; 2] = ["olm-operator", CATALOG_OPERATOR];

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
    selector: LabelSelector,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ControllerPod {
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
}

impl Controller {
    fn is_running(&self) -> bool {
        self.spec.replicas > 0 || self.status.replicas > 0 || self.status.terminating_replicas > 0
    }

    fn pods(&self, namespace: &str) -> Option<Path> {
        let selector = Selector::try_from(self.spec.selector.clone()).ok()?.to_string();
        (!selector.is_empty()).then(|| Path::all::<Pod>().within(namespace).labelled(&selector))
    }
}

/// Watches OLM's Deployments.
pub struct Guard {
    api: Api,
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
            api: api.clone(),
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

    /// Waits until no Deployment runs and its pods have ended. A Deployment stops counting a pod
    /// as soon as that is told to stop.
    pub async fn stopped(&self) {
        let mut watches = JoinSet::new();
        // Kept when its Deployment is deleted, which the pods outlive.
        let mut watched: BTreeMap<Key, Cache<ControllerPod>> = BTreeMap::new();
        loop {
            for (key, controller) in self.controllers() {
                let Some(path) = controller.pods(&key.namespace) else { continue };
                if let Entry::Vacant(entry) = watched.entry(key) {
                    let pods = Cache::start(&self.api, Source::new(path), &mut watches);
                    let notify = self.changed.clone();
                    pods.subscribe(move |_, _, _| notify.notify_one());
                    entry.insert(pods).synced().await;
                }
            }
            if self.running().is_none() {
                let runs = |_: &Key, pod: &ControllerPod| {
                    !matches!(&*pod.status.phase, "Succeeded" | "Failed")
                };
                let left = watched.values().flat_map(|pods| pods.select(runs)).next();
                let Some((pod, _)) = left else { return };
                tracing::info!(%pod, "waiting for a pod of OLM to stop");
            }
            self.changed.notified().await;
        }
    }
}

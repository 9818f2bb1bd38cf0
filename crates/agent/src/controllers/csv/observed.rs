//! The cluster as the decisions see it, answered from caches.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::Metadata;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_cache::{Api, Cache, Cached, Filter, Key, Source};
use olm_api::{ClusterServiceVersion, CsvPhase, GroupVersionKind};
use olmfleet_lifecycle::csv::{Cluster, Crd, Grants, Kind, PodSummary};
use olmfleet_lifecycle::json::{self, text};
use olmfleet_lifecycle::labels::{self, Owner};
use olmfleet_lifecycle::steps::NEXT_STORAGE;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::apply;
use super::discovery::Served;
use super::pods::Pods;
use crate::state::{Caches, CrdSummary, held_rules};

const ALONGSIDE: &str = "operatorframework.io/installed-alongside-";

/// An object kept as text, which is compact and drops no field.
#[derive(Deserialize)]
#[serde(from = "Value")]
pub struct Packed {
    /// The CSV that its owner labels name.
    pub owner: Option<Key>,
    json: Box<str>,
}

impl From<Value> for Packed {
    fn from(mut object: Value) -> Self {
        if let Some(metadata) = object.get_mut("metadata") {
            json::take(metadata, "managedFields");
        }
        // The items of a list lack these, and must equal what a watch shows.
        json::take(&mut object, "apiVersion");
        json::take(&mut object, "kind");
        let label = |key| text(&object["metadata"]["labels"][key]);
        let owner = (label(labels::OWNER_KIND) == "ClusterServiceVersion")
            .then(|| Key::new(label(labels::OWNER_NAMESPACE), label(labels::OWNER)));
        Self { owner, json: object.to_string().into() }
    }
}

impl Packed {
    pub fn unpack(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

/// Caches of the kinds that only this controller reads whole.
pub struct Workloads(Vec<(Kind, Cache<Packed>)>);

impl Workloads {
    pub async fn start(caches: &Caches, api: &Api, watches: &mut JoinSet<()>) -> Self {
        let mut kinds = vec![
            Kind::ApiService,
            Kind::Deployment,
            Kind::MutatingWebhookConfiguration,
            Kind::OperatorCondition,
            Kind::Secret,
            Kind::Service,
            Kind::ValidatingWebhookConfiguration,
        ];
        kinds.extend(caches.crds.named("proxies.config.openshift.io").map(|_| Kind::Proxy));
        let workloads = Vec::from_iter(kinds.into_iter().map(|kind| {
            let by_label = apply::is_watched_by_label(kind);
            let filter = if by_label { Filter::WithLabel(labels::MANAGED) } else { Filter::All };
            (kind, Cache::start(api, Source::new(apply::collection(kind)).filter(filter), watches))
        }));
        for (_, cache) in &workloads {
            cache.synced().await;
        }
        Self(workloads)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Kind, Cache<Packed>)> {
        self.0.iter()
    }

    fn of(&self, kind: Kind) -> Option<&Cache<Packed>> {
        self.iter().find(|(cached, _)| *cached == kind).map(|(_, cache)| cache)
    }

    pub fn get(&self, kind: Kind, key: &Key) -> Option<Value> {
        Some(self.of(kind)?.get(key)?.unpack())
    }

    /// The objects of a kind whose owner passes `test`.
    pub fn owned(&self, kind: Kind, test: impl Fn(&Key) -> bool) -> Vec<(Key, Arc<Packed>)> {
        let owned =
            |cache: &Cache<Packed>| cache.select(|_, o| o.owner.as_ref().is_some_and(&test));
        self.of(kind).map(owned).unwrap_or_default()
    }
}

/// The caches, and what discovery says of the APIs that one CSV names.
pub struct Observed<'a> {
    pub caches: &'a Caches,
    pub workloads: &'a Workloads,
    pub served: Served,
    /// By the UID of their Deployment.
    pub pods: HashMap<String, Pods>,
}

impl<'a> Observed<'a> {
    pub fn new(caches: &'a Caches, workloads: &'a Workloads) -> Self {
        Self { caches, workloads, served: Served::default(), pods: HashMap::new() }
    }
}

impl Cluster for Observed<'_> {
    fn current_pods(&self, deployment: &Value) -> Vec<PodSummary> {
        let pods = self.pods.get(text(&deployment["metadata"]["uid"]));
        pods.map(|pods| pods.current(deployment)).unwrap_or_default()
    }

    fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<Value> {
        let key = &Key::new(namespace, name);
        match kind {
            Kind::Role => Some(json!(self.caches.roles.get(key)?)),
            Kind::RoleBinding => Some(json!(self.caches.role_bindings.get(key)?)),
            Kind::ClusterRoleBinding => Some(json!(self.caches.cluster_role_bindings.get(key)?)),
            Kind::ServiceAccount => {
                Some(json!({"metadata": self.caches.service_accounts.get(key)?.metadata}))
            }
            _ => self.workloads.get(kind, key),
        }
    }

    fn owned(&self, kind: Kind, csv: &ClusterServiceVersion) -> Vec<Value> {
        let key = Key::of(&csv.metadata);
        match kind {
            Kind::RoleBinding => owned_by(&self.caches.role_bindings, csv),
            Kind::ClusterRole => owned_by(&self.caches.cluster_roles, csv),
            Kind::ClusterRoleBinding => owned_by(&self.caches.cluster_role_bindings, csv),
            _ => (self.workloads.owned(kind, |owner| *owner == key).into_iter())
                .filter(|(at, _)| at.namespace.is_empty() || at.namespace == key.namespace)
                .map(|(_, object)| object.unpack())
                .collect(),
        }
    }

    fn crd(&self, name: &str) -> Option<Crd> {
        self.caches.crds.named(name).as_deref().map(describe)
    }

    fn is_active(&self, namespace: &str, csv: &str) -> bool {
        self.caches.csvs.get(&Key::new(namespace, csv)).is_some_and(|csv| {
            !matches!(csv.status.phase, Some(CsvPhase::Replacing | CsvPhase::Deleting))
        })
    }

    fn grants(&self, namespace: &str, account: &str) -> Grants {
        let account = Key::new(namespace, account);
        let held = |scope| held_rules(self.caches, &account, scope, &|_| true);
        Grants { namespaced: held(namespace), cluster: held("") }
    }

    fn serves(&self, api: &GroupVersionKind) -> bool {
        self.served.apis.contains(api)
    }

    fn version(&self) -> &str {
        &self.served.version
    }
}

fn owned_by<T>(cache: &Cache<T>, csv: &ClusterServiceVersion) -> Vec<Value>
where
    T: Cached + Serialize + Metadata<Ty = ObjectMeta>,
{
    let owner = Owner::new::<ClusterServiceVersion>(&csv.metadata);
    let owned = cache.select(|_, object| owner.owns(object.metadata()));
    owned.iter().map(|(_, object)| json!(object)).collect()
}

pub fn describe(crd: &CrdSummary) -> Crd {
    let annotations = crd.metadata.annotations.iter().flatten();
    let alongside = annotations.filter(|(key, _)| key.starts_with(ALONGSIDE));
    let served = crd.spec.versions.iter().filter(|version| version.served);
    Crd {
        uid: crd.metadata.uid.clone().unwrap_or_default(),
        served: served.map(|version| version.name.clone()).collect(),
        established: crd.is("Established") && crd.is("NamesAccepted"),
        installed_alongside: alongside.map(|(_, csv)| csv.clone()).collect(),
        preserves_unknown_fields: crd.spec.preserve_unknown_fields,
        conversion: crd.spec.conversion.clone(),
        versions: crd.spec.versions.iter().map(|version| version.name.clone()).collect(),
        next_storage: labels::annotation(&crd.metadata, NEXT_STORAGE).map(str::to_owned),
    }
}

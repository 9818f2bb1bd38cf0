//! Which namespaces each change in the cluster concerns.

use std::sync::Arc;

use k8s_openapi::api::rbac::v1::Subject;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_cache::{Cache, Cached, Key, Queue};
use olm_api::{ClusterServiceVersion, Subscription};
use olmfleet_lifecycle::csv::Kind;
use olmfleet_lifecycle::labels::Owner;

use super::Controller;
use super::discovery::{Discovery, api_service_of, named_by};
use super::observed::describe;
use crate::state::{Caches, tenancy};

#[derive(Clone)]
struct Waker {
    caches: Arc<Caches>,
    queue: Queue<String>,
    discovery: Arc<Discovery>,
}

pub fn subscribe(controller: &Controller) {
    let Controller { caches, queue, discovery, workloads, .. } = controller;
    let waker =
        Waker { caches: caches.clone(), queue: queue.clone(), discovery: discovery.clone() };
    let queue = queue.clone();
    tenancy::on_verdict_change(caches, move |csv| queue.add(csv.namespace));
    waker.on(&caches.csvs, |waker, key, csv| {
        waker.queue.add(key.namespace.clone());
        // One in another namespace may be waiting for the same APIService.
        for api in &csv.spec.api_services.owned {
            waker.those(|other| other.spec.api_services.owned.iter().any(|a| a.group == api.group));
        }
    });
    waker.on(&caches.namespaces, |waker, key, _| waker.namespace(&key.name));
    waker.on(&caches.service_accounts, |waker, key, _| waker.namespace(&key.namespace));
    for (kind, cache) in workloads.iter() {
        let kind = *kind;
        waker.on(cache, move |waker, key, object| {
            waker.namespace(&key.namespace);
            object.owner.iter().for_each(|owner| waker.queue.add(owner.namespace.clone()));
            match kind {
                Kind::ApiService => waker.api_service(&key.name),
                Kind::Proxy => waker.those(|_| true),
                _ => {}
            }
        });
    }
    let assigned = waker.clone();
    caches.assignments.subscribe(move |namespace| assigned.namespace(namespace));
    waker.follow_subscriptions();
    waker.follow_crds();
    waker.follow_rbac();
}

impl Waker {
    /// Shows `react` both the old and the new object.
    fn on<T: Cached>(
        &self,
        cache: &Cache<T>,
        react: impl Fn(&Self, &Key, &T) + Send + Sync + 'static,
    ) {
        let waker = self.clone();
        cache.subscribe(move |key, old, new| {
            old.into_iter().chain(new).for_each(|o| react(&waker, key, o))
        });
    }

    fn follow_subscriptions(&self) {
        let waker = self.clone();
        self.caches.subscriptions.subscribe(move |key, old, new| {
            fn read(s: &Subscription) -> impl PartialEq {
                (&s.spec, &s.metadata.annotations, &s.status.installed_csv, &s.status.current_csv)
            }
            if old.map(read) != new.map(read) {
                waker.namespace(&key.namespace);
            }
        });
    }

    fn follow_crds(&self) {
        let waker = self.clone();
        self.caches.crds.subscribe(move |key, old, new| {
            let Some(crd) = new.or(old).filter(|_| old.map(describe) != new.map(describe)) else {
                return;
            };
            for version in &crd.spec.versions {
                waker.api_service(&format!("{}.{}", version.name, crd.spec.group));
            }
            waker.those(|csv| {
                csv.spec
                    .crds
                    .owned
                    .iter()
                    .chain(&csv.spec.crds.required)
                    .any(|api| api.name == key.name)
            });
        });
    }

    fn follow_rbac(&self) {
        self.on(&self.caches.roles, |waker, key, _| waker.namespace(&key.namespace));
        self.on(&self.caches.role_bindings, |waker, key, binding| {
            waker.namespace(&key.namespace);
            waker.binding(&binding.metadata, &binding.subjects);
        });
        self.on(&self.caches.cluster_role_bindings, |waker, _, b| {
            waker.binding(&b.metadata, &b.subjects)
        });
        self.on(&self.caches.cluster_roles, |waker, key, role| {
            waker.binding(&role.metadata, &None);
            for (_, binding) in
                waker.caches.cluster_role_bindings.select(|_, b| b.role_ref.name == key.name)
            {
                waker.binding(&binding.metadata, &binding.subjects);
            }
            for (binding, _) in
                waker.caches.role_bindings.select(|_, b| b.role_ref.name == key.name)
            {
                waker.namespace(&binding.namespace);
            }
        });
    }

    fn namespace(&self, namespace: &str) {
        if !self.caches.csvs.within(namespace).is_empty() {
            self.queue.add(namespace.to_owned());
        }
    }

    fn those(&self, test: impl Fn(&ClusterServiceVersion) -> bool) {
        for (key, _) in self.caches.csvs.select(|_, csv| test(csv)) {
            self.queue.add(key.namespace);
        }
    }

    fn api_service(&self, name: &str) {
        self.discovery.forget(name);
        self.those(|csv| named_by(csv).any(|api| api_service_of(&api) == name));
    }

    /// Wakes the owner of a binding, and the namespaces of the accounts that it names.
    fn binding(&self, metadata: &ObjectMeta, subjects: &Option<Vec<Subject>>) {
        Owner::of(metadata).inspect(|owner| self.namespace(owner.namespace));
        for subject in subjects.iter().flatten() {
            let name = subject.name.as_str();
            if let Some(namespace) = &subject.namespace {
                self.namespace(namespace);
            } else if name.starts_with("system:serviceaccount") || name == "system:authenticated" {
                self.those(|_| metadata.namespace.is_none());
            }
        }
    }
}

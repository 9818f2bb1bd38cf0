//! Tests on a cluster in memory, which takes writes as the API server would.

mod deployments;
mod health;
mod phases;
mod serving;

use std::{cell::Cell, collections::BTreeMap};

use jiff::{SignedDuration, Timestamp};
use olm_api::{CsvStatus, GroupVersionKind, OperatorGroup, Subscription};
use serde_json::{Value, json};

use super::{cluster::name_of, *};

const CRD: &str = "widgets.example.com";

#[derive(Default)]
struct World {
    csvs: Vec<Csv>,
    group: OperatorGroup,
    subscriptions: Vec<Subscription>,
    objects: BTreeMap<(Kind, String, String), Value>,
    crds: BTreeMap<String, Crd>,
    grants: Grants,
    pods: Vec<PodSummary>,
    now: Timestamp,
    version: Option<&'static str>,
    /// A Secret that is deleted just after it is first read.
    vanishing: Cell<Option<Value>>,
    /// Every write so far.
    log: Vec<Change>,
}

fn merge(base: &mut Value, patch: &Value) {
    let Value::Object(members) = patch else { return *base = patch.clone() };
    for (key, member) in members {
        if member.is_null() {
            crate::json::take(base, key);
        } else {
            merge(&mut base[key], member);
        }
    }
}

/// The CSV `shop/NAME`, with the Deployment `web`; `patch` is merged in.
fn csv(name: &str, patch: Value) -> Csv {
    let mut csv = json!({
        "metadata": {"name": name, "namespace": "shop", "uid": name},
        "spec": {"install": {"strategy": "deployment", "spec": {"deployments": [web(json!({}))]}}},
    });
    merge(&mut csv, &patch);
    serde_json::from_value(csv).unwrap()
}

/// A Deployment of a strategy; `pod` is merged into its pod's spec.
fn web(pod: Value) -> Value {
    let mut spec = json!({"containers": [{"name": "main", "image": "web:1"}]});
    merge(&mut spec, &pod);
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": spec});
    json!({"name": "web", "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": template}})
}

fn running(deployment: Value) -> Value {
    json!({"spec": {"install": {"spec": {"deployments": [deployment]}}}})
}

impl World {
    fn with(csv: Csv) -> Self {
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        let crd = Crd { served: vec!["v1".into()], established: true, ..Crd::default() };
        let mut world = Self { now, crds: [(CRD.into(), crd)].into(), ..Self::default() };
        world.add(csv);
        world
    }

    fn add(&mut self, csv: Csv) {
        self.csvs.push(csv);
        self.settle();
    }

    fn wait(&mut self, hours: i64) {
        self.now += SignedDuration::from_hours(hours);
        self.settle();
    }

    fn status(&self, name: &str) -> &CsvStatus {
        &self.csvs.iter().find(|csv| name_of(csv) == name).unwrap().status
    }

    fn state(&self, name: &str) -> String {
        self.history(name).pop().unwrap()
    }

    fn history(&self, name: &str) -> Vec<String> {
        let entries = self.status(name).conditions.iter().cloned();
        entries.map(|e| format!("{}/{}", e.phase.unwrap(), e.reason.unwrap())).collect()
    }

    fn object(&mut self, kind: Kind, name: &str) -> &mut Value {
        let mut objects = self.objects.iter_mut();
        objects.find(|(key, _)| key.0 == kind && key.2.starts_with(name)).unwrap().1
    }

    fn pod(&mut self) -> &mut Value {
        &mut self.object(Kind::Deployment, "web")["spec"]["template"]["spec"]
    }

    /// Settles, and returns the kinds that were written on the way.
    fn writes(&mut self) -> Vec<Kind> {
        self.log.clear();
        self.settle();
        self.log.iter().map(|change| change.kind).collect()
    }

    /// Gives every CSV turns until nothing changes.
    fn settle(&mut self) {
        for _ in 0..20 {
            let before = (self.csvs.clone(), self.log.len());
            before.0.iter().for_each(|csv| self.pass(name_of(csv)));
            if before == (self.csvs.clone(), self.log.len()) {
                return;
            }
        }
        panic!("never settles: {:#?}", self.log.last());
    }

    fn observe(&self, csv: &Csv) -> (Facts, Result<Plan, InstallError>) {
        let setting = Setting {
            csv,
            group: &self.group,
            chain: &Chain::of(csv, &self.csvs),
            subscriptions: &Vec::from_iter(&self.subscriptions),
            last_configs: &Configs::new(),
            cluster: self,
            now: self.now,
        };
        let plan = plan(&setting);
        (Facts::observe(&setting, plan.as_ref()), plan)
    }

    fn pass(&mut self, name: &str) {
        let at = self.csvs.iter().position(|csv| name_of(csv) == name).unwrap();
        let mut progress = Progress::new(&self.csvs[at].status, self.now);
        let (facts, plan) = self.observe(&self.csvs[at]);
        match (progress.advance(&facts), plan) {
            (Next::Delete, _) => return self.delete(name),
            (Next::Install, Ok(plan)) => {
                self.apply(plan.changes);
                progress.installed(Ok(()));
            }
            (Next::Install, Err(error)) => progress
                .installed(Err(InstallFailure { is_forbidden: false, message: error.to_string() })),
            (Next::Maintain, Ok(plan)) => {
                progress.note_certificates(&plan);
                self.apply(plan.changes);
            }
            _ => {}
        }
        if let Some((status, _)) = progress.finish() {
            self.csvs[at].status = status;
        }
    }

    /// Runs the finalizer, then the garbage collector.
    fn delete(&mut self, name: &str) {
        let csv = self.csvs.extract_if(.., |csv| name_of(csv) == name).next().unwrap();
        self.apply(removal(&csv, &Chain::of(&csv, &self.csvs), self));
        self.objects.retain(|_, object| object["metadata"]["ownerReferences"][0]["uid"] != name);
    }

    fn apply(&mut self, changes: Vec<Change>) {
        for change in changes {
            let key = (change.kind, change.namespace.clone(), change.name.clone());
            match &change.write {
                Write::Patch { patch, .. } if change.kind == Kind::CustomResourceDefinition => {
                    merge(
                        &mut self.crds.get_mut(&key.2).unwrap().conversion,
                        &patch["spec"]["conversion"],
                    );
                }
                Write::Patch { patch, .. } => merge(self.objects.get_mut(&key).unwrap(), patch),
                Write::Operations(_) => panic!("no CRD here waits for its storage version"),
                Write::Create(object) => {
                    assert!(self.objects.insert(key.clone(), object.clone()).is_none())
                }
                Write::Recreate { object, .. } => {
                    drop(self.objects.insert(key.clone(), object.clone()))
                }
                Write::Delete { .. } => drop(self.objects.remove(&key).unwrap()),
            }
            if let Some(object) = self.objects.get_mut(&key) {
                let status = if object.to_string().contains("crash") { "False" } else { "True" };
                object["status"] = json!({
                    "replicas": 1, "updatedReplicas": 1, "readyReplicas": i32::from(status == "True"),
                    "conditions": [{"type": "Available", "status": status}],
                });
            }
            self.log.push(change);
        }
    }
}

impl Cluster for World {
    fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<Value> {
        let found = self.objects.get(&(kind, namespace.into(), name.into())).cloned();
        found.or_else(|| (kind == Kind::Secret).then(|| self.vanishing.take())?)
    }

    fn owned(&self, kind: Kind, csv: &Csv) -> Vec<Value> {
        let owner = Some((cluster::namespace_of(csv), name_of(csv)));
        let owned =
            self.objects.iter().filter(|(key, o)| key.0 == kind && change::owner_of(o) == owner);
        owned.map(|(_, object)| object.clone()).collect()
    }

    fn current_pods(&self, _: &Value) -> Vec<PodSummary> {
        self.pods.clone()
    }

    fn crd(&self, name: &str) -> Option<Crd> {
        self.crds.get(name).cloned()
    }

    fn is_active(&self, _: &str, csv: &str) -> bool {
        self.csvs.iter().any(|other| name_of(other) == csv)
    }

    fn grants(&self, _: &str, _: &str) -> Grants {
        self.grants.clone()
    }

    fn serves(&self, api: &GroupVersionKind) -> bool {
        api.kind != "Route"
    }

    fn version(&self) -> &str {
        self.version.unwrap_or("v1.33.2-gke.1")
    }
}

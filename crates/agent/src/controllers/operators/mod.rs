//! The Operator object: labels what belongs to an installed package, and lists what is labelled.

mod components;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::Resource;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelectorRequirement, ObjectMeta};
use kube_cache::{Api, ApiError, Cache, Key, Optional, Path, Queue, Source};
use olm_api::{ClusterServiceVersion, Components, LabelSelector, Operator, Subscription};
use olmfleet_lifecycle::labels::{self, OPERATOR_PREFIX, Owner, operator_label};
use olmfleet_model::labels::Selector;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use self::components::{Candidates, Component};
use crate::state::Caches;

/// An installation changes its components many times within a moment. One write covers them all.
const SETTLE: Duration = Duration::from_secs(1);

struct Controller {
    caches: Arc<Caches>,
    api: Api,
    candidates: Candidates,
    operators: Cache<Operator>,
}

pub async fn run(caches: Arc<Caches>, api: Api) {
    let mut watches = JoinSet::new();
    let candidates = Candidates::start(&caches, &api, &mut watches).await;
    let operators =
        Cache::start_trimmed(&api, Source::all::<Operator>(), crate::state::trim, &mut watches);
    operators.synced().await;
    let controller = Controller { caches, api, candidates, operators };
    let queue = Queue::new("operators");
    controller.queue_changes(&queue);
    queue.run(2, |label| controller.reconcile(label)).await;
}

impl Controller {
    /// The queue holds label keys.
    fn queue_changes(&self, queue: &Queue<String>) {
        let (csvs, subscriptions) = (self.caches.csvs.clone(), self.caches.subscriptions.clone());
        let (changed, installers) = (queue.clone(), subscriptions.clone());
        self.candidates.subscribe(move |object| {
            let owners = owning_csvs(object).filter_map(|owner| csvs.get(&owner));
            let mut labels: Vec<_> = operator_labels(object).collect();
            owners.for_each(|csv| labels.extend(operator_labels(&csv.metadata)));
            for label in labels {
                match may_be_installing(&installers, object) {
                    true => changed.add_after(label, SETTLE),
                    false => changed.add(label),
                }
            }
        });
        let changed = queue.clone();
        self.caches.subscriptions.subscribe(move |_, _, subscription| {
            subscription.into_iter().for_each(|s| changed.add_after(label_of(s), SETTLE));
        });
        let changed = queue.clone();
        self.caches.csvs.subscribe(move |key, _, _| {
            let within = subscriptions.within(&key.namespace);
            let installers = within.iter().filter(|s| s.status.installed_csv == key.name);
            installers.for_each(|s| changed.add_after(label_of(s), SETTLE));
        });
        let changed = queue.clone();
        self.operators.subscribe(move |key, _, _| {
            changed.add_after(format!("{OPERATOR_PREFIX}{}", key.name), SETTLE);
        });
    }

    async fn reconcile(&self, label: String) -> Result<(), ApiError> {
        // A Subscription can name a package that no label can.
        if Selector::has(&label).is_err() {
            return Ok(());
        }
        let adopted = self.adopt(&label).await;
        // An object that refuses its label keeps no other out of the list.
        self.publish(&label).await.and(adopted)
    }

    async fn adopt(&self, label: &str) -> Result<(), ApiError> {
        let claims = Claims::of(&self.caches, label);
        let wrong = self.candidates.select(&|kind, object| {
            claims.belongs(kind, object).is_some_and(|belongs| belongs != has(object, label))
        });
        let mut outcome = Ok(());
        for component in wrong {
            let value = if has(&component.metadata, label) { Value::Null } else { json!("") };
            let patch =
                json!({"metadata": {"uid": component.metadata.uid, "labels": {label: value}}});
            outcome =
                outcome.and(self.api.patch(&component.path, &patch).await.optional().map(drop));
        }
        outcome
    }

    async fn publish(&self, label: &str) -> Result<(), ApiError> {
        let name = label.trim_start_matches(OPERATOR_PREFIX);
        let components = listing(label, self.candidates.select(&|_, object| has(object, label)));
        let path = Path::all::<Operator>().named(name);
        let operator = match self.operators.named(name) {
            Some(operator) => operator,
            None if components.refs.is_empty() => return Ok(()),
            None => {
                let metadata = ObjectMeta { name: Some(name.to_owned()), ..Default::default() };
                let operator = Operator { metadata, ..Default::default() };
                match self.api.create(&path, &operator).await {
                    // Not every label key is a valid name.
                    Err(ApiError::Invalid(_)) => return Ok(()),
                    created => Arc::new(created?.parse()?),
                }
            }
        };
        if operator.status.components.as_ref() != Some(&components) {
            let Components { label_selector, refs } = components;
            let status = json!({"components": {"labelSelector": label_selector, "refs": refs}});
            self.api.patch_status(&path, &operator.metadata, status).await.optional()?;
        }
        Ok(())
    }
}

/// The Subscriptions and CSVs of one Operator, from which its other components follow.
struct Claims {
    subscriptions: Vec<(Key, Arc<Subscription>)>,
    csvs: Vec<(Key, Arc<ClusterServiceVersion>)>,
}

impl Claims {
    fn of(caches: &Caches, label: &str) -> Self {
        let subscriptions = caches.subscriptions.select(|_, s| label_of(s) == label);
        let is_installed = |csv: &Key| {
            let mut all = subscriptions.iter();
            all.any(|(key, s)| key.namespace == csv.namespace && s.status.installed_csv == csv.name)
        };
        let csvs = caches.csvs.select(|key, csv| has(&csv.metadata, label) || is_installed(key));
        Self { subscriptions, csvs }
    }

    /// Whether the object should have the Operator's label, or `None` to leave it as it is.
    fn belongs(&self, kind: &str, object: &ObjectMeta) -> Option<bool> {
        let (namespace, name) = (labels::namespace(object), labels::name(object));
        let is = |key: &Key| key.namespace == namespace && key.name == name;
        let mut csvs = self.csvs.iter();
        let claimed = match kind {
            _ if object.deletion_timestamp.is_some() => false,
            "InstallPlan" => return self.is_latest_plan(namespace, name),
            "Subscription" => self.subscriptions.iter().any(|(key, _)| is(key)),
            "ClusterServiceVersion" => csvs.any(|(key, _)| is(key)),
            "CustomResourceDefinition" => {
                csvs.any(|(_, csv)| csv.spec.crds.owned.iter().any(|crd| crd.name == name))
            }
            _ => csvs.any(|(key, _)| owning_csvs(object).any(|owner| owner == *key)),
        };
        claimed.then_some(true)
    }

    fn is_latest_plan(&self, namespace: &str, name: &str) -> Option<bool> {
        let (_, subscription) =
            self.subscriptions.iter().find(|(k, _)| k.namespace == namespace)?;
        Some(subscription.status.install_plan_ref.as_ref()?.name.as_deref() == Some(name))
    }
}

/// The CSVs that own an object by reference or by label. What is copied elsewhere has none.
fn owning_csvs(object: &ObjectMeta) -> impl Iterator<Item = Key> {
    let (kind, home) = (ClusterServiceVersion::KIND, labels::namespace(object));
    let references = object.owner_references.iter().flatten().filter(move |r| r.kind == kind);
    let labelled =
        Owner::of(object).filter(|o| o.kind == kind && ["", o.namespace].contains(&home));
    (references.map(move |owner| Key::new(home, &owner.name)))
        .chain(labelled.map(|owner| Key::new(owner.namespace, owner.name)))
}

/// Whether more changes are likely to follow one of `object`. If not, it is shown at once.
fn may_be_installing(subscriptions: &Cache<Subscription>, object: &ObjectMeta) -> bool {
    object.namespace.as_deref().is_none_or(|namespace| {
        owning_csvs(object).next().is_some() || !subscriptions.within(namespace).is_empty()
    })
}

fn label_of(subscription: &Subscription) -> String {
    operator_label(&subscription.spec.name, labels::namespace(&subscription.metadata))
}

fn operator_labels(object: &ObjectMeta) -> impl Iterator<Item = String> {
    let keys = object.labels.iter().flatten().map(|(key, _)| key);
    keys.filter(|key| key.starts_with(OPERATOR_PREFIX)).cloned()
}

fn has(object: &ObjectMeta, label: &str) -> bool {
    labels::label(object, label).is_some()
}

fn listing(label: &str, components: Vec<Component>) -> Components {
    let mut refs: Vec<_> = components.into_iter().map(|component| component.reference).collect();
    refs.sort_by_cached_key(|r| {
        [&r.kind, &r.api_version, &r.namespace, &r.name].map(String::clone)
    });
    let exists =
        LabelSelectorRequirement { key: label.into(), operator: "Exists".into(), values: None };
    let label_selector =
        LabelSelector { match_expressions: Some(vec![exists]), match_labels: None };
    Components { label_selector, refs }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{caches, object};

    #[test]
    fn only_what_an_installation_may_have_changed_waits_for_more() {
        let caches = caches([object("Subscription", "team/shop", json!({}))]);
        let waits = |namespace: Option<&str>| {
            let object = ObjectMeta { namespace: namespace.map(Into::into), ..Default::default() };
            may_be_installing(&caches.subscriptions, &object)
        };
        assert_eq!([None, Some("team"), Some("elsewhere")].map(waits), [true, true, false]);
    }

    #[test]
    fn an_operator_claims_what_its_csv_owns_and_only_its_latest_plan() {
        let status = json!({"installedCSV": "shop.v1", "installPlanRef": {"name": "latest"}});
        let caches = caches([
            object(
                "Subscription",
                "team/shop",
                json!({"spec": {"name": "shop"}, "status": status}),
            ),
            object("ClusterServiceVersion", "team/shop.v1", json!({})),
        ]);
        let claims = Claims::of(&caches, &operator_label("shop", "team"));
        let belongs = |kind, key, owner: &str| {
            let owner = json!({"apiVersion": "", "kind": "ClusterServiceVersion", "name": owner, "uid": ""});
            let mut object = object(kind, key, json!({"metadata": {"ownerReferences": [owner]}}));
            claims.belongs(kind, &serde_json::from_value(object["metadata"].take()).unwrap())
        };
        assert_eq!(belongs("Service", "team/web", "shop.v1"), Some(true));
        assert_eq!(belongs("Service", "team/web", "other.v1"), None);
        assert_eq!(belongs("Service", "elsewhere/web", "shop.v1"), None);
        assert_eq!(belongs("InstallPlan", "team/latest", ""), Some(true));
        assert_eq!(belongs("InstallPlan", "team/earlier", ""), Some(false));
    }
}

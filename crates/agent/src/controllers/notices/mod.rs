//! The conditions of a Subscription that only the cluster knows of, and that hold nothing back.
//!
//! No decision holds them, so they stay true to the cluster while the resolver is away.

mod conditions;
mod secrets;

use std::sync::Arc;

use kube_cache::{Api, ApiError, Cache, Key, Optional, Path, Queue};
use olm_api::{Subscription, Time};
use olmfleet_lifecycle::csv::pull_secrets;
use olmfleet_lifecycle::inventory::{self, Inventory};
use olmfleet_lifecycle::steps::BUNDLE_KINDS;
use olmfleet_model::ConditionKind;
use serde_json::json;

use self::secrets::SecretWatches;
use crate::events::{Events, reference};
use crate::state::Caches;

const WORKERS: usize = 2;

struct Controller {
    caches: Arc<Caches>,
    api: Api,
    events: Events,
    inventories: Cache<Inventory>,
    secrets: SecretWatches,
}

pub async fn run(caches: Arc<Caches>, api: Api, events: Events, inventories: Cache<Inventory>) {
    let queue = Queue::of_namespaces("notices");
    let changed = queue.clone();
    caches.subscriptions.subscribe(move |key, _, _| changed.add(key.namespace.clone()));
    let changed = queue.clone();
    inventories.subscribe(move |_, old, new| {
        new.or(old).into_iter().for_each(|inventory| changed.add(inventory.spec.namespace.clone()));
    });
    let (listed, changed) = (inventories.clone(), queue.clone());
    caches.crds.subscribe(move |key, _, _| {
        if BUNDLE_KINDS.iter().any(|kind| kind.is_optional() && kind.full_name() == key.name) {
            listed.all().iter().for_each(|inventory| changed.add(inventory.spec.namespace.clone()));
        }
    });
    let secrets = SecretWatches::new(api.clone(), queue.clone());
    let controller = Controller { caches, api, events, inventories, secrets };
    queue.run(WORKERS, |namespace| controller.reconcile(namespace)).await;
}

impl Controller {
    async fn reconcile(&self, namespace: String) -> Result<(), ApiError> {
        let subscriptions = self.caches.subscriptions.within(&namespace);
        let names_any = |subscription: &Arc<Subscription>| {
            pull_secrets(subscription).is_ok_and(|names| !names.is_empty())
        };
        let secrets = self.secrets.follow(&namespace, subscriptions.iter().any(names_any)).await?;
        let exists = |name: &str| secrets.get(&Key::new(&namespace, name)).is_some();
        let mut outcome = Ok(());
        for subscription in &subscriptions {
            outcome = outcome.and(self.update(&namespace, subscription, &exists).await);
        }
        outcome
    }

    async fn update(
        &self,
        namespace: &str,
        subscription: &Subscription,
        secret_exists: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<(), ApiError> {
        let status = &subscription.status;
        let inventory = self.inventories.named(&inventory::name(namespace, &status.installed_csv));
        let left_out =
            inventory.and_then(|inventory| conditions::left_out(&self.caches, &inventory.spec));
        let unusable = conditions::unusable_secrets(subscription, secret_exists);
        let notices = Vec::from_iter(left_out.into_iter().chain(unusable));
        let now = Time(jiff::Timestamp::now());
        let Some(all) = conditions::with_notices(&status.conditions, notices, &now) else {
            return Ok(());
        };
        let path = Path::of::<Subscription>(&Key::of(&subscription.metadata));
        let patch = json!({"conditions": all, "lastUpdated": now});
        self.api.patch_status(&path, &subscription.metadata, patch).await.optional()?;
        let object = reference::<Subscription>(&subscription.metadata);
        for news in all.iter().filter(|new| !status.conditions.contains(new)) {
            match ConditionKind::parse(&news.type_) {
                Some(ConditionKind::ObjectsLeftOut) => {
                    self.events.normal(&object, &news.type_, &news.message);
                }
                _ => self.events.warning(&object, &news.type_, &news.message),
            }
        }
        Ok(())
    }
}

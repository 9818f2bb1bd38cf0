//! Uninstalling the operator of a deleted Subscription that asks for it.

use std::sync::Arc;
use std::time::Duration;

use kube_cache::{Api, ApiError, Key, Optional, Path, Queue};
use olm_api::{ClusterServiceVersion, Subscription};
use olmfleet_lifecycle::labels::annotation;
use olmfleet_lifecycle::removal::{KEPT_FOR_DEPENDENTS, ON_DELETE, removal, uninstalls_on_delete};
use serde_json::json;
use tokio::time::timeout;

use crate::admin::{Error, Uninstall};
use crate::events::{Events, reference};
use crate::inventory::Inventories;
use crate::state::Caches;

const FINALIZER: &str = "olmfleet.io/uninstall";
const WORKERS: usize = 8;
/// A CSV that somebody else's finalizer holds does not hold a worker for longer.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Uninstaller {
    pub caches: Arc<Caches>,
    pub api: Api,
    pub events: Events,
    pub inventories: Arc<Inventories>,
}

impl Uninstaller {
    /// Keeps a finalizer on the Subscriptions that ask for one, and acts on it, for ever.
    pub async fn run(self) {
        let queue = Queue::of_objects("uninstalls");
        let adder = queue.clone();
        self.caches.subscriptions.subscribe(move |key, _, new| {
            let Some(new) = new else { return };
            if annotation(&new.metadata, ON_DELETE).is_some()
                || finalizers(new).any(|f| f == FINALIZER)
            {
                adder.add(key.clone());
            }
        });
        queue.run(WORKERS, |key| self.reconcile(key)).await;
    }

    async fn reconcile(&self, key: Key) -> Result<(), Error> {
        let Some(subscription) = self.caches.assignments.subscription(&key) else { return Ok(()) };
        let Wish { uninstall, has_finalizer, needs_finalizer } = Wish::of(&subscription);
        let object = reference::<Subscription>(&subscription.metadata);
        if !uninstalls_on_delete(&subscription)
            && annotation(&subscription.metadata, ON_DELETE).is_some()
        {
            let message = format!("{ON_DELETE} has no effect unless its value is `uninstall`");
            self.events.warning(&object, "InvalidAnnotation", &message);
        }
        if uninstall {
            let outcome = self.uninstall(&key.namespace, &subscription).await;
            outcome.inspect_err(|error| {
                self.events.warning(&object, "UninstallFailed", &error.to_string())
            })?;
        }

        let Some(latest) =
            self.caches.subscriptions.get(&key).filter(|_| needs_finalizer != has_finalizer)
        else {
            return Ok(());
        };
        let others = finalizers(&latest).filter(|finalizer| *finalizer != FINALIZER);
        let patch = json!({"metadata": {
            "uid": subscription.metadata.uid,
            "resourceVersion": latest.metadata.resource_version,
            "finalizers": Vec::from_iter(others.chain(needs_finalizer.then_some(FINALIZER))),
        }});
        self.api.patch(&Path::of::<Subscription>(&key), &patch).await.optional()?;
        Ok(())
    }

    /// Removes the operator of `subscription`, unless something else still asks for it.
    pub async fn uninstall(
        &self,
        namespace: &str,
        subscription: &Subscription,
    ) -> Result<(), Error> {
        let (subscriptions, csvs) =
            (self.caches.assignments.subscriptions(namespace), self.caches.csvs.all());
        let subscriptions: Vec<_> = subscriptions.iter().map(Arc::as_ref).collect();
        let csvs: Vec<_> = csvs.iter().map(Arc::as_ref).collect();
        let removal = removal(namespace, &subscription.spec.name, &subscriptions, &csvs);
        let Some(operator) = removal.leaving.first() else { return Ok(()) };
        let kept = |why: &str| {
            let message = format!("{} stays installed: {why}", operator.package);
            self.events.normal(
                &reference::<Subscription>(&subscription.metadata),
                "OperatorKept",
                &message,
            );
        };
        let stays = |other: &&Subscription| {
            other.metadata.name != subscription.metadata.name
                && other.metadata.deletion_timestamp.is_none()
        };
        if operator.subscriptions.iter().any(stays) {
            kept("another Subscription names it");
        } else if !removal.dependents.is_empty() && self.caches.is_active(namespace) {
            for csv in &operator.csvs {
                let patch = json!({"metadata": {"uid": csv.metadata.uid, "labels": {KEPT_FOR_DEPENDENTS: "true"}}});
                self.api
                    .patch(&Path::of::<ClusterServiceVersion>(&Key::of(&csv.metadata)), &patch)
                    .await?;
            }
            kept(&format!("it is needed by {}", removal.dependents.join(", ")));
        } else {
            for csv in removal.leaving.iter().flat_map(|operator| &operator.csvs) {
                self.inventories.adopt(&Key::of(&csv.metadata), &[]).await?;
            }
            let mut uninstall =
                Uninstall::new(&self.api, namespace, &removal, &self.inventories.within(namespace));
            let slow = |_| ApiError::Transient("its objects are still being deleted".to_owned());
            timeout(PATIENCE, uninstall.run(|_| {})).await.map_err(slow)??;
            tracing::info!(namespace, package = operator.package, "uninstalled");
        }
        Ok(())
    }
}

/// What a Subscription asks for now.
struct Wish {
    uninstall: bool,
    has_finalizer: bool,
    needs_finalizer: bool,
}

impl Wish {
    fn of(subscription: &Subscription) -> Self {
        let has_finalizer = finalizers(subscription).any(|finalizer| finalizer == FINALIZER);
        let asks = uninstalls_on_delete(subscription);
        let is_deleted = subscription.metadata.deletion_timestamp.is_some();
        Self {
            uninstall: has_finalizer && asks && is_deleted,
            has_finalizer,
            needs_finalizer: asks && !is_deleted,
        }
    }
}

fn finalizers(subscription: &Subscription) -> impl Iterator<Item = &str> {
    subscription.metadata.finalizers.iter().flatten().map(String::as_str)
}

#[cfg(test)]
mod tests {
    use olmfleet_lifecycle::inventory;

    use super::*;
    use crate::fixtures::{caches, object};

    #[test]
    fn a_tenant_cannot_uninstall_what_the_fleet_has_assigned() {
        let metadata = json!({
            "annotations": {ON_DELETE: "uninstall"},
            "finalizers": [FINALIZER],
            "deletionTimestamp": "2020-01-01T00:00:00Z",
        });
        let subscription = |key| object("Subscription", key, json!({"metadata": metadata}));
        let record = json!({"spec": {"namespace": "team", "name": "assigned"}});
        let record = object("FleetAssignment", &inventory::name("team", "assigned"), record);
        let caches = caches([subscription("team/local"), subscription("team/assigned"), record]);
        let wish =
            |name| Wish::of(&caches.assignments.subscription(&Key::new("team", name)).unwrap());
        assert!(wish("local").uninstall && !wish("local").needs_finalizer);
        assert!(!wish("assigned").uninstall && !wish("assigned").needs_finalizer);
    }
}

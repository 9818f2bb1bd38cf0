//! The writes that make a Namespace, an OperatorGroup and a Subscription agree with a record.

use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_cache::{Api, ApiError, Key, Optional, Path};
use olm_api::{OperatorGroup, OperatorGroupSpec, Subscription};
use olmfleet_lifecycle::labels::label;
use olmfleet_model::annotations::VERSION;
use serde_json::{Value, json};

use crate::controllers::on_delete::Uninstaller;
use crate::state::Caches;
use crate::state::assignments::{MANAGED_FOR, Phase, Record};

/// Brings about what `wanted` says, and stores it.
pub async fn reach(
    caches: &Caches,
    api: &Api,
    uninstaller: &Uninstaller,
    wanted: &Record,
) -> Result<(), ApiError> {
    let stored = caches.assignments.record(&wanted.key());
    match wanted.phase {
        Phase::Assigned => {
            keep_up_namespace(caches, api, wanted).await?;
            if !stored.is_some_and(|stored| stored.is_in_force()) {
                claim(caches, api, wanted).await?;
            }
            // Before the record, whose revision tells the resolver that this has been done.
            release_if_deleted(caches, api, &wanted.key()).await?;
            write_subscription(caches, api, wanted, Path::of::<Subscription>(&wanted.key()))
                .await?;
        }
        Phase::HandedOver if stored.is_none_or(|stored| stored.is_in_force()) => {
            hand_over(caches, api, wanted).await?;
        }
        Phase::Uninstalling => {
            caches.assignments.save(api, wanted).await?;
            uninstall(caches, api, uninstaller, wanted).await?;
            let done = Record { phase: Phase::Uninstalled, ..wanted.clone() };
            return caches.assignments.save(api, &done).await;
        }
        Phase::HandedOver | Phase::Uninstalled => {}
    }
    caches.assignments.save(api, wanted).await
}

/// Puts a record in force before the first write, so that no edit can slip in after that write,
/// and no crash can lose the config that it replaces.
async fn claim(caches: &Caches, api: &Api, wanted: &Record) -> Result<(), ApiError> {
    let key = wanted.key();
    let local = caches.assignments.subscription(&key);
    if local.as_ref().is_some_and(|local| local.metadata.deletion_timestamp.is_some()) {
        return Err(ApiError::Transient(format!("the Subscription {key} is being deleted")));
    }
    write_subscription(caches, api, wanted, Path::of::<Subscription>(&key).dry_run()).await?;
    let Record { subscription, annotations, .. } =
        local.map_or_else(|| wanted.clone(), |local| Record::of(&local));
    caches.assignments.save(api, &Record { subscription, annotations, ..wanted.clone() }).await
}

/// Creates a group in a namespace that has none, and updates only one that was made so.
async fn keep_up_namespace(caches: &Caches, api: &Api, wanted: &Record) -> Result<(), ApiError> {
    let Record { namespace, name, .. } = wanted;
    if caches.namespaces.named(namespace).is_none() {
        let manifest =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        api.create(&Path::all::<Namespace>(), &manifest).await?;
    }
    let groups = caches.groups.within(namespace);
    let path = Path::of::<OperatorGroup>(&wanted.key());
    match groups.iter().find(|group| label(&group.metadata, MANAGED_FOR) == Some(name)) {
        None if groups.is_empty() => {
            let metadata = json!({"name": name, "labels": {MANAGED_FOR: name}});
            api.create(&path, &manifest::<OperatorGroup>(metadata, json!(wanted.group))).await?;
        }
        None => {}
        Some(ours) => {
            let upgrade_strategy = ours.spec.upgrade_strategy.clone();
            let spec = OperatorGroupSpec { upgrade_strategy, ..wanted.group.clone() };
            if spec != ours.spec {
                api.json_patch(&path, &replacement(&ours.metadata, json!(spec))).await?;
            }
        }
    }
    Ok(())
}

async fn write_subscription(
    caches: &Caches,
    api: &Api,
    record: &Record,
    path: Path,
) -> Result<(), ApiError> {
    let live = caches.subscriptions.get(&record.key());
    let wanted = record.applied_to(live.as_deref());
    let spec = json!(wanted.spec);
    match live {
        Some(live) if *live == wanted => return Ok(()),
        Some(_) => api.json_patch(&path, &replacement(&wanted.metadata, spec)).await?,
        None if caches.subscriptions.is_malformed(&record.key()) => {
            let is_ours = caches.assignments.record(&record.key()).is_some_and(|r| r.is_in_force());
            if !is_ours {
                let why = format!("the local Subscription {} cannot be read", record.key());
                return Err(ApiError::Invalid(why));
            }
            let operations = json!([{"op": "add", "path": "/spec", "value": spec}]);
            api.json_patch(&path, &operations).await?
        }
        None => api.create(&path, &manifest::<Subscription>(json!(wanted.metadata), spec)).await?,
    };
    Ok(())
}

fn manifest<K: Resource>(metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": K::API_VERSION, "kind": K::KIND, "metadata": metadata, "spec": spec})
}

/// A JSON patch that sets the labels, the annotations and the spec of one revision of an object.
fn replacement(metadata: &ObjectMeta, spec: Value) -> Value {
    json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata.resource_version},
        {"op": "add", "path": "/metadata/labels", "value": metadata.labels},
        {"op": "add", "path": "/metadata/annotations", "value": metadata.annotations},
        {"op": "add", "path": "/spec", "value": spec},
    ])
}

/// A finalizer would keep a deleted Subscription of the fleet's from both going and coming back.
async fn release_if_deleted(caches: &Caches, api: &Api, key: &Key) -> Result<(), ApiError> {
    let live = caches.subscriptions.get(key);
    let Some(held) = live.filter(|live| live.metadata.deletion_timestamp.is_some()) else {
        return Ok(());
    };
    let patch = json!({"metadata": {"uid": held.metadata.uid, "finalizers": null}});
    api.patch(&Path::of::<Subscription>(key), &patch).await.optional()?;
    Err(ApiError::Transient(format!("the Subscription {key} is being deleted")))
}

async fn hand_over(caches: &Caches, api: &Api, record: &Record) -> Result<(), ApiError> {
    let Some(local) = as_local(caches, record) else { return Ok(()) };
    let operations = replacement(&local.metadata, json!(local.spec));
    api.json_patch(&Path::of::<Subscription>(&record.key()), &operations).await.map(drop)
}

/// The Subscription as a local one. Unpinned, it would take at once what waves had held back.
fn as_local(caches: &Caches, record: &Record) -> Option<Subscription> {
    let live = caches.subscriptions.get(&record.key())?;
    let installed = caches.csvs.get(&Key::new(&record.namespace, &live.status.installed_csv));
    let running = installed.map(|csv| csv.spec.version.clone()).filter(|text| !text.is_empty());
    let pin = running.or_else(|| record.annotations.get(VERSION).cloned());
    let annotations = pin.map(|pin| (VERSION.to_owned(), pin)).into_iter().collect();
    let mut local = Record { annotations, ..record.clone() }.applied_to(Some(&live));
    local.metadata.labels.get_or_insert_default().remove(MANAGED_FOR);
    Some(local)
}

/// Removes the operator by its package, so that it goes even if its Subscription has gone first.
async fn uninstall(
    caches: &Caches,
    api: &Api,
    uninstaller: &Uninstaller,
    record: &Record,
) -> Result<(), ApiError> {
    let key = record.key();
    release_if_deleted(caches, api, &key).await?;
    let subscription = record.applied_to(caches.subscriptions.get(&key).as_deref());
    let removed = uninstaller.uninstall(&key.namespace, &subscription).await;
    removed.map_err(|error| ApiError::Transient(error.to_string()))?;
    if let Some(live) = caches.subscriptions.get(&key) {
        api.delete(&Path::of::<Subscription>(&key), live.metadata.uid.as_deref()).await?;
    }
    release_if_deleted(caches, api, &key).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{caches, object};

    #[test]
    fn a_subscription_is_handed_over_pinned_to_what_runs() {
        let labels = json!({MANAGED_FOR: "shop", "team": "a"});
        let subscription =
            json!({"metadata": {"labels": labels}, "status": {"installedCSV": "shop.v1"}});
        let caches = caches([
            object("Subscription", "team/shop", subscription),
            object("ClusterServiceVersion", "team/shop.v1", json!({"spec": {"version": "1.0.0"}})),
        ]);
        let annotations = [(VERSION.to_owned(), "2.0.0".to_owned())].into();
        let record = Record {
            namespace: "team".into(),
            name: "shop".into(),
            annotations,
            ..Record::default()
        };
        let local = as_local(&caches, &record).unwrap().metadata;
        assert_eq!(json!(local.annotations), json!({VERSION: "1.0.0"}));
        assert_eq!(json!(local.labels), json!({"team": "a"}));
    }
}

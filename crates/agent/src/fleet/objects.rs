//! The writes that make a Namespace, an OperatorGroup and a Subscription agree with a record.

use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_cache::{ApiError, Key, Optional, Path};
use olm_api::{OperatorGroup, OperatorGroupSpec, Subscription};
use olmfleet_lifecycle::labels::label;
use olmfleet_model::annotations::VERSION;
use serde_json::{Value, json};

use super::record::{MANAGED_FOR, Phase, Record};
use crate::admin::on_delete;
use crate::context::Context;
use crate::inventory::Inventories;

/// Brings about what `wanted` says, and stores it.
pub async fn reach(
    ctx: &Context,
    inventories: &Inventories,
    wanted: &Record,
) -> Result<(), ApiError> {
    let stored = ctx.assignments.record(&wanted.key());
    match wanted.phase {
        Phase::Assigned => {
            keep_up_namespace(ctx, wanted).await?;
            if !stored.is_some_and(|stored| stored.is_in_force()) {
                claim(ctx, wanted).await?;
            }
            // Before the record, whose revision tells the resolver that this has been done.
            release_if_deleted(ctx, &wanted.key()).await?;
            write_subscription(ctx, wanted, Path::of::<Subscription>(&wanted.key())).await?;
        }
        Phase::HandedOver if stored.is_none_or(|stored| stored.is_in_force()) => {
            hand_over(ctx, wanted).await?;
        }
        Phase::Uninstalling => {
            ctx.assignments.save(wanted).await?;
            uninstall(ctx, inventories, wanted).await?;
            let done = Record { phase: Phase::Uninstalled, ..wanted.clone() };
            return ctx.assignments.save(&done).await;
        }
        Phase::HandedOver | Phase::Uninstalled => {}
    }
    ctx.assignments.save(wanted).await
}

/// Puts a record in force before the first write, so that no edit can slip in after that write,
/// and no crash can lose the config that it replaces.
async fn claim(ctx: &Context, wanted: &Record) -> Result<(), ApiError> {
    let key = wanted.key();
    let local = ctx.assignments.subscription(&key);
    if local.as_ref().is_some_and(|local| local.metadata.deletion_timestamp.is_some()) {
        return Err(ApiError::Transient(format!("the Subscription {key} is being deleted")));
    }
    write_subscription(ctx, wanted, Path::of::<Subscription>(&key).dry_run()).await?;
    let Record { subscription, annotations, .. } =
        local.map_or_else(|| wanted.clone(), |local| Record::of(&local));
    ctx.assignments.save(&Record { subscription, annotations, ..wanted.clone() }).await
}

/// Creates a group in a namespace that has none, and updates only one that was made so.
async fn keep_up_namespace(ctx: &Context, wanted: &Record) -> Result<(), ApiError> {
    let Record { namespace, name, .. } = wanted;
    if ctx.namespaces.named(namespace).is_none() {
        let manifest =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        ctx.api.create(&Path::all::<Namespace>(), &manifest).await?;
    }
    let groups = ctx.groups.within(namespace);
    let path = Path::of::<OperatorGroup>(&wanted.key());
    match groups.iter().find(|group| label(&group.metadata, MANAGED_FOR) == Some(name)) {
        None if groups.is_empty() => {
            let metadata = json!({"name": name, "labels": {MANAGED_FOR: name}});
            ctx.api
                .create(&path, &manifest::<OperatorGroup>(metadata, json!(wanted.group)))
                .await?;
        }
        None => {}
        Some(ours) => {
            let upgrade_strategy = ours.spec.upgrade_strategy.clone();
            let spec = OperatorGroupSpec { upgrade_strategy, ..wanted.group.clone() };
            if spec != ours.spec {
                ctx.api.json_patch(&path, &replacement(&ours.metadata, json!(spec))).await?;
            }
        }
    }
    Ok(())
}

async fn write_subscription(ctx: &Context, record: &Record, path: Path) -> Result<(), ApiError> {
    let live = ctx.subscriptions.get(&record.key());
    let wanted = record.applied_to(live.as_deref());
    let spec = json!(wanted.spec);
    match live {
        Some(live) if *live == wanted => return Ok(()),
        Some(_) => ctx.api.json_patch(&path, &replacement(&wanted.metadata, spec)).await?,
        None if ctx.subscriptions.is_malformed(&record.key()) => {
            let is_ours = ctx.assignments.record(&record.key()).is_some_and(|r| r.is_in_force());
            if !is_ours {
                let why = format!("the local Subscription {} cannot be read", record.key());
                return Err(ApiError::Invalid(why));
            }
            let operations = json!([{"op": "add", "path": "/spec", "value": spec}]);
            ctx.api.json_patch(&path, &operations).await?
        }
        None => {
            ctx.api.create(&path, &manifest::<Subscription>(json!(wanted.metadata), spec)).await?
        }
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
async fn release_if_deleted(ctx: &Context, key: &Key) -> Result<(), ApiError> {
    let live = ctx.subscriptions.get(key);
    let Some(held) = live.filter(|live| live.metadata.deletion_timestamp.is_some()) else {
        return Ok(());
    };
    let patch = json!({"metadata": {"uid": held.metadata.uid, "finalizers": null}});
    ctx.api.patch(&Path::of::<Subscription>(key), &patch).await.optional()?;
    Err(ApiError::Transient(format!("the Subscription {key} is being deleted")))
}

/// Makes the Subscription a local one. Unpinned, it would take at once what waves had held back.
async fn hand_over(ctx: &Context, record: &Record) -> Result<(), ApiError> {
    let Some(live) = ctx.subscriptions.get(&record.key()) else { return Ok(()) };
    let installed = ctx.csvs.get(&Key::new(&record.namespace, &live.status.installed_csv));
    let running = installed.map(|csv| csv.spec.version.clone()).filter(|text| !text.is_empty());
    let pin = running.or_else(|| record.annotations.get(VERSION).cloned());
    let annotations = pin.map(|pin| (VERSION.to_owned(), pin)).into_iter().collect();
    let mut local = Record { annotations, ..record.clone() }.applied_to(Some(&live));
    local.metadata.labels.get_or_insert_default().remove(MANAGED_FOR);
    let operations = replacement(&local.metadata, json!(local.spec));
    ctx.api.json_patch(&Path::of::<Subscription>(&record.key()), &operations).await.map(drop)
}

/// Removes the operator by its package, so that it goes even if its Subscription has gone first.
async fn uninstall(
    ctx: &Context,
    inventories: &Inventories,
    record: &Record,
) -> Result<(), ApiError> {
    let key = record.key();
    release_if_deleted(ctx, &key).await?;
    let subscription = record.applied_to(ctx.subscriptions.get(&key).as_deref());
    let removed = on_delete::uninstall(ctx, inventories, &key.namespace, &subscription).await;
    removed.map_err(|error| ApiError::Transient(error.to_string()))?;
    if let Some(live) = ctx.subscriptions.get(&key) {
        ctx.api.delete(&Path::of::<Subscription>(&key), live.metadata.uid.as_deref()).await?;
    }
    release_if_deleted(ctx, &key).await
}

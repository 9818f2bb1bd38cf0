//! Reading what is needed to decide on the objects of inventories that are retired.

use futures::future::try_join_all;
use kube_cache::{Api, ApiError, Optional, Path};
use olm_api::ClusterServiceVersion;
use olmfleet_lifecycle::inventory::{
    Disposal, Entry, Holders, Installations, Inventory, InventorySpec, NAMESPACE, Origin, Retained,
};
use olmfleet_lifecycle::json::items;
use olmfleet_lifecycle::labels;
use olmfleet_lifecycle::steps::CRD;
use olmfleet_model::labels::Selector;
use serde_json::{Value, json};

use super::{object_path, users};

/// What is to become of one object.
pub struct Decided<'a> {
    pub inventory: &'a InventorySpec,
    pub entry: &'a Entry,
    pub live: Value,
    pub disposal: Disposal,
}

/// Decides on the objects of `leaving` that exist, CRDs aside.
pub async fn decide<'a>(
    api: &Api,
    all: &Installations,
    leaving: &[&'a InventorySpec],
) -> Result<Vec<Decided<'a>>, ApiError> {
    let holders = all.holders(leaving);
    let mut decided = Vec::new();
    for inventory in leaving {
        // The garbage collector removes a CSV's own Roles and RoleBindings.
        let is_left =
            |entry: &Entry| entry.kind != CRD && !(entry.generated && entry.kind.namespaced);
        decided.extend(read(api, &holders, inventory, is_left).await?);
    }
    users::retain_used(api, &mut decided).await?;
    Ok(decided)
}

async fn read<'a>(
    api: &Api,
    holders: &Holders<'_>,
    inventory: &'a InventorySpec,
    wanted: impl Fn(&Entry) -> bool,
) -> Result<Vec<Decided<'a>>, ApiError> {
    let entries = Vec::from_iter(inventory.objects.iter().filter(|entry| wanted(entry)));
    let paths =
        Vec::from_iter(entries.iter().map(|entry| object_path(&inventory.namespace, entry)));
    let objects = try_join_all(paths.iter().map(|path| api.get::<Value>(path))).await?;
    let decided = entries.into_iter().zip(objects).filter_map(|(entry, live)| {
        let live = live?;
        let disposal = holders.dispose(inventory, entry, &live);
        Some(Decided { inventory, entry, live, disposal })
    });
    Ok(decided.collect())
}

/// Takes a deleted CSV off the objects that the garbage collector must not delete with it.
pub async fn spare(api: &Api, csv: &ClusterServiceVersion) -> Result<(), ApiError> {
    let (namespace, name) = (labels::namespace(&csv.metadata), labels::name(&csv.metadata));
    let selector = Selector::equals(NAMESPACE, namespace)
        .map_err(|error| ApiError::Invalid(error.to_string()))?;
    let here = Path::all::<Inventory>().labelled(selector.as_str());
    let inventories = api.list::<Inventory>(&here).await.optional()?.unwrap_or_default();
    let (own, others): (Vec<_>, Vec<_>) =
        inventories.iter().map(|inventory| &inventory.spec).partition(|spec| spec.csv == name);
    let Some(own) = own.first() else { return Ok(()) };
    let holders = Holders { inventories: others, unlisted: Vec::new() };
    let is_shipped = |entry: &Entry| entry.kind.namespaced && !entry.generated;
    for Decided { entry, live, disposal, .. } in read(api, &holders, own, is_shipped).await? {
        let Disposal::Retain(why, _) = disposal else { continue };
        let owners = items(&live["metadata"]["ownerReferences"]).iter();
        let (this, rest): (Vec<_>, Vec<_>) =
            owners.partition(|owner| owner["uid"].as_str() == csv.metadata.uid.as_deref());
        let is_held = matches!(why, Retained::Shared(_))
            && entry.origin == Origin::Created
            && !rest.is_empty();
        if !this.is_empty() && !is_held {
            let revision = &live["metadata"]["resourceVersion"];
            let patch = json!({"metadata": {"resourceVersion": revision, "ownerReferences": rest}});
            api.patch(&object_path(namespace, entry), &patch).await.optional()?;
        }
    }
    Ok(())
}

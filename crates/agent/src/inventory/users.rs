//! Bindings and pods that no installation made, and that need an object which one shipped.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::rbac::v1::{ClusterRoleBinding, RoleBinding};
use kube_cache::{Api, ApiError, Key, Path};
use olmfleet_lifecycle::inventory::{Disposal, Retained};
use olmfleet_lifecycle::json::{items, text};
use olmfleet_lifecycle::labels::OPERATOR_NAMESPACE;
use olmfleet_lifecycle::steps::CSV;
use serde_json::Value;

use super::disposal::Decided;

const PAGE: usize = 200;

/// Keeps the roles, accounts and PriorityClasses that something else refers to.
pub async fn retain_used(api: &Api, decided: &mut [Decided<'_>]) -> Result<(), ApiError> {
    let going = decided.iter().filter(|object| object.disposal == Disposal::Delete);
    let going = Vec::from_iter(going.map(|object| object.live["metadata"]["uid"].clone()));
    let mut collections = Vec::new();
    for collection in decided.iter().flat_map(possible_users) {
        if !collections.contains(&collection) {
            collections.push(collection);
        }
    }
    for collection in collections {
        let mut visit = |json: &str| {
            let user: Value = serde_json::from_str(json).unwrap_or_default();
            let metadata = &user["metadata"];
            if going.contains(&metadata["uid"]) || !metadata["deletionTimestamp"].is_null() {
                return;
            }
            for object in decided.iter_mut().filter(|object| is_used_by(object, &user)) {
                if possible_users(object).contains(&collection) {
                    let key = Key::new(text(&metadata["namespace"]), text(&metadata["name"]));
                    let user = collection.clone().within(&key.namespace).named(&key.name);
                    object.disposal = Disposal::Retain(Retained::UsedBy(user.to_string()), None);
                }
            }
        };
        api.for_each(&collection, PAGE, &mut visit).await?;
    }
    Ok(())
}

fn possible_users(Decided { inventory, entry, live, disposal }: &Decided) -> Vec<Path> {
    let owners = items(&live["metadata"]["ownerReferences"]);
    let goes_with_csv = entry.generated || owners.iter().any(|owner| owner["kind"] == CSV.name);
    if goes_with_csv || *disposal != Disposal::Delete {
        return Vec::new();
    }
    match entry.kind.name {
        "ClusterRole" => vec![Path::all::<ClusterRoleBinding>(), Path::all::<RoleBinding>()],
        "Role" => vec![Path::all::<RoleBinding>().within(&inventory.namespace)],
        "ServiceAccount" => vec![Path::all::<Pod>().within(&inventory.namespace)],
        "PriorityClass" => vec![Path::all::<Pod>()],
        _ => Vec::new(),
    }
}

fn is_used_by(Decided { inventory, entry, .. }: &Decided, user: &Value) -> bool {
    // An operator's own pods outlast its CSV by a moment.
    let is_running_operand = user["metadata"]["annotations"][OPERATOR_NAMESPACE]
        != inventory.namespace
        && !["Succeeded", "Failed"].contains(&text(&user["status"]["phase"]));
    match entry.kind.name {
        "ServiceAccount" => is_running_operand && user["spec"]["serviceAccountName"] == entry.name,
        "PriorityClass" => is_running_operand && user["spec"]["priorityClassName"] == entry.name,
        role => user["roleRef"]["kind"] == role && user["roleRef"]["name"] == entry.name,
    }
}

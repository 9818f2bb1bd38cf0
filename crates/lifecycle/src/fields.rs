//! An object as the parts that can belong to different writers.
//!
//! A part is a key of a map, such as `data/level` or `spec/ports`; an item of a list whose order
//! means nothing, such as `rules/<hash>`; or another top-level field. Server-side apply cannot stand
//! in for this: to it a role's rules are one value, and only the last writer's would be left.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    hash::h62,
    json::{self, entries, items, text},
    labels,
};

/// The hash of each part's value, by path.
pub type Fields = BTreeMap<String, String>;

const SETS: [&str; 4] = ["rules", "subjects", "imagePullSecrets", "secrets"];
/// These name one CSV, and follow the object's latest owner.
const OWNER_LABELS: [&str; 3] = [labels::OWNER, labels::OWNER_NAMESPACE, labels::OWNER_KIND];
/// The field managers of olmfleet, and of OLM's two controllers.
const INSTALLERS: [&str; 3] = ["olmfleet", "catalog", "olm"];
const CONTROL_PLANE: [&str; 3] =
    ["kube-apiserver", "kube-controller-manager", "clusterrole-aggregation-controller"];

/// The parts of an object, by path.
pub(crate) fn parts(object: &Value) -> BTreeMap<String, &Value> {
    let mut parts = BTreeMap::new();
    for map in ["labels", "annotations"] {
        let keys = entries(&object["metadata"][map]);
        let keys = keys.filter(|(key, _)| !OWNER_LABELS.contains(&key.as_str()));
        parts.extend(keys.map(|(key, value)| (format!("metadata.{map}/{key}"), value)));
    }
    for (field, value) in entries(object) {
        match field.as_str() {
            "apiVersion" | "kind" | "metadata" | "status" | "roleRef" => {}
            // Kubernetes writes the rules of an aggregating role.
            "rules" if object["aggregationRule"].is_object() => {}
            set if SETS.contains(&set) => {
                parts.extend(items(value).iter().map(|item| (item_path(set, item), item)));
            }
            _ if value.is_object() && field != "aggregationRule" => {
                parts.extend(entries(value).map(|(key, value)| (format!("{field}/{key}"), value)));
            }
            _ => drop(parts.insert(field.clone(), value)),
        }
    }
    parts.retain(|_, value| !value.is_null());
    parts
}

/// What is remembered of an object.
pub(crate) fn fingerprint(object: &Value) -> Fields {
    parts(object).into_iter().map(|(path, value)| remembered(path, value)).collect()
}

/// [`fingerprint`] of the parts that olmfleet or OLM wrote last, going by `managedFields`.
pub(crate) fn written_by_installers(live: &Value) -> Fields {
    let is_written = |path: &str| {
        let mut managers = managers(live).filter(|(name, _)| INSTALLERS.contains(name));
        managers.any(|(_, managed)| {
            let steps = location(path).into_iter().take(if is_item(path) { 1 } else { 3 });
            !steps.fold(managed, |managed, step| &managed[format!("f:{step}")]).is_null()
        })
    };
    let written = parts(live).into_iter().filter(|(path, _)| is_written(path));
    written.map(|(path, value)| remembered(path, value)).collect()
}

/// Whether an installer has written to the object, and no person or other tool has.
pub(crate) fn has_only_installers(live: &Value) -> bool {
    let names = || managers(live).map(|(name, _)| name);
    names().any(|name| INSTALLERS.contains(&name))
        && names().all(|name| INSTALLERS.contains(&name) || CONTROL_PLANE.contains(&name))
}

fn managers(live: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let all = items(&live["metadata"]["managedFields"]).iter();
    let of_the_object = all.filter(|entry| entry["subresource"].is_null());
    of_the_object.map(|entry| (text(&entry["manager"]), &entry["fieldsV1"]))
}

/// An item's path says all there is to say of it.
fn remembered(path: String, value: &Value) -> (String, String) {
    let hash = if is_item(&path) { String::new() } else { hash(value) };
    (path, hash)
}

pub(crate) fn hash(value: &Value) -> String {
    format!("{:.12}", h62(value.to_string()))
}

pub(crate) fn is_item(path: &str) -> bool {
    path.split_once('/').is_some_and(|(field, _)| SETS.contains(&field))
}

/// The same for an item as it was sent and as the API server stores it.
fn item_path(set: &str, item: &Value) -> String {
    let keys: &[&str] = match set {
        "rules" => &["verbs", "apiGroups", "resources", "resourceNames", "nonResourceURLs"],
        _ => &["kind", "namespace", "name"],
    };
    let is_empty = |value: &Value| *value == json!([]) || *value == json!("");
    let stored = keys.iter().map(|key| item.get(key).filter(|value| !is_empty(value)));
    format!("{set}/{}", hash(&json!(Vec::from_iter(stored))))
}

fn location(path: &str) -> Vec<&str> {
    match path.split_once('/') {
        Some((map, key)) => map.splitn(2, '.').chain([key]).collect(),
        None => vec![path],
    }
}

/// Sets a part. An item must not be there yet.
pub(crate) fn put(object: &mut Value, path: &str, value: &Value) {
    let location = location(path);
    if is_item(path) {
        let set = [items(&object[location[0]]), std::slice::from_ref(value)].concat();
        json::set(object, &location[..1], set);
    } else {
        json::set(object, &location, value.clone());
    }
}

/// Removes a part, if it is there.
pub(crate) fn remove(object: &mut Value, path: &str) {
    let location = location(path);
    let Some((key, parents)) = location.split_last() else { return };
    match parents.iter().try_fold(object, |parent, step| parent.get_mut(step)) {
        Some(Value::Array(set)) => set.retain(|item| item_path(location[0], item) != path),
        Some(Value::Object(map)) => drop(map.remove(*key)),
        _ => {}
    }
}

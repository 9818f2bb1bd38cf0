//! Adding to a CRD without changing what it makes of the objects that exist.

use std::collections::BTreeSet;

use olmfleet_lifecycle::go_types;
use olmfleet_lifecycle::json::{entries, items, text};
use serde_json::{Value, json};

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
const SCHEMA: &str = "/schema/openAPIV3Schema";
/// The keywords that a new field gets. A default would change stored objects, and a constraint
/// would refuse manifests that are accepted today.
const SHAPE: [&str; 4] = ["type", "description", PRESERVE, "x-kubernetes-int-or-string"];
/// Where our schemas keep whatever is given, and OLM's spell a Kubernetes type out as it then was.
const EMBEDDED: [(&str, &str); 2] = [
    ("spec.config", "SubscriptionConfig"),
    ("spec.install.spec.deployments.spec", "DeploymentSpec"),
];

/// Fields that the latest OLM's CRDs lack too. Those CRDs are left alone, since an update fails the
/// requests that are under way.
fn is_beyond_olm(path: &str) -> bool {
    let (parent, name) = path.rsplit_once('.').unwrap_or_default();
    parent.ends_with(".volumeClaimTemplate.metadata")
        || parent.starts_with("spec.customresourcedefinitions.")
            && ["containerPort", "deploymentName", "group"].contains(&name)
}

/// Gives `live` the versions, fields and enum values of `ours` that it lacks, and names them.
pub fn widen(live: &mut Value, ours: &Value) -> BTreeSet<String> {
    let mut added = BTreeSet::new();
    let Some(Value::Array(versions)) = live.pointer_mut("/spec/versions") else { return added };
    for wanted in items(&ours["spec"]["versions"]) {
        match versions.iter_mut().find(|version| version["name"] == wanted["name"]) {
            // An older version that is only served lacks newer fields by design.
            Some(version) if version["storage"] != true && wanted["storage"] != true => {}
            Some(version) => {
                if let Some((schema, ours)) =
                    version.pointer_mut(SCHEMA).zip(wanted.pointer(SCHEMA))
                {
                    add_ours("", schema, ours, &mut added);
                }
            }
            // The agent reads this one. Objects stay stored as they are.
            None if wanted["storage"] == true => {
                let mut version = wanted.clone();
                version["storage"] = false.into();
                versions.push(version);
                added.insert(format!("version {}", text(&wanted["name"])));
            }
            None => {}
        }
    }
    added
}

fn add_ours(at: &str, live: &mut Value, ours: &Value, added: &mut BTreeSet<String>) {
    if live["type"] != ours["type"] {
        return;
    }
    if let Some(Value::Array(values)) = live.get_mut("enum") {
        for value in items(&ours["enum"]) {
            if !values.contains(value) {
                values.push(value.clone());
                added.insert(format!("{at}={}", text(value)));
            }
        }
    }
    for keyword in ["items", "additionalProperties"] {
        if let Some(inner) = live.get_mut(keyword).filter(|inner| inner.is_object()) {
            add_ours(at, inner, &ours[keyword], added);
        }
    }
    // Kubernetes itself knows the fields that every object has.
    let is_own = |name: &str| !at.is_empty() || !["apiVersion", "kind", "metadata"].contains(&name);
    for (name, field) in entries(&ours["properties"]).filter(|(name, _)| is_own(name)) {
        let path = if at.is_empty() { name.clone() } else { format!("{at}.{name}") };
        if let Some(known) = existing(&path, live, name, || shape(field), added) {
            add_ours(&path, known, field, added);
        }
    }
    if let Some((_, type_)) = EMBEDDED.iter().find(|(path, _)| *path == at) {
        add_embedded(at, live, type_, added);
    }
}

fn add_embedded(at: &str, live: &mut Value, type_: &str, added: &mut BTreeSet<String>) {
    if let Some(item) = live.get_mut("items") {
        return add_embedded(at, item, type_, added);
    }
    for field in go_types::fields(type_) {
        let path = format!("{at}.{}", field.name);
        if let Some(known) = existing(&path, live, field.name, || json!({PRESERVE: true}), added) {
            add_embedded(&path, known, field.type_, added);
        }
    }
}

/// The schema that `object` has for a field. If it has none and so drops the field, it gets `new`.
fn existing<'a>(
    path: &str,
    object: &'a mut Value,
    name: &str,
    new: impl FnOnce() -> Value,
    added: &mut BTreeSet<String>,
) -> Option<&'a mut Value> {
    if !object["properties"][name].is_null() {
        return Some(&mut object["properties"][name]);
    }
    let keeps_any = object[PRESERVE] == true || !object["additionalProperties"].is_null();
    if object["type"] == "object" && !keeps_any && !is_beyond_olm(path) {
        object["properties"][name] = new();
        added.insert(path.to_owned());
    }
    None
}

fn shape(schema: &Value) -> Value {
    let kept = entries(schema).filter_map(|(keyword, value)| {
        let value = match keyword.as_str() {
            "properties" => entries(value).map(|(name, field)| (name, shape(field))).collect(),
            "items" | "additionalProperties" => shape(value),
            other if SHAPE.contains(&other) => value.clone(),
            _ => return None,
        };
        Some((keyword, value))
    });
    kept.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(properties: Value) -> Value {
        json!({"type": "object", "properties": properties})
    }

    fn crd(version: &str, spec: Value) -> Value {
        let schema = json!({"openAPIV3Schema": object(json!({"spec": spec}))});
        json!({"spec": {"versions": [{"name": version, "storage": true, "schema": schema}]}})
    }

    #[test]
    fn fields_and_values_are_added_and_nothing_is_removed_or_tightened() {
        let open = json!({"type": "object", PRESERVE: true});
        let mode = |values| json!({"type": "string", "enum": values});
        let mut spec =
            json!({"theirs": {"type": "string"}, "open": open, "mode": mode(["A", "B"])});
        let mut live = crd("v1", object(spec.clone()));
        let port = json!({"type": "integer", "minimum": 1, "default": 443});
        let mut ours = object(json!({
            "open": object(json!({"port": port})),
            "mode": mode(["B", "C"]),
            "new": {"type": "object", "required": ["port"], "properties": {"port": port}},
        }));
        ours["required"] = json!(["new"]);
        let ours = crd("v1", ours);

        assert_eq!(Vec::from_iter(widen(&mut live, &ours)), ["spec.mode=C", "spec.new"]);
        spec["mode"]["enum"] = json!(["A", "B", "C"]);
        spec["new"] = object(json!({"port": {"type": "integer"}}));
        assert_eq!(live, crd("v1", object(spec)));
        assert_eq!(widen(&mut live, &ours), [].into());
    }

    #[test]
    fn a_kubernetes_type_gains_the_fields_that_are_newer_than_the_crd() {
        let amounts = json!({"type": "object", "additionalProperties": {"type": "string"}});
        let config = |resources| {
            crd("v1", object(json!({"config": object(json!({"resources": resources}))})))
        };
        let mut live = config(object(json!({"limits": amounts, "requests": amounts})));
        let added = widen(&mut live, &config(json!({"type": "object", PRESERVE: true})));
        let below = added.iter().filter(|field| field.starts_with("spec.config.resources"));
        assert_eq!(Vec::from_iter(below), ["spec.config.resources.claims"]);
    }

    #[test]
    fn a_new_version_is_not_the_stored_one() {
        let mut live = crd("v1", object(json!({})));
        assert_eq!(Vec::from_iter(widen(&mut live, &crd("v2", object(json!({}))))), ["version v2"]);
        let stored = items(&live["spec"]["versions"]).iter().map(|version| &version["storage"]);
        assert_eq!(Vec::from_iter(stored), [true, false]);
    }

    #[test]
    fn a_version_that_is_neither_read_nor_stored_stays_as_it_is() {
        let mut ours = crd("v1", object(json!({"new": {"type": "string"}})));
        ours["spec"]["versions"][0]["storage"] = false.into();
        let mut live = crd("v1", object(json!({})));
        assert_eq!(Vec::from_iter(widen(&mut live.clone(), &ours)), ["spec.new"]);
        live["spec"]["versions"][0]["storage"] = false.into();
        assert_eq!(widen(&mut live, &ours), [].into());
    }

    #[test]
    fn our_own_crds_lack_nothing() {
        for ours in olm_api::crds() {
            assert_eq!(widen(&mut ours.clone(), &ours), [].into());
        }
    }
}

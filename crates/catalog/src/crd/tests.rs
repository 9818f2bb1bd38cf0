use serde_json::{Value, json};

use super::*;

fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

fn strings(names: &[&str]) -> Value {
    object(names.iter().map(|name| (*name, json!({"type": "string"}))).collect())
}

fn with(mut schema: Value, keyword: &str, value: Value) -> Value {
    schema[keyword] = value;
    schema
}

fn open(schema: Value) -> Value {
    with(schema, "x-kubernetes-preserve-unknown-fields", json!(true))
}

fn embedded(schema: Value) -> Value {
    with(schema, "x-kubernetes-embedded-resource", json!(true))
}

fn list(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

fn map(values: Value) -> Value {
    json!({"type": "object", "additionalProperties": values})
}

fn paths(fields: BTreeSet<FieldPath>) -> String {
    Vec::from_iter(fields.iter().map(FieldPath::to_string)).join(" ")
}

/// What an object with this `spec` loses, and what the schema drops.
fn compare(old: Value, new: Value, spec: Value) -> [String; 2] {
    let [old, new] = [old, new].map(|spec| Shape::of_version(&object(json!({"spec": spec}))));
    let stored = json!({"kind": "Widget", "metadata": {"name": "w"}, "spec": spec});
    [old.lost_fields(&new, &stored), old.dropped_fields(&new)].map(paths)
}

#[test]
fn fields_are_lost_at_any_depth() {
    let wide = || strings(&["a", "b", "c"]);
    let narrow = || strings(&["a"]);
    let set = || json!({"a": "1", "b": "2"});
    assert_eq!(compare(wide(), narrow(), set()), [".spec.b", ".spec.b .spec.c"]);
    assert_eq!(compare(narrow(), wide(), json!({"a": "1"})), ["", ""]);
    assert_eq!(
        compare(list(list(wide())), list(list(narrow())), json!([[{}, set()]])),
        [".spec[][].b", ".spec[][].b .spec[][].c"]
    );
    assert_eq!(
        compare(map(wide()), map(narrow()), json!({"x": set()})),
        [".spec.x.b", ".spec.*.b .spec.*.c"]
    );
    assert_eq!(compare(map(json!({"type": "string"})), narrow(), set()), [".spec.b", ".spec.*"]);
}

#[test]
fn unknown_fields_are_lost_when_they_are_no_longer_preserved() {
    let any = || open(object(json!({})));
    let nested = || json!({"a": {"b": 1}});
    assert_eq!(compare(any(), strings(&["b"]), nested()), [".spec.a", ".spec.*"]);
    assert_eq!(compare(any(), open(strings(&["c"])), nested()), ["", ""]);
    assert_eq!(compare(object(json!({"a": any()})), any(), nested()), ["", ""]);
    // Neither of these reaches below its own level.
    let typed = open(object(json!({"a": object(json!({}))})));
    assert_eq!(compare(any(), typed, nested()), [".spec.a.b", ".spec.a.*"]);
    assert_eq!(compare(any(), map(json!(true)), nested())[0], ".spec.a.b");
    let items = || list(strings(&["c"]));
    assert_eq!(compare(open(items()), items(), json!([nested()])), [".spec[].a", ".spec[].*"]);
}

#[test]
fn an_embedded_resource_keeps_what_a_resource_has_and_no_more() {
    let pod = || json!({"kind": "Pod", "metadata": {"name": "p", "note": "n"}, "a": "1"});
    let [lost, dropped] = compare(embedded(strings(&["a"])), strings(&["a"]), pod());
    assert_eq!(lost, ".spec.kind .spec.metadata");
    assert_eq!(dropped, ".spec.apiVersion .spec.kind .spec.metadata");
    let any = || open(object(json!({})));
    assert_eq!(compare(any(), embedded(any()), pod())[0], ".spec.metadata.note");
}

#[test]
fn a_default_or_a_null_is_nothing_to_lose() {
    let tls = object(json!({"mode": {"type": "string", "default": "auto"}}));
    let old = object(json!({"tls": with(tls, "default", json!({})), "a": {"nullable": true}}));
    let lost = |spec| compare(old.clone(), strings(&[]), spec)[0].clone();
    assert_eq!(lost(json!({"tls": {"mode": "auto"}, "a": null})), "");
    assert_eq!(lost(json!({"tls": {"mode": "off"}})), ".spec.tls");
}

/// The first version is the storage version; one that starts with `-` is not served.
fn manifest(versions: &[(&str, &[&str])]) -> Value {
    let versions = versions.iter().enumerate().map(|(i, (name, fields))| {
        let schema = object(json!({"spec": strings(fields), "status": strings(fields)}));
        json!({"name": name.trim_start_matches('-'), "served": !name.starts_with('-'),
               "storage": i == 0, "schema": {"openAPIV3Schema": schema}})
    });
    json!({"spec": {"versions": Value::from_iter(versions)}})
}

fn dropped(old: &Value, new: &Value) -> String {
    paths(Crd::of(old).dropped_fields(&Crd::of(new)))
}

#[test]
fn without_conversion_every_version_that_objects_come_to_meet_counts() {
    let old = manifest(&[("v1", &["a", "b"])]);
    let v1 = ("v1", &["a", "b"][..]);
    let v2 = ("v2", &["a"][..]);
    assert_eq!(dropped(&old, &manifest(&[v2, v1])), ".spec.b");
    assert_eq!(dropped(&old, &manifest(&[v1, v2])), ".spec.b");
    assert_eq!(dropped(&old, &manifest(&[v1, ("-v2", &["a"])])), "");
    let both = manifest(&[v1, v2]);
    assert_eq!(dropped(&both, &both), "");
    assert_eq!(dropped(&both, &manifest(&[v2, v1])), ".spec.b");
    assert_eq!(dropped(&both, &manifest(&[("-v1", &["a", "b"]), v2])), ".spec.b");
}

#[test]
fn a_webhook_converts_between_versions_but_saves_no_stored_version_from_its_own_schema() {
    let converted = |mut crd: Value| {
        crd["spec"]["conversion"] = json!({"strategy": "Webhook"});
        crd
    };
    let (old, new) = (manifest(&[("v1", &["a"])]), manifest(&[("v2", &["b"]), ("v1", &["a"])]));
    assert_eq!(dropped(&old, &converted(new.clone())), "");
    assert_eq!(dropped(&old, &converted(manifest(&[("v2", &["b"]), ("-v1", &[])]))), ".spec.a");
    assert_eq!(dropped(&converted(new.clone()), &new), ".spec.b");
}

#[test]
fn a_crd_that_never_pruned_drops_whatever_its_schema_lacks() {
    let new = manifest(&[("v1", &["a"])]);
    let mut old = new.clone();
    old["spec"]["preserveUnknownFields"] = json!(true);
    assert_eq!(dropped(&old, &new), ".* .spec.*");
    assert!(Crd::of(&old).covers(&Crd::of(&new)) && !Crd::of(&new).covers(&Crd::of(&old)));
}

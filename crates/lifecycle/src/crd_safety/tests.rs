use serde_json::{Value, json};

use super::*;

/// The first version is the storage version; one that starts with `-` is not served.
fn crd(versions: &[&str], stored: &[&str], spec: &Value) -> Value {
    let schema = json!({"type": "object", "properties": {"spec": spec}});
    let versions = versions.iter().enumerate().map(|(i, version)| {
        json!({"name": version.trim_start_matches('-'), "served": !version.starts_with('-'),
               "storage": i == 0, "schema": {"openAPIV3Schema": schema}})
    });
    json!({"metadata": {"name": "widgets.example.com"}, "status": {"storedVersions": stored},
           "spec": {"versions": Value::from_iter(versions)}})
}

fn open() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn with(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

fn scan(old: &Value, new: &Value, specs: &[Value]) -> Report {
    let mut scans = review(&crd(&["v1"], &["v1"], old), &crd(&["v1"], &[], new)).scans;
    let mut scan = scans.pop().unwrap();
    for (i, spec) in specs.iter().enumerate() {
        let metadata = json!({"namespace": "shop", "name": format!("w{i}")});
        scan.feed(&[json!({"kind": "Widget", "metadata": metadata, "spec": spec})]);
    }
    scan.finish()
}

fn rejects(field: Value, value: Value) -> bool {
    scan(&open(), &with(json!({"x": field})), &[json!({"x": value})]).rejection.is_some()
}

#[test]
fn a_stored_version_must_stay_but_need_not_be_served() {
    let live = crd(&["v2", "v1"], &["v1", "v2"], &open());
    assert_eq!(review(&live, &crd(&["v2", "-v1"], &[], &open())).data_loss, None);
    assert_eq!(
        review(&live, &crd(&["v2"], &[], &open())).data_loss.unwrap().to_string(),
        "risk of data loss updating widgets.example.com: new CRD removes version v1 that is \
         listed as a stored version. Run `olmfleet migrate-storage widgets.example.com`; this \
         plan then resumes by itself"
    );
}

#[test]
fn migration_alone_is_not_offered_while_the_lost_version_is_still_written() {
    let loss = review(&crd(&["v1"], &["v1"], &open()), &crd(&["v2"], &[], &open())).data_loss;
    assert!(loss.unwrap().to_string().contains("first install a release that keeps v1"));
}

#[test]
fn objects_are_read_only_for_served_versions_whose_meaning_changes() {
    let scanned = |live: &[&str], new: &[&str], schema: &Value| -> Vec<String> {
        let review = review(&crd(live, &[], &open()), &crd(new, &[], schema));
        review.scans.iter().map(|scan| scan.version().to_owned()).collect()
    };
    let mut reworded = open();
    reworded["description"] = json!("better prose");
    assert!(scanned(&["v1"], &["v1"], &reworded).is_empty());
    let strict = with(json!({"description": {"type": "string"}}));
    assert_eq!(scanned(&["v1", "v2", "-v3"], &["v2", "-v1", "v3"], &strict), ["v2"]);
    assert_eq!(scanned(&["v1"], &["v2", "-v1"], &strict), ["v1"]);
}

#[test]
fn a_rejected_object_is_named_without_its_values() {
    let new = with(json!({"size": {"type": "integer", "maximum": 3}}));
    let report = scan(&open(), &new, &[json!({"size": 1}), json!({"size": 987})]);
    assert_eq!(
        report.rejection.unwrap(),
        "error validating existing CRs against new CRD's schema for widgets.example.com v1: \
         updated validation is too restrictive for shop/w1 (.spec.size: value is greater than \
         the maximum of 3). Edit or delete these objects; this plan then resumes by itself"
    );
    assert_eq!(report.culprits, [("shop".into(), "w1".into())]);
}

#[test]
fn only_new_breakage_counts() {
    let old = with(json!({"size": {"type": "integer", "maximum": 5}, "name": {"type": "string"}}));
    let new = with(json!({"size": {"type": "integer", "maximum": 3},
                          "name": {"type": "string", "maxLength": 2}}));
    let specs = [json!({"size": 9}), json!({"size": 9, "name": "long"}), json!({"size": 4})];
    let culprits = scan(&old, &new, &specs).culprits;
    assert_eq!(Vec::from_iter(culprits.into_iter().map(|(_, name)| name)), ["w1", "w2"]);
}

#[test]
fn many_rejections_are_counted() {
    let report = scan(&open(), &with(json!({"x": {"type": "string"}})), &vec![json!({"x": 1}); 25]);
    assert!(report.rejection.unwrap().contains("; and 15 more"));
    assert_eq!(report.culprits.len(), 10);
}

#[test]
fn a_default_satisfies_a_new_requirement() {
    let mut new = with(json!({"mode": {"type": "string"}}));
    new["required"] = json!(["mode"]);
    assert!(scan(&open(), &new, &[json!({})]).rejection.is_some());
    new["properties"]["mode"]["default"] = json!("auto");
    assert_eq!(scan(&open(), &new, &[json!({}), json!({"mode": null})]), Report::default());
}

#[test]
fn kubernetes_extensions_are_understood() {
    assert!(!rejects(json!({"type": "string", "nullable": true, "enum": ["a"]}), Value::Null));
    let port = json!({"x-kubernetes-int-or-string": true});
    assert!(!rejects(port.clone(), json!("http")) && rejects(port, json!(true)));
    let set =
        json!({"type": "array", "items": {"type": "integer"}, "x-kubernetes-list-type": "set"});
    assert!(!rejects(set.clone(), json!([1, 2])) && rejects(set, json!([1, 1])));
    let map = json!({"type": "array", "items": open(), "x-kubernetes-list-type": "map",
                     "x-kubernetes-list-map-keys": ["name"]});
    assert!(rejects(map, json!([{"name": "a", "n": 1}, {"name": "a", "n": 2}])));
    assert!(rejects(json!({"type": "string", "pattern": r"^[[:alpha:]]+\z"}), json!("a1")));
    let positive = json!({"type": "integer", "minimum": 0, "exclusiveMinimum": true});
    assert!(rejects(positive.clone(), json!(0)) && !rejects(positive, json!(1)));
    assert!(rejects(json!({"type": "string", "format": "date-time"}), json!("today")));
}

#[test]
fn cel_rules_see_an_update_that_changes_nothing() {
    let ruled =
        |rule: &str| json!({"type": "integer", "x-kubernetes-validations": [{"rule": rule}]});
    assert!(rejects(ruled("self < 3"), json!(9)));
    assert!(!rejects(ruled("self == oldSelf"), json!(9)));
}

#[test]
fn what_cannot_be_evaluated_is_unchecked_and_not_invalid() {
    let bind = json!([{"rule": "cel.bind(n, self, n == 'b')"}]);
    for field in [
        json!({"type": "string", "x-kubernetes-validations": bind}),
        json!({"type": "string", "pattern": r"\Qa\E"}),
    ] {
        let report = scan(&open(), &with(json!({"x": field})), &[json!({"x": "a"})]);
        assert_eq!(report.rejection, None);
        assert!(report.warnings[0].contains("were not checked"));
    }
}

#[test]
fn dropped_fields_that_hold_data_are_a_warning() {
    let old = with(json!({"a": {"type": "string"}, "b": {"type": "string"}}));
    let report = scan(&old, &with(json!({})), &[json!({"a": "set"})]);
    assert_eq!(report.rejection, None);
    assert_eq!(
        report.warnings,
        [
            "the new schema of widgets.example.com v1 drops fields that existing objects set: .spec.a"
        ]
    );
}

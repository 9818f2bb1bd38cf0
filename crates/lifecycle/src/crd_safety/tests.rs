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

fn review(live: &Value, new: &Value) -> Review {
    Replacement::new(live, new, false).review()
}

fn scan(old: &Value, new: &Value, specs: &[Value]) -> ScanResult {
    let mut scans = review(&crd(&["v1"], &["v1"], old), &crd(&["v1"], &[], new)).scans;
    run(scans.pop().unwrap(), specs)
}

fn run(mut scan: Scan, specs: &[Value]) -> ScanResult {
    for (i, spec) in specs.iter().enumerate() {
        let metadata = json!({"namespace": "shop", "name": format!("w{i}")});
        scan.feed(&[json!({"kind": "Widget", "metadata": metadata, "spec": spec})], &|_| false);
    }
    scan.finish()
}

/// `old` at v1, and `new` at v2, which is the storage version.
fn two_versions(old: &Value, new: &Value) -> Value {
    let mut both = crd(&["v2", "v1"], &["v1", "v2"], old);
    both["spec"]["versions"][0] = crd(&["v2"], &[], new)["spec"]["versions"][0].take();
    both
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
fn objects_are_read_only_in_versions_whose_meaning_changes() {
    let scanned = |live: &[&str], new: &[&str], schema: &Value| -> Vec<String> {
        let review = review(&crd(live, &[], &open()), &crd(new, &[], schema));
        review.scans.iter().map(|scan| scan.version().to_owned()).collect()
    };
    let mut reworded = open();
    reworded["description"] = json!("better prose");
    assert!(scanned(&["v1"], &["v1"], &reworded).is_empty());
    let strict = with(json!({"description": {"type": "string"}}));
    assert_eq!(scanned(&["v1", "v2", "-v3"], &["v2", "-v1", "v3"], &strict), ["v1", "v2"]);
    assert_eq!(scanned(&["v1", "v2"], &["v1", "-v2"], &strict), ["v1"]);
    assert_eq!(scanned(&["v1"], &["v2", "-v1"], &strict), ["v1"]);
}

#[test]
fn a_rejected_object_is_named_without_its_values() {
    let new = with(json!({"size": {"type": "integer", "maximum": 3}}));
    let report = scan(&open(), &new, &[json!({"size": 1}), json!({"size": 987})]);
    let rejection = report.rejection.unwrap();
    assert_eq!(
        rejection.to_string(),
        "error validating existing CRs against new CRD's schema for widgets.example.com v1: \
         updated validation is too restrictive for shop/w1 (.spec.size: value is greater than \
         the maximum of 3). Edit or delete these objects; this plan then resumes by itself"
    );
    assert_eq!(rejection.objects.first(), Some(("shop", "w1")));
}

#[test]
fn no_kind_of_rule_shows_the_value_that_breaks_it() {
    let secret = json!("hunter2");
    let string = json!({"type": "string"});
    let cel = json!([{"rule": "self == 'a'", "messageExpression": "'not ' + self"}]);
    let set = json!({"type": "array", "items": string, "x-kubernetes-list-type": "set"});
    let cases = [
        (json!({"type": "integer"}), secret.clone()),
        (json!({"enum": ["a"]}), secret.clone()),
        (json!({"pattern": "^a$"}), secret.clone()),
        (json!({"maxLength": 1}), secret.clone()),
        (json!({"minLength": 99}), secret.clone()),
        (json!({"format": "ipv4"}), secret.clone()),
        (json!({"not": string}), secret.clone()),
        (json!({"anyOf": [{"maxLength": 1}]}), secret.clone()),
        (json!({"oneOf": [string, string]}), secret.clone()),
        (json!({"type": "string", "x-kubernetes-validations": cel}), secret.clone()),
        (json!({"maxItems": 0}), json!([secret])),
        (set, json!([secret, secret])),
        (json!({"maxProperties": 0, "additionalProperties": string}), json!({"a": secret})),
        (json!({"multipleOf": 10}), json!(4242)),
        (json!({"minimum": 5000}), json!(4242)),
    ];
    for (rule, value) in cases {
        let report = scan(&open(), &with(json!({"x": rule})), &[json!({"x": value})]);
        assert!(report.rejection.is_some(), "{rule} accepts {value}");
        let said = format!("{report:?}");
        assert!(!said.contains("hunter2") && !said.contains("4242"), "{said}");
    }
}

#[test]
fn only_new_breakage_counts() {
    let old = with(json!({"size": {"type": "integer", "maximum": 5}, "name": {"type": "string"}}));
    let new = with(json!({"size": {"type": "integer", "maximum": 3},
                          "name": {"type": "string", "maxLength": 2}}));
    let specs = [json!({"size": 9}), json!({"size": 9, "name": "long"}), json!({"size": 4})];
    let named = scan(&old, &new, &specs).rejection.unwrap().objects.to_string();
    assert_eq!(["w0", "w1", "w2"].map(|name| named.contains(name)), [false, true, true]);
}

#[test]
fn many_rejections_are_counted() {
    let report = scan(&open(), &with(json!({"x": {"type": "string"}})), &vec![json!({"x": 1}); 25]);
    assert!(report.rejection.unwrap().to_string().contains("; and 15 more"));
}

#[test]
fn a_default_satisfies_a_new_requirement() {
    let mut new = with(json!({"mode": {"type": "string"}}));
    new["required"] = json!(["mode"]);
    assert!(scan(&open(), &new, &[json!({})]).rejection.is_some());
    new["properties"]["mode"]["default"] = json!("auto");
    assert_eq!(scan(&open(), &new, &[json!({}), json!({"mode": null})]), ScanResult::default());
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
fn objects_that_would_lose_fields_are_named_but_status_only_warns() {
    let fields = with(json!({"a": {"type": "string"}, "b": {"type": "string"}}));
    let mut old = crd(&["v1"], &["v1"], &fields);
    old["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = fields;
    let mut scan = review(&old, &crd(&["v1"], &[], &with(json!({})))).scans.pop().unwrap();
    let object = |namespace: &str, part: &str| json!({"metadata": {"namespace": namespace, "name": "w"}, part: {"a": "secret"}});
    let page = [object("shop", "spec"), object("lab", "spec"), object("bank", "status")];
    scan.feed(&page, &|namespace| namespace == "lab");
    let ScanResult { lost, rejection, warnings } = scan.finish();
    assert_eq!((lost.to_string().as_str(), rejection), ("shop/w (.spec.a)", None));
    assert_eq!(
        warnings,
        [
            "by consent, objects of widgets.example.com lose fields: lab/w (.spec.a)",
            "objects of widgets.example.com lose status fields: .status"
        ]
    );
}

#[test]
fn objects_that_an_added_version_rejects_are_named_and_stop_nothing() {
    let mut strict = open();
    strict["required"] = json!(["colour"]);
    let live = crd(&["v1"], &["v1"], &open());
    let new = two_versions(&open(), &strict);
    let report = run(review(&live, &new).scans.pop().unwrap(), &[json!({})]);
    assert_eq!(report.rejection, None);
    assert!(report.warnings[0].contains("not valid as widgets.example.com v2: shop/w0"));
    assert!(Replacement::new(&live, &new, true).review().scans.is_empty());
}

#[test]
fn a_migration_is_checked_in_the_old_version_or_else_is_in_doubt() {
    let mut both = two_versions(&with(json!({"a": {"type": "string"}})), &with(json!({})));
    let mut review = review_migration(&Crd::of(&both));
    let scan = review.scans.pop().unwrap();
    assert_eq!((scan.version(), review.unreadable), ("v1", None));
    assert_eq!(run(scan, &[json!({}), json!({"a": "1"})]).lost.to_string(), "shop/w1 (.spec.a)");

    both["spec"]["versions"][1]["served"] = json!(false);
    assert!(review_migration(&Crd::of(&both)).unreadable.unwrap().contains("v1 may set .spec.a"));
    both["spec"]["conversion"] = json!({"strategy": "Webhook"});
    assert_eq!(review_migration(&Crd::of(&both)).unreadable, None);
}

#[test]
fn consent_reaches_only_what_its_giver_keeps_alone() {
    let keeper = |namespace: &str, target: &str, consent| Keeper {
        namespace: namespace.to_owned(),
        targets: Some(olmfleet_model::Targets::List([target.to_owned()].into())),
        consent,
    };
    let reach = |keepers: &[Keeper]| {
        Vec::from_iter(["", "a", "b", "c"].into_iter().filter(|at| may_lose(keepers, at)))
    };
    assert!(reach(&[keeper("a", "b", Consent::None)]).is_empty());
    assert_eq!(reach(&[keeper("a", "b", Consent::OwnNamespace)]), ["a"]);
    let admin = || keeper("a", "b", Consent::Served);
    assert_eq!(reach(&[admin()]), ["", "a", "b"]);
    assert_eq!(reach(&[admin(), keeper("c", "b", Consent::None)]), ["a"]);
    assert_eq!(reach(&[admin(), keeper("c", "c", Consent::OwnNamespace)]), ["a", "b", "c"]);
}

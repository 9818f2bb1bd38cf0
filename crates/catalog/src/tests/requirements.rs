use olmfleet_model::{Properties, Property, Requirement, Version, limits};
use serde_json::{Value, json};

use crate::fixture::gvk;

fn candidate() -> Properties {
    Properties::new([
        Property::package("db", &Version::new(1, 2, 0)),
        Property::gvk(&gvk("Table")),
        Property::new("olm.label", json!({"label": "fast"})),
        Property::new("olm.maxOpenShiftVersion", json!(4.9)),
        Property::required_gvk(&gvk("Disk")),
        Property::required_gvk(&gvk("Disk")),
    ])
    .unwrap()
}

fn requirement(kind: &str, value: Value) -> Requirement {
    Properties::new([Property::new(kind, value)]).unwrap().requires()[0].clone()
}

fn cel(rule: &str) -> Requirement {
    requirement("olm.constraint", json!({"cel": {"rule": rule}}))
}

#[test]
fn properties_survive_the_annotation_without_repeats() {
    assert_eq!(candidate().requires(), [Requirement::Gvk(gvk("Disk"))]);
    assert_eq!(Properties::from_annotation(&candidate().to_annotation()), Ok(candidate()));
    assert_eq!(Properties::from_annotation("{}"), Ok(Properties::default()));
    assert!(Properties::from_annotation("{").is_err());
}

#[test]
fn a_constraint_tests_one_bundle() {
    let db = |range| json!({"package": {"packageName": "db", "versionRange": range}});
    let api = |kind| json!({"gvk": gvk(kind)});
    for (quantifier, constraints, passes) in [
        ("all", [db("1.x"), api("Table")], true),
        ("all", [db("1.x"), api("Disk")], false),
        ("any", [db("2.x"), api("Table")], true),
        ("any", [db("2.x"), api("Disk")], false),
        ("not", [db("2.x"), api("Disk")], true),
        ("not", [db("1.x"), api("Disk")], false),
    ] {
        let test = requirement("olm.constraint", json!({quantifier: {"constraints": constraints}}));
        assert_eq!(test.matches(&candidate()), passes, "{test}");
    }
    let label = |label| requirement("olm.label.required", json!({"label": label}));
    assert!(label("fast").matches(&candidate()) && !label("slow").matches(&candidate()));
}

#[test]
fn cel_sees_every_property_and_a_failing_rule_matches_nothing() {
    for (test, passes) in [
        ("p.type == 'olm.package' && semver_compare(p.value.version, 'v1.2') == 0", true),
        ("p.type == 'olm.package' && semver_compare(p.value.version, '1.10.0') >= 0", false),
        ("p.type == 'olm.maxOpenShiftVersion' && semver_compare(p.value, '4.10') < 0", true),
        ("p.type == 'olm.gvk' && p.value.kind.startsWith('Tab')", true),
        ("p.value.absent == 1", false),
        ("semver_compare(p.type, '1.0.0') == 0", false),
    ] {
        let rule = cel(&format!("properties.exists(p, {test})"));
        assert!(matches!(rule, Requirement::Cel(_)), "{rule}");
        assert_eq!(rule.matches(&candidate()), passes, "{test}");
    }
    assert!(!cel("'true'").matches(&candidate()));
}

#[test]
fn rules_at_the_limits_fit_the_stack() {
    let depth = limits::CEL_NESTING - 2;
    let bracketed = format!("{}true{}", "(".repeat(depth), ")".repeat(depth));
    let sum = format!("0{} > 0", "+1".repeat(depth));
    let choice = format!("{}true", "false ? false : ".repeat(depth));
    assert!([bracketed, sum, choice].iter().all(|rule| cel(rule).matches(&candidate())));
}

#[test]
fn a_bad_constraint_says_why_and_matches_nothing() {
    let constraint = |value| requirement("olm.constraint", value);
    let filler = "x".repeat(limits::CONSTRAINT_BYTES);
    for (bad, cause) in [
        (constraint(json!({})), "none of gvk"),
        (constraint(json!({"gvks": {}})), "unknown field `gvks`"),
        (constraint(json!({"failureMessage": filler})), "larger than the limit"),
        (constraint(json!({"package": {"packageName": "a", "versionRange": "^1.0.0"}})), "^"),
        (cel("properties.exists(p,"), "does not parse"),
        (cel(""), "does not parse"),
        (cel(&format!("'{}'", "x".repeat(limits::CEL_BYTES))), "bytes; the limit"),
        (cel(&"(".repeat(limits::CEL_BYTES)), "does not parse"),
        (cel(&format!("{}1", "1+".repeat(limits::CEL_BYTES / 2 - 1))), "levels; the limit"),
        (cel(&format!("{}a", "a.".repeat(limits::CEL_BYTES / 2 - 1))), "levels; the limit"),
        (cel("[1].all(a, [1].all(b, [1].all(c, true)))"), "nested macros; the limit"),
    ] {
        assert!(bad.to_string().contains(cause), "{bad}");
        assert!(!bad.matches(&candidate()));
    }
}

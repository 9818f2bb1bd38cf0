//! CRD upgrades that would harm existing objects, and `olmfleet migrate-storage`.

use olmfleet_e2e::*;

use crate::plans::{manifest, plan_says};

fn crd_name(s: &Stage) -> String {
    format!("widgets.{}.example.com", s.name)
}

fn widget(s: &Stage, version: &str, name: &str, spec: Value) -> Result<Value> {
    let api_version = format!("{}.example.com/{version}", s.name);
    s.apply(manifest(&api_version, "Widget", name, json!({"spec": spec})))
}

fn with_spec(s: &Stage, properties: Value) -> Value {
    let mut crd = crd(&s.name, &["v1"]);
    let spec = json!({"type": "object", "properties": properties});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": spec}});
    crd
}

fn stored(s: &Stage) -> Result<Value> {
    Ok(s.api.get(CRD, "", &crd_name(s))?["status"]["storedVersions"].take())
}

#[test]
fn a_dropped_stored_version_blocks_the_upgrade_until_storage_is_migrated() -> Result {
    let s = Stage::new("crd-stored")?;
    let release = |version, versions: &[&str]| s.bundle(version).owns(&[crd(&s.name, versions)]);
    let releases = [
        release("1.0.0", &["v1"]),
        release("2.0.0", &["v2", "v1"]).replaces("1.0.0"),
        release("3.0.0", &["v2"]).replaces("2.0.0"),
    ];
    s.install(&releases[..1])?;
    let before = widget(&s, "v1", "old", json!({"size": 1}))?;
    s.offer(&releases)?;
    plan_says(&s, "Failed", "risk of data loss")?;
    plan_says(&s, "Failed", &format!("olmfleet migrate-storage {}", crd_name(&s)))?;
    s.succeeded("2.0.0")?;
    assert!(s.csv("3.0.0")?.is_null());
    let refusal = s.cluster.olmfleet(&["wait", &s.name, "-n", &s.name])?.failed()?;
    assert!(refusal.contains("risk of data loss"), "{refusal}");

    let migration = s.cluster.olmfleet(&["migrate-storage", &crd_name(&s), "-o", "json"])?;
    assert!(migration.stderr.contains("1 of 1 objects"), "{migration:?}");
    assert_eq!(
        migration.json()?,
        json!({"storageVersion": "v2", "objects": 1, "removedVersions": ["v1"]})
    );
    s.succeeded("3.0.0")?;
    // An object still stored as v1 could not be read now.
    let after = s.get(Kind::new(&format!("{}.example.com/v2", s.name), "widgets"), "old")?;
    assert_eq!(after["spec"], before["spec"]);
    assert_ne!(after["metadata"]["resourceVersion"], before["metadata"]["resourceVersion"]);
    Ok(())
}

#[test]
fn a_migration_that_cannot_rewrite_everything_trims_nothing() -> Result {
    let s = Stage::new("crd-partial")?;
    s.api.apply(crd(&s.name, &["v1"]))?;
    widget(&s, "v1", "free", json!({}))?;
    widget(&s, "v1", "frozen", json!({}))?;
    s.api.apply(crd(&s.name, &["v2", "v1"]))?;
    let admission = "admissionregistration.k8s.io/v1";
    let rule = json!({"apiGroups": [format!("{}.example.com", s.name)], "apiVersions": ["*"], "resources": ["widgets"], "operations": ["UPDATE"]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "object.metadata.name != 'frozen'"}]});
    s.api.apply(manifest(
        admission,
        "ValidatingAdmissionPolicy",
        &s.name,
        json!({"spec": policy}),
    ))?;
    let binding = json!({"spec": {"policyName": s.name, "validationActions": ["Deny"]}});
    s.api.apply(manifest(admission, "ValidatingAdmissionPolicyBinding", &s.name, binding))?;
    let widgets =
        format!("/apis/{0}.example.com/v2/namespaces/{0}/widgets/frozen?dryRun=All", s.name);
    until("the policy is in force", || {
        let denial = s.api.call("PUT", &widgets, &s.api.call("GET", &widgets, &Value::Null)?).err();
        Ok(denial.filter(|error| format!("{error:#}").contains("denied")).map(drop))
    })?;

    let migrate = || s.cluster.olmfleet(&["migrate-storage", &crd_name(&s)]);
    let refusal = migrate()?.failed()?;
    assert!(
        refusal.contains("1 of 2 objects could not") && refusal.contains("crd-partial/frozen"),
        "{refusal}"
    );
    assert_eq!(stored(&s)?, json!(["v1", "v2"]));
    s.api.delete(Kind::new(admission, "validatingadmissionpolicybindings"), "", &s.name)?;
    until("it is run again", || migrate()?.ok().map(Some))?;
    assert_eq!(stored(&s)?, json!(["v2"]));
    assert!(migrate()?.ok()?.starts_with("Nothing to do"));
    assert!(
        s.cluster.olmfleet(&["migrate-storage", "no.such.crd"])?.failed()?.contains("not found")
    );
    Ok(())
}

#[test]
fn newly_rejected_objects_are_named_before_approval_and_block_until_mended() -> Result {
    let s = Stage::new("crd-schema")?;
    let schema = |size| with_spec(&s, json!({"size": {"type": "integer", "maximum": size}}));
    let old = s.bundle("1.0.0").owns(&[schema(10)]);
    s.api.apply(schema(1000))?;
    widget(&s, "v1", "broken-before", json!({"size": 500}))?;
    s.api.apply(schema(10))?;
    s.install(std::slice::from_ref(&old))?;
    // More than one page.
    for i in 0..60 {
        widget(&s, "v1", &format!("fine-{i}"), json!({"size": 1}))?;
    }
    widget(&s, "v1", "too-big", json!({"size": 9}))?;
    s.patch(SUBSCRIPTION, &s.name, json!({"spec": {"installPlanApproval": "Manual"}}))?;
    s.offer(&[old, s.bundle("1.1.0").replaces("1.0.0").owns(&[schema(3)])])?;

    let plan =
        plan_says(&s, "RequiresApproval", "too restrictive for crd-schema/too-big (.spec.size")?;
    assert!(!plan["status"].to_string().contains("broken-before"));
    s.approve()?;
    plan_says(&s, "Failed", "too-big")?;
    assert!(is_succeeded(&s.csv("1.0.0")?) && s.csv("1.1.0")?.is_null());
    widget(&s, "v1", "too-big", json!({"size": 2}))?;
    s.succeeded("1.1.0").map(drop)
}

#[test]
fn a_field_that_the_new_schema_drops_is_shown_before_approval() -> Result {
    let s = Stage::new("crd-pruned")?;
    s.api.apply(crd(&s.name, &["v1"]))?;
    widget(&s, "v1", "w", json!({"colour": "red"}))?;
    s.prepare(&[s.bundle("1.0.0").owns(&[with_spec(&s, json!({"size": {"type": "integer"}}))])])?;
    s.subscribe(json!({"installPlanApproval": "Manual"}))?;
    plan_says(&s, "RequiresApproval", "drops fields that existing objects set: .spec.colour")
        .map(drop)
}

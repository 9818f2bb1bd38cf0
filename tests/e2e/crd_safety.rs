//! CRD upgrades that would harm existing objects, and `olmfleet migrate-storage`.

use olmfleet_testbed::*;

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

/// The CRD of `package`, each version with these string fields in its `spec` and its `status`.
/// The first version is stored.
pub fn with_fields(package: &str, versions: &[(&str, &[&str])]) -> Value {
    let mut crd = crd(package, &Vec::from_iter(versions.iter().map(|(name, _)| *name)));
    for (i, (_, fields)) in versions.iter().enumerate() {
        let fields: Value = fields.iter().map(|name| (*name, json!({"type": "string"}))).collect();
        let part = json!({"type": "object", "properties": fields});
        crd["spec"]["versions"][i]["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "properties": {"spec": part, "status": part}});
    }
    crd
}

/// Stores the Widget `w` of `package` in the stage's namespace.
pub fn store(s: &Stage, package: &str, fields: Value) -> Result {
    let object = manifest(&format!("{package}.example.com/v1"), "Widget", "w", fields);
    until("the Widget is stored whole", || {
        Ok((s.apply(object.clone())?["spec"] == object["spec"]).then_some(()))
    })
}

fn read(s: &Stage, package: &str) -> Result<Value> {
    Ok(s.get(Kind::new(&format!("{package}.example.com/v1"), "widgets"), "w")?["spec"].take())
}

fn consent(bundle: &str) -> Value {
    json!({"metadata": {"annotations": {"olmfleet.io/allow-field-loss": bundle}}})
}

/// A chain of releases whose one version has these fields.
fn releases(s: &Stage, fields: &[&[&str]]) -> Vec<Bundle> {
    let release = |(i, fields): (usize, &&[&str])| {
        let crd = with_fields(&s.name, &[("v1", fields)]);
        s.bundle(&format!("{}.0.0", i + 1)).replaces(&format!("{i}.0.0")).owns(&[crd])
    };
    fields.iter().enumerate().map(release).collect()
}

fn live_spec(s: &Stage) -> Result<Value> {
    Ok(s.api.get(CRD, "", &crd_name(s))?["spec"].take())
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
fn a_first_install_prunes_no_object_of_an_existing_crd() -> Result {
    let s = Stage::new("crd-pruned")?;
    s.api.apply(crd(&s.name, &["v1"]))?;
    widget(&s, "v1", "w", json!({"colour": "hunter2"}))?;
    let before = live_spec(&s)?;
    s.prepare(&[s.bundle("1.0.0").owns(&[with_spec(&s, json!({"size": {"type": "integer"}}))])])?;
    s.subscribe(json!({"installPlanApproval": "Manual"}))?;
    plan_says(&s, "RequiresApproval", "existing objects set: crd-pruned/w (.spec.colour)")?;
    s.approve()?;
    assert!(!plan_says(&s, "Failed", "crd-pruned/w")?.to_string().contains("hunter2"));
    assert!(s.csv("1.0.0")?.is_null() && live_spec(&s)? == before);
    widget(&s, "v1", "w", json!({"size": 1}))?;
    s.succeeded("1.0.0").map(drop)
}

#[test]
fn consent_is_for_one_bundle_and_a_rollback_needs_its_own() -> Result {
    let s = Stage::new("crd-consent")?;
    let releases = releases(&s, &[&["a", "b"], &["b"], &["c"]]);
    s.install(&releases[..1])?;
    store(&s, &s.name, json!({"spec": {"a": "1", "b": "2"}}))?;
    s.patch(SUBSCRIPTION, &s.name, consent("crd-consent.v2"))?;
    s.offer(&releases)?;
    plan_says(
        &s,
        "Failed",
        "v2.0.0 drops fields that existing objects set: crd-consent/w (.spec.a)",
    )?;
    s.patch(SUBSCRIPTION, &s.name, consent(&s.csv_name("2.0.0")))?;
    plan_says(
        &s,
        "Failed",
        "v3.0.0 drops fields that existing objects set: crd-consent/w (.spec.b)",
    )?;
    assert_eq!(read(&s, &s.name)?, json!({"b": "2"}));
    s.patch(SUBSCRIPTION, &s.name, consent(&s.csv_name("3.0.0")))?;
    s.succeeded("3.0.0")?;

    store(&s, &s.name, json!({"spec": {"c": "3"}}))?;
    let back = json!({"olmfleet.io/rollback-to": s.csv_name("1.0.0")});
    s.patch(SUBSCRIPTION, &s.name, json!({"metadata": {"annotations": back}}))?;
    plan_says(
        &s,
        "Failed",
        "v1.0.0 drops fields that existing objects set: crd-consent/w (.spec.c)",
    )?;
    assert!(s.csv("1.0.0")?.is_null());
    Ok(())
}

#[test]
fn a_subscription_gives_up_no_field_in_another_namespace_but_a_group_does() -> Result {
    let (s, tenant) = (Stage::new("crd-reach")?, Stage::new("crd-reach-tenant")?);
    let releases = releases(&s, &[&["a"], &["b"]]);
    s.install(&releases[..1])?;
    s.group(json!({"targetNamespaces": [s.name, tenant.name]}))?;
    for stage in [&s, &tenant] {
        store(stage, &s.name, json!({"spec": {"a": "1"}}))?;
    }
    s.patch(SUBSCRIPTION, &s.name, consent(&s.csv_name("2.0.0")))?;
    s.offer(&releases)?;
    plan_says(&s, "Failed", "objects set: crd-reach-tenant/w (.spec.a). Remove")?;
    s.patch(OPERATOR_GROUP, "group", consent(&s.csv_name("2.0.0")))?;
    s.succeeded("2.0.0").map(drop)
}

#[test]
fn a_lost_status_field_and_an_object_that_an_added_version_rejects_only_warn() -> Result {
    let s = Stage::new("crd-warned")?;
    let old = releases(&s, &[&["a", "b"]]).remove(0);
    s.install(std::slice::from_ref(&old))?;
    store(&s, &s.name, json!({"spec": {"a": "1"}, "status": {"b": "2"}}))?;
    let mut strict = with_fields(&s.name, &[("v2", &["a", "c"]), ("v1", &["a", "b"])]);
    let schema = &mut strict["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["properties"]["spec"]["required"] = json!(["c"]);
    s.patch(SUBSCRIPTION, &s.name, json!({"spec": {"installPlanApproval": "Manual"}}))?;
    s.offer(&[old, s.bundle("2.0.0").replaces("1.0.0").owns(&[strict])])?;
    plan_says(&s, "RequiresApproval", "lose status fields: .status.b")?;
    plan_says(&s, "RequiresApproval", "example.com v2: crd-warned/w (.spec: \"c\" is a required")?;
    s.approve()?;
    s.succeeded("2.0.0").map(drop)
}

#[test]
fn neither_a_new_storage_version_nor_a_migration_to_it_prunes_unasked() -> Result {
    let s = Stage::new("crd-storage")?;
    let old = releases(&s, &[&["a", "b"]]).remove(0);
    s.install(std::slice::from_ref(&old))?;
    let spec = json!({"a": "1", "b": "hunter2"});
    store(&s, &s.name, json!({"spec": spec}))?;
    let both = with_fields(&s.name, &[("v2", &["a"]), ("v1", &["a", "b"])]);
    s.offer(&[old, s.bundle("2.0.0").replaces("1.0.0").owns(&[both])])?;
    plan_says(&s, "Failed", "crd-storage/w (.spec.b)")?;
    s.patch(SUBSCRIPTION, &s.name, consent(&s.csv_name("2.0.0")))?;
    s.succeeded("2.0.0")?;

    let refusal = s.cluster.olmfleet(&["migrate-storage", &crd_name(&s)])?.failed()?;
    assert!(
        refusal.contains("crd-storage/w (.spec.b)") && !refusal.contains("hunter2"),
        "{refusal}"
    );
    assert_eq!((read(&s, &s.name)?, stored(&s)?), (spec, json!(["v1", "v2"])));
    s.cluster.olmfleet(&["migrate-storage", &crd_name(&s), "--allow-field-loss"])?.ok()?;
    assert_eq!((read(&s, &s.name)?, stored(&s)?), (json!({"a": "1"}), json!(["v2"])));
    Ok(())
}

#[test]
fn another_package_takes_no_version_or_field_from_a_running_operator() -> Result {
    let (owner, s) = (Stage::new("crd-owner")?, Stage::new("crd-taker")?);
    let shared = |versions: &[(&str, &[&str])]| [with_fields(&owner.name, versions)];
    let first = owner.bundle("1.0.0").owns(&shared(&[("v1", &["a", "b"]), ("v2", &["a", "b"])]));
    owner.install(&[first])?;
    let before = live_spec(&owner)?;
    let poorer = s.bundle("1.0.0").owns(&shared(&[("v1", &["a"])]));
    s.install(std::slice::from_ref(&poorer))?;

    s.patch(OPERATOR_GROUP, "group", consent(&s.csv_name("2.0.0")))?;
    let next = |version, crds: &[Value]| s.bundle(version).replaces("1.0.0").owns(crds);
    s.offer(&[poorer.clone(), next("2.0.0", &shared(&[("v1", &["a", "c"]), ("v2", &["a"])]))])?;
    plan_says(&s, "Failed", "would take .spec.b of")?;
    s.offer(&[poorer, next("3.0.0", &shared(&[("v1", &["a", "b", "c"])]))])?;
    plan_says(&s, "Failed", "would take version v2 of")?;
    plan_says(&s, "Failed", "running operator crd-owner/crd-owner.v1.0.0")?;
    assert!(s.csv("3.0.0")?.is_null() && live_spec(&owner)? == before);
    owner.delete(SUBSCRIPTION, &owner.name)?;
    owner.delete(CSV, &owner.csv_name("1.0.0"))?;
    s.succeeded("3.0.0").map(drop)
}

#[test]
fn two_installations_upgrade_together_and_each_consents_for_itself() -> Result {
    let (a, b) = (Stage::new("crd-pair")?, Stage::new("crd-pair-b")?);
    let releases = releases(&a, &[&["old"], &["new"]]);
    let [first, second] = ["1.0.0", "2.0.0"].map(|version| a.csv_name(version));
    a.install(&releases[..1])?;
    b.prepare(&releases[..1])?;
    b.subscribe_to(&a.name, json!({}))?;
    b.wait(CSV, &first, "is Succeeded", is_succeeded)?;
    store(&b, &a.name, json!({"spec": {"old": "1"}}))?;
    a.patch(OPERATOR_GROUP, "group", consent(&second))?;
    a.offer(&releases)?;
    plan_says(&a, "Failed", "would take .spec.old of")?;
    b.offer(&releases)?;
    plan_says(&a, "Failed", "objects set: crd-pair-b/w (.spec.old)")?;
    b.patch(SUBSCRIPTION, &a.name, consent(&second))?;
    a.succeeded("2.0.0")?;
    b.wait(CSV, &second, "is Succeeded", is_succeeded).map(drop)
}

#[test]
fn an_upgrade_that_could_not_own_its_apis_writes_nothing() -> Result {
    let (owner, s) = (Stage::new("crd-claimed")?, Stage::new("crd-claimer")?);
    owner.install(&releases(&owner, &[&["a"]]))?;
    s.install(&[s.bundle("1.0.0")])?;
    s.group(json!({"targetNamespaces": [s.name, owner.name]}))?;
    s.wait(OPERATOR_GROUP, "group", "has two targets", |group| {
        items(&group["status"]["namespaces"]).len() == 2
    })?;
    let before = live_spec(&owner)?;
    let crds = [crd(&s.name, &["v1"]), with_fields(&owner.name, &[("v1", &["a", "b"])])];
    s.offer(&[s.bundle("1.0.0"), s.bundle("2.0.0").replaces("1.0.0").owns(&crds)])?;
    plan_says(&s, "Failed", "could not own its APIs")?;
    assert!(s.csv("2.0.0")?.is_null() && live_spec(&owner)? == before);
    s.own_group()?;
    s.succeeded("2.0.0").map(drop)
}

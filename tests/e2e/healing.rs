//! Subscriptions recover with nobody deleting or restarting anything, and say what is in the way.

use olmfleet_testbed::*;

fn uid(object: &Value) -> Value {
    object["metadata"]["uid"].clone()
}

/// Waits until `Ready` has this reason, and returns its message.
fn ready_is(s: &Stage, subscription: &str, reason: &str) -> Result<String> {
    let ready = |object: &Value| {
        let mut conditions = items(&object["status"]["conditions"]).iter();
        conditions.find(|it| it["type"] == "Ready").cloned().unwrap_or_default()
    };
    let what = format!("is Ready for the reason {reason}");
    let found = s.wait(SUBSCRIPTION, subscription, &what, |it| ready(it)["reason"] == reason)?;
    assert_eq!(ready(&found)["status"] == "True", reason == "Succeeded");
    Ok(text(&ready(&found)["message"]).to_owned())
}

fn comes_back(s: &Stage, csv: &Value) -> Result<Value> {
    let name = text(&csv["metadata"]["name"]);
    s.wait(CSV, name, "is back", |it| is_succeeded(it) && uid(it) != uid(csv))
}

#[test]
fn a_deleted_csv_returns_at_its_version_with_its_rights() -> Result {
    let s = Stage::new("heal-csv")?;
    s.prepare(&[s.bundle("1.0.0"), s.bundle("1.1.0").replaces("1.0.0")])?;
    s.subscribe(json!({"startingCSV": s.csv_name("1.0.0"), "installPlanApproval": "Manual"}))?;
    s.approve()?;
    let first = s.succeeded("1.0.0")?;
    ready_is(&s, &s.name, "Succeeded")?;
    s.delete(CSV, &s.csv_name("1.0.0"))?;
    comes_back(&s, &first)?;
    until("its rights are back", || {
        Ok((s.may("list", "configmaps", &s.name)? && s.may("list", "nodes", "")?).then_some(()))
    })?;
    assert!(s.csv("1.1.0")?.is_null());
    Ok(())
}

#[test]
fn a_removed_dependency_returns() -> Result {
    let s = Stage::new("heal-dependency")?;
    let base = Bundle::new("heal-base", "0.1.0");
    s.install(&[s.bundle("1.0.0").needs(crd("heal-base", &["v1"])), base.clone()])?;
    let generated = format!("heal-base-stable-catalog-{}", s.name);
    ready_is(&s, &generated, "Succeeded")?;
    let first = s.get(CSV, &base.name())?;
    s.delete(SUBSCRIPTION, &generated)?;
    s.delete(CSV, &base.name())?;
    comes_back(&s, &first)?;
    ready_is(&s, &generated, "Succeeded").map(drop)
}

#[test]
fn a_subscription_waits_for_an_operator_of_all_namespaces_to_go() -> Result {
    let (global, s) = (Stage::new("heal-original")?, Stage::new("heal-second")?);
    let bundles = [global.bundle("1.0.0")];
    global.group(json!({}))?;
    global.offer(&bundles)?;
    global.subscribe(json!({}))?;
    s.exists(CSV, &bundles[0].name())?;
    s.prepare(&bundles)?;
    s.subscribe_to(&global.name, json!({}))?;
    assert!(ready_is(&s, &global.name, "InstalledElsewhere")?.contains("namespace heal-original"));
    assert!(s.get(SUBSCRIPTION, &global.name)?["status"]["installedCSV"].is_null());

    global.delete(SUBSCRIPTION, &global.name)?;
    global.delete(CSV, &bundles[0].name())?;
    s.wait(CSV, &bundles[0].name(), "is a real installation", is_succeeded).map(drop)
}

#[test]
fn a_real_installation_replaces_a_copy_where_no_api_is_shared() -> Result {
    let (other, s) = (Stage::new("heal-copied")?, Stage::new("heal-replacing")?);
    let bundles = [other.bundle("1.0.0").owns(&[])];
    other.group(json!({"targetNamespaces": [s.name]}))?;
    other.offer(&bundles)?;
    other.subscribe(json!({}))?;
    s.exists(CSV, &bundles[0].name())?;
    s.prepare(&bundles)?;
    s.subscribe_to(&other.name, json!({}))?;
    ready_is(&s, &other.name, "Succeeded")?;
    assert!(is_succeeded(&s.get(CSV, &bundles[0].name())?));
    Ok(())
}

#[test]
fn a_subscription_that_lost_its_status_or_its_uid_relinks() -> Result {
    let s = Stage::new("heal-relink")?;
    let csv = s.install(&[s.bundle("1.0.0")])?;
    ready_is(&s, &s.name, "Succeeded")?;
    let wiped = json!({"installedCSV": null, "currentCSV": null, "installPlanRef": null, "conditions": null});
    s.api.patch_status(SUBSCRIPTION, &s.name, &s.name, wiped)?;
    ready_is(&s, &s.name, "Succeeded")?;

    // As a restore leaves it: a new UID, no status, and a reference to a plan that is gone.
    s.delete(SUBSCRIPTION, &s.name)?;
    let spec = json!({"name": s.name, "source": "catalog", "sourceNamespace": s.name});
    let generated = json!({"metadata": {"annotations": {"olm.generated-by": "install-gone"}}});
    s.apply(merge(olm_object("Subscription", &s.name, spec), &generated))?;
    ready_is(&s, &s.name, "Succeeded")?;
    assert_eq!(s.subscription()?["status"]["installedCSV"], s.csv_name("1.0.0"));
    assert_eq!(uid(&s.csv("1.0.0")?), uid(&csv));
    Ok(())
}

#[test]
fn a_csv_of_unknown_origin_is_named_as_being_in_the_way() -> Result {
    let s = Stage::new("heal-unknown")?;
    s.install(&[s.bundle("1.0.0")])?;
    s.delete(SUBSCRIPTION, &s.name)?;
    let forget = json!({"metadata": {"annotations": {"operatorframework.io/properties": null}}});
    s.patch(CSV, &s.csv_name("1.0.0"), forget)?;
    s.subscribe(json!({}))?;
    assert!(ready_is(&s, &s.name, "ResolutionFailed")?.contains(&s.csv_name("1.0.0")));
    Ok(())
}

#[test]
fn a_plan_deleted_at_any_phase_is_made_again_only_if_needed() -> Result {
    let s = Stage::new("heal-plan")?;
    let delete = |plan: &Value| s.delete(INSTALL_PLAN, text(&plan["metadata"]["name"]));
    let successor = |plan: &Value, phase| {
        until("a new plan", || Ok(Some(s.plan(phase)?).filter(|new| uid(new) != uid(plan))))
    };
    s.group(json!({"targetNamespaces": [s.name], "serviceAccountName": "missing"}))?;
    s.offer(&[s.bundle("1.0.0")])?;
    s.subscribe(json!({"installPlanApproval": "Manual"}))?;
    let waiting = s.plan("RequiresApproval")?;
    delete(&waiting)?;
    successor(&waiting, "RequiresApproval")?;

    s.patch(SUBSCRIPTION, &s.name, json!({"spec": {"installPlanApproval": "Automatic"}}))?;
    let running = s.plan("Installing")?;
    delete(&running)?;
    successor(&running, "Installing")?;

    s.patch(OPERATOR_GROUP, "group", json!({"spec": {"serviceAccountName": null}}))?;
    let csv = s.succeeded("1.0.0")?;
    delete(&s.plan("Complete")?)?;
    let is_unreferred = |it: &Value| it["status"]["installPlanRef"].is_null();
    s.wait(SUBSCRIPTION, &s.name, "refers to no plan", is_unreferred)?;
    ready_is(&s, &s.name, "Succeeded")?;
    assert_eq!((s.list(INSTALL_PLAN, "")?.len(), uid(&s.csv("1.0.0")?)), (0, uid(&csv)));
    Ok(())
}

#[test]
fn each_cause_is_reported_in_turn_and_clears() -> Result {
    let s = Stage::new("heal-causes")?;
    let edit = |spec: Value| s.patch(SUBSCRIPTION, &s.name, json!({"spec": spec}));
    let fails_with = |fragment: &str| {
        let says = |it: &Value| {
            condition(it, "ResolutionFailed")
                .is_some_and(|it| text(&it["message"]).contains(fragment))
        };
        s.wait(SUBSCRIPTION, &s.name, &format!("fails with {fragment}"), says)
    };
    s.subscribe(json!({"name": "heal-cause", "channel": "stabel", "startingCSV": "nope"}))?;
    ready_is(&s, &s.name, "CatalogMissing")?;
    s.condition(SUBSCRIPTION, &s.name, "CatalogSourcesUnhealthy")?;
    let nobody = format!("127.0.0.1:{}", free_port()?);
    s.catalog_source("catalog", json!({"sourceType": "grpc", "address": nobody}))?;
    ready_is(&s, &s.name, "CatalogUnhealthy")?;

    s.offer(&[s.bundle("1.0.0").image("registry.example/missing:1")])?;
    fails_with("no operators found in package heal-cause")?;
    edit(json!({"name": s.name}))?;
    fails_with("no operators found in channel stabel")?;
    edit(json!({"channel": "stable"}))?;
    fails_with("no operators found with name nope")?;
    edit(json!({"startingCSV": null, "installPlanApproval": "Manual"}))?;
    ready_is(&s, &s.name, "NoOperatorGroup")?;

    s.apply(merge(operator_group(json!({})), &json!({"metadata": {"name": "extra"}})))?;
    s.own_group()?;
    assert!(ready_is(&s, &s.name, "TooManyOperatorGroups")?.contains("extra, group"));
    s.delete(OPERATOR_GROUP, "extra")?;
    ready_is(&s, &s.name, "RequiresApproval")?;
    s.approve()?;
    ready_is(&s, &s.name, "OperatorPending")?;
    let subscription = s.subscription()?;
    for cleared in ["ResolutionFailed", "InstallPlanPending", "CatalogSourcesUnhealthy"] {
        assert!(condition(&subscription, cleared).is_none(), "{subscription}");
    }
    let is_warning = |it: &Value| it["reason"] == "ResolutionFailed" && it["type"] == "Warning";
    until("an Event", || Ok(s.list(EVENT, "")?.into_iter().find(is_warning))).map(drop)
}

#[test]
fn only_the_culprit_shows_a_fault() -> Result {
    let s = Stage::new("heal-local")?;
    s.prepare(&[s.bundle("1.0.0")])?;
    let nobody = format!("127.0.0.1:{}", free_port()?);
    s.catalog_source("dead", json!({"sourceType": "grpc", "address": nobody}))?;
    s.subscribe_to("no-such-package", json!({}))?;
    s.subscribe(json!({}))?;
    ready_is(&s, "no-such-package", "ResolutionFailed")?;
    ready_is(&s, &s.name, "Succeeded")?;
    let subscription = s.subscription()?;
    let raised =
        items(&subscription["status"]["conditions"]).iter().filter(|it| it["status"] == "True");
    assert_eq!(raised.map(|it| text(&it["type"])).collect::<Vec<_>>(), ["Ready"]);
    Ok(())
}

#[test]
fn a_dead_catalog_serves_its_last_good_content() -> Result {
    let s = Stage::new("heal-dead")?;
    s.own_group()?;
    let server = CatalogServer::start(&[s.bundle("1.0.0")])?;
    s.catalog_source("catalog", json!({"sourceType": "grpc", "address": server.address}))?;
    let is = |state: &'static str| {
        move |it: &Value| it["status"]["connectionState"]["lastObservedState"] == state
    };
    s.wait(CATALOG_SOURCE, "catalog", "is READY", is("READY"))?;
    drop(server);
    s.wait(CATALOG_SOURCE, "catalog", "is down", is("TRANSIENT_FAILURE"))?;
    s.subscribe(json!({}))?;
    s.succeeded("1.0.0")?;
    s.condition(SUBSCRIPTION, &s.name, "CatalogSourcesUnhealthy")?;
    assert!(s.subscription()?["status"]["conditions"].to_string().contains("still serves"));
    Ok(())
}

#[test]
fn separate_plans_have_separate_approvals() -> Result {
    let s = Stage::new("heal-separate")?;
    let other = Bundle::new("heal-unrelated", "1.0.0");
    s.prepare(&[s.bundle("1.0.0"), other.clone()])?;
    let separate = json!({"metadata": {"annotations": {"olmfleet.io/separate-plans": "true"}}});
    s.patch(OPERATOR_GROUP, "group", separate)?;
    s.subscribe(json!({"installPlanApproval": "Manual"}))?;
    s.subscribe_to("heal-unrelated", json!({}))?;
    s.wait(CSV, &other.name(), "is Succeeded", is_succeeded)?;
    let waiting = s.plan("RequiresApproval")?;
    assert_eq!(waiting["spec"]["clusterServiceVersionNames"], json!([s.csv_name("1.0.0")]));
    Ok(())
}

#[test]
fn failing_forward_leaves_a_failed_upgrade_behind() -> Result {
    let s = Stage::new("heal-forward")?;
    let broken = s.bundle("1.1.0").replaces("1.0.0").image("crash");
    s.install(&[s.bundle("1.0.0")])?;
    s.offer(&[s.bundle("1.0.0"), broken, s.bundle("1.2.0").replaces("1.1.0")])?;
    ready_is(&s, &s.name, "OperatorFailed")?;
    s.condition(SUBSCRIPTION, &s.name, "UpgradeHeld")?;
    let strategy = json!({"spec": {"upgradeStrategy": "TechPreviewUnsafeFailForward"}});
    s.patch(OPERATOR_GROUP, "group", strategy)?;
    s.succeeded("1.2.0")?;
    s.gone(CSV, &s.csv_name("1.0.0"))?;
    s.gone(CSV, &s.csv_name("1.1.0"))
}

#[test]
fn a_pin_approves_its_hops_and_names_what_is_newer() -> Result {
    let s = Stage::new("heal-pin")?;
    let later =
        [("1.1.0", "1.0.0"), ("1.2.0", "1.1.0")].map(|(new, old)| s.bundle(new).replaces(old));
    s.prepare(&[&[s.bundle("1.0.0")], &later[..]].concat())?;
    s.subscribe(json!({"startingCSV": s.csv_name("1.0.0"), "installPlanApproval": "Manual"}))?;
    s.plan("RequiresApproval")?;
    let pin = json!({"metadata": {"annotations": {"olmfleet.io/version": "1.1.0"}}});
    s.patch(SUBSCRIPTION, &s.name, pin)?;
    s.succeeded("1.1.0")?;
    s.condition(SUBSCRIPTION, &s.name, "UpgradeHeld")?;
    let subscription = s.subscription()?;
    assert_eq!(subscription["status"]["state"], "AtLatestKnown");
    assert!(subscription["status"]["conditions"].to_string().contains("1.2.0"));
    Ok(())
}

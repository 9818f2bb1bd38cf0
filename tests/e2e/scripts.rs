//! `olmfleet wait` and `uninstall`, on a cluster where another project also defines `subscriptions`.

use olmfleet_testbed::*;

use crate::plans::manifest;

const DECOY: Kind = Kind::new("apps.open-cluster-management.io/v1", "subscriptions");
const ON_DELETE: &str = "olmfleet.io/on-delete";

/// A stage that holds the other project's Subscription, under the name of its own.
fn stage(name: &str) -> Result<Stage<'static>> {
    let s = Stage::new(name)?;
    let names = json!({"plural": "subscriptions", "singular": "subscription", "kind": "Subscription", "listKind": "SubscriptionList"});
    let group = "apps.open-cluster-management.io";
    let other = json!({"metadata": {"name": format!("subscriptions.{group}")}, "spec": {"group": group, "names": names}});
    s.api.apply(merge(crd("x", &["v1"]), &other))?;
    s.apply(manifest(DECOY.api_version, "Subscription", name, json!({})))?;
    Ok(s)
}

fn run(s: &Stage, command: &str, name: &str, flags: &[&str]) -> Result<Ran> {
    s.cluster.olmfleet(&[&[command, name, "-n", &s.name], flags].concat())
}

fn base(s: &Stage, suffix: &str) -> (Bundle, Value) {
    let package = format!("{}-{suffix}", s.name);
    (Bundle::new(&package, "1.0.0"), crd(&package, &["v1"]))
}

fn names(objects: Vec<Value>) -> Vec<String> {
    objects.iter().map(|object| text(&object["metadata"]["name"]).to_owned()).collect()
}

#[test]
fn wait_follows_a_subscription_through_its_upgrades() -> Result {
    let s = stage("wait-follows")?;
    s.prepare(&[
        s.bundle("1.0.0"),
        s.bundle("1.1.0").replaces("1.0.0"),
        s.bundle("1.2.0").replaces("1.1.0"),
    ])?;
    s.subscribe(json!({"startingCSV": s.csv_name("1.0.0")}))?;
    let printed = run(&s, "wait", &s.name, &["--timeout", "2m"])?.ok()?;
    assert!(printed.ends_with("wait-follows.v1.2.0 is Succeeded\n"), "{printed}");
    assert!(!printed.contains("sha256:"), "a plan's pin is no trouble: {printed}");
    assert!(is_succeeded(&s.csv("1.2.0")?));
    Ok(())
}

#[test]
fn wait_gives_up_with_the_cause() -> Result {
    let s = stage("wait-fails")?;
    let fails = |flags: &[&str], fragment: &str| -> Result {
        let error = run(&s, "wait", &s.name, flags)?.failed()?;
        anyhow::ensure!(error.contains(fragment), "{fragment:?} is not in {error:?}");
        Ok(())
    };
    fails(&[], "subscriptions.operators.coreos.com wait-fails/wait-fails not found")?;
    fails(&["--timeout", "soon"], "invalid value")?;
    let never = json!({"spec": {"nativeAPIs": [{"group": "absent.example.com", "version": "v1", "kind": "X"}]}});
    s.prepare(&[s.bundle("1.0.0").patch(never)])?;
    s.subscribe(json!({"channel": "nightly"}))?;
    fails(&[], "error: ResolutionFailed")?;
    s.subscribe(json!({"installPlanApproval": "Manual"}))?;
    s.plan("RequiresApproval")?;
    fails(&[], "error: RequiresApproval")?;
    s.approve()?;
    s.phase("1.0.0", "Pending", "RequirementsNotMet")?;
    until("it times out", || {
        fails(&["--timeout", "2s"], "timed out after 2s; OperatorPending").map(Some)
    })
}

#[test]
fn uninstall_removes_what_nothing_else_needs_and_lists_the_rest() -> Result {
    let s = stage("uninstall")?;
    let target = Stage::new("uninstall-target")?;
    let ((private, private_crd), (shared, shared_crd)) = (base(&s, "private"), base(&s, "shared"));
    let role = |name| manifest("rbac.authorization.k8s.io/v1", "ClusterRole", name, json!({}));
    let hook = json!({"type": "ValidatingAdmissionWebhook", "generateName": "v.uninstall.example.com",
        "deploymentName": s.name, "sideEffects": "None", "admissionReviewVersions": ["v1"]});
    let main = (s.bundle("1.0.0").needs(private_crd).needs(shared_crd.clone()))
        .object(role("uninstall-own"))
        .object(role("uninstall-common"))
        .patch(json!({"spec": {"webhookdefinitions": [hook]}}));
    let other = base(&s, "other").0.needs(shared_crd).object(role("uninstall-common"));
    s.group(json!({"targetNamespaces": [s.name, target.name]}))?;
    s.offer(&[main, private, shared, other.clone()])?;
    s.subscribe(json!({}))?;
    s.succeeded("1.0.0")?;
    s.subscribe_to("uninstall-other", json!({}))?;
    s.wait(CSV, &other.name(), "is Succeeded", is_succeeded)?;
    target.exists(CSV, &s.csv_name("1.0.0"))?;
    let widget = s.apply(manifest("uninstall.example.com/v1", "Widget", "data", json!({})))?;

    let refusal = run(&s, "uninstall", "uninstall-shared", &[])?.failed()?;
    assert!(refusal.contains("is needed by uninstall/uninstall"), "{refusal}");
    let preview = run(&s, "uninstall", &s.name, &["--dry-run", "-o", "json"])?.json()?;
    assert!(is_succeeded(&s.csv("1.0.0")?) && !s.subscription()?.is_null());
    let note = |name: &str| {
        items(&preview["kept"])
            .iter()
            .find(|item| item["name"] == name)
            .map(|item| text(&item["note"]))
    };
    assert_eq!(note("uninstall-shared.v1.0.0"), Some("needed by uninstall/uninstall-other.v1.0.0"));
    assert_eq!(note("uninstall-common"), Some("also part of uninstall/uninstall-other.v1.0.0"));
    assert_eq!(note("widgets.uninstall.example.com"), Some("with all its objects"));
    assert!(
        items(&preview["removed"])
            .iter()
            .any(|item| text(&item["kind"]).starts_with("validatingwebhook"))
    );

    run(&s, "uninstall", &s.name, &[])?.ok()?;
    let left = ["uninstall-other.v1.0.0", "uninstall-shared.v1.0.0"];
    assert_eq!(names(s.list(CSV, "!olm.copiedFrom")?), left);
    assert!(target.get(CSV, &s.csv_name("1.0.0"))?.is_null());
    assert_eq!(s.list(SUBSCRIPTION, "")?.len(), 2);
    for kind in [CLUSTER_ROLE, CLUSTER_ROLE_BINDING, VALIDATING_WEBHOOK, DEPLOYMENT] {
        assert_eq!(names(s.api.list(kind, "", "olm.owner=uninstall.v1.0.0")?), [""; 0]);
    }
    assert!(s.api.get(CLUSTER_ROLE, "", "uninstall-own")?.is_null());
    assert_eq!(s.get(Kind::new("uninstall.example.com/v1", "widgets"), "data")?, widget);

    run(&s, "uninstall", "uninstall-other", &["--delete-crds"])?.ok()?;
    assert!(
        s.list(CSV, "!olm.copiedFrom")?.is_empty()
            && s.api.get(CLUSTER_ROLE, "", "uninstall-common")?.is_null()
    );
    assert!(s.api.get(CRD, "", "widgets.uninstall-shared.example.com")?.is_null());
    assert!(run(&s, "uninstall", &s.name, &[])?.failed()?.contains("not found"));
    s.exists(DECOY, &s.name).map(drop)
}

#[test]
fn pruning_uninstalls_only_if_the_subscription_asks() -> Result {
    let s = stage("pruned")?;
    let (dependency, needed) = base(&s, "base");
    let plain = base(&s, "plain").0;
    s.prepare(&[s.bundle("1.0.0").needs(needed), dependency.clone(), plain.clone()])?;
    for package in ["pruned-base", "pruned-plain", "pruned"] {
        s.subscribe_to(package, json!({}))?;
        s.patch(
            SUBSCRIPTION,
            package,
            json!({"metadata": {"annotations": {ON_DELETE: "uninstall"}}}),
        )?;
        s.wait(CSV, &format!("{package}.v1.0.0"), "is Succeeded", is_succeeded)?;
        s.wait(SUBSCRIPTION, package, "is held", |held| held["metadata"]["finalizers"].is_array())?;
    }
    s.patch(SUBSCRIPTION, "pruned-plain", json!({"metadata": {"annotations": {ON_DELETE: null}}}))?;
    let prune = |name| s.delete(SUBSCRIPTION, name).and_then(|()| s.gone(SUBSCRIPTION, name));
    prune("pruned-plain")?;
    prune("pruned-base")?;
    assert!(is_succeeded(&s.get(CSV, &dependency.name())?), "it is still needed");
    prune("pruned")?;
    assert_eq!(names(s.list(CSV, "!olm.copiedFrom")?), [plain.name()]);
    assert!(!s.api.get(CRD, "", "widgets.pruned.example.com")?.is_null());

    run(&s, "uninstall", "pruned-plain", &[])?.ok()?;
    assert!(s.list(CSV, "!olm.copiedFrom")?.is_empty());
    s.exists(DECOY, &s.name).map(drop)
}

#[test]
fn a_package_name_is_never_read_as_a_selector() -> Result {
    // A cluster of its own, which a failure would wreck.
    let cluster = Cluster::start("selector")?;
    let _standalone = cluster.standalone(&[])?;
    let s = Stage::on(&cluster, "team")?;
    let role = s.apply(manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "x", json!({})))?;
    let settings = s.apply(manifest("v1", "ConfigMap", "x", json!({})))?;
    for package in ["a!=b", "a notin (b),!c"] {
        let spec = json!({"name": package, "source": "none", "sourceNamespace": "olm"});
        let asks = json!({"metadata": {"annotations": {ON_DELETE: "uninstall"}}});
        s.apply(merge(olm_object("Subscription", "x", spec), &asks))?;
        s.wait(SUBSCRIPTION, "x", "is held", |held| held["metadata"]["finalizers"].is_array())?;
        s.delete(SUBSCRIPTION, "x")?;
        s.gone(SUBSCRIPTION, "x")?;
        assert_eq!(s.api.get(CLUSTER_ROLE, "", "x")?, role);
        assert!(run(&s, "uninstall", package, &[])?.failed()?.contains("not found"));
        assert_eq!(s.get(CONFIG_MAP, "x")?, settings);
    }
    Ok(())
}

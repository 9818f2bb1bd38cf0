use olm_api::{RequirementState, UpgradeStrategy};

use super::*;
use crate::steps::APPLYING;

const SUCCEEDED: &str = "Succeeded/InstallSucceeded";

fn upgrade(name: &str, replaces: &str, image: &str) -> Csv {
    let mut patch = running(web(json!({"containers": [{"name": "main", "image": image}]})));
    patch["spec"]["replaces"] = replaces.into();
    csv(name, patch)
}

fn owning(versions: &[&str]) -> Value {
    let owned = Value::from_iter(versions.iter().map(|v| json!({"name": CRD, "version": v})));
    json!({"spec": {"customresourcedefinitions": {"owned": owned}}})
}

fn names(world: &World) -> Vec<&str> {
    world.csvs.iter().map(name_of).collect()
}

#[test]
fn an_install_keeps_the_history_of_each_phase() {
    let mut world = World::with(csv("v1", json!({})));
    let passed = [
        "Pending/RequirementsUnknown",
        "InstallReady/AllRequirementsMet",
        "Installing/InstallSucceeded",
        SUCCEEDED,
    ];
    assert_eq!(world.history("v1"), passed);
    assert_eq!(world.writes(), []);
    for _ in 0..5 {
        world.objects.clear();
        world.settle();
    }
    assert_eq!((world.history("v1").len(), &*world.state("v1")), (20, SUCCEEDED));
}

#[test]
fn a_csv_that_is_being_applied_is_held() {
    let mut world =
        World::with(csv("v1", json!({"metadata": {"annotations": {APPLYING: "plan"}}})));
    assert_eq!((&*world.state("v1"), world.log.len()), ("Pending/RequirementsUnknown", 0));
    world.csvs[0].metadata.annotations = None;
    world.settle();
    assert_eq!(world.state("v1"), SUCCEEDED);
}

#[test]
fn a_csv_that_is_returned_to_outlasts_its_successor() {
    let mut world = World::with(upgrade("v2", "v1", "fine"));
    let annotations = json!({APPLYING: crate::steps::RETURNING});
    world.add(csv("v1", json!({"metadata": {"annotations": annotations}})));
    assert_eq!(world.state("v1"), "Pending/RequirementsUnknown");
}

#[test]
fn a_timeout_stays_visible_until_the_operator_is_healthy() {
    let mut world = World::with(upgrade("v1", "", "crash"));
    assert_eq!(world.state("v1"), "Installing/InstallWaiting");
    world.wait(1);
    assert_eq!(world.state("v1"), "Failed/InstallCheckFailed");
    assert!(world.status("v1").message.starts_with("install timeout: waiting for deployment web"));
    world.object(Kind::Deployment, "web")["status"]["conditions"][0]["status"] = "True".into();
    world.object(Kind::Deployment, "web")["status"]["readyReplicas"] = 1.into();
    world.settle();
    assert_eq!(world.state("v1"), SUCCEEDED);

    let stalled = json!([{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]);
    world.object(Kind::Deployment, "web")["status"]["conditions"] = stalled;
    world.settle();
    assert_eq!(
        world.status("v1").message,
        r#"install failed: deployment "web" exceeded its progress deadline"#
    );
}

#[test]
fn each_kind_of_requirement_is_reported() {
    let api = json!({"group": "metrics.example.com", "version": "v1", "kind": "Gauge"});
    let route = json!({"group": "route.openshift.io", "version": "v1", "kind": "Route"});
    for (patch, message) in [
        (
            json!({"minKubeVersion": "1.34.0"}),
            "minKubeVersion (1.34.0) > server version (v1.33.2-gke.1)",
        ),
        (json!({"minKubeVersion": "1.30"}), "CSV version parsing error"),
        (
            json!({"customresourcedefinitions": {"required": [{"name": "x.y"}]}}),
            "CRD is not present",
        ),
        (owning(&["v1", "v2"])["spec"].take(), "CRD version not served"),
        (owning(&["v2", "v1"])["spec"].take(), "CRD version not served"),
        (json!({"apiservicedefinitions": {"required": [api]}}), "APIService is not available"),
        (json!({"nativeAPIs": [route]}), "Native API does not exist"),
        (
            json!({"install": {"spec": {"permissions": [{"serviceAccountName": "a"}]}}}),
            "Service account does not exist",
        ),
    ] {
        let world = World::with(csv("v1", json!({"spec": patch})));
        assert_eq!(world.state("v1"), "Pending/RequirementsNotMet", "{message}");
        assert!(world.status("v1").requirement_status[0].message.contains(message), "{message}");
    }
    let world = World::with(csv("v1", json!({"spec": {"minKubeVersion": "v1.33.2"}})));
    assert_eq!(world.state("v1"), SUCCEEDED);
}

#[test]
fn a_version_that_the_bundles_own_crd_has_retired_is_not_waited_for() {
    for (owned, state) in [(["v0", "v1"], SUCCEEDED), (["v0", "v2"], "Pending/RequirementsNotMet")]
    {
        let mut world = World::with(csv("v1", owning(&owned)));
        world.crds.get_mut(CRD).unwrap().installed_alongside = ["shop/v1".to_owned()].into();
        world.settle();
        assert_eq!(world.state("v1"), state);
    }
}

#[test]
fn accounts_are_listed_in_order_with_each_rule() {
    let rule = json!({"verbs": ["get"], "apiGroups": [""], "resources": ["pods"]});
    let of = |name| json!([{"serviceAccountName": name, "rules": [rule]}]);
    let strategy = json!({"permissions": of("b"), "clusterPermissions": of("a")});
    let mut world = World::with(csv("v1", json!({"spec": {"install": {"spec": strategy}}})));
    for name in ["a", "b"] {
        world.objects.insert((Kind::ServiceAccount, "shop".into(), name.into()), json!({}));
    }
    world.grants.namespaced = vec![serde_json::from_value(rule).unwrap()];
    world.settle();
    let [a, b] = &world.status("v1").requirement_status[..] else { panic!("not two entries") };
    assert_eq!((&*a.name, &a.status), ("a", &RequirementState::PresentNotSatisfied));
    assert_eq!((&*b.name, &b.status), ("b", &RequirementState::Present));
    assert_eq!(
        a.dependents[0].message,
        r#"cluster rule:{"verbs":["get"],"apiGroups":[""],"resources":["pods"]}"#
    );
    world.grants.cluster = world.grants.namespaced.clone();
    world.settle();
    assert_eq!((&*world.state("v1"), world.status("v1").requirement_status.len()), (SUCCEEDED, 2));
}

#[test]
fn rights_add_up_across_rules() {
    let rule = |verbs: &[&str], resource: &str, names: &[&str]| {
        let rule = json!({"verbs": verbs, "apiGroups": [""], "resources": [resource], "resourceNames": names});
        serde_json::from_value(rule).unwrap()
    };
    let held = [
        &rule(&["get"], "*", &[]),
        &rule(&["*"], "pods", &["a"]),
        &rule(&["patch"], "*/scale", &[]),
    ];
    assert!(is_granted(&rule(&["get", "delete"], "pods", &["a"]), &held));
    assert!(is_granted(&rule(&["get", "patch"], "sets/scale", &[]), &held));
    assert!(!is_granted(&rule(&["delete"], "pods", &[]), &held));
    assert!(!is_granted(&rule(&["delete"], "pods", &["a", "b"]), &held));
    assert!(!is_granted(&rule(&["*"], "secrets", &[]), &held));
}

#[test]
fn a_malformed_strategy_fails_once() {
    for patch in [
        json!({"spec": {"install": {"strategy": "helm"}}}),
        running(json!({"name": "web", "spec": {"template": "none"}})),
        running(web(json!({"containers": [{"env": 3}]}))),
        json!({"spec": {"install": {"spec": {"permissions": [{"rules": [{"verbs": []}]}]}}}}),
    ] {
        let world = World::with(csv("v1", patch));
        assert_eq!(world.history("v1")[1..], ["Failed/InvalidInstallStrategy"]);
    }
}

#[test]
fn the_newcomer_loses_a_contested_crd_or_deployment() {
    for (patch, message) in [
        (owning(&["v1"]), "conflicting CRD owner in namespace"),
        (json!({}), "deployment web belongs to z"),
    ] {
        let mut world = World::with(csv("z", patch.clone()));
        world.add(csv("a", patch));
        assert_eq!([world.state("z"), world.state("a")], [SUCCEEDED, "Failed/OwnerConflict"]);
        assert!(world.status("a").message.starts_with(message));
        world.delete("z");
        world.settle();
        assert_eq!(world.state("a"), SUCCEEDED);
    }
}

#[test]
fn a_replaced_csv_comes_back_when_its_successor_is_deleted() {
    let mut world = World::with(csv("v1", json!({})));
    world.add(upgrade("v2", "v1", "crash"));
    assert_eq!(world.state("v1"), "Replacing/BeingReplaced");
    world.delete("v2");
    world.settle();
    assert_eq!(world.state("v1"), SUCCEEDED);
    assert_eq!(world.pod()["containers"][0]["image"], "web:1");
}

#[test]
fn a_first_version_that_cannot_start_is_replaced_by_its_fix() {
    let mut world = World::with(upgrade("v1", "", "crash"));
    world.wait(1);
    world.add(upgrade("v2", "v1", "web:2"));
    assert_eq!((names(&world), &*world.state("v2")), (vec!["v2"], SUCCEEDED));
}

#[test]
fn only_a_fail_forward_group_replaces_a_failed_upgrade() {
    let mut world = World::with(csv("v1", json!({})));
    world.add(upgrade("v2", "v1", "crash"));
    world.wait(1);
    world.add(upgrade("v3", "v2", "web:3"));
    assert!(world.status("v3").message.starts_with("waiting to replace v2, which is Failed"));
    world.group.spec.upgrade_strategy = UpgradeStrategy::FailForward;
    world.settle();
    assert_eq!((names(&world), &*world.state("v3")), (vec!["v3"], SUCCEEDED));
}

#[test]
fn an_upgrade_may_take_away_what_the_old_version_required() {
    let mut world = World::with(csv("v1", owning(&["v1"])));
    world.crds.get_mut(CRD).unwrap().served = vec!["v2".into()];
    world.settle();
    let mut next = owning(&["v2"]);
    next["spec"]["replaces"] = "v1".into();
    world.add(csv("v2", next));
    assert_eq!(names(&world), ["v2"]);
}

#[test]
fn loops_of_replaces_end() {
    assert_eq!(World::with(upgrade("v1", "v1", "web:1")).state("v1"), SUCCEEDED);
    let csvs = vec![upgrade("a", "b", "web:1"), upgrade("b", "a", "web:1")];
    let mut world = World { csvs, ..World::default() };
    world.settle();
    assert!(world.status("a").message.starts_with("waiting to replace b"));
}

#[test]
fn a_held_upgrade_leaves_the_old_version_cared_for() {
    let mut world = World::with(csv("v1", json!({})));
    world.apply(condition_changes(&world.csvs[0], &world));
    let entry = |status| json!([{"type": "Upgradeable", "status": status, "message": "busy"}]);
    world.object(Kind::OperatorCondition, "v1")["spec"]["conditions"] = entry("False");
    world.add(upgrade("v2", "v1", "web:2"));
    assert_eq!(
        world.status("v2").message,
        "operator is not upgradeable: the operator is not upgradeable: busy"
    );
    world.objects.retain(|key, _| key.0 != Kind::Deployment);
    assert_eq!(world.writes(), [Kind::Deployment]);
    assert_eq!(world.pod()["containers"][0]["image"], "web:1");

    world.object(Kind::OperatorCondition, "v1")["spec"]["overrides"] = entry("Unknown");
    assert_eq!(world.writes(), []);
    world.object(Kind::OperatorCondition, "v1")["spec"]["overrides"] = entry("True");
    world.settle();
    assert_eq!(names(&world), ["v2"]);
}

#[test]
fn an_emulated_kubernetes_has_every_patch_of_its_minor_version() {
    let state = |least: &str| {
        let mut world = World { version: Some("v1.33"), ..World::default() };
        world.add(csv("v1", json!({"spec": {"minKubeVersion": least}})));
        world.state("v1")
    };
    assert_eq!(state("1.34.0"), "Pending/RequirementsNotMet");
    assert_eq!(state("1.33.7"), state(""));
}

use super::*;

fn selecting(selector: &str, policy: &str) -> Value {
    json!({"version": "1.0.0", "clusterSelector": selector, "deletionPolicy": policy})
}

fn consent(fleet: &mut Fleet, names: &str) {
    names.chars().for_each(|name| fleet.rollout.set_consent(&name.to_string(), true));
}

#[test]
fn a_label_that_is_mistyped_and_put_right_changes_nothing() {
    let mut fleet = Fleet::running(json!({"stableFor": "30s"}));
    fleet.apply(selecting("ring in (main,canary)", "Keep"));
    let told = fleet.member("a").clone();
    fleet.label("a", "mian");
    fleet.pass(29);
    fleet.label("a", "main");
    assert_eq!(fleet.member("a"), &told);
    fleet.label("a", "other");
    fleet.pass(30);
    assert_eq!(fleet.told(), "k1111");
    fleet.succeed("a");
    fleet.is("-1111", Phase::Complete);
}

#[test]
fn a_label_downgrades_nothing() {
    let mut fleet = Fleet::running(json!({}));
    let overrides = json!([{"clusterSelector": "ring=canary", "version": "3.0.0"}]);
    fleet.apply(json!({"version": "1.0.0", "overrides": overrides}));
    fleet.succeed("e");
    fleet.label("e", "cannary");
    assert_eq!(fleet.told(), "11111");
    assert!(fleet.member("e").returns.is_empty());
}

#[test]
fn an_operator_stays_wherever_nobody_has_agreed_to_uninstall_it() {
    let mut fleet = Fleet::running(json!({}));
    consent(&mut fleet, "ab");
    fleet.apply(selecting("ring=canary", "Uninstall"));
    assert_eq!(fleet.told(), "xxkk1");
}

#[test]
fn uninstalling_keeps_to_the_limits_and_yields_to_a_later_keep() {
    let mut fleet = Fleet::running(json!({"maxConcurrent": 2}));
    consent(&mut fleet, "abcde");
    fleet.apply(selecting("typo", "Uninstall"));
    assert_eq!(fleet.told(), "xx111");
    fleet.apply(selecting("typo", "Keep"));
    assert_eq!(fleet.told(), "kkkkk");
}

#[test]
fn a_deleted_object_is_removed_wave_by_wave() {
    let mut fleet = Fleet::running(json!({"waves": canary()["waves"], "soak": "5m"}));
    fleet.apply(json!({"version": "1.0.0", "deletionPolicy": "Uninstall"}));
    fleet.delete();
    fleet.succeed("e");
    fleet.wait(4);
    fleet.waits("1111x", Reason::Soaking);
    fleet.wait(1);
    fleet.succeed("abcd");
    assert_eq!(fleet.told(), "-----");
}

#[test]
fn applying_a_deleted_object_again_calls_its_removal_off() {
    let mut fleet = Fleet::running(json!({"waves": canary()["waves"], "soak": "5m"}));
    let spec = json!({"version": "1.0.0", "deletionPolicy": "Uninstall"});
    fleet.apply(spec.clone());
    fleet.delete();
    fleet.succeed("e");
    fleet.apply(spec);
    fleet.waits("11111", Reason::Updating);
    assert!(!fleet.member("e").is_done() && fleet.member("a").is_done());
}

/// Its removal waited at a gate, and was called off by a spec that the catalog has no version for.
fn applied_again_with_no_release() -> Fleet {
    let gate = json!({"waves": [{"clusterSelector": "ring=canary", "approval": "Manual"}]});
    let mut fleet = Fleet::running(gate);
    fleet.apply(json!({"version": "1.0.0", "deletionPolicy": "Uninstall"}));
    fleet.delete();
    fleet.waits("11111", Reason::Approval);
    fleet.apply(json!({"version": "4.0.0", "deletionPolicy": "Uninstall"}));
    assert!(fleet.rollout.obstacle.is_some());
    fleet
}

#[test]
fn a_removal_that_was_called_off_uninstalls_nothing_for_a_later_edit() {
    let mut fleet = applied_again_with_no_release();
    consent(&mut fleet, "abcde");
    fleet.apply(
        json!({"version": "4.0.0", "clusterSelector": "typo", "deletionPolicy": "Uninstall"}),
    );
    assert_eq!(fleet.told(), "11111");
    fleet.publish(4, 1);
    fleet.waits("11111", Reason::Approval);
    fleet.act(Action::Promote(None));
    assert_eq!(fleet.told(), "1111x");
}

#[test]
fn a_removal_that_was_called_off_starts_over_with_the_next_deletion() {
    let mut fleet = applied_again_with_no_release();
    fleet.delete();
    fleet.waits("11111", Reason::Approval);
    fleet.act(Action::Promote(None));
    assert_eq!((fleet.told().as_str(), &fleet.rollout.obstacle), ("1111x", &None));
}

#[test]
fn a_successor_of_a_deleted_object_starts_at_the_first_wave() {
    let mut fleet = Fleet::running(canary());
    fleet.delete();
    fleet.succeed("bcde");
    assert_eq!(fleet.told(), "k----");
    fleet.release("2.0.0");
    fleet.is("1---2", Phase::Progressing);
}

#[test]
fn consent_lapses_when_a_cluster_is_selected_again() {
    let mut fleet = Fleet::running(canary());
    fleet.apply(selecting("ring in (main,canary)", "Uninstall"));
    fleet.connect("a", false);
    consent(&mut fleet, "a");
    fleet.label("a", "gone");
    fleet.label("a", "main");
    fleet.connect("a", true);
    fleet.label("a", "mian");
    assert_eq!(fleet.told(), "k1111");
}

#[test]
fn a_canary_that_is_uninstalled_vouches_for_no_version() {
    let mut fleet = Fleet::running(canary());
    consent(&mut fleet, "e");
    fleet.apply(
        json!({"version": "2.0.0", "clusterSelector": "ring=main", "deletionPolicy": "Uninstall"}),
    );
    fleet.succeed("e");
    fleet.waits("1111x", Reason::EmptyWave);
}

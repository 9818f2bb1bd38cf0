use super::*;

#[test]
fn waves_go_in_order_within_the_limit_and_each_soaks() {
    let waves = json!([{"clusterSelector": "ring=canary"}, {"percent": 50, "soak": "1m"}]);
    let mut fleet = Fleet::running(json!({"waves": waves, "maxConcurrent": "30%", "soak": "5m"}));
    fleet.release("2.0.0");
    fleet.waits("11112", Reason::Updating);
    fleet.succeed("e");
    fleet.wait(4);
    fleet.waits("11112", Reason::Soaking);
    fleet.wait(1);
    assert_eq!(fleet.told(), "22112");
    assert_eq!(
        fleet.stages()[2..4],
        [Reason::Concurrency, Reason::EarlierWave].map(Stage::Waiting)
    );
    fleet.succeed("b");
    assert_eq!(fleet.told(), "22212");
    fleet.succeed("ac");
    fleet.wait(1);
    fleet.succeed("d");
    fleet.waits("22222", Reason::Soaking);
    fleet.wait(5);
    fleet.is("22222", Phase::Complete);
}

#[test]
fn a_cluster_is_done_once_the_same_pods_have_been_ready_for_long_enough() {
    let mut fleet = Fleet::running(json!({"waves": canary()["waves"], "stableFor": "30s"}));
    fleet.release("2.0.0");
    for run in ["first", "second"] {
        fleet.report("e", |reported| reported.run = run.into());
        fleet.pass(29);
        assert_eq!(fleet.told(), "11112");
    }
    fleet.pass(1);
    assert_eq!(fleet.told(), "22222");
}

#[test]
fn a_wave_whose_selector_matches_nothing_waits_unless_it_is_optional() {
    let typo =
        |optional| json!({"waves": [{"clusterSelector": "ring=cannary", "optional": optional}]});
    let mut fleet = Fleet::running(typo(false));
    fleet.release("2.0.0");
    fleet.waits("11111", Reason::EmptyWave);
    fleet.policy = canary();
    fleet.release("2.0.0");
    assert_eq!(fleet.told(), "11112");
    fleet.policy = typo(true);
    fleet.release("2.0.0");
    assert_eq!(fleet.told(), "22222");
}

#[test]
fn a_wider_selector_goes_through_the_waves_with_a_canary_that_is_new() {
    let mut fleet = Fleet::new();
    fleet.policy = json!({"waves": [{"count": 1}]});
    fleet.label("a", "canary");
    fleet.apply(json!({"clusterSelector": "ring=canary", "version": "1.0.0"}));
    fleet.succeed("a");
    fleet.succeed("e");
    fleet.release("1.0.0");
    fleet.waits("11--1", Reason::Updating);
    fleet.succeed("b");
    assert_eq!(fleet.told(), "11111");
}

#[test]
fn a_gate_opens_for_one_wave_of_one_release() {
    let gate = |name| json!({"name": name, "count": 2, "approval": "Manual"});
    let mut fleet =
        Fleet::running(json!({"waves": [canary()["waves"][0], gate("early"), gate("late")]}));
    let promote = |name: &str| Action::Promote(Some(name.into()));
    fleet.release("2.0.0");
    assert!(fleet.try_to(Action::Promote(None)).is_err());
    fleet.succeed("e");
    fleet.waits("11112", Reason::Approval);
    assert!(fleet.try_to(promote("late")).is_err());
    fleet.act(promote("early"));
    fleet.act(promote("early"));
    fleet.succeed("ab");
    assert!(fleet.try_to(promote("early")).is_err());
    fleet.waits("22112", Reason::Approval);
    fleet.release("3.0.0");
    fleet.succeed("e");
    fleet.waits("22113", Reason::Approval);
}

#[test]
fn offline_clusters_are_skipped_or_awaited_but_never_the_whole_canary() {
    for (offline, phase) in [("Skip", Phase::Complete), ("Wait", Phase::Progressing)] {
        let mut fleet = Fleet::running(json!({"waves": canary()["waves"], "offline": offline}));
        fleet.connect("ae", false);
        fleet.release("2.0.0");
        fleet.waits("11111", Reason::Offline);
        fleet.connect("e", true);
        fleet.succeed("e");
        fleet.connect("b", false);
        fleet.succeed("cd");
        fleet.is("12222", phase);
        fleet.connect("a", true);
        assert_eq!(fleet.told(), "22222");
    }
}

#[test]
fn a_last_wave_that_is_all_offline_holds_nothing_back() {
    let mut fleet = Fleet::running(canary());
    fleet.connect("abcd", false);
    fleet.release("2.0.0");
    fleet.succeed("e");
    fleet.is("11112", Phase::Complete);
}

#[test]
fn a_soak_outlasts_a_restart_of_the_agent_but_does_not_end_during_one() {
    let mut fleet = Fleet::running(json!({"waves": canary()["waves"], "soak": "5m"}));
    fleet.release("2.0.0");
    fleet.succeed("e");
    fleet.wait(4);
    fleet.connect("e", false);
    fleet.wait(2);
    fleet.waits("11112", Reason::Offline);
    fleet.connect("e", true);
    assert_eq!(fleet.told(), "22222");
}

#[test]
fn a_window_runs_past_midnight_in_its_own_time_zone() {
    let window =
        json!({"days": ["Fri"], "start": "23:00", "end": "02:00", "timeZone": "Asia/Tokyo"});
    let waves = json!([{"clusterSelector": "ring=canary", "windows": []}]);
    let policy =
        json!({"waves": waves, "windows": [window], "maxConcurrent": 1, "progressDeadline": "9h"});
    let mut fleet = Fleet::running(policy);
    let opens = |fleet: &Fleet| fleet.rollout.wait.as_ref().unwrap().until.unwrap().to_string();
    fleet.release("2.0.0");
    fleet.succeed("e");
    fleet.wait(119);
    fleet.waits("11112", Reason::Window);
    assert_eq!(opens(&fleet), "2026-01-02T14:00:00Z");
    fleet.wait(1);
    fleet.wait(179);
    fleet.succeed("a");
    fleet.wait(1);
    fleet.succeed("b");
    fleet.waits("22112", Reason::Window);
    assert_eq!(opens(&fleet), "2026-01-09T14:00:00Z");
}

#[test]
fn a_cluster_waits_for_the_fleet_subscription_that_it_depends_on() {
    let mut fleet = Fleet::running(json!({}));
    fleet.cluster("b").awaited = Some("certs".into());
    fleet.release("2.0.0");
    let is_done = |fleet: &Fleet| {
        fleet.clusters.iter().map(|cluster| fleet.rollout.is_done_on(cluster)).collect::<Vec<_>>()
    };
    fleet.succeed("acd");
    assert_eq!(is_done(&fleet), [true, false, true, true, false]);
    fleet.succeed("e");
    fleet.waits("21222", Reason::Dependency);
    fleet.cluster("b").awaited = None;
    fleet.pass(0);
    assert_eq!(fleet.told(), "22222");
}

#[test]
fn a_release_that_was_stopped_lets_no_dependant_go_on() {
    for action in [Action::Abort, roll_back()] {
        let mut fleet = Fleet::running(canary());
        fleet.release("2.0.0");
        fleet.act(action);
        fleet.succeed("abcd");
        assert!(!fleet.clusters.iter().any(|cluster| fleet.rollout.is_done_on(cluster)));
    }
}

#[test]
fn pause_and_abort_admit_nobody() {
    let mut fleet = Fleet::running(json!({"maxConcurrent": 1}));
    fleet.release("2.0.0");
    fleet.act(Action::Pause);
    fleet.succeed("a");
    fleet.is("21111", Phase::Paused);
    fleet.act(Action::Resume);
    fleet.act(Action::Abort);
    fleet.succeed("b");
    fleet.is("22111", Phase::Aborted);
    assert!(fleet.try_to(Action::Resume).is_err());
}

#[test]
fn a_cluster_that_joins_or_returns_gets_the_last_release_that_completed() {
    let mut fleet = Fleet::running(canary());
    fleet.connect("a", false);
    fleet.release("2.0.0");
    fleet.succeed("e");
    fleet.succeed("bcd");
    fleet.release("3.0.0");
    fleet.join("f", "main");
    fleet.connect("a", true);
    assert_eq!(fleet.told(), "222232");
}

#[test]
fn a_cluster_that_is_built_anew_does_not_inherit_a_halted_release() {
    let mut fleet = Fleet::running(json!({}));
    fleet.cluster("a").uid = "old".into();
    fleet.release("2.0.0");
    fleet.fail("ab");
    fleet.cluster("a").uid = "new".into();
    fleet.pass(0);
    fleet.is("12222", Phase::Halted);
}

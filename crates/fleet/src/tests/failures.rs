use super::*;

#[test]
fn a_failure_halts_until_it_has_cleared() {
    let mut fleet = Fleet::running(canary());
    fleet.release("2.0.0");
    fleet.fail("e");
    fleet.is("11112", Phase::Halted);
    assert!(fleet.rollout.wait.as_ref().unwrap().to_string().ends_with("e: it crashes"));
    fleet.report("e", |reported| reported.ready = false);
    fleet.is("11112", Phase::Halted);
    fleet.succeed("e");
    fleet.is("22222", Phase::Progressing);
}

#[test]
fn trouble_that_passes_neither_halts_nor_restarts_a_soak() {
    let mut fleet = Fleet::running(json!({"waves": canary()["waves"], "soak": "5m"}));
    fleet.release("2.0.0");
    fleet.succeed("e");
    fleet.report("e", |reported| {
        (reported.ready, reported.fault) = (false, Some("for a moment".into()))
    });
    fleet.pass(4);
    fleet.report("e", |reported| reported.ready = false);
    fleet.wait(6);
    fleet.is("11112", Phase::Progressing);
    fleet.succeed("e");
    assert_eq!(fleet.told(), "22222");
}

#[test]
fn a_report_about_an_earlier_assignment_counts_for_nothing() {
    let mut fleet = Fleet::running(canary());
    fleet.apply(
        json!({"version": "1.0.0", "config": {"env": [{"name": "MODE", "value": "crash"}]}}),
    );
    fleet.fail("e");
    fleet.release("1.0.0");
    fleet.wait(1);
    fleet.is("11111", Phase::Progressing);
    fleet.succeed("e");
    assert_eq!((fleet.rollout.phase(), fleet.rejected()), (Phase::Complete, vec![]));
}

#[test]
fn a_canary_that_fails_halts_even_within_the_budget() {
    let mut fleet = Fleet::running(json!({"waves": [{"count": 1}], "maxFailures": "20%"}));
    fleet.release("2.0.0");
    fleet.fail("a");
    fleet.is("21111", Phase::Halted);
    fleet.act(Action::Resume);
    assert_eq!(fleet.told(), "22222");
}

#[test]
fn the_deadline_and_a_relapse_count_against_the_budget() {
    let policy = json!({"maxConcurrent": 2, "maxFailures": "39%", "progressDeadline": "3m"});
    let mut fleet = Fleet::running(policy);
    fleet.release("2.0.0");
    fleet.succeed("a");
    fleet.wait(2);
    fleet.succeed("c");
    fleet.wait(1);
    fleet.is("22222", Phase::Progressing);
    fleet.fail("a");
    fleet.is("22222", Phase::Halted);
    fleet.act(Action::Resume);
    fleet.succeed("de");
    fleet.is("22222", Phase::Complete);
}

#[test]
fn pods_that_keep_restarting_fail_at_the_deadline() {
    let mut fleet = Fleet::running(
        json!({"waves": canary()["waves"], "stableFor": "2m", "progressDeadline": "3m"}),
    );
    fleet.release("2.0.0");
    for minute in 0..=5 {
        fleet.is("11112", Phase::Progressing);
        fleet.report("e", |reported| reported.run = minute.to_string());
        fleet.wait(1);
    }
    fleet.is("11112", Phase::Halted);
}

#[test]
fn an_outage_fails_no_cluster() {
    let mut fleet = Fleet::running(canary());
    fleet.release("2.0.0");
    fleet.connect("e", false);
    fleet.wait(60);
    fleet.connect("e", true);
    fleet.wait(1);
    fleet.is("11112", Phase::Progressing);
    fleet.wait(1);
    fleet.is("11112", Phase::Halted);
}

#[test]
fn a_clock_that_is_put_back_prolongs_no_wait() {
    let mut fleet = Fleet::running(json!({"waves": canary()["waves"], "soak": "5m"}));
    fleet.release("2.0.0");
    fleet.succeed("e");
    fleet.wait(-120);
    fleet.wait(5);
    assert_eq!(fleet.told(), "22222");
}

#[test]
fn a_late_failure_halts_but_an_operator_that_breaks_later_does_not() {
    let mut fleet = Fleet::running(json!({}));
    fleet.fail("a");
    fleet.is("11111", Phase::Complete);
    assert_eq!(fleet.stages()[0], Stage::Failed);
    fleet.join("f", "main");
    fleet.fail("f");
    fleet.join("g", "main");
    fleet.is("111111-", Phase::Halted);
}

#[test]
fn a_fix_rejects_the_version_that_failed() {
    let mut fleet = Fleet::running(canary());
    fleet.publish(2, 1);
    fleet.apply(json!({}));
    fleet.fail("e");
    fleet.publish(3, 1);
    fleet.succeed("e");
    assert_eq!((fleet.told().as_str(), fleet.rejected()), ("33333", vec!["app.v2.0.0"]));
    assert!(fleet.member("a").hold("app").rejected.contains("app.v2.0.0"));
    assert_eq!(fleet.rollout.releases[1].outcome, Outcome::Failed);
}

#[test]
fn a_fix_waits_for_a_version_that_is_starting_but_not_for_one_that_is_stuck() {
    let mut fleet = Fleet::running(canary());
    fleet.release("2.0.0");
    fleet.report("e", |reported| {
        (reported.ready, reported.installed.unready) = (false, reported.installed.bundles.clone())
    });
    fleet.release("3.0.0");
    let passes_over =
        |fleet: &mut Fleet| fleet.member("e").annotations().remove("olmfleet.io/pass-over");
    assert_eq!(passes_over(&mut fleet), None);
    fleet.cluster("e").reported.as_mut().unwrap().is_stuck = true;
    fleet.pass(0);
    assert_eq!(passes_over(&mut fleet).as_deref(), Some("app.v2.0.0"));
}

#[test]
fn an_upgrade_that_waits_for_its_dependency_is_not_stranded() {
    use olmfleet_model::Condition;
    use olmfleet_model::ConditionKind::UpgradeHeld;
    use olmfleet_model::Reason::*;

    let held = Condition::raised(UpgradeHeld, "ConstraintsNotSatisfiable", "it needs db 3");
    let own =
        SubscriptionReport { reason: Some(Succeeded), findings: vec![held], ..<_>::default() };
    let stranded = |reason| {
        ReportedStatus::of(&own, &[SubscriptionReport { reason: Some(reason), ..<_>::default() }])
            .stranded
    };
    assert_eq!(stranded(OperatorPending), None);
    assert_eq!(stranded(Succeeded).unwrap(), "it needs db 3");
}

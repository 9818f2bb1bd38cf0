use super::*;

fn returns(fleet: &mut Fleet, name: &str) -> Vec<String> {
    fleet.member(name).returns.values().map(ToString::to_string).collect()
}

fn with_db_2(reported: &mut ReportedStatus) {
    reported.installed.bundles.insert("db".into(), "db.v2.0.0".into());
}

#[test]
fn a_rollback_keeps_its_reason_and_shows_who_was_never_reached() {
    let mut fleet = Fleet::running(canary());
    fleet.release("2.0.0");
    fleet.fail("e");
    let undone = fleet.act(roll_back());
    assert_eq!(
        undone.returns,
        [(vec!["app.v2.0.0 -> app.v1.0.0".into()], vec!["e".into()])].into()
    );
    fleet.succeed("e");
    let told = fleet.member("e").revision.clone();
    fleet.act(roll_back());
    assert_eq!(fleet.member("e").revision, told);
    assert_eq!(fleet.stages()[3..], [Stage::Skipped, Stage::RolledBack]);
    assert!(fleet.rollout.wait.unwrap().to_string().ends_with("e: it crashes"));
}

#[test]
fn a_rollback_of_a_dependency_leaves_the_operator_and_other_clusters_alone() {
    let mut fleet = Fleet::running(canary());
    fleet.release("2.0.0");
    fleet.succeed("e");
    fleet.succeed("abcd");
    let production = fleet.member("a").revision.clone();
    fleet.publish(3, 2);
    fleet.report("e", |reported| (with_db_2(reported), reported.ready = false).0);
    fleet.act(roll_back());
    assert_eq!(returns(&mut fleet, "e"), ["app.v2.0.0", "db.v1.0.0"]);
    assert_eq!(
        (fleet.rejected(), &fleet.clusters[0].member.as_ref().unwrap().revision),
        (vec!["db.v2.0.0"], &production)
    );
}

#[test]
fn a_rollback_passes_over_a_completed_release_that_changed_nothing_but_not_one_under_way() {
    let mut fleet = Fleet::running(json!({}));
    fleet.release("2.0.0");
    fleet.succeed("abcde");
    fleet.apply(json!({"version": "2.0.0", "clusterSelector": "ring"}));
    fleet.act(roll_back());
    assert_eq!(fleet.told(), "11111");

    let mut fleet = Fleet::running(json!({}));
    fleet.release("2.0.0");
    fleet.succeed("abcde");
    fleet.act(Action::Pause);
    fleet.release("3.0.0");
    fleet.act(roll_back());
    assert_eq!((fleet.told().as_str(), fleet.rejected()), ("22222", vec!["app.v3.0.0"]));
}

#[test]
fn a_rollback_reaches_the_clusters_that_an_unfinished_release_left_failing() {
    let mut fleet = Fleet::running(json!({"waves": canary()["waves"], "maxConcurrent": 2}));
    fleet.release("2.0.0");
    fleet.succeed("e");
    fleet.fail("ab");
    fleet.apply(json!({"version": "2.0.0", "config": {"nodeSelector": {"pool": "big"}}}));
    fleet.act(roll_back());
    assert_eq!(fleet.told(), "11111");
}

#[test]
fn a_rollback_goes_to_a_named_release_and_to_what_was_adopted() {
    let mut fleet = Fleet::new();
    let bundles = [("app".into(), "app.v1.0.0".into())].into();
    let installed = Installed { bundles, version: Some(Version::new(1, 0, 0)), ..<_>::default() };
    fleet.cluster("a").reported = Some(ReportedStatus { installed, ready: true, ..<_>::default() });
    fleet.apply(json!({"version": "2.0.0", "adopt": true}));
    fleet.succeed("abcde");
    assert_eq!(fleet.act(roll_back()).left_out.len(), 4);
    assert!(fleet.member("a").assignment.adopted_config && fleet.told() == "12222");
    fleet.apply(
        json!({"version": "2.0.0", "adopt": true, "config": {"nodeSelector": {"pool": "big"}}}),
    );
    assert!(fleet.member("a").assignment.config.is_some() && fleet.told() == "11111");

    let mut fleet = Fleet::running(json!({}));
    for version in ["2.0.0", "3.0.0"] {
        fleet.release(version);
        fleet.succeed("abcde");
    }
    let to = |number| Action::RollBack { selector: <_>::default(), to_release: Some(number) };
    assert!(fleet.try_to(to(3)).is_err() && fleet.try_to(to(9)).is_err());
    fleet.act(to(1));
    assert_eq!(
        (fleet.told().as_str(), fleet.rejected()),
        ("11111", vec!["app.v2.0.0", "app.v3.0.0"])
    );
}

#[test]
fn an_edit_goes_out_on_the_last_good_version_until_a_person_asks_again() {
    let mut fleet = Fleet::running(json!({}));
    fleet.release("2.0.0");
    fleet.succeed("abcde");
    fleet.act(roll_back());
    fleet.succeed("abcde");
    fleet.apply(json!({"version": "2.0.0", "config": {"nodeSelector": {"pool": "big"}}}));
    assert!(fleet.told() == "11111" && fleet.member("a").assignment.config.is_some());
    assert!(fleet.rollout.deviation.as_ref().unwrap().contains("app.v2.0.0, which is rejected"));
    fleet.act(Action::Retry(Vec::new()));
    assert_eq!(
        (fleet.told().as_str(), fleet.rejected(), &fleet.rollout.deviation),
        ("22222", vec![], &None)
    );
}

#[test]
fn a_config_that_was_rolled_back_does_not_return_with_other_content() {
    let mut fleet = Fleet::running(json!({}));
    fleet.apply(json!({"version": "1.0.0", "config": {"nodeSelector": {"pool": "none"}}}));
    fleet.act(roll_back());
    fleet.publish(3, 2);
    assert!(fleet.member("a").assignment.config.is_none() && fleet.rollout.queued.is_some());
    assert!(fleet.rejected().is_empty() && fleet.rollout.deviation.is_some());
}

#[test]
fn going_back_in_the_spec_is_a_rollback_through_the_waves() {
    let mut fleet = Fleet::running(canary());
    fleet.release("2.0.0");
    fleet.succeed("e");
    fleet.succeed("abcd");
    fleet.release("1.0.0");
    assert_eq!((fleet.told().as_str(), fleet.rejected()), ("22221", vec!["app.v2.0.0"]));
    assert_eq!(returns(&mut fleet, "e"), ["app.v1.0.0"]);
    fleet.succeed("e");
    fleet.succeed("abcd");
    fleet.release(">=1.0.0 <3.0.0");
    assert_eq!(fleet.told(), "11111");
    fleet.release("2.0.0");
    assert_eq!((fleet.told().as_str(), fleet.rejected()), ("11112", vec![]));
}

#[test]
fn a_lower_version_that_never_ran_is_no_rollback() {
    let mut fleet = Fleet::new();
    fleet.release("2.0.0");
    fleet.succeed("abcde");
    fleet.release("1.0.0");
    assert!(returns(&mut fleet, "a").is_empty() && fleet.rejected().is_empty());
    let installed = fleet.member("a").installed.clone();
    fleet.report("a", |reported| {
        (reported.installed, reported.fault) =
            (installed.clone(), Some("edit the annotation".into()))
    });
    fleet.pass(5);
    assert!(fleet.rollout.wait.unwrap().to_string().contains("correct `version`"));
}

#[test]
fn an_upgrade_that_lands_after_it_was_called_off_is_taken_back() {
    let mut fleet = Fleet::running(canary());
    fleet.release("2.0.0");
    fleet.release("1.0.0");
    fleet.report("e", |reported| {
        reported.installed.bundles.insert("app".into(), "app.v2.0.0".into());
        reported.installed.version = Some(Version::new(2, 0, 0));
    });
    assert_eq!(returns(&mut fleet, "e"), ["app.v1.0.0"]);
}

#[test]
fn the_release_after_an_abort_takes_back_a_dependency_that_has_no_fix() {
    for (db, expected) in [(2, vec!["db.v1.0.0"]), (3, vec![])] {
        let mut fleet = Fleet::running(canary());
        fleet.publish(3, 2);
        fleet.report("e", |reported| (with_db_2(reported), reported.ready = false).0);
        fleet.act(Action::Abort);
        fleet.content = (3, db);
        fleet.release("2.0.0");
        assert_eq!(returns(&mut fleet, "e"), expected);
    }
}

#[test]
fn a_release_that_only_widened_the_selector_is_not_passed_over() {
    let mut fleet = Fleet::new();
    for (version, selector, new) in
        [("1.0.0", "ring=canary", "e"), ("2.0.0", "ring=canary", "e"), ("2.0.0", "ring", "abcd")]
    {
        fleet.apply(json!({"version": version, "clusterSelector": selector}));
        fleet.succeed(new);
    }
    assert!(fleet.try_to(roll_back()).unwrap_err().0.contains("nothing to roll back"));
}

#[test]
fn accepting_a_failure_does_not_downgrade_to_a_version_that_never_ran() {
    let mut fleet = Fleet::new();
    fleet.release("3.0.0");
    fleet.succeed("abcde");
    fleet.release("2.0.0");
    let installed = fleet.member("a").installed.clone();
    fleet.report("abcde", |reported| {
        reported.installed = installed.clone();
        reported.fault = Some("a pin never downgrades".into());
    });
    fleet.pass(5);
    fleet.act(Action::Resume);
    assert_eq!(fleet.rollout.releases[1].outcome, Outcome::Completed);
    assert!(fleet.member("a").returns.is_empty());
}

#[test]
fn a_cluster_that_is_ahead_of_its_catalog_returns_to_content_that_has_its_bundle() {
    let mut fleet = Fleet::new();
    fleet.apply(json!({}));
    fleet.succeed("abcde");
    let Member { installed, assignment: ran, .. } = fleet.member("a").clone();
    fleet.publish(2, 1);
    fleet.report("abcde", |reported| reported.installed = installed.clone());
    fleet.apply(json!({"config": {"env": [{"name": "MODE", "value": "new"}]}}));
    fleet.act(roll_back());
    assert_eq!(fleet.member("a").assignment, ran);
}

#[test]
fn a_cluster_that_lands_below_where_it_was_to_return_upgrades_instead() {
    let mut fleet = Fleet::running(json!({}));
    let oldest = fleet.member("a").installed.clone();
    fleet.release("3.0.0");
    fleet.succeed("abcde");
    fleet.act(roll_back());
    fleet.release("2.0.0");
    assert_eq!(fleet.member("a").returns["app"], "app.v2.0.0");
    fleet.report("a", |reported| reported.installed = oldest.clone());
    assert!(!fleet.member("a").returns.contains_key("app"));
}

#[test]
fn a_version_that_reached_no_cluster_is_not_rejected_by_going_back() {
    let mut fleet = Fleet::running(json!({}));
    fleet.act(Action::Pause);
    fleet.release("2.0.0");
    fleet.release("1.0.0");
    assert_eq!(fleet.rejected(), [""; 0]);
}

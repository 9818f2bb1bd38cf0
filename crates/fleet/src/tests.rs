use jiff::{SignedDuration, Timestamp};
use olmfleet_catalog::{Digest, fixture};
use serde_json::{Value, json};

use crate::*;

fn object(spec: Value) -> Result<Object, Invalid> {
    let mut all = json!({"namespace": "shop", "catalog": "main", "package": "app"});
    all.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    Object::parse(&json!({
        "apiVersion": API_VERSION, "kind": "FleetSubscription", "metadata": {"name": "app"}, "spec": all,
    }))
}

fn spec(spec: Value) -> SubscriptionSpec {
    let Spec::Subscription(spec) = object(spec).unwrap().spec else { unreachable!() };
    *spec
}

/// Clusters `a` to `e`, of which `e` is labelled as the canary.
struct Fleet {
    rollout: Rollout,
    clusters: Vec<Cluster>,
    now: Timestamp,
    policy: Value,
    epoch: u64,
}

impl Fleet {
    fn running(policy: Value) -> Self {
        let cluster = |name: &str| Cluster {
            name: name.into(),
            labels: [("ring".into(), if name == "e" { "canary" } else { "main" }.into())].into(),
            connected: true,
            ..Cluster::default()
        };
        let clusters = ["a", "b", "c", "d", "e"].map(cluster).into();
        // A Friday.
        let now = "2026-01-02T12:00:00Z".parse().unwrap();
        let mut fleet =
            Self { rollout: Rollout::default(), clusters, now, policy: json!({}), epoch: 0 };
        fleet.release("1.0.0");
        fleet.succeed("abcde");
        assert_eq!(fleet.rollout.phase, Phase::Complete);
        Self { policy, ..fleet }
    }

    fn follow(&mut self, fields: Value, edition: &str) {
        let bundle = |(new, old)| fixture::bundle("app", new).replaces(old);
        let catalog = fixture::catalog(
            [("1.0.0", "0.1.0"), ("2.0.0", "1.0.0"), ("3.0.0", "2.0.0")].map(bundle),
        );
        let content = Ok((Digest::of(edition), &catalog));
        self.rollout.follow_in(self.epoch, &spec(fields), content, &mut self.clusters);
        self.wait(0);
    }

    fn release(&mut self, version: &str) {
        self.follow(json!({"version": version, "rollout": self.policy}), "first");
    }

    fn wait(&mut self, minutes: i64) {
        self.now += SignedDuration::from_mins(minutes);
        self.rollout.advance(&mut self.clusters, self.now);
        // The state must survive a restart.
        self.rollout = serde_json::from_value(json!(self.rollout)).unwrap();
    }

    fn report(&mut self, names: &str, fault: Option<&str>) {
        for cluster in self.clusters.iter_mut().filter(|it| names.contains(&it.name)) {
            let member = cluster.member.as_ref().unwrap();
            let (revision, installed) = (member.revision(), Some(member.assignment.target.clone()));
            let (ready, fault) = (fault.is_none(), fault.map(str::to_owned));
            cluster.seen = Seen { revision, installed, ready, fault, ..Seen::default() };
        }
        self.wait(0);
    }

    fn succeed(&mut self, names: &str) {
        self.report(names, None);
    }

    fn act(&mut self, action: Action) {
        self.rollout.act(&action, &mut self.clusters, self.now).unwrap();
        self.wait(0);
    }

    /// The clusters whose assignments are sent.
    fn sent(&self) -> String {
        let is_sent =
            |cluster: &&Cluster| cluster.member.iter().any(|told| told.epoch == self.epoch);
        self.clusters.iter().filter(is_sent).map(|cluster| cluster.name.as_str()).collect()
    }

    /// The major version that each cluster is told to run.
    fn told(&self) -> String {
        let major = |it: &Member| it.assignment.target.as_str().chars().nth(5).unwrap();
        self.clusters.iter().map(|it| it.member.as_ref().map_or('-', major)).collect()
    }
}

fn canary() -> Value {
    json!({"waves": [{"clusterSelector": "ring=canary"}]})
}

#[test]
fn waves_go_in_order_within_the_limit_and_soak() {
    let waves = json!([{"clusterSelector": "ring=canary"}, {"percent": 50}]);
    let mut fleet = Fleet::running(json!({"waves": waves, "maxConcurrent": 2, "soak": "5m"}));
    fleet.release("2.0.0");
    assert_eq!(fleet.told(), "11112");
    fleet.succeed("e");
    fleet.wait(4);
    assert_eq!(fleet.told(), "11112");
    fleet.wait(1);
    assert_eq!(fleet.told(), "22112");
    fleet.succeed("b");
    assert_eq!(fleet.told(), "22212");
    fleet.succeed("ac");
    fleet.wait(5);
    fleet.succeed("d");
    assert_eq!((fleet.told().as_str(), fleet.rollout.phase), ("22222", Phase::Complete));
}

#[test]
fn a_failure_halts_and_a_rollback_and_a_fix_follow() {
    let mut fleet = Fleet::running(canary());
    fleet.release("2.0.0");
    fleet.report("e", Some("it crashes"));
    assert_eq!((fleet.told().as_str(), fleet.rollout.phase), ("11112", Phase::Halted));
    assert!(fleet.rollout.message.ends_with("e: it crashes"));
    fleet.act(Action::RollBack(<_>::default()));
    assert_eq!(fleet.told(), "11111");
    assert!(fleet.clusters[4].member.as_ref().unwrap().assignment.rolls_back);
    fleet.succeed("e");

    fleet.follow(json!({"version": "2.0.0", "rollout": canary()}), "another catalog");
    assert_eq!(fleet.rollout.phase, Phase::RolledBack);
    fleet.release("3.0.0");
    assert!(fleet.clusters[4].member.as_ref().unwrap().assignment.pass_over.contains("app.v2.0.0"));
    fleet.succeed("e");
    assert_eq!(fleet.told(), "33333");
}

#[test]
fn a_rollback_undoes_the_last_change_and_nothing_else() {
    let mut fleet = Fleet::running(json!({}));
    fleet.release("2.0.0");
    fleet.succeed("abcde");
    let overrides = json!([{"clusterSelector": "ring=canary", "version": "3.0.0"}]);
    for catalog in ["first", "one in which another package changed"] {
        fleet.follow(json!({"version": "2.0.0", "overrides": overrides}), catalog);
        fleet.succeed("abcde");
    }
    fleet.act(Action::RollBack(<_>::default()));
    assert_eq!(fleet.told(), "22222");
}

#[test]
fn a_rollback_reaches_the_clusters_of_an_unfinished_earlier_release() {
    let mut fleet = Fleet::running(json!({"waves": canary()["waves"], "maxConcurrent": 2}));
    fleet.release("2.0.0");
    fleet.succeed("e");
    fleet.report("ab", Some("it crashes"));
    fleet.release("1.0.0");
    fleet.report("e", Some("its pin is below the installed version"));
    assert_eq!((fleet.told().as_str(), fleet.rollout.phase), ("22111", Phase::Halted));
    fleet.act(Action::RollBack(<_>::default()));
    assert_eq!(fleet.told(), "11111");
}

#[test]
fn a_successor_of_a_deleted_object_starts_at_the_first_wave() {
    let mut fleet = Fleet::running(canary());
    fleet.release("2.0.0");
    fleet.report("e", Some("it crashes"));
    fleet.rollout.dissolve(&mut fleet.clusters, fleet.now);
    fleet.succeed("bcde");
    assert_eq!(fleet.told(), "1----");
    fleet.release("2.0.0");
    assert_eq!((fleet.told().as_str(), fleet.rollout.phase), ("1---2", Phase::Progressing));
}

#[test]
fn uninstalling_keeps_to_the_limits_and_yields_to_a_later_keep() {
    let mut fleet = Fleet::running(json!({}));
    let narrowed = |policy, version| {
        json!({"clusterSelector": "typo", "deletionPolicy": policy, "version": version,
            "rollout": {"maxConcurrent": 2}})
    };
    let leaving = |fleet: &Fleet, policy| {
        let members = fleet.clusters.iter().flat_map(|it| &it.member);
        members.filter(|it| it.leaving == Some(policy)).count()
    };
    fleet.follow(narrowed("Uninstall", "1.0.0"), "first");
    assert_eq!(leaving(&fleet, DeletionPolicy::Uninstall), 2);
    fleet.follow(narrowed("Keep", "9.0.0"), "first");
    assert_eq!(leaving(&fleet, DeletionPolicy::Keep), 5);
}

#[test]
fn a_canary_that_fails_halts_even_within_the_budget() {
    let mut fleet = Fleet::running(json!({"waves": [{"count": 1}], "maxFailures": 1}));
    fleet.release("2.0.0");
    fleet.report("a", Some("it crashes"));
    assert_eq!((fleet.told().as_str(), fleet.rollout.phase), ("21111", Phase::Halted));
    fleet.act(Action::Resume);
    assert_eq!(fleet.told(), "22222");
}

#[test]
fn a_canary_that_goes_offline_does_not_soak() {
    let mut fleet = Fleet::running(json!({"waves": canary()["waves"], "soak": "5m"}));
    fleet.release("2.0.0");
    fleet.succeed("e");
    fleet.clusters[4].connected = false;
    fleet.wait(6);
    assert_eq!(fleet.told(), "11112");
}

#[test]
fn an_outage_of_the_resolver_fails_no_cluster() {
    let mut fleet = Fleet::running(canary());
    fleet.release("2.0.0");
    fleet.now += SignedDuration::from_hours(1);
    fleet.rollout.allow_for_absence(&mut fleet.clusters, fleet.now);
    fleet.wait(1);
    assert_eq!(fleet.rollout.phase, Phase::Progressing);
    fleet.wait(1);
    assert_eq!(fleet.rollout.phase, Phase::Halted);
}

#[test]
fn a_late_failure_gives_no_cluster_an_older_release() {
    let mut fleet = Fleet::running(json!({}));
    fleet.release("2.0.0");
    fleet.succeed("abcde");
    let join = |fleet: &mut Fleet, name: &str| {
        fleet.clusters.push(Cluster { name: name.into(), connected: true, ..Cluster::default() });
        fleet.wait(0);
    };
    join(&mut fleet, "f");
    fleet.report("f", Some("a local Subscription is in the way"));
    join(&mut fleet, "g");
    assert_eq!((fleet.told().as_str(), fleet.rollout.phase), ("222222-", Phase::Halted));
}

#[test]
fn the_deadline_and_a_relapse_count_against_the_budget() {
    let mut fleet =
        Fleet::running(json!({"maxConcurrent": 2, "maxFailures": 1, "progressDeadline": "3m"}));
    fleet.release("2.0.0");
    fleet.succeed("a");
    fleet.wait(2);
    fleet.succeed("c");
    fleet.wait(1);
    assert_eq!((fleet.told().as_str(), fleet.rollout.phase), ("22222", Phase::Progressing));
    fleet.clusters[0].seen.ready = false;
    fleet.wait(0);
    assert_eq!(fleet.rollout.phase, Phase::Halted);
    fleet.act(Action::Resume);
    fleet.succeed("de");
    assert_eq!(fleet.rollout.phase, Phase::Complete);
}

#[test]
fn pause_and_abort_admit_nobody() {
    let mut fleet = Fleet::running(json!({"maxConcurrent": 1}));
    fleet.release("2.0.0");
    fleet.act(Action::Pause);
    fleet.succeed("a");
    assert_eq!(fleet.told(), "21111");
    fleet.act(Action::Resume);
    fleet.act(Action::Abort);
    fleet.succeed("b");
    assert_eq!(fleet.told(), "22111");
    assert!(fleet.rollout.act(&Action::Resume, &mut fleet.clusters, fleet.now).is_err());
}

#[test]
fn one_digest_holds_until_the_rollout_is_complete() {
    let mut fleet = Fleet::running(canary());
    let digest =
        |fleet: &Fleet| fleet.clusters[0].member.as_ref().unwrap().assignment.catalog_digest;
    fleet.follow(json!({"rollout": canary()}), "second");
    fleet.follow(json!({"rollout": canary()}), "third");
    fleet.succeed("e");
    assert_eq!(digest(&fleet), Digest::of("second"));
    fleet.succeed("abcd");
    fleet.follow(json!({"rollout": canary()}), "third");
    fleet.succeed("e");
    assert_eq!(digest(&fleet), Digest::of("third"));
}

#[test]
fn offline_clusters_are_skipped_or_awaited_but_never_the_whole_canary() {
    for (offline, phase) in [("Skip", Phase::Complete), ("Wait", Phase::Progressing)] {
        let mut fleet = Fleet::running(json!({"waves": canary()["waves"], "offline": offline}));
        (fleet.clusters[0].connected, fleet.clusters[4].connected) = (false, false);
        fleet.release("2.0.0");
        assert_eq!(fleet.told(), "11111");
        fleet.clusters[4].connected = true;
        fleet.wait(0);
        fleet.succeed("e");
        fleet.succeed("bcd");
        assert_eq!((fleet.told().as_str(), fleet.rollout.phase), ("12222", phase));
        fleet.clusters[0].connected = true;
        fleet.wait(0);
        assert_eq!(fleet.told(), "22222");
    }
}

#[test]
fn a_window_runs_past_midnight_in_its_own_time_zone() {
    let window =
        json!({"days": ["Fri"], "start": "23:00", "end": "02:00", "timeZone": "Asia/Tokyo"});
    let mut fleet =
        Fleet::running(json!({"windows": [window], "maxConcurrent": 1, "progressDeadline": "9h"}));
    fleet.release("2.0.0");
    fleet.wait(119);
    assert_eq!(fleet.told(), "11111");
    assert!(fleet.rollout.message.contains("maintenance window"));
    fleet.wait(1);
    fleet.wait(179);
    fleet.succeed("a");
    fleet.wait(1);
    fleet.succeed("b");
    assert_eq!(fleet.told(), "22111");
}

#[test]
fn a_new_cluster_gets_the_last_good_release_until_its_wave_comes() {
    let mut fleet = Fleet::running(canary());
    fleet.release("2.0.0");
    fleet.clusters.push(Cluster { name: "f".into(), connected: true, ..Cluster::default() });
    fleet.wait(0);
    assert_eq!(fleet.told(), "111121");
}

#[test]
fn clusters_follow_their_labels_and_leave_only_once_they_have_heard() {
    let mut fleet = Fleet::running(json!({}));
    let overrides = json!([{"clusterSelector": "ring=canary", "version": "3.0.0"}]);
    fleet.follow(
        json!({"version": "2.0.0", "clusterSelector": "ring", "overrides": overrides}),
        "first",
    );
    fleet.succeed("abcde");
    fleet.clusters[0].labels.insert("ring".into(), "canary".into());
    fleet.clusters[1].labels.clear();
    fleet.wait(0);
    assert_eq!(fleet.told(), "32223");
    assert_eq!(fleet.clusters[1].member.as_ref().unwrap().leaving, Some(DeletionPolicy::Keep));
    fleet.succeed("b");
    assert_eq!(fleet.told(), "3-223");
}

#[test]
fn a_version_that_the_catalog_lacks_changes_nothing() {
    let mut fleet = Fleet::running(json!({}));
    fleet.release("9.0.0");
    assert_eq!(fleet.told(), "11111");
    assert_eq!(
        fleet.rollout.obstacle,
        "catalog main has no version 9.0.0 in channel stable of app"
    );
}

#[test]
fn mistakes_are_named_with_their_field() {
    let window = json!({"start": "01:00", "end": "02:00", "timeZone": "Mars/Olympus"});
    for (fields, fragment) in [
        (json!({"verison": "1"}), "unknown field `verison`"),
        (json!({"rollout": {"waves": [{"size": 1}]}}), "spec.rollout.waves[0].size"),
        (json!({"rollout": {"waves": [{"percent": 101}]}}), "from 1 to 100"),
        (json!({"rollout": {"soak": "soon"}}), "spec.rollout.soak"),
        (json!({"rollout": {"windows": [window]}}), "no time zone"),
        (json!({"version": "newest"}), "version:"),
        (json!({"config": {"enviroment": []}}), "unknown field `enviroment`"),
        (json!({"clusterSelector": "a=b=c"}), "spec.clusterSelector"),
        (json!({"config": {"nodeSelector": {"gpu": true}}}), "config.nodeSelector.gpu"),
        (json!({"namespace": "a.b"}), "may not have a dot"),
        (json!({"namespace": "Shop"}), "not a valid namespace"),
        (json!({"package": "a!=b"}), "not a valid package name"),
        (json!({"operatorGroup": {"serviceAccountName": "a:b"}}), "not a valid ServiceAccount"),
    ] {
        let message = object(fields).unwrap_err().0;
        assert!(message.contains(fragment), "{message}");
    }
    let moved = object(json!({"namespace": "other"})).unwrap();
    assert!(moved.may_replace(&object(json!({})).unwrap().spec).is_err());
}

#[test]
fn consent_comes_and_goes_at_once_and_undoes_no_rollback() {
    let mut fleet = Fleet::running(json!({}));
    fleet.release("2.0.0");
    fleet.succeed("abcde");
    fleet.act(Action::RollBack(Default::default()));
    for consent in [Some("app.v1.0.0"), None] {
        fleet.follow(json!({"version": "2.0.0", "allowFieldLoss": consent}), "first");
        assert_eq!((fleet.told().as_str(), fleet.rollout.phase), ("11111", Phase::RolledBack));
        for member in fleet.clusters.iter().flat_map(|cluster| &cluster.member) {
            assert_eq!(member.allow_field_loss, consent.map(Into::into));
        }
    }
    for many in [json!("*"), json!("app.v1.0.0,app.v2.0.0"), json!(""), json!(true)] {
        assert!(object(json!({"allowFieldLoss": many})).is_err());
    }
}

fn with_a_canary() -> Fleet {
    Fleet::running(json!({"waves": [{"name": "canary", "count": 1}]}))
}

#[test]
fn after_a_restore_the_same_spec_goes_wave_by_wave_on_new_evidence() {
    let mut fleet = with_a_canary();
    fleet.release("2.0.0");
    fleet.succeed("a");
    fleet.succeed("bcde");
    fleet.epoch = 7;
    fleet.release("2.0.0");
    fleet.wait(1);
    assert_eq!((fleet.rollout.phase, &*fleet.sent()), (Phase::Progressing, "a"));
    fleet.succeed("a");
    fleet.succeed("bcde");
    assert_eq!((fleet.rollout.phase, &*fleet.sent()), (Phase::Complete, "abcde"));
    fleet.act(Action::RollBack(Default::default()));
    assert_eq!(fleet.told(), "11111");
}

#[test]
fn after_a_restore_a_release_under_way_gives_way_to_the_catalog_of_today() {
    let mut fleet = with_a_canary();
    fleet.release("2.0.0");
    fleet.epoch = 7;
    fleet.follow(json!({"version": "2.0.0", "rollout": fleet.policy}), "second");
    let release = fleet.rollout.release.as_ref().unwrap();
    assert_eq!((release.catalog_digest, &*fleet.sent()), (Digest::of("second"), "a"));
}

#[test]
fn after_a_restore_what_was_stopped_stays_stopped() {
    for (action, phase, told) in [
        (Action::Pause, Phase::Paused, "21111"),
        (Action::Abort, Phase::Aborted, "21111"),
        (Action::RollBack(Default::default()), Phase::RolledBack, "11111"),
    ] {
        let mut fleet = with_a_canary();
        fleet.release("2.0.0");
        fleet.act(action);
        fleet.epoch = 7;
        fleet.release("2.0.0");
        assert_eq!((fleet.rollout.phase, &*fleet.told(), &*fleet.sent()), (phase, told, "abcde"));
    }
}

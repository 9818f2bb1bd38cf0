//! What rollouts ask of the planner.

use olmfleet_catalog::fixture::{BundleFixture, bundle};
use olmfleet_model::{ConditionKind as Kind, *};

use super::world::{World, catalog, reason};
use crate::*;

const NS: &str = "shop";
const DB: &str = "db-stable-main-olm";

/// Versions 1 to `apps` of `app`, each of which needs that version of `db` or a later one, and 1 to
/// `dbs` of that. `web` needs `cache`, which needs `db`. `alone` needs nothing.
fn content(apps: u8, dbs: u8) -> Vec<BundleFixture> {
    let version = |major| format!("{major}.0.0");
    let nth = |package, major| bundle(package, &version(major)).replaces(&version(major - 1));
    let app = |major| nth("app", major).requires_package("db", &format!(">={major}.0.0"));
    let others = [
        nth("web", 1).requires_api("Cache"),
        nth("cache", 1).provides("Cache").requires_api("Db"),
        nth("alone", 1),
    ];
    let dbs = (1..=dbs).map(|major| nth("db", major).provides("Db"));
    (1..=apps).map(app).chain(dbs).chain(others).collect()
}

impl World {
    /// With fleet Subscriptions at the first version of everything. The latest content has three.
    fn holding(names: &[&str]) -> Self {
        let mut world = Self::new();
        world.catalogs = vec![catalog("main", content(3, 3))];
        world.group(NS, false);
        for name in names {
            world.subscribe(NS, name);
            world.annotate(name, annotations::FLEET_REVISION, "1");
            world.hold(name, content(1, 1));
        }
        world.settle();
        world
    }

    fn annotate(&mut self, name: &str, key: &str, value: &str) {
        let subscription = self.view(NS).subscriptions.get_mut(name).unwrap();
        subscription.annotations.insert(key.into(), value.into());
    }

    fn hold(&mut self, name: &str, bundles: Vec<BundleFixture>) -> &mut Hold {
        self.catalogs.retain(|known| known.hold.iter().all(|hold| hold.subscription != name));
        self.catalogs.push(catalog("main", bundles));
        let namespace = NS.into();
        let subscription = name.into();
        let hold = Hold { namespace, subscription, revision: Some("1".into()), ..Hold::default() };
        self.catalogs.last_mut().unwrap().hold.insert(hold)
    }

    /// The CSVs once nothing changes any more, as `app1 db2`.
    fn settled(&mut self) -> String {
        self.settle();
        let csvs = self.view(NS).csvs.keys();
        let short = csvs.map(|name| name.as_str().replace(".v", "").replace(".0.0", ""));
        Vec::from_iter(short).join(" ")
    }

    fn has_planned(&self, bundle: &str) -> bool {
        self.ordered.iter().flat_map(|(_, plan)| &plan.bundles).any(|one| one.name == bundle)
    }
}

#[test]
fn a_dependency_follows_the_most_conservative_of_those_that_need_it() {
    let mut world = World::holding(&["alone", "app", "web"]);
    assert_eq!(world.decide(NS).needed_by[DB], ["app", "web"]);
    world.hold("alone", content(1, 3));
    world.hold("app", content(1, 3));
    assert_eq!(world.settled(), "alone1 app1 cache1 db1 web1");
    world.hold("alone", content(1, 1));
    world.hold("web", content(1, 2));
    assert_eq!(world.settled(), "alone1 app1 cache1 db2 web1");
}

#[test]
fn a_dependency_of_local_subscriptions_alone_follows_the_latest() {
    let mut world = World::holding(&["alone", "app"]);
    world.subscribe(NS, "web");
    assert_eq!(world.settled(), "alone1 app1 cache1 db1 web1");
    world.view(NS).subscriptions.remove("app");
    assert_eq!(world.settled(), "alone1 app1 cache1 db3 web1");
    assert_eq!(world.decide(NS).needed_by[DB], ["web"]);
}

#[test]
fn an_unneeded_dependency_stays_until_something_needs_it_again() {
    let mut world = World::holding(&["app"]);
    let mut bundles = content(1, 3);
    bundles.push(bundle("app", "2.0.0").replaces("1.0.0"));
    world.hold("app", bundles.clone());
    assert_eq!(world.settled(), "app2 db1");
    bundles.push(bundle("app", "3.0.0").replaces("2.0.0").requires_package("db", "3.0.0"));
    world.hold("app", bundles);
    assert_eq!(world.settled(), "app3 db3");
}

#[test]
fn a_dependency_that_fails_or_is_lost_is_still_needed() {
    let mut world = World::holding(&["web"]);
    world.crashing.insert("db.v2.0.0".into());
    world.hold("web", content(1, 2));
    assert_eq!(world.settled(), "cache1 db1 db2 web1");
    assert_eq!(world.decide(NS).needed_by[DB], ["web"]);
    world.view(NS).csvs.clear();
    assert_eq!(world.decide(NS).needed_by[DB], ["web"]);
}

#[test]
fn rejected_bundles_are_not_run_and_not_waited_for() {
    let mut world = World::holding(&["app"]);
    world.crashing.insert("db.v2.0.0".into());
    world.hold("app", content(1, 2));
    assert_eq!(world.settled(), "app1 db1 db2");
    world.hold("app", content(3, 3)).rejected = ["app.v2.0.0".into(), "db.v2.0.0".into()].into();
    assert_eq!(world.settled(), "app3 db3");
    assert!(!world.has_planned("app.v2.0.0"));
    assert_eq!(world.view(NS).csvs["app.v3.0.0"].replaces, Some("app.v1.0.0".into()));

    world.hold("app", content(4, 4)).rejected = ["app.v4.0.0".into()].into();
    world.annotate("app", annotations::VERSION, "4.0.0");
    assert_eq!(world.settled(), "app3 db4");
    let status = world.status(NS, "app");
    assert_eq!(status.condition(Kind::UpgradeHeld).unwrap().reason, "BundleRejected");
    assert_eq!(status.condition(Kind::ResolutionFailed), None);
}

#[test]
fn nothing_is_planned_until_the_agent_has_written_the_assignment() {
    let mut world = World::holding(&["app"]);
    let before = world.decide(NS);
    world.hold("app", content(2, 2)).revision = Some("2".into());
    assert_eq!(world.decide(NS), before);

    world.view(NS).csvs.remove("db.v1.0.0");
    assert_eq!(world.settled(), "app1");
    assert_eq!(reason(&world.status(NS, DB)), Reason::AssignmentPending);
    world.view(NS).subscriptions.remove(DB);
    assert_eq!(world.settled(), "app1");
    assert_eq!(world.status(NS, "app").condition(Kind::ResolutionFailed), None);

    world.annotate("app", annotations::FLEET_REVISION, "2");
    assert_eq!(world.settled(), "app2 db2");
}

#[test]
fn a_plan_outlasts_the_wait_for_an_assignment_unless_it_is_rejected() {
    let mut world = World::holding(&["app"]);
    world.hold("app", content(1, 2));
    world.apply(NS, &world.decide(NS), usize::MAX);
    world.hold("app", content(1, 2)).revision = Some("2".into());
    assert_eq!(world.decide(NS).withdrawn_plans.len(), 0);
    let hold = world.hold("app", content(1, 2));
    hold.revision = Some("2".into());
    hold.rejected = ["db.v2.0.0".into()].into();
    assert_eq!(world.decide(NS).withdrawn_plans.len(), 1);
}

#[test]
fn a_local_subscription_in_the_way_is_held_only_without_a_revision() {
    let mut world = World::holding(&["app"]);
    world.view(NS).subscriptions.get_mut("app").unwrap().annotations.clear();
    world.hold("app", content(1, 1)).revision = None;
    assert_eq!(world.settled(), "app1 db1");
    world.hold("app", content(1, 1));
    assert_eq!(world.settled(), "app3 db3");
}

#[test]
fn a_dependency_goes_back_alone_or_with_its_parent() {
    for (apps, crashes) in [(1, false), (1, true), (2, false), (2, true)] {
        let mut world = World::holding(&["app"]);
        world.crashing.extend(crashes.then(|| "db.v2.0.0".into()));
        world.hold("app", content(apps, 2));
        assert!(world.settled().ends_with("db2"));
        world.view(NS).plans.clear();
        world.hold("app", content(apps, 2)).returns = [("db".into(), "db.v1.0.0".into())].into();
        world.annotate("app", annotations::ROLLBACK_TO, "app.v1.0.0");
        assert_eq!(world.settled(), "app1 db1");
        assert_eq!(reason(&world.status(NS, DB)), Reason::Succeeded);
    }
}

#[test]
fn a_subscription_that_a_withdrawn_plan_left_installs_nothing_until_it_is_needed() {
    let mut world = World::holding(&["alone"]);
    world.subscribe(NS, "db").starting_csv = Some("db.v1.0.0".into());
    let leftover = world.view(NS).subscriptions.remove("db").unwrap();
    world.view(NS).subscriptions.insert(DB.into(), leftover);
    assert_eq!(world.settled(), "alone1");
    let mut bundles = content(1, 2);
    bundles.push(bundle("alone", "2.0.0").replaces("1.0.0").requires_package("db", "2.0.0"));
    world.hold("alone", bundles);
    assert_eq!(world.settled(), "alone2 db2");
}

#[test]
fn a_bundle_to_return_to_that_the_held_content_lacks_comes_from_the_latest() {
    let mut world = World::holding(&["app"]);
    world.hold("app", content(1, 3));
    assert_eq!(world.settled(), "app1 db3");
    world.hold("app", content(1, 1)).returns = [("db".into(), "db.v2.0.0".into())].into();
    assert_eq!(world.settled(), "app1 db2");
}

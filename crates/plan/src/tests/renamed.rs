//! A Subscription whose package is changed.

use olmfleet_catalog::fixture::bundle;
use olmfleet_model::Reason;

use super::world::{World, catalog, reason};

const NS: &str = "shop";

/// `old` is installed. `new` continues it, and `unrelated` only has a range that covers it.
fn world() -> World {
    let mut world = World::new();
    let bundles = vec![
        bundle("old", "1.0.0").provides("Shop"),
        bundle("new", "2.0.0").skip_range("<2.0.0").provides("Shop"),
        bundle("unrelated", "2.0.0").skip_range("<2.0.0").provides("Other"),
    ];
    world.catalogs = vec![catalog("main", bundles)];
    world.group(NS, false);
    world.subscribe(NS, "old");
    world.settle();
    world
}

/// Returns the CSVs that there are in the end.
fn rename(world: &mut World, package: &str) -> Vec<String> {
    world.view(NS).subscriptions.get_mut("old").unwrap().package = package.into();
    world.settle();
    world.view(NS).csvs.keys().map(ToString::to_string).collect()
}

#[test]
fn it_upgrades_in_place_also_after_a_mistyped_name() {
    let mut world = world();
    assert_eq!(rename(&mut world, "nwe"), ["old.v1.0.0"]);
    assert_eq!(reason(&world.status(NS, "old")), Reason::ResolutionFailed);
    assert_eq!(rename(&mut world, "new"), ["new.v2.0.0"]);
    assert_eq!(reason(&world.status(NS, "old")), Reason::Succeeded);
}

#[test]
fn it_upgrades_in_place_before_the_status_says_installed() {
    let mut world = world();
    world.view(NS).subscriptions.get_mut("old").unwrap().installed_csv = None;
    assert_eq!(rename(&mut world, "new"), ["new.v2.0.0"]);
}

#[test]
fn an_unrelated_package_replaces_nothing() {
    assert_eq!(rename(&mut world(), "unrelated"), ["old.v1.0.0", "unrelated.v2.0.0"]);
}

#[test]
fn a_csv_that_another_subscription_wants_is_not_taken() {
    let mut world = world();
    let mut second = world.view(NS).subscriptions["old"].clone();
    second.uid = "second".into();
    world.view(NS).subscriptions.insert("second".into(), second);
    assert_eq!(rename(&mut world, "new"), ["old.v1.0.0"]);
}

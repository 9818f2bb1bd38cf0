//! One case for each rule of the planner.

use olmfleet_catalog::fixture::bundle;
use olmfleet_model::{ConditionKind as Kind, *};

use super::world::{MAIN, World, catalog, reason};
use crate::*;

const NS: &str = "shop";
const DB: &str = "db-stable-main-olm";

fn world() -> World {
    let mut world = World::new();
    world.group(NS, false);
    world
}

fn csvs(world: &mut World, namespace: &str) -> Vec<String> {
    world.view(namespace).csvs.keys().map(ToString::to_string).collect()
}

/// The bundles of each plan ever created, in order.
fn planned(world: &World) -> Vec<String> {
    let names = |plan: &NewPlan| {
        plan.bundles.iter().map(|bundle| bundle.name.as_str()).collect::<Vec<_>>().join(" ")
    };
    world.ordered.iter().map(|(_, plan)| names(plan)).collect()
}

fn message(world: &World, name: &str, kind: Kind) -> String {
    world.status(NS, name).condition(kind).unwrap().message.clone()
}

#[test]
fn a_chain_is_walked_one_plan_a_version() {
    let mut world = world();
    world.subscribe(NS, "solo").starting_csv = Some("solo.v1.0.0".into());
    world.settle();
    assert_eq!(planned(&world), ["solo.v1.0.0", "solo.v2.0.0", "solo.v3.0.0"]);
    assert_eq!(world.status(NS, "solo").state, Some(SubscriptionState::AtLatestKnown));
}

#[test]
fn a_deleted_csv_returns_at_its_version_with_no_new_approval() {
    let mut world = world();
    let subscription = world.subscribe(NS, "solo");
    subscription.manual = true;
    subscription.starting_csv = Some("solo.v1.0.0".into());
    for _ in 0..2 {
        world.settle();
        world.approve(NS);
    }
    world.settle();
    world.view(NS).csvs.clear();
    world.settle();
    assert_eq!(csvs(&mut world, NS), ["solo.v2.0.0"]);
    assert!(message(&world, "solo", Kind::InstallPlanPending).contains("waits for approval"));
}

#[test]
fn a_deleted_csv_that_the_catalog_dropped_gives_way_to_its_successor() {
    let mut world = world();
    world.subscribe(NS, "solo");
    world.settle();
    world.view(NS).csvs.clear();
    world.catalogs = vec![catalog("main", vec![bundle("solo", "4.0.0").replaces("3.0.0")])];
    world.settle();
    assert_eq!(csvs(&mut world, NS), ["solo.v4.0.0"]);
}

#[test]
fn a_removed_dependency_returns() {
    let mut world = world();
    world.subscribe(NS, "app");
    world.settle();
    world.view(NS).subscriptions.remove(DB).unwrap();
    world.view(NS).csvs.remove("db.v3.0.0").unwrap();
    world.settle();
    assert_eq!(planned(&world), ["app.v3.0.0 db.v3.0.0", "db.v3.0.0"]);
    assert_eq!(reason(&world.status(NS, DB)), Reason::Succeeded);
}

#[test]
fn a_new_subscription_relinks_by_the_recorded_package_alone() {
    let mut world = world();
    world.subscribe(NS, "solo");
    world.settle();
    world.subscribe(NS, "solo");
    assert_eq!(world.status(NS, "solo").installed_csv, Some("solo.v3.0.0".into()));
    assert!(world.decide(NS).plans.is_empty());

    world.view(NS).csvs.values_mut().for_each(|csv| csv.properties = <_>::default());
    assert!(message(&world, "solo", Kind::ResolutionFailed).contains("solo.v3.0.0 exists"));
    assert_eq!(world.status(NS, "solo").installed_csv, None);
}

#[test]
fn an_operator_for_all_namespaces_is_not_installed_twice_and_serves_as_a_dependency() {
    let mut world = world();
    world.group("operators", true);
    world.subscribe("operators", "db");
    world.settle();
    world.subscribe(NS, "app");
    world.settle();
    assert_eq!(csvs(&mut world, NS), ["app.v3.0.0"]);

    world.subscribe(NS, "db").installed_csv = Some("db.v3.0.0".into());
    assert_eq!(world.status(NS, "db").installed_csv, None);
    assert!(message(&world, "db", Kind::Ready).contains("in namespace operators"));
    world.cluster.namespaces.remove("operators");
    world.settle();
    assert_eq!(csvs(&mut world, NS), ["app.v3.0.0", "db.v3.0.0"]);
}

#[test]
fn one_manual_subscription_holds_the_namespace_unless_plans_are_separate() {
    let mut world = world();
    world.subscribe(NS, "solo").manual = true;
    world.subscribe(NS, "db");
    world.settle();
    assert_eq!(planned(&world), ["db.v3.0.0 solo.v3.0.0"]);
    assert_eq!(reason(&world.status(NS, "db")), Reason::RequiresApproval);

    world.group(NS, false).annotations.insert(annotations::SEPARATE_PLANS.into(), "true".into());
    world.settle();
    assert_eq!(csvs(&mut world, NS), ["db.v3.0.0"]);
    assert_eq!(reason(&world.status(NS, "solo")), Reason::RequiresApproval);
}

#[test]
fn a_refused_bundle_is_split_off_and_keeps_its_approval() {
    let mut world = world();
    world.refused.insert("solo.v3.0.0".into());
    world.subscribe(NS, "solo").manual = true;
    world.subscribe(NS, "db");
    world.settle();
    world.approve(NS);
    world.settle();
    assert_eq!(csvs(&mut world, NS), ["db.v3.0.0"]);
    assert!(message(&world, "solo", Kind::InstallPlanFailed).contains("solo.v3.0.0 is unsafe"));
    assert!(world.status(NS, "db").condition(Kind::InstallPlanFailed).is_none());
    world.refused.clear();
    world.settle();
    assert_eq!(reason(&world.status(NS, "solo")), Reason::Succeeded);
}

#[test]
fn a_failed_upgrade_is_left_behind_only_by_failing_forward() {
    let mut world = world();
    world.crashing.insert("solo.v2.0.0".into());
    world.subscribe(NS, "solo").starting_csv = Some("solo.v1.0.0".into());
    world.settle();
    assert_eq!(csvs(&mut world, NS), ["solo.v1.0.0", "solo.v2.0.0"]);
    assert!(message(&world, "solo", Kind::UpgradeHeld).contains("TechPreviewUnsafeFailForward"));
    world.group(NS, false).fail_forward = true;
    world.settle();
    assert_eq!(csvs(&mut world, NS), ["solo.v3.0.0"]);
}

#[test]
fn a_failed_upgrade_can_be_rolled_back_or_passed_over() {
    let cases = [
        (annotations::ROLLBACK_TO, "solo.v1.0.0", "solo.v1.0.0"),
        (annotations::PASS_OVER, "solo.v2.0.0", "solo.v3.0.0"),
    ];
    for (annotation, value, end) in cases {
        let mut world = world();
        world.crashing.insert("solo.v2.0.0".into());
        world.subscribe(NS, "solo").starting_csv = Some("solo.v1.0.0".into());
        world.settle();
        let subscription = world.view(NS).subscriptions.get_mut("solo").unwrap();
        subscription.annotations.insert(annotation.into(), value.into());
        world.settle();
        assert_eq!(csvs(&mut world, NS), [end]);
        assert_eq!(planned(&world), ["solo.v1.0.0", "solo.v2.0.0", end]);
        assert_eq!(reason(&world.status(NS, "solo")), Reason::Succeeded);
    }
}

#[test]
fn a_csv_that_is_on_its_way_out_is_no_conflict() {
    let cases = [
        (annotations::ROLLBACK_TO, "solo.v1.0.0", "solo.v3.0.0", "solo.v1.0.0"),
        (annotations::PASS_OVER, "solo.v2.0.0", "solo.v2.0.0", "solo.v3.0.0"),
    ];
    for (annotation, value, left, end) in cases {
        let mut world = world();
        world.crashing.extend(Some(value.into()).filter(|_| value == left));
        world.subscribe(NS, "solo").starting_csv = Some("solo.v1.0.0".into());
        world.settle();
        let old = world.view(NS).csvs[left].clone();
        let subscription = world.view(NS).subscriptions.get_mut("solo").unwrap();
        subscription.annotations.insert(annotation.into(), value.into());
        world.settle();
        for deleting in [false, true] {
            world.view(NS).csvs.insert(left.into(), CsvView { deleting, ..old.clone() });
            let status = world.status(NS, "solo");
            assert_eq!(
                (reason(&status), status.installed_csv),
                (Reason::Succeeded, Some(end.into()))
            );
        }
    }
}

fn roll_back(world: &mut World, bundle: &str) -> Vec<String> {
    let subscription = world.view(NS).subscriptions.get_mut("solo").unwrap();
    subscription.annotations.insert(annotations::ROLLBACK_TO.into(), bundle.into());
    world.settle();
    csvs(world, NS)
}

#[test]
fn a_finished_upgrade_can_be_rolled_back() {
    let mut world = world();
    world.subscribe(NS, "solo").starting_csv = Some("solo.v1.0.0".into());
    world.settle();
    assert_eq!(roll_back(&mut world, "solo.v1.0.0"), ["solo.v1.0.0"]);
    let status = world.status(NS, "solo");
    assert!(status.condition(Kind::UpgradeHeld).unwrap().message.contains("was rolled back"));
}

/// `solo` runs at 2.0.0, the head of `stable`, where it was first installed.
fn with_other_channels() -> World {
    let mut world = world();
    let other = |version, channel| bundle("solo", version).channels(&[channel]);
    let bundles = vec![bundle("solo", "2.0.0"), other("1.0.0", "old"), other("9.0.0", "next")];
    world.catalogs = vec![catalog("main", bundles)];
    world.subscribe(NS, "solo").channel = Some("stable".into());
    world.settle();
    world
}

#[test]
fn a_rollback_leads_to_no_bundle_that_never_ran() {
    let mut world = with_other_channels();
    for bundle in ["solo.v9.0.0", "solo.v1.0.0"] {
        assert_eq!(roll_back(&mut world, bundle), ["solo.v2.0.0"]);
        let refusal = message(&world, "solo", Kind::ResolutionFailed);
        assert!(refusal.contains(&format!("nothing shows that {bundle} has run here")));
    }
    world.view(NS).csvs.clear();
    assert!(roll_back(&mut world, "solo.v9.0.0").is_empty());
}

#[test]
fn the_fleet_may_go_further_back_than_the_cluster_remembers_but_not_forward() {
    let mut world = with_other_channels();
    let hold = Some(Hold { namespace: NS.into(), subscription: "solo".into(), ..Hold::default() });
    world.catalogs.push(KnownCatalog { hold, ..world.catalogs[0].clone() });
    assert_eq!(roll_back(&mut world, "solo.v9.0.0"), ["solo.v2.0.0"]);
    assert_eq!(roll_back(&mut world, "solo.v1.0.0"), ["solo.v1.0.0"]);
}

#[test]
fn held_content_serves_its_subscription_and_dependencies_alone() {
    let mut world = world();
    let older =
        vec![bundle("app", "1.0.0").requires_api("Db"), bundle("db", "1.0.0").provides("Db")];
    let hold = Some(Hold { namespace: NS.into(), subscription: "app".into(), ..Hold::default() });
    world.catalogs.push(KnownCatalog { hold, ..catalog("main", older) });
    world.subscribe(NS, "app");
    world.subscribe(NS, "solo");
    world.settle();
    assert_eq!(csvs(&mut world, NS), ["app.v1.0.0", "db.v1.0.0", "solo.v3.0.0"]);
    assert_eq!(world.view(NS).subscriptions[DB].catalog, MAIN.catalog);
}

#[test]
fn a_pin_approves_each_hop_and_stops_there() {
    let mut world = world();
    let subscription = world.subscribe(NS, "solo");
    subscription.manual = true;
    subscription.starting_csv = Some("solo.v1.0.0".into());
    subscription.annotations.insert(annotations::VERSION.into(), "2.0.0".into());
    world.settle();
    assert_eq!(planned(&world), ["solo.v1.0.0", "solo.v2.0.0"]);
    assert_eq!(world.status(NS, "solo").state, Some(SubscriptionState::AtLatestKnown));
    assert!(message(&world, "solo", Kind::UpgradeHeld).contains("3.0.0"));

    for pin in ["1.0.0", "not a range"] {
        let subscription = world.view(NS).subscriptions.get_mut("solo").unwrap();
        subscription.annotations.insert(annotations::VERSION.into(), pin.into());
        world.settle();
        assert_eq!(csvs(&mut world, NS), ["solo.v2.0.0"]);
        assert!(message(&world, "solo", Kind::ResolutionFailed).contains(pin));
    }
}

#[test]
fn a_dead_catalog_keeps_serving_dependencies_and_says_how_old_it_is() {
    let mut world = world();
    world.catalogs.push(catalog("other", vec![bundle("db", "9.0.0").provides("Db")]));
    let state = &mut world.catalogs[0].state;
    state.loaded_at = Some("2026-01-02T03:04:05Z".parse().unwrap());
    state.failure = Some(CatalogFailure { message: "refused".into(), ..<_>::default() });
    world.subscribe(NS, "app");
    world.settle();
    assert_eq!(csvs(&mut world, NS), ["app.v3.0.0", "db.v3.0.0"]);
    assert!(message(&world, "app", Kind::CatalogSourcesUnhealthy).contains("2026-01-02T03:04:05Z"));
}

#[test]
fn a_dependency_waits_for_a_better_catalog_whose_content_is_lost() {
    let mut world = world();
    world.catalogs.push(catalog("apps", vec![bundle("app", "1.0.0").requires_api("Db")]));
    world.catalogs.push(catalog("better", vec![bundle("db", "9.0.0").provides("Db")]));
    world.subscribe(NS, "app").catalog = world.catalogs[1].catalog.clone();
    let better = &mut world.catalogs[2];
    better.state.loaded_at = Some(<_>::default());
    better.state.failure = Some(CatalogFailure::default());
    better.priority = 1;
    better.index = None;
    better.state.index = None;
    assert_eq!(reason(&world.status(NS, "app")), Reason::CatalogUnhealthy);
    world.catalogs[2].priority = -1;
    assert_eq!(reason(&world.status(NS, "app")), Reason::Installing);
}

#[test]
fn a_csv_that_its_group_refuses_keeps_nobody_else_from_installing() {
    let mut world = world();
    world.group("global", true);
    world.subscribe("global", "solo");
    world.settle();
    world.subscribe(NS, "solo");
    assert_eq!(reason(&world.status(NS, "solo")), Reason::InstalledElsewhere);
    for csv in world.view("global").csvs.values_mut() {
        csv.reason = Some(CsvReason::UnsupportedOperatorGroup);
    }
    assert_eq!(reason(&world.status(NS, "solo")), Reason::Installing);
}

#[test]
fn a_catalog_that_is_loaded_again_changes_no_status_and_no_plan() {
    let mut world = world();
    world.subscribe(NS, "db");
    world.settle();
    world.subscribe(NS, "solo").manual = true;
    world.settle();
    let before = world.decide(NS);
    world.catalogs[0].index = None;
    assert_eq!(world.decide(NS), before);
}

#[test]
fn a_failed_plan_stays_while_its_catalog_is_replaced() {
    let mut world = world();
    world.subscribe(NS, "solo");
    world.refused.extend(world.status(NS, "solo").current_csv);
    world.settle();
    let before = world.status(NS, "solo");
    assert_eq!(reason(&before), Reason::InstallPlanFailed);
    world.catalogs.clear();
    world.settle();
    let after = world.status(NS, "solo");
    assert_eq!(reason(&after), Reason::CatalogMissing);
    assert_eq!((after.plan, after.current_csv), (before.plan, before.current_csv));
}

#[test]
fn global_catalogs_can_be_hidden() {
    let mut world = world();
    world.group(NS, false).annotations.insert(annotations::EXCLUDE_GLOBAL.into(), "true".into());
    world.subscribe(NS, "solo");
    assert_eq!(reason(&world.status(NS, "solo")), Reason::CatalogMissing);
    let missing = format!("targeted catalogsource {} missing", MAIN.catalog);
    assert!(message(&world, "solo", Kind::CatalogSourcesUnhealthy).starts_with(&missing));
}

#[test]
fn retention_keeps_five_plans_and_those_referred_to() {
    let mut world = world();
    world.subscribe(NS, "db");
    world.settle();
    world.subscribe(NS, "solo");
    for _ in 0..8 {
        world.settle();
        world.view(NS).csvs.remove("solo.v3.0.0");
    }
    let mut generations: Vec<_> =
        world.view(NS).plans.values().map(|plan| plan.generation).collect();
    generations.sort();
    assert_eq!(generations, [1, 6, 7, 8, 9]);
}

#[test]
fn a_plan_left_by_olm_waits_as_it_is_and_its_approval_counts() {
    let mut world = world();
    world.subscribe(NS, "solo").manual = true;
    let bundles = [("solo.v3.0.0".into(), String::new())].into();
    let phase = Some(InstallPlanPhase::RequiresApproval);
    world
        .view(NS)
        .plans
        .insert("install-olm".into(), PlanView { bundles, phase, ..<_>::default() });
    world.settle();
    assert_eq!(world.status(NS, "solo").plan.unwrap().name, "install-olm");
    assert!(world.ordered.is_empty());
    world.approve(NS);
    world.settle();
    assert_eq!(reason(&world.status(NS, "solo")), Reason::Succeeded);
}

#[test]
fn an_approved_plan_of_olms_gets_its_bundles_and_keeps_its_name() {
    let mut world = world();
    world.subscribe(NS, "app").manual = true;
    let bundles = ["app.v3.0.0", "db.v3.0.0"].map(|name| (name.into(), String::new())).into();
    let phase = Some(InstallPlanPhase::RequiresApproval);
    let olms = PlanView { bundles, phase, adoptable: true, ..<_>::default() };
    world.view(NS).plans.insert("install-olm".into(), olms);
    assert_eq!(world.decide(NS).plans, []);
    world.approve(NS);
    let Decision { plans, withdrawn_plans, .. } = world.decide(NS);
    let ordered = plans.iter().map(|plan| (plan.name.as_str(), plan.bundles.len()));
    assert_eq!(Vec::from_iter(ordered), [("install-olm", 2)]);
    assert_eq!(withdrawn_plans, []);
}

#[test]
fn a_generated_subscription_has_a_valid_name_whatever_the_channel() {
    let mut world = world();
    let db = bundle("db", "1.0.0").provides("Db").channels(&["Stable/v1.+"]);
    world.catalogs = vec![catalog("main", vec![bundle("app", "1.0.0").requires_api("Db"), db])];
    world.subscribe(NS, "app");
    world.settle();
    assert!(world.view(NS).subscriptions.contains_key("db-stable-v1.main-olm"));
}

#[test]
fn the_manual_lists_every_condition_and_reason() {
    let manual = include_str!("../../../../docs/troubleshooting.md");
    let kinds = Kind::ALL.iter().map(|kind| kind.as_str());
    for word in kinds.chain(Reason::ALL.iter().map(|reason| reason.as_str())) {
        assert!(manual.contains(&format!("`{word}`")), "{word}");
    }
}

#[test]
fn many_subscriptions_get_several_plans_that_each_fit_an_object() {
    let mut world = world();
    let packages = Vec::from_iter((0..45).map(|i| format!("operator-{i:02}")));
    world.catalogs =
        vec![catalog("main", packages.iter().map(|name| bundle(name, "1.0.0")).collect())];
    for package in &packages {
        world.subscribe(NS, package).manual = true;
    }
    world.settle();
    let sizes = Vec::from_iter(world.ordered.iter().map(|(_, plan)| plan.bundles.len()));
    assert_eq!(sizes, [20, 20, 5]);
    world.approve(NS);
    world.settle();
    assert_eq!((csvs(&mut world, NS).len(), world.ordered.len()), (45, 3));
}

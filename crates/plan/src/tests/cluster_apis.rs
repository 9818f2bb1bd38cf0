//! Required APIs that only the cluster can serve.

use olmfleet_catalog::fixture::{bundle, gvk};
use olmfleet_model::{ConditionKind as Kind, *};

use super::world::{World, catalog, reason};
use crate::KnownCatalog;

const NS: &str = "shop";

fn world(package: &str) -> World {
    let mut world = World::new();
    world.group(NS, false);
    world.subscribe(NS, package);
    world.view(NS).cluster_apis.can_ask = true;
    world
}

/// Answers as an agent would, until nothing more is asked.
fn answer(world: &mut World, kinds: &[&str]) {
    let is_served = |api: &Gvk| kinds.contains(&&*api.kind);
    for _ in 0..5 {
        let (served, missing) = world.decide(NS).cluster_apis.into_iter().partition(is_served);
        world.view(NS).cluster_apis = ClusterApis { served, missing, can_ask: true };
    }
}

#[test]
fn an_api_is_met_only_while_the_cluster_serves_it() {
    let mut world = world("orphan");
    assert_eq!(world.decide(NS).cluster_apis, [gvk("Nothing")].into());
    assert_eq!(reason(&world.status(NS, "orphan")), Reason::CheckingApis);
    answer(&mut world, &["Nothing"]);
    world.settle();
    assert_eq!(reason(&world.status(NS, "orphan")), Reason::Succeeded);
    assert!(world.status(NS, "orphan").condition(Kind::ResolutionFailed).is_none());
    answer(&mut world, &[]);
    assert!(world.status(NS, "orphan").condition(Kind::ResolutionFailed).is_some());
}

#[test]
fn an_api_that_a_bundle_provides_is_neither_asked_about_nor_taken_from_the_cluster() {
    let mut world = world("app");
    world.view(NS).cluster_apis.served.insert(gvk("Db"));
    let decision = world.decide(NS);
    assert!(decision.cluster_apis.is_empty());
    assert_eq!(decision.plans[0].bundles.len(), 2);
}

#[test]
fn no_older_version_is_planned_before_the_answer() {
    let mut world = world("app");
    let newer = bundle("app", "2.0.0").replaces("1.0.0").requires_api("Gateway");
    world.catalogs = vec![catalog("main", vec![bundle("app", "1.0.0"), newer])];
    assert_eq!(world.decide(NS).plans, []);
    for (served, planned) in [(&["Gateway"][..], "app.v2.0.0"), (&[], "app.v1.0.0")] {
        answer(&mut world, served);
        assert_eq!(world.decide(NS).plans[0].bundles[0].name, planned);
    }
}

#[test]
fn a_waiting_plan_outlasts_an_agent_that_has_forgotten_its_answers() {
    let mut world = world("orphan");
    world.subscribe(NS, "orphan").manual = true;
    answer(&mut world, &["Nothing"]);
    world.settle();
    world.view(NS).cluster_apis.served.clear();
    assert_eq!((world.view(NS).plans.len(), world.decide(NS).withdrawn_plans), (1, vec![]));
}

#[test]
fn a_catalog_that_is_loading_may_hold_a_provider() {
    let mut world = world("orphan");
    let catalog = CatalogRef { namespace: NS.into(), name: "slow".into() };
    world.catalogs.push(KnownCatalog { catalog, ..KnownCatalog::default() });
    answer(&mut world, &["Nothing"]);
    assert_eq!(reason(&world.status(NS, "orphan")), Reason::CatalogLoading);
}

#[test]
fn an_agent_that_cannot_answer_is_not_waited_for() {
    let mut world = world("orphan");
    world.view(NS).cluster_apis.can_ask = false;
    assert_eq!(reason(&world.status(NS, "orphan")), Reason::ResolutionFailed);
}

//! What a rollout holds back, rejects and takes back: hops, dependencies and catalog content.

use super::*;

fn till(version: &str) -> Bundle {
    Bundle::new("till", version)
}

fn needy(version: &str) -> Bundle {
    bundle(version).needs(crd("till", &["v1"]))
}

/// Waits until the namespace has just these CSVs, and all have succeeded.
fn has(stage: &Stage, wanted: &[&str]) -> Result {
    until(&format!("the namespace has {wanted:?}"), || {
        let csvs = stage.api.list(CSV, NAME, "")?;
        let names: Vec<_> = csvs.iter().map(|csv| text(&csv["metadata"]["name"])).collect();
        anyhow::ensure!(names == wanted, "it has {names:?}");
        Ok(csvs.iter().all(is_succeeded).then_some(()))
    })
}

/// How many plans the resolver has made for a bundle.
fn plans_for(fleet: &Fleet, bundle: &str) -> Result<usize> {
    let history = fleet.run(&["history", "-o", "json"])?.json()?;
    let plans = items(&history).iter().flat_map(|decision| items(&decision["plans"]));
    let has_it = |plan: &&Value| items(&plan["bundles"]).iter().any(|one| one["name"] == bundle);
    let mut names: Vec<_> = plans.filter(has_it).map(|plan| text(&plan["name"])).collect();
    names.dedup();
    Ok(names.len())
}

#[test]
fn a_dependency_follows_its_own_rollout_and_is_rolled_back_alone() -> Result {
    let mut bundles = vec![needy("1.0.0"), till("1.0.0"), Bundle::new("alpha", "1.0.0")];
    let fleet = Fleet::start("needs", &["solo"], &bundles)?;
    let stage = Stage::at(&fleet.clusters[0], NAME);
    let neighbour = json!({
        "namespace": NAME, "catalog": "main", "package": "alpha", "rollout": {"stableFor": "0s"},
    });
    fleet.apply("FleetSubscription", "alpha", neighbour)?.ok()?;
    fleet.declare(json!({}))?;
    fleet.watch()?.ok()?;

    fleet.run(&["rollout", "pause", NAME])?.ok()?;
    let crashing = till("1.1.0").replaces("1.0.0").image("registry.example/crash:1");
    bundles.extend([crashing, Bundle::new("alpha", "1.1.0").replaces("1.0.0")]);
    fleet.publish(&bundles)?;
    has(&stage, &["alpha.v1.1.0", "shop.v1.0.0", "till.v1.0.0"])?;
    assert_eq!(plans_for(&fleet, "till.v1.1.0")?, 0);

    fleet.run(&["rollout", "resume", NAME])?.ok()?;
    fleet.waits_for("FAILED")?;
    fleet.run(&["rollback", NAME])?.ok()?;
    has(&stage, &["alpha.v1.1.0", "shop.v1.0.0", "till.v1.0.0"])?;

    bundles.push(till("1.2.0").replaces("1.1.0"));
    fleet.publish(&bundles)?;
    has(&stage, &["alpha.v1.1.0", "shop.v1.0.0", "till.v1.2.0"])?;
    assert_eq!(plans_for(&fleet, "till.v1.1.0")?, 1);
    Ok(())
}

#[test]
fn neither_an_excluded_hop_nor_a_local_catalog_moves_a_fleet_subscription() -> Result {
    let mut bundles =
        vec![bundle("1.0.0"), bundle("1.1.0").replaces("1.0.0"), bundle("1.2.0").replaces("1.1.0")];
    let fleet = Fleet::start("hidden", &["solo"], &bundles)?;
    fleet.declare(json!({"version": "1.0.0"}))?;
    fleet.watch()?.ok()?;
    fleet.declare(json!({"version": ">=1.0.0 !=1.1.0"}))?;
    let stage = Stage::at(&fleet.clusters[0], NAME);
    stage.wait(SUBSCRIPTION, NAME, "is held", |subscription| {
        items(&subscription["status"]["conditions"])
            .iter()
            .any(|one| one["reason"] == "VersionExcluded")
    })?;

    // A local Subscription beside it shows that the resolver has seen the local catalog.
    let local = [bundle("9.0.0").replaces("1.0.0"), Bundle::new("witness", "1.0.0")];
    let global = Stage::at(&fleet.clusters[0], "olm");
    global.offer_as("main", &local)?;
    stage.subscribe_to("witness", json!({"source": "main", "sourceNamespace": "olm"}))?;
    has(&stage, &["shop.v1.0.0", "witness.v1.0.0"])?;

    bundles.push(bundle("1.3.0").replaces("1.2.0").skips(&["1.0.0"]));
    fleet.publish(&bundles)?;
    has(&stage, &["shop.v1.3.0", "witness.v1.0.0"])?;
    assert_eq!([plans_for(&fleet, "shop.v1.1.0")?, plans_for(&fleet, "shop.v9.0.0")?], [0, 0]);
    Ok(())
}

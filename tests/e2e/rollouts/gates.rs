//! What a wave waits for, and what needs a person's word.

use jiff::{SignedDuration, Timestamp};

use super::*;

fn chain() -> [Bundle; 3] {
    [bundle("1.0.0"), bundle("1.1.0").replaces("1.0.0"), bundle("1.2.0").replaces("1.1.0")]
}

fn wave(name: &str, fields: Value) -> Value {
    merge(json!({"name": name, "clusterSelector": format!("name={name}")}), &fields)
}

#[test]
fn a_wave_waits_for_its_clusters_its_approval_and_its_window() -> Result {
    let mut fleet = Fleet::start("gates", &["east", "west"], &chain())?;
    fleet.declare(json!({"version": "1.0.0"}))?;
    fleet.watch()?.ok()?;
    let spec =
        |version: &str, waves: Value| json!({"version": version, "rollout": {"waves": waves}});

    let mistyped = spec("1.1.0", json!([wave("eats", json!({}))]));
    let preview = fleet.run(&["preview", "-f", &fleet.subscription(mistyped.clone())?])?;
    assert!(
        preview.stdout.contains("eats        BLOCKED") && preview.code == Some(3),
        "{preview:?}"
    );
    assert!(preview.stdout.contains("rest        east, west"), "{preview:?}");
    fleet.declare(mistyped)?;
    fleet.waits_for("EMPTY_WAVE")?;
    fleet.runs(&[&["1.0.0"], &["1.0.0"]])?;

    let hour = |hours| {
        (Timestamp::now() + SignedDuration::from_hours(hours)).strftime("%H:%M").to_string()
    };
    let window = |start, end| json!([{"start": hour(start), "end": hour(end), "timeZone": "UTC"}]);
    let gated = |windows| {
        json!([
            wave("east", json!({})),
            wave("west", json!({"approval": "Manual", "windows": windows}))
        ])
    };
    fleet.declare(spec("1.1.0", gated(window(2, 3))))?;
    fleet.waits_for("APPROVAL")?;
    assert!(
        fleet.run(&["rollout", "promote", NAME, "--wave", "east"])?.failed()?.contains("is west")
    );
    fleet.run(&["rollout", "promote", NAME])?.ok()?;
    let watch = ["rollout", "status", NAME, "--watch", "--resolver", &fleet.resolver.url()];
    let mut watch = Process::start(binary()?.command(&watch), &logs("gates")?.join("watch.log"))?;
    watch.wait_for_log("Progressing")?;
    fleet.resolver.restart()?;
    assert!(fleet.waits_for("WINDOW")?["waitEndTime"].is_string());
    fleet.runs(&[&["1.1.0"], &["1.0.0"]])?;
    fleet.declare(spec("1.1.0", gated(window(-1, 1))))?;
    assert!(watch.wait()?.success(), "{}", watch.log());
    fleet.runs(&[&["1.1.0"], &["1.1.0"]])
}

#[test]
fn a_cluster_that_is_away_holds_back_no_release_and_no_rollback() -> Result {
    let bundles = chain();
    let mut fleet = Fleet::start("away", &["east", "west"], &bundles[..1])?;
    let rollout = json!({"waves": [wave("east", json!({}))]});
    fleet.declare(json!({"rollout": rollout}))?;
    fleet.watch()?.ok()?;
    fleet.agents[1].kill();
    for (count, version) in [(2, "1.1.0"), (3, "1.2.0")] {
        fleet.publish(&bundles[..count])?;
        fleet.runs(&[&[version], &["1.0.0"]])?;
    }
    assert!(fleet.watch()?.stderr.contains("1 cluster is offline"));
    fleet.agents[1].restart()?;
    fleet.runs(&[&["1.2.0"], &["1.2.0"]])?;
    fleet.watch()?.ok()?;

    fleet.agents[1].kill();
    let plan = fleet.run(&["rollback", NAME, "--dry-run"])?.ok()?;
    assert!(
        plan.contains("-> shop.v1.1.0, on east") && plan.contains("-> shop.v1.0.0, on west"),
        "{plan}"
    );
    assert_eq!(fleet.status()?["phase"], "Complete");
    let rollback = fleet.run(&["rollback", NAME])?;
    assert!(
        rollback.code == Some(0) && rollback.stderr.contains("1 cluster is offline"),
        "{rollback:?}"
    );
    fleet.agents[1].restart()?;
    fleet.runs(&[&["1.1.0"], &["1.0.0"]])
}

#[test]
fn a_rejected_version_stays_out_until_a_person_asks_for_it() -> Result {
    let fleet = Fleet::start("rejected", &["solo"], &chain())?;
    for version in ["1.0.0", "1.1.0", "1.0.0"] {
        fleet.declare(json!({"version": version}))?;
        fleet.watch()?.ok()?;
        fleet.runs(&[&[version]])?;
    }
    let spec = json!({"version": "<1.2.0", "config": {"env": [{"name": "LOG", "value": "debug"}]}});
    fleet.declare(spec.clone())?;
    assert!(fleet.watch()?.failed()?.contains("shop.v1.1.0, which is rejected"));
    fleet.runs(&[&["1.0.0"]])?;
    assert!(
        fleet.clusters[0].api.get(DEPLOYMENT, NAME, NAME)?["spec"].to_string().contains("debug")
    );
    let diff = fleet.run(&["diff", "-f", &fleet.subscription(spec)?])?;
    assert!(diff.code == Some(1) && diff.stdout.contains("differs from the spec"), "{diff:?}");

    fleet.run(&["rollout", "retry", NAME])?.ok()?;
    fleet.watch()?.ok()?;
    fleet.runs(&[&["1.1.0"]])?;
    fleet.run(&["rollback", NAME, "--to-release", "3"])?.ok()?;
    fleet.runs(&[&["1.0.0"]])?;
    assert!(
        !fleet.clusters[0].api.get(DEPLOYMENT, NAME, NAME)?["spec"].to_string().contains("debug")
    );
    let history = fleet.run(&["rollout", "history", NAME])?.ok()?;
    assert!(
        history.contains("version: 1.1.0 -> 1.0.0")
            && history.matches("Rolled back by").count() == 2,
        "{history}"
    );
    Ok(())
}

#[test]
fn failures_within_the_budget_do_not_halt_and_a_halt_ends_with_its_cause() -> Result {
    let fleet = Fleet::start("budget", &["east", "west"], &chain())?;
    let local = Stage::on(&fleet.clusters[0], NAME)?;
    local.subscribe(json!({}))?;
    let spec = |budget| json!({"version": "1.0.0", "rollout": {"maxConcurrent": "50%", "maxFailures": budget}});
    fleet.declare(spec("49%"))?;
    assert!(fleet.watch()?.failed()?.contains("1 failed and maxFailures is 0"));
    assert_eq!(fleet.status()?["waves"][0]["waiting"], 1);
    fleet.declare(spec("50%"))?;
    fleet.runs(&[&[], &["1.0.0"]])?;
    until("it is complete", || Ok((fleet.status()?["phase"] == "Complete").then_some(())))?;

    fleet.declare(spec("0%"))?;
    fleet.waits_for("FAILED")?;
    local.delete(SUBSCRIPTION, NAME)?;
    until("it goes on by itself", || Ok((fleet.status()?["phase"] == "Complete").then_some(())))?;
    fleet.runs(&[&["1.0.0"], &["1.0.0"]])
}

#[test]
fn removal_needs_consent_and_goes_wave_by_wave() -> Result {
    let fleet = Fleet::start("removal", &["east", "west"], &chain()[..1])?;
    let spec = |selector: &str| json!({"clusterSelector": selector, "deletionPolicy": "Uninstall"});
    fleet.declare(spec("name"))?;
    fleet.watch()?.ok()?;
    let refusal = fleet.run(&["cluster", "label", "west", "name-"])?.failed()?;
    assert!(refusal.contains("1 operator would be uninstalled"), "{refusal}");
    let typo = fleet.subscription(spec("naem"))?;
    assert!(fleet.run(&["apply", "-f", &typo])?.failed()?.contains("from 2 clusters"));
    assert_eq!(fleet.run(&["preview", "-f", &typo])?.code, Some(3));
    fleet
        .run(&["apply", "--allow-uninstall", "-f", &fleet.subscription(spec("name=east"))?])?
        .ok()?;
    fleet.runs(&[&["1.0.0"], &[]])?;

    fleet.declare(spec("name"))?;
    fleet.watch()?.ok()?;
    let waves = json!([wave("east", json!({})), wave("west", json!({"approval": "Manual"}))]);
    fleet.declare(merge(spec("name"), &json!({"rollout": {"waves": waves}})))?;
    assert!(fleet.run(&["delete", "catalog", "main"])?.failed()?.contains("in use"));
    fleet.run(&["delete", "fleetsubscription", NAME])?.ok()?;
    fleet.waits_for("APPROVAL")?;
    fleet.runs(&[&[], &["1.0.0"]])?;
    fleet.run(&["rollout", "promote", NAME])?.ok()?;
    fleet.runs(&[&[], &[]])
}

#[test]
fn a_fleet_subscription_waits_for_those_that_it_depends_on() -> Result {
    let certs = [
        Bundle::new("certs", "1.0.0").image("missing"),
        Bundle::new("certs", "1.0.1").replaces("1.0.0"),
    ];
    let fleet = Fleet::start("depends", &["solo"], &[&chain()[..1], &certs[..]].concat())?;
    let apply_certs = |fields: Value| {
        let usual = json!({"namespace": "certs", "catalog": "main", "package": "certs", "rollout": {"stableFor": "0s"}});
        fleet.apply("FleetSubscription", "certs", merge(usual, &fields))
    };
    assert!(fleet.declare(json!({"dependsOn": ["certs"]})).is_err());
    apply_certs(json!({"version": "1.0.0"}))?.ok()?;
    fleet.declare(json!({"dependsOn": ["certs"]}))?;
    assert!(
        apply_certs(json!({"dependsOn": [NAME]}))?.failed()?.contains("certs -> shop -> certs")
    );
    assert!(
        fleet
            .run(&["delete", "fleetsubscription", "certs"])?
            .failed()?
            .contains("shop depends on certs")
    );
    fleet.clusters[0].api.exists(DEPLOYMENT, "certs", "certs")?;
    fleet.waits_for("DEPENDENCY")?;
    assert!(fleet.clusters[0].api.get(SUBSCRIPTION, NAME, NAME)?.is_null());
    apply_certs(json!({"version": "1.0.1"}))?.ok()?;
    fleet.runs(&[&["1.0.0"]])
}

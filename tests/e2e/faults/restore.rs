//! A resolver that has forgotten the latest, or everything.

use std::fs;

use super::*;

fn back_up(rig: &Rig, name: &str) -> Result {
    rig.admin(&["backup", &rig.file(name).display().to_string()])?.ok().map(drop)
}

fn restore(rig: &mut Rig, name: &str) -> Result {
    rig.resolver.process.kill();
    let data = rig.resolver.data_dir();
    fs::remove_dir_all(data.join("store"))?;
    binary()?.command(&["restore", "--data-dir"]).arg(data).arg(rig.file(name)).run()?.ok()?;
    rig.resolver.restart()?;
    rig.admin(&["restore", "confirm"])?.ok().map(drop)
}

fn apply(rig: &Rig, version: &str) -> Result {
    subscribe(rig, "restored", &json!({"version": version}))
}

fn subscribe(rig: &Rig, name: &str, fields: &Value) -> Result {
    let spec = json!({
        "namespace": name, "catalog": "main", "package": name,
        "operatorGroup": {"targetNamespaces": [name]}, "deletionPolicy": "Uninstall",
        "rollout": {"stableFor": "0s"},
    });
    let object = json!({
        "apiVersion": "olmfleet.io/v1", "kind": "FleetSubscription",
        "metadata": {"name": name}, "spec": merge(spec, fields),
    });
    fs::write(rig.file("object.json"), object.to_string())?;
    rig.admin(&["apply", "-f", &rig.file("object.json").display().to_string()])?.ok().map(drop)
}

fn rollout_shows(rig: &Rig, view: &str, words: &str) -> Result {
    until(&format!("the rollout shows {words:?}"), || {
        let shown = rig.admin(&["rollout", view, "restored"])?.stdout;
        anyhow::ensure!(shown.contains(words), "{shown}");
        Ok(Some(()))
    })
}

fn declare(rig: &Rig, version: &str) -> Result {
    apply(rig, version)?;
    rollout_shows(rig, "status", &format!("(restored.v{version}): Complete"))
}

/// Waits until the resolver has decided about the stage on what the agent says now, and the agent
/// has acted on a later decision.
fn is_heard(s: &Stage, rig: &Rig, version: &str) -> Result {
    until("the resolver knows what runs", || {
        let known = rig.admin(&["subscriptions", "-n", &s.name, "-o", "json"])?.json()?;
        Ok((known[0]["installedVersion"] == version).then_some(()))
    })?;
    let probe = Stage::at(s.cluster, "default");
    probe.subscribe_to("probe", json!({}))?;
    probe.wait(SUBSCRIPTION, "probe", "has the resolver's answer", |subscription| {
        subscription["status"].to_string().contains("CatalogMissing")
    })?;
    probe.delete(SUBSCRIPTION, "probe")
}

#[test]
fn an_old_backup_or_an_empty_store_uninstalls_and_downgrades_nothing() -> Result {
    let cluster = cluster()?;
    let (fleet, local) = (Stage::at(&cluster, "restored"), Stage::on(&cluster, "restored-local")?);
    let bundles = [chain("restored", 3), chain(&local.name, 2)].concat();
    let mut rig = Rig::start(&cluster, "faults-restore", &bundles)?;
    install(&local, "1.0.0")?;
    declare(&rig, "1.0.0")?;
    back_up(&rig, "at the first version")?;
    declare(&rig, "1.1.0")?;
    rig.admin(&["rollback", "restored"])?.ok()?;
    runs_alone(&fleet, "1.0.0")?;
    back_up(&rig, "rolled back")?;
    // An uninstall is ordered while the cluster is out of reach, and called off in time.
    rig.link.cut();
    rig.admin(&["delete", "fleetsubscription", "restored"])?.ok()?;
    rollout_shows(&rig, "status", "is deleted")?;
    back_up(&rig, "about to uninstall")?;
    apply(&rig, "1.2.0")?;
    rollout_shows(&rig, "status", "(restored.v1.2.0): Complete")?;
    rig.link.mend();
    rig.agent.restart()?;

    let running = [(&fleet, runs_alone(&fleet, "1.2.0")?), (&local, install(&local, "1.1.0")?)];
    let is_untouched = || {
        running.iter().try_fold(true, |so_far, (s, csv)| {
            let is_it = |it: &Value| it["metadata"]["uid"] == csv["metadata"]["uid"];
            let now = s.list(CSV, "")?;
            let is_same = matches!(&now[..], [only] if is_it(only) && is_succeeded(only));
            Ok(so_far && is_same && s.subscription()?["metadata"]["finalizers"].is_null())
        })
    };
    for backup in ["about to uninstall", "rolled back", "at the first version"] {
        restore(&mut rig, backup)?;
        rig.agent.restart()?;
        is_heard(&local, &rig, "1.1.0")?;
        stays(&format!("all runs on after restoring {backup:?}"), is_untouched)?;
    }
    rollout_shows(&rig, "status", "Paused; restored from a backup: apply")?;
    declare(&rig, "1.2.0")?;

    // With its store goes the resolver's authority, so the cluster has to join again.
    rig.resolver.process.kill();
    for lost in ["store", "admin"] {
        fs::remove_dir_all(rig.resolver.data_dir().join(lost))?;
    }
    rig.publish(&[bundles[0].clone(), local.bundle("1.0.0")])?;
    rig.resolver.restart()?;
    rig.rejoin(&cluster, &[])?;
    is_heard(&fleet, &rig, "1.2.0")?;
    stays("all runs on with an empty store and an old catalog", is_untouched)?;
    rig.publish(&bundles)?;
    declare(&rig, "1.2.0")?;
    assert!(is_untouched()?);

    // The backup does hold a downgrade, which a person can ask for.
    fs::remove_dir_all(rig.resolver.context())?;
    restore(&mut rig, "rolled back")?;
    rig.rejoin(&cluster, &[])?;
    apply(&rig, "1.1.0")?;
    rollout_shows(&rig, "status", "RolledBack; rolled back by hand")?;
    is_heard(&fleet, &rig, "1.2.0")?;
    assert!(is_untouched()?);
    rig.admin(&["rollback", "restored"])?.ok()?;
    runs_alone(&fleet, "1.0.0").map(drop)
}

#[test]
fn restored_objects_change_no_cluster_until_they_are_applied_again() -> Result {
    let cluster = cluster()?;
    let [gone, pulled, edited] = ["gone", "pulled", "edited"].map(|name| Stage::at(&cluster, name));
    let bundles = |pulled| [chain("gone", 1), chain("pulled", pulled), chain("edited", 1)].concat();
    let mut rig = Rig::start(&cluster, "faults-unapplied", &bundles(1))?;
    let config = |value| json!({"config": {"env": [{"name": "DB", "value": value}]}});
    let has_config = |value| -> Result<bool> {
        Ok(edited.subscription()?["spec"]["config"] == config(value)["config"])
    };
    let shows = |rig: &Rig, name: &str, words: &str| {
        until(&format!("the rollout of {name} shows {words:?}"), || {
            let shown = rig.admin(&["get", "FleetSubscription", name])?.ok()?;
            anyhow::ensure!(shown.contains(words), "{shown}");
            Ok(Some(()))
        })
    };
    for (s, fields) in [(&gone, json!({})), (&pulled, json!({})), (&edited, config("old"))] {
        subscribe(&rig, &s.name, &fields)?;
        shows(&rig, &s.name, "Complete")?;
    }
    rig.publish(&bundles(2))?;
    runs_alone(&pulled, "1.1.0")?;
    shows(&rig, "pulled", "Complete")?;
    back_up(&rig, "backup")?;

    // Since the backup, a version was rolled back and withdrawn, and an operator uninstalled.
    rig.admin(&["rollback", "pulled"])?.ok()?;
    rig.publish(&bundles(1))?;
    shows(&rig, "pulled", "Complete")?;
    subscribe(&rig, "edited", &config("new"))?;
    until("the new config is there", || Ok(has_config("new")?.then_some(())))?;
    rig.admin(&["delete", "fleetsubscription", "gone"])?.ok()?;
    gone.gone(SUBSCRIPTION, "gone")?;
    let running = runs_alone(&pulled, "1.0.0")?;

    restore(&mut rig, "backup")?;
    rig.agent.restart()?;
    pulled.wait(SUBSCRIPTION, "pulled", "says why it waits", |subscription| {
        subscription["status"].to_string().contains("restored from a backup")
    })?;
    rig.publish(&[bundles(1), chain("unrelated", 1)].concat())?;
    let refusal = rig.admin(&["rollout", "resume", "edited"])?.failed()?;
    assert!(refusal.contains("apply its FleetSubscription again"), "{refusal}");
    let nothing_returns = || -> Result<bool> {
        let csvs = pulled.list(CSV, "!olm.copiedFrom")?;
        let is_same =
            matches!(&csvs[..], [csv] if csv["metadata"]["uid"] == running["metadata"]["uid"]);
        Ok(is_same && gone.list(SUBSCRIPTION, "")?.is_empty())
    };
    stays("nothing is undone", || Ok(nothing_returns()? && has_config("new")?))?;

    // Each goes on by itself, with today's catalog, even if its spec is the backup's.
    subscribe(&rig, "pulled", &json!({}))?;
    shows(&rig, "pulled", "Complete")?;
    assert!(has_config("new")?);
    subscribe(&rig, "edited", &config("old"))?;
    until("the old config is back", || Ok(has_config("old")?.then_some(())))?;
    shows(&rig, "edited", "Complete")?;
    shows(&rig, "gone", "Paused; restored")?;
    rig.admin(&["delete", "fleetsubscription", "gone"])?.ok()?;
    until("its rollout ends", || Ok(rig.admin(&["rollout", "status", "gone"])?.failed().ok()))?;
    assert!(nothing_returns()?);
    Ok(())
}

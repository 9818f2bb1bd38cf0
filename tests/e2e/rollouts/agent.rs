//! The agent's part: its record of an assignment, and what it reports of pods and operands.

use super::*;

const RECORD: Kind = Kind::new("olmfleet.io/v1", "fleetassignments");
const RECORD_NAME: &str = "shop.shop";
const LABEL: &str = "olmfleet.io/fleet-subscription";

fn chain() -> [Bundle; 2] {
    [bundle("1.0.0"), bundle("1.1.0").replaces("1.0.0")]
}

fn config(mode: &str) -> Value {
    json!({"env": [{"name": "MODE", "value": mode}]})
}

fn completes(fleet: &Fleet, spec: Value) -> Result {
    fleet.declare(spec)?;
    fleet.watch()?.ok().map(drop)
}

fn shows(fleet: &Fleet, words: &[&str]) -> Result<String> {
    until(&format!("the rollout shows {words:?}"), || {
        let shown = fleet.run(&["rollout", "status", NAME])?.ok()?;
        anyhow::ensure!(words.iter().all(|word| shown.contains(word)), "{shown}");
        Ok(Some(shown))
    })
}

fn recorded(s: &Stage, phase: &str) -> Result<Value> {
    s.api.wait(RECORD, "", RECORD_NAME, phase, |record| record["spec"]["phase"] == phase)
}

#[test]
fn nothing_that_a_tenant_writes_to_the_subscription_counts() -> Result {
    let mut fleet = Fleet::start("tenant", &["solo"], &chain())?;
    let spec = |version| json!({"version": version, "config": config("fleet"), "deletionPolicy": "Uninstall"});
    completes(&fleet, spec("1.0.0"))?;
    let s = Stage::at(&fleet.clusters[0], NAME);
    let assigned = |subscription: &Value| {
        let metadata = &subscription["metadata"];
        json!([
            subscription["spec"],
            metadata["annotations"],
            metadata["labels"][LABEL],
            metadata["deletionTimestamp"]
        ])
    };
    let (before, deployment) = (assigned(&s.subscription()?), s.get(DEPLOYMENT, NAME)?);
    let is_undone = || s.wait(SUBSCRIPTION, NAME, "is as assigned", |now| assigned(now) == before);
    let annotations = json!({
        "olmfleet.io/version": null, "olmfleet.io/fleet-revision": null,
        "olmfleet.io/fleet-assigned": "2999-01-01T00:00:00Z", "olmfleet.io/on-delete": "uninstall",
    });
    let edit = json!({
        "metadata": {"labels": {LABEL: null}, "annotations": annotations, "finalizers": ["example.com/hold"]},
        "spec": {"config": config("tenant"), "installPlanApproval": "Manual"},
    });
    s.patch(SUBSCRIPTION, NAME, edit.clone())?;
    is_undone()?;
    s.delete(SUBSCRIPTION, NAME)?;
    is_undone()?;

    // A Subscription of the tenant's own takes its place, and only the record is left to go by.
    fleet.resolver.process.kill();
    fleet.agents[0].kill();
    s.delete(SUBSCRIPTION, NAME)?;
    s.subscribe(json!({"source": "main", "sourceNamespace": "olm", "config": config("tenant")}))?;
    fleet.agents[0].restart()?;
    is_undone()?;
    fleet.resolver.restart()?;
    s.wait(SUBSCRIPTION, NAME, "is resolved", |now| {
        now["status"]["installedCSV"] == "shop.v1.0.0"
    })?;
    let generation = |deployment: &Value| deployment["metadata"]["generation"].clone();
    assert_eq!(generation(&s.get(DEPLOYMENT, NAME)?), generation(&deployment));
    assert!(!json!(s.list(INSTALL_PLAN, "")?).to_string().contains("v1.1.0"));

    // As after an upgrade from format 1: a label, a date, and no record.
    fleet.agents[0].kill();
    s.api.delete(CRD, "", "fleetassignments.olmfleet.io")?;
    s.api.gone(CRD, "", "fleetassignments.olmfleet.io")?;
    let dated = json!({"olmfleet.io/fleet-assigned": "2999-01-01T00:00:00Z"});
    s.patch(SUBSCRIPTION, NAME, json!({"metadata": {"annotations": dated}}))?;
    fleet.agents[0].restart()?;
    is_undone()?;
    let record = recorded(&s, "Assigned")?;
    s.api.delete(CRD, "", "fleetassignments.olmfleet.io")?;
    s.api.wait(RECORD, "", RECORD_NAME, "is back", |now| {
        now["spec"]["subscription"] == record["spec"]["subscription"]
            && now["metadata"]["uid"] != record["metadata"]["uid"]
    })?;
    completes(&fleet, spec("1.1.0"))?;

    fleet.agents[0].kill();
    s.patch(SUBSCRIPTION, NAME, merge(edit, &json!({"spec": {"name": "other"}})))?;
    fleet.run(&["delete", "fleetsubscription", NAME])?.ok()?;
    fleet.agents[0].restart()?;
    recorded(&s, "Uninstalled")?;
    assert!(s.subscription()?.is_null() && s.csv("1.1.0")?.is_null());
    Ok(())
}

#[test]
fn an_adopted_subscription_gets_its_config_back_and_is_taken_back_in_order() -> Result {
    let fleet = Fleet::start("taken", &["solo"], &chain()[..1])?;
    let s = Stage::on(&fleet.clusters[0], NAME)?;
    s.own_group()?;
    s.subscribe(json!({"source": "main", "sourceNamespace": "olm", "config": config("local")}))?;
    until("the resolver knows that it runs", || {
        Ok((fleet.run(&["subscriptions", "-o", "json"])?.json()?[0]["ready"] == true).then_some(()))
    })?;
    let has = |mode| s.wait(SUBSCRIPTION, NAME, mode, |now| now["spec"]["config"] == config(mode));
    completes(&fleet, json!({"adopt": true, "config": config("fleet")}))?;
    has("fleet")?;
    fleet.run(&["rollback", NAME])?.ok()?;
    has("local")?;

    fleet.run(&["delete", "fleetsubscription", NAME])?.ok()?;
    recorded(&s, "HandedOver")?;
    until("its rollout ends", || Ok(fleet.run(&["rollout", "status", NAME])?.failed().ok()))?;
    completes(&fleet, json!({"config": config("again")}))?;

    // As if the resolver ran on an old copy of its store.
    s.api.patch(RECORD, "", RECORD_NAME, json!({"spec": {"count": 100}}))?;
    fleet.declare(json!({"config": config("behind")}))?;
    shows(&fleet, &["Halted", "apply an edit, or run `olmfleet rollout retry`"])?;
    assert_eq!(s.subscription()?["spec"]["config"], config("again"));
    fleet.run(&["rollout", "retry", NAME])?.ok()?;
    has("behind").map(drop)
}

#[test]
fn a_pod_that_restarts_or_is_replaced_is_reported_and_an_agent_that_restarts_is_not() -> Result {
    let mut fleet = Fleet::start("pod-run", &["solo"], &chain()[..1])?;
    completes(&fleet, json!({}))?;
    let s = Stage::at(&fleet.clusters[0], NAME);
    let summary = |fleet: &Fleet| -> Result<Value> {
        Ok(fleet.run(&["subscriptions", "-n", NAME, "-o", "json"])?.json()?[0].take())
    };
    let after = |fleet: &Fleet, earlier: &Value| {
        until("another run is reported", || {
            Ok(Some(summary(fleet)?["podRun"].take())
                .filter(|run| !text(run).is_empty() && run != earlier))
        })
    };
    let first = after(&fleet, &Value::Null)?;
    let mut pod = s.list(POD, "")?.remove(0);
    pod["status"]["containerStatuses"][0]["restartCount"] = 1.into();
    let name = text(&pod["metadata"]["name"]);
    s.api.patch_status(POD, NAME, name, pod["status"].clone())?;
    let restarted = after(&fleet, &first)?;

    fleet.agents[0].restart()?;
    let probe = Stage::at(s.cluster, "default");
    probe.subscribe_to("probe", json!({}))?;
    probe.wait(SUBSCRIPTION, "probe", "has the resolver's answer", |subscription| {
        subscription["status"].to_string().contains("CatalogMissing")
    })?;
    assert_eq!(after(&fleet, &Value::Null)?, restarted);
    s.delete(POD, name)?;
    assert_ne!(after(&fleet, &restarted)?, first);
    Ok(())
}

#[test]
fn an_upgrade_that_breaks_its_operands_halts_at_the_canary_until_they_recover() -> Result {
    let fleet = Fleet::start("operands", &["canary", "prod"], &chain())?;
    let spec = |version: &str, deadline: &str, check: Value| {
        let usual = json!({"apiVersion": "shop.example.com/v1", "kind": "Widget", "expression": "self.spec.state == 'well'"});
        let waves = json!([{"name": "canary", "clusterSelector": "name=canary"}]);
        json!({
            "version": version, "healthChecks": [merge(usual, &check)],
            "operatorGroup": {"targetNamespaces": [NAME, "team"]},
            "rollout": {"waves": waves, "progressDeadline": deadline},
        })
    };
    let mistyped = fleet.subscription(spec("1.0.0", "4m", json!({"expression": "slef.ok"})))?;
    let refusal = fleet.run(&["apply", "-f", &mistyped])?.failed()?;
    assert!(refusal.contains("healthChecks[0].expression: slef is not defined"), "{refusal}");
    Stage::on(&fleet.clusters[1], "team")?;
    let (team, other) =
        (Stage::on(&fleet.clusters[0], "team")?, Stage::on(&fleet.clusters[0], "other")?);
    completes(&fleet, spec("1.0.0", "4m", json!({})))?;
    store(&other, NAME, json!({"spec": {"state": "not served"}}))?;

    store(&team, NAME, json!({"spec": {"state": "hunter2"}}))?;
    fleet.declare(spec("1.1.0", "3s", json!({})))?;
    let shown = shows(&fleet, &["Halted", "healthChecks[0] on Widget fails for team/w"])?;
    assert!(!shown.contains("hunter2"), "{shown}");
    fleet.runs(&[&["1.1.0"], &["1.0.0"]])?;
    store(&team, NAME, json!({"spec": {"state": "well"}}))?;
    shows(&fleet, &["Complete"])?;
    fleet.runs(&[&["1.1.0"], &["1.1.0"]])?;

    fleet.declare(spec("1.1.0", "3s", json!({"apiVersion": "v1", "kind": "Secret"})))?;
    shows(&fleet, &["Halted", "on Secret is refused: shop.v1.1.0 owns no such CRD"]).map(drop)
}

//! The agent without its resolver, and with a rival.

use super::*;
use crate::csv::serving::certificate;

fn with_webhook(s: &Stage) -> Bundle {
    let group = format!("{}.example.com", s.name);
    let hook = json!({
        "type": "ValidatingAdmissionWebhook", "generateName": format!("check.{group}"),
        "deploymentName": s.name, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "rules": [{"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["widgets"]}],
    });
    s.bundle("1.0.0").patch(json!({"spec": {"webhookdefinitions": [hook]}}))
}

fn has_copy_and_rights(s: &Stage, namespace: &str) -> Result {
    s.api.wait(CSV, namespace, &s.csv_name("1.0.0"), "is a copy", |csv| {
        csv["status"]["reason"] == "Copied"
    })?;
    until("the rights are granted", || Ok(s.may("list", "configmaps", namespace)?.then_some(())))
}

#[test]
fn a_restarted_agent_keeps_operators_up_while_the_resolver_is_away() -> Result {
    let cluster = cluster()?;
    let s = Stage::on(&cluster, "away")?;
    let (approved, new) = (Stage::on(&cluster, "away-approved")?, Stage::on(&cluster, "away-new")?);
    let bundles = [with_webhook(&s), approved.bundle("1.0.0"), new.bundle("1.0.0")];
    let mut rig = Rig::start(&cluster, "faults-away", &bundles)?;
    let served = json!({"served-by": "away"});
    s.api.namespace("away-early", served.clone())?;
    s.group(json!({"selector": {"matchLabels": served}}))?;
    s.subscribe(Rig::source())?;
    s.succeeded("1.0.0")?;
    has_copy_and_rights(&s, "away-early")?;
    approved.group(json!({"targetNamespaces": ["away-early"]}))?;
    approved.subscribe(merge(Rig::source(), &json!({"installPlanApproval": "Manual"})))?;
    until("the plan has its content", || {
        Ok(items(&approved.plan("RequiresApproval")?["status"]["plan"]).first().cloned())
    })?;

    rig.resolver.process.kill();
    rig.agent.kill();
    s.delete(DEPLOYMENT, "away")?;
    s.api.delete(CSV, "away-early", "away.v1.0.0")?;
    rig.agent.restart()?;
    s.exists(DEPLOYMENT, "away")?;
    has_copy_and_rights(&s, "away-early")?;
    s.api.namespace("away-late", served)?;
    has_copy_and_rights(&s, "away-late")?;

    let due = certificate(&s, time::Duration::days(30) + time::Duration::seconds(2))?;
    s.patch(SECRET, "away-service-cert", json!({"data": due}))?;
    s.wait(SECRET, "away-service-cert", "is renewed", |secret| secret["data"] != due)?;
    s.succeeded("1.0.0")?;
    s.condition(SUBSCRIPTION, "away", "Ready")?;

    approved.approve()?;
    runs_alone(&approved, "1.0.0")?;
    has_copy_and_rights(&approved, "away-early")?;
    ask_for(&new, "1.0.0")?;
    let message = is_not_ready(&new, "WaitingForResolver")?;
    assert!(message.starts_with("waiting for the resolver"), "{message}");
    let pin = json!({"metadata": {"annotations": {"olmfleet.io/version": "1.0.0"}}});
    approved.patch(SUBSCRIPTION, &approved.name, pin)?;
    approved.wait(SUBSCRIPTION, &approved.name, "says that its edit waits", |it| {
        condition(it, "InstallPlanPending").is_some_and(|it| it["reason"] == "WaitingForResolver")
    })?;

    rig.resolver.restart()?;
    for stage in [&new, &approved] {
        stage.condition(SUBSCRIPTION, &stage.name, "Ready")?;
        assert_eq!(stage.list(INSTALL_PLAN, "")?.len(), 1);
    }
    Ok(())
}

#[test]
fn a_link_that_is_cut_or_half_open_is_replaced() -> Result {
    let cluster = cluster()?;
    let (s, rig) =
        (Stage::on(&cluster, "cut")?, Rig::start(&cluster, "faults-cut", &chain("cut", 2))?);
    rig.link.cut();
    until("the cluster is listed as offline", || {
        Ok(rig.admin(&["clusters"])?.ok()?.contains("Offline").then_some(()))
    })?;
    ask_for(&s, "1.0.0")?;
    is_not_ready(&s, "WaitingForResolver")?;
    rig.link.mend();
    runs_alone(&s, "1.0.0")?;

    // Neither end is told, so only an unanswered ping can show it.
    let streams = || rig.agent.log().matches("connected to the resolver").count();
    let before = streams();
    rig.link.forget();
    ask_for(&s, "1.1.0")?;
    until_within(Duration::from_secs(90), "there is a new stream", || {
        Ok((streams() > before).then_some(()))
    })?;
    runs_alone(&s, "1.1.0")?;
    assert_eq!(s.list(INSTALL_PLAN, "")?.len(), 2);
    Ok(())
}

#[test]
fn a_second_agent_stands_by_until_the_first_is_gone() -> Result {
    let cluster = cluster()?;
    let s = Stage::on(&cluster, "twins")?;
    let mut rig = Rig::start(&cluster, "faults-twins", &chain("twins", 2))?;
    let second = rig.second_agent(&cluster)?;
    second.wait_for_log("another agent manages this cluster")?;

    // An agent deletes a plan that it did not make, and says of a new Subscription that it waits.
    let before = cluster.requests()?.len();
    install(&s, "1.0.0")?;
    let requests = cluster.requests()?.split_off(before);
    let of_plans = requests.iter().filter(|it| it.is_write() && it.uri.contains("/installplans"));
    let verbs: Vec<_> = of_plans.map(|it| it.verb.as_str()).filter(|it| *it != "patch").collect();
    assert_eq!(verbs, ["create"]);
    assert_eq!(second.log().matches("has read the cluster").count(), 1);

    rig.agent.kill();
    install(&s, "1.1.0").map(drop)
}

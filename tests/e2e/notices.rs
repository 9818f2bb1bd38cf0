//! What an operator runs without, and how its Subscription says so: monitoring objects and pull secrets.

use olmfleet_testbed::*;

use crate::plans::{definition, manifest};

const MONITORING: &str = "monitoring.coreos.com/v1";
const MONITOR: Kind = Kind::new(MONITORING, "servicemonitors");
const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// Waits until the condition has this reason, and returns its message.
fn notice(s: &Stage, type_: &str, reason: &str) -> Result<String> {
    let found = s.wait(SUBSCRIPTION, &s.name, &format!("has {type_}/{reason}"), |found| {
        condition(found, type_).is_some_and(|notice| notice["reason"] == reason)
    })?;
    Ok(condition(&found, type_).map_or("", |notice| text(&notice["message"])).to_owned())
}

fn clears(s: &Stage, type_: &str) -> Result {
    let is_clear = |found: &Value| condition(found, type_).is_none();
    s.wait(SUBSCRIPTION, &s.name, &format!("has no {type_}"), is_clear).map(drop)
}

fn monitored(s: &Stage) -> Bundle {
    let spec = json!({"spec": {"jobLabel": "shipped"}});
    s.bundle("1.0.0").object(manifest(MONITORING, "ServiceMonitor", "metrics", spec))
}

/// Lets the account `scoped` do anything in these API groups.
fn allow(s: &Stage, groups: &[&str]) -> Result {
    let rules = json!({"rules": [{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]});
    s.apply(manifest(RBAC, "ClusterRole", "scoped", rules))?;
    let subject = json!({"kind": "ServiceAccount", "namespace": s.name, "name": "scoped"});
    let grant =
        json!({"roleRef": {"kind": "ClusterRole", "name": "scoped"}, "subjects": [subject]});
    s.apply(manifest(RBAC, "ClusterRoleBinding", "scoped", grant)).map(drop)
}

#[test]
fn a_monitor_is_left_out_until_its_api_appears() -> Result {
    let cluster = Cluster::start("left-out")?;
    let mut olmfleet = cluster.standalone(&[])?;
    let [s, scoped, gone] = ["plain", "scoped", "gone"].map(|name| Stage::on(&cluster, name));
    let (s, scoped, gone) = (s?, scoped?, gone?);
    scoped.apply(manifest("v1", "ServiceAccount", "scoped", json!({})))?;
    allow(&scoped, &["", "apps", "rbac.authorization.k8s.io", "operators.coreos.com"])?;
    s.own_group()?;
    gone.own_group()?;
    scoped.group(json!({"targetNamespaces": ["scoped"], "serviceAccountName": "scoped"}))?;
    for stage in [&s, &scoped, &gone] {
        stage.offer(&[monitored(stage)])?;
        stage.subscribe(json!({}))?;
    }
    for stage in [&s, &scoped, &gone] {
        stage.succeeded("1.0.0")?;
        assert!(
            notice(stage, "ObjectsLeftOut", "APINotServed")?.contains("ServiceMonitor metrics")
        );
    }
    let plan = s.plan("Complete")?;
    let mut steps = items(&plan["status"]["plan"]).iter();
    assert!(
        steps.any(|step| step["resource"]["name"] == "metrics" && step["status"] == "NotCreated")
    );
    gone.delete(SUBSCRIPTION, "gone")?;
    gone.delete(CSV, &gone.csv_name("1.0.0"))?;
    gone.gone(CSV, &gone.csv_name("1.0.0"))?;

    olmfleet.process.kill();
    let api = definition("monitoring.coreos.com", "ServiceMonitor");
    cluster.api.apply(api.clone())?;
    olmfleet.restart()?;
    let written = s.exists(MONITOR, "metrics")?;
    assert_eq!(
        written["metadata"]["ownerReferences"][0]["uid"],
        s.csv("1.0.0")?["metadata"]["uid"]
    );
    clears(&s, "ObjectsLeftOut")?;
    notice(&scoped, "ObjectsLeftOut", "NotWritten")?;
    until("the group's account is refused", || {
        let is_refusal = |event: &Value| {
            event["reason"] == "RepairFailed" && text(&event["message"]).contains("forbidden")
        };
        Ok(scoped.list(EVENT, "")?.iter().any(is_refusal).then_some(()))
    })?;
    assert!(scoped.get(MONITOR, "metrics")?.is_null());

    // What somebody else has made meanwhile keeps its values, and gets no owner.
    scoped.apply(manifest(
        MONITORING,
        "ServiceMonitor",
        "metrics",
        json!({"spec": {"jobLabel": "own"}}),
    ))?;
    allow(&scoped, &["*"])?;
    clears(&scoped, "ObjectsLeftOut")?;
    let theirs = scoped.get(MONITOR, "metrics")?;
    assert!(theirs["spec"]["jobLabel"] == "own" && theirs["metadata"]["ownerReferences"].is_null());
    assert!(gone.get(MONITOR, "metrics")?.is_null());

    cluster.api.delete(CRD, "", text(&api["metadata"]["name"]))?;
    cluster.api.gone(CRD, "", text(&api["metadata"]["name"]))?;
    notice(&s, "ObjectsLeftOut", "APINotServed")?;
    cluster.api.apply(api)?;
    s.exists(MONITOR, "metrics")?;
    clears(&s, "ObjectsLeftOut")
}

#[test]
fn pull_secrets_reach_the_pods_and_mistakes_are_named() -> Result {
    let s = Stage::new("notice-secrets")?;
    s.install(&[s.bundle("1.0.0")])?;
    let annotate = |value: Value| {
        let annotations = json!({"olmfleet.io/image-pull-secrets": value});
        s.patch(SUBSCRIPTION, &s.name, json!({"metadata": {"annotations": annotations}}))
    };
    let pods_have = |secrets: Value| {
        s.wait(DEPLOYMENT, &s.name, &format!("has the pull secrets {secrets}"), |deployment| {
            deployment["spec"]["template"]["spec"]["imagePullSecrets"] == secrets
        })
    };
    annotate(json!("quay"))?;
    pods_have(json!([{"name": "quay"}]))?;
    assert!(notice(&s, "PullSecretsUnusable", "SecretNotFound")?.contains("lacks: quay"));
    s.apply(manifest("v1", "Secret", "quay", json!({})))?;
    clears(&s, "PullSecretsUnusable")?;
    annotate(json!("quay mirror"))?;
    assert!(notice(&s, "PullSecretsUnusable", "InvalidName")?.contains("\"quay mirror\""));
    annotate(Value::Null)?;
    pods_have(Value::Null)?;
    clears(&s, "PullSecretsUnusable")
}

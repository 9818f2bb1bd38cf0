//! The API server calls an operator with what was issued for it.

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use time::{Duration, OffsetDateTime};

use super::{operator::Operator, *};

fn hook(s: &Stage, operator: &Operator, type_: &str, path: &str) -> Value {
    let group = format!("{}.example.com", s.name);
    json!({
        "type": type_, "generateName": format!("{path}.{group}"), "webhookPath": format!("/{path}"),
        "deploymentName": s.name, "containerPort": operator.port,
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "rules": [{"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["widgets"]}],
    })
}

fn admitting(s: &Stage, operator: &Operator) -> Bundle {
    let hooks = [
        hook(s, operator, "ValidatingAdmissionWebhook", "validate"),
        hook(s, operator, "MutatingAdmissionWebhook", "mutate"),
    ];
    plain(s, "1.0.0", json!({"webhookdefinitions": hooks}))
}

fn widgets(s: &Stage, version: &str) -> String {
    format!("/apis/{0}.example.com/{version}/namespaces/{0}/widgets", s.name)
}

fn create_widget(s: &Stage, name: &str, query: &str) -> Result<Value> {
    let api_version = format!("{}.example.com/v1", s.name);
    let widget = json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": name}});
    s.api.call("POST", &(widgets(s, "v1") + query), &widget)
}

fn is_admitted_by_webhooks(s: &Stage) -> Result<bool> {
    Ok(create_widget(s, "good", "?dryRun=All")?["mutated"] == true)
}

/// A Secret's data, with a certificate that has so long to live.
pub fn certificate(s: &Stage, left: Duration) -> Result<Value> {
    let host = format!("{0}-service.{0}", s.name);
    let hosts = ["", ".svc", ".svc.cluster.local"].map(|suffix| format!("{host}{suffix}"));
    let (mut ca, mut leaf) = (CertificateParams::default(), CertificateParams::new(hosts)?);
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "an earlier CA");
    leaf.not_after = OffsetDateTime::now_utc() + left;
    let (ca_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
    let leaf = leaf.signed_by(&key, &Issuer::from_params(&ca, &ca_key))?;
    let parts = [
        ("tls.crt", leaf.pem()),
        ("tls.key", key.serialize_pem()),
        ("olmCAKey", ca.self_signed(&ca_key)?.pem()),
    ];
    Ok(parts.into_iter().map(|(key, pem)| (key, BASE64_STANDARD.encode(pem))).collect())
}

#[test]
fn no_call_fails_while_a_certificate_is_renewed() -> Result {
    let (s, operator) = (Stage::new("renewal")?, Operator::start()?);
    s.own_group()?;
    let (name, data) = ("renewal-service-cert", certificate(&s, Duration::days(365))?);
    s.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "type": "kubernetes.io/tls", "data": data}))?;
    apply(&s, &admitting(&s, &operator))?;
    s.succeeded("1.0.0")?;
    assert_eq!(s.get(SECRET, name)?["data"], data, "a good certificate is kept");

    // The operator serves with a certificate that falls due in a few seconds.
    let due = certificate(&s, Duration::days(30) + Duration::seconds(6))?;
    s.patch(SECRET, name, json!({"data": due}))?;
    operator.mount(&s)?;
    until("the webhooks answer", || Ok(is_admitted_by_webhooks(&s)?.then_some(())))?;
    assert!(
        create_widget(&s, "bad", "")
            .is_err_and(|error| format!("{error:#}").contains("a bad name"))
    );
    let mut failures = Vec::new();
    until("the certificate is renewed", || {
        failures.extend(is_admitted_by_webhooks(&s).err());
        Ok(history(&s.csv("1.0.0")?).contains(&"Pending/NeedsCertRotation".into()).then_some(()))
    })?;
    assert!(failures.is_empty(), "{failures:?}");
    assert_ne!(s.get(SECRET, name)?["data"]["tls.crt"], due["tls.crt"]);
    stays("old pods are still called", || is_admitted_by_webhooks(&s))?;
    operator.mount(&s)?;
    assert!(is_admitted_by_webhooks(&s)?);
    s.succeeded("1.0.0").map(drop)
}

#[test]
fn conversion_works_through_an_upgrade_and_ends_when_dropped() -> Result {
    let (s, operator) = (Stage::new("conversion")?, Operator::start()?);
    let name = "widgets.conversion.example.com";
    let converter = merge(
        hook(&s, &operator, "ConversionWebhook", "convert"),
        &json!({"conversionCRDs": [name]}),
    );
    let version = |version, hooks: &[&Value]| {
        let bundle =
            s.bundle(version).owns(&[crd(&s.name, &["v1", "v2"])]).modes(&["AllNamespaces"]);
        bundle.patch(json!({"spec": {"webhookdefinitions": hooks}}))
    };
    let versions = [
        version("1.0.0", &[&converter]),
        version("1.1.0", &[&converter]).replaces("1.0.0"),
        version("1.2.0", &[]).replaces("1.1.0"),
    ];
    s.group(json!({}))?;
    s.offer(&versions[..1])?;
    s.subscribe(json!({}))?;
    s.succeeded("1.0.0")?;
    operator.mount(&s)?;
    create_widget(&s, "one", "")?;
    let converts =
        || Ok(s.api.call("GET", &(widgets(&s, "v2") + "/one"), &Value::Null)?["converted"] == true);
    until("the webhook converts", || converts().map(|does: bool| does.then_some(())))?;

    s.offer(&versions[..2])?;
    let mut answers = Vec::new();
    until("the old version is gone", || {
        answers.push(converts());
        Ok(s.csv("1.0.0")?.is_null().then_some(()))
    })?;
    assert!(answers.iter().all(|answer| matches!(answer, Ok(true))), "{answers:?}");
    stays("the webhook still converts", converts)?;

    s.offer(&versions)?;
    s.succeeded("1.2.0")?;
    assert_eq!(s.api.get(CRD, "", name)?["spec"]["conversion"], json!({"strategy": "None"}));
    s.delete(SUBSCRIPTION, &s.name)?;
    s.delete(CSV, &s.csv_name("1.2.0"))
}

/// On a cluster of its own, because an APIService that is down holds up everyone's deletions.
#[test]
fn an_agent_alone_keeps_an_aggregated_api_up_and_cleans_up_after_downtime() -> Result {
    let (cluster, resolver) = (Cluster::start("aggregated")?, Resolver::start("aggregated", &[])?);
    let mut agent = cluster.agent("aggregated", &resolver, &[])?;
    drop(resolver);
    let (s, operator) = (Stage::on(&cluster, "meter")?, Operator::start()?);
    let api = json!({"name": "gauges", "group": "api.example.com", "version": "v1", "kind": "Gauge", "deploymentName": "meter", "containerPort": operator.port});
    s.own_group()?;
    apply(
        &s,
        &admitting(&s, &operator)
            .patch(json!({"spec": {"apiservicedefinitions": {"owned": [api]}}})),
    )?;
    s.wait(CSV, "meter.v1.0.0", "waits for its API", |csv| {
        text(&csv["status"]["message"]).contains("APIService")
    })?;
    operator.mount(&s)?;
    s.succeeded("1.0.0")?;
    assert_eq!(
        s.api.call("GET", "/apis/api.example.com/v1", &Value::Null)?["resources"][0]["kind"],
        "Gauge"
    );
    assert!(s.may("create", "tokenreviews.authentication.k8s.io", "")?);

    let first = s.get(SECRET, "meter-service-cert")?;
    s.delete(SECRET, "meter-service-cert")?;
    s.wait(DEPLOYMENT, "meter", "rolls", |deployment| {
        deployment["status"]["observedGeneration"] == 2
    })?;
    assert_ne!(s.get(SECRET, "meter-service-cert")?["data"], first["data"]);
    s.succeeded("1.0.0")?;
    assert!(is_admitted_by_webhooks(&s)?);

    let writes = || {
        Ok::<_, anyhow::Error>(Vec::from_iter(
            cluster.requests()?.into_iter().filter(Request::is_write),
        ))
    };
    let quiet = || writes().and_then(|then| stays("nothing is written", || Ok(writes()? == then)));
    until("the agent is idle", || quiet().map(Some))?;
    let before = writes()?.len();
    agent.restart()?;
    agent.wait_for_log("has read the cluster")?;
    quiet()?;
    assert_eq!(writes()?[before..], []);

    agent.kill();
    s.delete(CSV, "meter.v1.0.0")?;
    agent.restart()?;
    s.gone(CSV, "meter.v1.0.0")?;
    for kind in
        [API_SERVICE, VALIDATING_WEBHOOK, MUTATING_WEBHOOK, CLUSTER_ROLE_BINDING, ROLE_BINDING]
    {
        assert_eq!(s.api.list(kind, "", "olm.owner=meter.v1.0.0")?, [] as [Value; 0]);
    }
    Ok(())
}

#[test]
fn of_the_api_services_that_name_a_missing_csv_only_the_empty_one_goes() -> Result {
    let s = Stage::new("orphans")?;
    let create = |group: &str, labels: Value| {
        let owner = json!({"olm.owner": "gone", "olm.owner.namespace": s.name, "olm.owner.kind": "ClusterServiceVersion"});
        s.api.create(json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
            "metadata": {"name": format!("v1.{group}"), "labels": merge(owner, &labels)},
            "spec": {"group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100},
        }))
    };
    create("built-in.orphans.test", json!({"kube-aggregator.kubernetes.io/automanaged": "false"}))?;
    create("empty.orphans.test", json!({}))?;
    s.api.gone(API_SERVICE, "", "v1.empty.orphans.test")?;
    stays("the other is kept", || {
        Ok(s.api.get(API_SERVICE, "", "v1.built-in.orphans.test")?.is_object())
    })?;
    s.api.delete(API_SERVICE, "", "v1.built-in.orphans.test")
}

//! PackageManifests, through the real API server and kubectl.

use std::{fs, thread, time::Duration};

use olmfleet_testbed::*;

const NAME: &str = "v1.packages.operators.coreos.com";
const API: &str = "/apis/packages.operators.coreos.com/v1";
/// The agent's Service, and the webhook by which it probes.
const OWN_NAME: &str = "olmfleet-packages";

/// One cluster for all steps: each leaves what the next one needs.
#[test]
fn package_manifests_are_served_while_the_agent_can_be_reached() -> Result {
    let mut cluster = Cluster::start("packages")?;
    let (fleet, data) = (Scratch::new()?, Scratch::new()?);
    write_bundles(
        fleet.path(),
        &[Bundle::new("everywhere", "1.0.0"), Bundle::new("app", "0.1.0")],
    )?;
    let catalog = format!("fleet={}", fleet.path().display());
    let mut resolver = Resolver::start("packages", &["--catalog", &catalog])?;

    prepare_obstacles(&cluster.api)?;
    let port = free_port()?.to_string();
    let data_dir = data.path().display().to_string();
    let flags = ["--packages-ip", "127.0.0.1", "--packages-port", &port, "--data-dir", &data_dir];
    let mut agent = cluster.agent("east", &resolver, &flags)?;
    registration_waits_for_the_name_and_for_a_call(&cluster.api, &agent)?;

    let team = Stage::on(&cluster, "team")?;
    namespaces_see_their_own_catalogs_then_the_global_ones(&team)?;
    manifests_have_olms_shape(&team)?;
    kubectl_explains_them(&cluster)?;
    only_the_api_server_may_name_a_user(&cluster, &port)?;

    an_unavailable_api_is_withdrawn_and_then_repaired(&cluster.api)?;

    resolver.process.kill();
    agent.restart()?;
    lists(&cluster, "-n default", "app everywhere")?;
    cluster.api.delete(NAMESPACE, "", "team")?;
    cluster.api.gone(NAMESPACE, "", "team")?;
    lists(&cluster, "-A", "app everywhere")?;

    let registered = cluster.api.get(API_SERVICE, "", NAME)?;
    assert_eq!(registered["metadata"]["ownerReferences"][0]["name"], "olmfleet-agent");
    // The API server is slow just when the agent is stopped.
    cluster.api_server.freeze()?;
    let stopping = thread::spawn(move || agent.terminate());
    thread::sleep(Duration::from_secs(5));
    cluster.api_server.thaw()?;
    assert!(stopping.join().expect("no panic")?.success());
    assert_eq!(cluster.api.get(API_SERVICE, "", NAME)?, Value::Null);
    Ok(())
}

/// OLM's APIService, and a condition that keeps the API server from calling the agent's probe.
fn prepare_obstacles(api: &Api) -> Result {
    api.create(json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
        "metadata": {"name": NAME, "labels": {"olm.owner": "packageserver"}},
        "spec": {
            "group": "packages.operators.coreos.com", "version": "v1",
            "groupPriorityMinimum": 2000, "versionPriority": 15,
        },
    }))?;
    api.create(json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": OWN_NAME},
        "webhooks": [{
            "name": "packages-probe.olmfleet.io", "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "clientConfig": {"service": {"namespace": "default", "name": OWN_NAME}},
            "matchConditions": [{"name": "never", "expression": "false"}],
        }],
    }))?;
    api.create(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding",
        "metadata": {"name": "olmfleet-agent"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"},
    }))?;
    Ok(())
}

fn registration_waits_for_the_name_and_for_a_call(api: &Api, agent: &Process) -> Result {
    agent.wait_for_log("another server has the APIService")?;
    assert_eq!(api.get(API_SERVICE, "", NAME)?["spec"]["service"], Value::Null);
    api.delete(API_SERVICE, "", NAME)?;

    let is_probing = |it: &Value| it["webhooks"][0]["clientConfig"]["caBundle"].is_string();
    let mut probe = api.wait(VALIDATING_WEBHOOK, "", OWN_NAME, "is the agent's", is_probing)?;
    stays("nothing is registered", || Ok(api.get(API_SERVICE, "", NAME)?.is_null()))?;
    probe["webhooks"][0]["matchConditions"] = json!([]);
    // Once its patience ends, the agent removes the obstacle itself, with the webhook.
    let _ = api.patch(VALIDATING_WEBHOOK, "", OWN_NAME, json!({"webhooks": probe["webhooks"]}));

    api.condition(API_SERVICE, "", NAME, "Available")?;
    api.gone(VALIDATING_WEBHOOK, "", OWN_NAME)
}

fn kubectl(cluster: &Cluster, args: &str) -> Result<Ran> {
    cluster.kubectl()?.args(args.split(' ')).run()
}

/// Waits until `kubectl get packagemanifests` with these flags gives these names.
fn lists(cluster: &Cluster, flags: &str, expected: &str) -> Result {
    until(&format!("packagemanifests {flags} are {expected}"), || {
        let args = format!("get packagemanifests {flags} -o jsonpath={{.items[*].metadata.name}}");
        let names = kubectl(cluster, &args)?.ok()?;
        anyhow::ensure!(names == expected, "they are {names}");
        Ok(Some(()))
    })
}

fn namespaces_see_their_own_catalogs_then_the_global_ones(team: &Stage) -> Result {
    let publish = |bundles: &[Bundle]| team.apply(catalog_config_map("own", bundles));
    publish(&[Bundle::new("draft", "1.0.0")])?;
    let spec = json!({"sourceType": "configmap", "configMap": "own", "displayName": "Our Own"});
    team.catalog_source("own", spec)?;
    lists(team.cluster, "-n team", "draft app everywhere")?;

    let icon = json!([{"base64data": "aWNvbg==", "mediatype": "image/png"}]);
    let display = json!({"spec": {"provider": {"name": "Acme"}, "icon": icon}});
    let head = Bundle::new("app", "2.0.0").replaces("1.0.0").patch(display);
    publish(&[Bundle::new("app", "1.0.0"), head])?;
    lists(team.cluster, "-n team", "app app everywhere")?;
    lists(team.cluster, "-n default", "app everywhere")?;
    lists(team.cluster, "-A -l provider=Acme", "app")?;
    lists(team.cluster, "-n team --field-selector metadata.name=app", "app app")
}

fn manifests_have_olms_shape(team: &Stage) -> Result {
    let table = kubectl(team.cluster, "get packagemanifests -n team")?.ok()?;
    let starts = ["NAME         CATALOG   AGE", "app          Our Own   ", "app          fleet "];
    assert_eq!(table.lines().zip(starts).filter(|(l, s)| l.starts_with(s)).count(), 3, "{table}");

    let app = kubectl(team.cluster, "get packagemanifest app -n team -o json")?.json()?;
    let (status, channel) = (&app["status"], &app["status"]["channels"][0]);
    assert_eq!([&status["catalogSource"], &status["defaultChannel"]], ["own", "stable"]);
    assert_eq!(channel["currentCSV"], "app.v2.0.0");
    assert_eq!(channel["currentCSVDesc"]["version"], "2.0.0");
    assert_eq!(channel["entries"][1], json!({"name": "app.v1.0.0", "version": "1.0.0"}));

    let icon = format!("get --raw {API}/namespaces/team/packagemanifests/app/icon");
    assert_eq!(kubectl(team.cluster, &icon)?.ok()?, "icon");
    let missing = kubectl(team.cluster, "get packagemanifest absent -n team")?.failed()?;
    assert!(missing.contains("(NotFound)") && missing.contains("\"absent\""), "{missing}");
    Ok(())
}

fn kubectl_explains_them(cluster: &Cluster) -> Result {
    for format in ["plaintext", "plaintext-openapiv2"] {
        let explain = format!("explain packagemanifest.status.channels --output {format}");
        let fields = until(&explain, || kubectl(cluster, &explain)?.ok().map(Some))?;
        assert!(fields.contains("currentCSVDesc") && fields.contains("spec.channel"), "{fields}");
    }
    Ok(())
}

/// Calls the agent directly, which the API server's own checks do not cover.
fn only_the_api_server_may_name_a_user(cluster: &Cluster, port: &str) -> Result {
    let read = |file| fs::read(cluster.dir().join(file));
    let front_proxy = [read("front-proxy-client.crt")?, read("front-proxy-client.key")?].concat();
    let status = |identity: Option<&[u8]>, group: &str| -> Result<u16> {
        let mut client =
            reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
        if let Some(pem) = identity {
            client = client.identity(reqwest::Identity::from_pem(pem)?);
        }
        let request =
            client.build()?.get(format!("https://127.0.0.1:{port}{API}/packagemanifests"));
        let request = request.header("X-Remote-User", "ann").header("X-Remote-Group", group);
        Ok(block_on(async { request.send().await })?.status().as_u16())
    };
    assert_eq!(status(None, "system:masters")?, 401);
    assert_eq!(status(Some(&front_proxy), "guests")?, 403);
    assert_eq!(status(Some(&front_proxy), "system:masters")?, 200);
    Ok(())
}

fn an_unavailable_api_is_withdrawn_and_then_repaired(api: &Api) -> Result {
    let uid = api.get(API_SERVICE, "", NAME)?["metadata"]["uid"].take();
    api.delete(SERVICE, "default", OWN_NAME)?;
    until_within(Duration::from_secs(120), "the APIService is withdrawn", || {
        Ok((api.get(API_SERVICE, "", NAME)?["metadata"]["uid"] != uid).then_some(()))
    })?;
    api.condition(API_SERVICE, "", NAME, "Available").map(drop)
}

//! Standing by beside OLM, and `olmfleet adopt`.
//!
//! OLM is played by two Deployments of its names, and by objects relabelled as it leaves them.

use olmfleet_testbed::*;

const CONTROLLERS: [&str; 2] = ["catalog-operator", "olm-operator"];

fn run_olm(api: &Api, namespace: &str) -> Result {
    for (name, replicas) in CONTROLLERS.into_iter().zip([1, 2]) {
        let deployment = Bundle::new(name, "1.0.0").deployment();
        api.apply_in(namespace, merge(deployment, &json!({"spec": {"replicas": replicas}})))?;
    }
    Ok(())
}

fn olm_replicas(api: &Api) -> Result<Vec<Value>> {
    let replicas = |name| Ok(api.get(DEPLOYMENT, "olm", name)?["spec"]["replicas"].take());
    CONTROLLERS.into_iter().map(replicas).collect()
}

fn writes(cluster: &Cluster) -> Result<Vec<Request>> {
    Ok(cluster.requests()?.into_iter().filter(Request::is_write).collect())
}

/// What must survive a takeover: identities, pod templates, certificates and Subscriptions.
fn essentials(s: &Stage) -> Result<Vec<Value>> {
    let mut objects = s.api.list(VALIDATING_WEBHOOK, "", "")?;
    objects.extend(s.api.list(CLUSTER_ROLE_BINDING, "", "olm.managed")?);
    for kind in [SUBSCRIPTION, INSTALL_PLAN, CSV, DEPLOYMENT, SECRET, SERVICE, ROLE, ROLE_BINDING] {
        objects.extend(s.list(kind, "")?);
    }
    let essence = |o: &Value| json!([o["metadata"]["uid"], o["metadata"]["generation"], o["data"]]);
    Ok(objects.iter().map(essence).collect())
}

#[test]
fn an_agent_writes_nothing_beside_a_running_olm() -> Result {
    let (cluster, resolver) = (Cluster::start("beside")?, Resolver::start("beside", &[])?);
    assert!(cluster.olmfleet(&["adopt"])?.failed()?.contains("found no Deployment olm-operator"));
    run_olm(&cluster.api, "olm")?;
    let (address, url) = (format!("127.0.0.1:{}", free_port()?), resolver.url());
    // As manifests from before `olmfleet-agent` start it.
    let args = ["agent", "--resolver", &url, "--cluster", "beside", "--metrics-listen", &address];
    let command = binary()?.command_on(&cluster, &args);
    let agent = Process::start(command, &cluster.logs().join("agent.log"))?;

    assert!(agent.wait_for_log("OLM is running")?.contains("olm/olm-operator"));
    let (status, why) = http_get(&address, "/readyz")?;
    assert!(status == 503 && why.contains("olm/catalog-operator"), "{status} {why}");
    stays("nothing is written", || Ok(writes(&cluster)?.is_empty()))?;

    // A tenant's Deployments of those names hold nothing back.
    run_olm(&cluster.api, "default")?;
    CONTROLLERS.into_iter().try_for_each(|name| cluster.api.delete(DEPLOYMENT, "olm", name))?;
    until("the agent is ready", || Ok((http_get(&address, "/readyz")?.0 == 200).then_some(())))?;
    cluster.api.exists(CRD, "", "subscriptions.operators.coreos.com").map(drop)
}

#[test]
fn adopting_and_reverting_disturb_no_operator() -> Result {
    let cluster = Cluster::start("adopt")?;
    let standalone = cluster.standalone(&[])?;
    let s = Stage::on(&cluster, "shop")?;
    let webhook = json!({
        "type": "ValidatingAdmissionWebhook", "generateName": "check.shop.example.com",
        "deploymentName": "shop", "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    s.prepare(&[s.bundle("1.0.0").patch(json!({"spec": {"webhookdefinitions": [webhook]}}))])?;
    s.subscribe(json!({"config": {"env": [{"name": "LEVEL", "value": "debug"}]}}))?;
    s.succeeded("1.0.0")?;
    run_olm(s.api, "olm")?;
    standalone.process.wait_for_log("OLM is running")?;
    s.patch(
        DEPLOYMENT,
        "shop",
        json!({"metadata": {"labels": {"olm.deployment-spec-hash": "olm"}}}),
    )?;

    // On a Deployment that olmfleet has had before, an edit would be repaired: that stops it.
    let set_account = |name| {
        let pod = json!({"serviceAccountName": name, "serviceAccount": name});
        s.patch(DEPLOYMENT, "shop", json!({"spec": {"template": {"spec": pod}}}))
    };
    set_account("default")?;
    let written = writes(&cluster)?;
    let refused = cluster.olmfleet(&["adopt"])?;
    assert!(refused.code == Some(2) && refused.stdout.contains("DISRUPTIVE"), "{refused:#?}");
    // As OLM writes it, it is adopted even with that edit.
    let ours = json!({"olmfleet.io/wanted-hash": null, "olmfleet.io/wanted-replicas": null});
    s.patch(DEPLOYMENT, "shop", json!({"metadata": {"labels": ours}}))?;

    let before = essentials(&s)?;
    let report = cluster.olmfleet(&["adopt", "--check", "-o", "json"])?.json()?;
    assert_eq!(items(&report["controllers"]).len(), 2, "{report}");
    let fields = ["spec.template.spec.serviceAccountName"];
    assert_eq!(
        report["edits"],
        json!([{"object": "deployments.apps shop/shop", "fields": fields}])
    );
    assert_eq!(writes(&cluster)?, written);

    let adopted = cluster.olmfleet(&["adopt"])?;
    assert!(adopted.code == Some(0) && adopted.stderr.is_empty(), "{adopted:#?}");
    assert_eq!(olm_replicas(s.api)?, [0, 0]);
    let neighbour = Stage::on(&cluster, "neighbour")?;
    neighbour.install(&[neighbour.bundle("1.0.0")])?;
    let after = essentials(&s)?;
    assert!(before.iter().all(|object| after.contains(object)), "{before:#?} became {after:#?}");
    assert!(is_succeeded(&s.csv("1.0.0")?));
    assert!(cluster.olmfleet(&["adopt", "--check"])?.stdout.contains("a restart would undo"));

    cluster.olmfleet(&["adopt", "--revert"])?.ok()?;
    assert_eq!(olm_replicas(s.api)?, [1, 2]);
    until("the agent stands by again", || {
        Ok((standalone.process.log().matches("OLM is running").count() == 2).then_some(()))
    })?;
    s.delete(DEPLOYMENT, "shop")?;
    stays("the agent leaves repairs to OLM", || Ok(s.get(DEPLOYMENT, "shop")?.is_null()))
}

#[test]
fn the_check_gives_each_csv_one_turn_and_has_a_deadline() -> Result {
    let cluster = Cluster::start("adopt-check")?;
    let standalone = cluster.standalone(&[])?;
    let s = Stage::on(&cluster, "shop")?;
    let packages = ["shop", "stock", "till"];
    let bundles = packages.map(|package| Bundle::new(package, "1.0.0"));
    s.prepare(&bundles)?;
    for (package, bundle) in packages.into_iter().zip(&bundles) {
        s.subscribe_to(package, json!({}))?;
        s.wait(CSV, &bundle.name(), "is Succeeded", is_succeeded)?;
    }
    run_olm(s.api, "olm")?;
    standalone.process.wait_for_log("OLM is running")?;
    // OLM words these otherwise.
    for bundle in &bundles {
        s.api.patch_status(CSV, "shop", &bundle.name(), json!({"requirementStatus": null}))?;
    }

    let log = cluster.logs().join("check.log");
    let mut check = Process::start(binary()?.command_on(&cluster, &["adopt", "--check"]), &log)?;
    assert!(check.wait()?.success());
    assert_eq!(check.log().matches("status.requirementStatus").count(), 3, "{}", check.log());
    let is_status = |request: &&Request| {
        request.uri.contains("/clusterserviceversions/") && request.uri.contains("dryRun=")
    };
    assert_eq!(cluster.requests()?.iter().filter(is_status).count(), 3);

    let late = cluster.olmfleet(&["adopt", "--force", "--timeout", "1s"])?;
    assert!(late.code == Some(1) && late.stdout.is_empty(), "{late:#?}");
    assert!(late.stderr.contains("did not finish within 1 s"), "{late:#?}");
    assert_eq!(olm_replicas(s.api)?, [1, 2]);
    Ok(())
}

#[test]
fn an_older_crd_is_updated_once_the_last_pod_of_olm_has_stopped() -> Result {
    let cluster = Cluster::start("adopt-crd")?;
    let (api, name) = (&cluster.api, "subscriptions.operators.coreos.com");
    let config =
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/config/properties";
    for mut crd in olm_api::crds() {
        if let Some(Value::Object(fields)) = crd.pointer_mut(config) {
            fields.remove("annotations");
            fields.insert("retired".into(), json!({"type": "string"}));
        }
        api.create(crd)?;
    }
    run_olm(api, "olm")?;
    let standalone = cluster.standalone(&[])?;
    standalone.process.wait_for_log("OLM is running")?;
    let mut pod = Bundle::new("olm-operator", "1.0.0").deployment()["spec"]["template"].take();
    pod["spec"]["serviceAccountName"].take();
    let metadata = json!({"name": "lingering", "finalizers": ["example.com/kubelet"]});
    let pod = merge(pod, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}));
    until("a pod can be made", || api.apply_in("olm", pod.clone()).map(Some))?;
    api.delete(POD, "olm", "lingering")?;

    let report = cluster.olmfleet(&["adopt", "--check"])?;
    assert!(report.stdout.contains("spec.config.annotations"), "{report:#?}");
    let log = cluster.logs().join("adopt.log");
    let mut adopt = Process::start(binary()?.command_on(&cluster, &["adopt"]), &log)?;
    standalone.process.wait_for_log("waiting for a pod of OLM to stop")?;
    stays("the pod is waited for", || {
        Ok(!adopt.log().contains("OLM is stopped") && writes_to_crds(&cluster)? == 0)
    })?;
    api.patch(POD, "olm", "lingering", json!({"metadata": {"finalizers": null}}))?;
    assert!(adopt.wait()?.success());

    let s = Stage::on(&cluster, "shop")?;
    let config = json!({"annotations": {"role": "shop"}, "retired": "stays"});
    until(&format!("{name} keeps both fields"), || {
        Ok((s.subscribe(json!({"config": config}))?["spec"]["config"] == config).then_some(()))
    })
}

fn writes_to_crds(cluster: &Cluster) -> Result<usize> {
    Ok(writes(cluster)?.iter().filter(|write| write.uri.contains(CRD.plural)).count())
}

#[test]
fn a_revert_withdraws_waiting_plans_and_our_conditions() -> Result {
    let cluster = Cluster::start("revert")?;
    let _standalone = cluster.standalone(&[])?;
    let s = Stage::on(&cluster, "shop")?;
    s.install(&[s.bundle("1.0.0")])?;
    s.subscribe(json!({"installPlanApproval": "Manual"}))?;
    s.offer(&[s.bundle("1.0.0"), s.bundle("1.1.0").replaces("1.0.0")])?;
    let plan = s.plan("RequiresApproval")?;
    let plan = text(&plan["metadata"]["name"]);
    for name in CONTROLLERS {
        let deployment = Bundle::new(name, "1.0.0").deployment();
        s.api.apply_in("olm", merge(deployment, &json!({"spec": {"replicas": 0}})))?;
    }

    let preview = cluster.olmfleet(&["adopt", "--revert", "--check"])?;
    assert!(preview.code == Some(0) && preview.stdout.contains(plan), "{preview:#?}");
    assert!(!s.get(INSTALL_PLAN, plan)?.is_null());

    cluster.olmfleet(&["adopt", "--revert"])?.ok()?;
    assert_eq!(olm_replicas(s.api)?, [1, 1]);
    let phases = s.list(INSTALL_PLAN, "")?.into_iter().map(|mut p| p["status"]["phase"].take());
    assert_eq!(Vec::from_iter(phases), ["Complete"]);
    let status = s.subscription()?["status"].take();
    assert!(
        items(&status["conditions"]).is_empty() && status["installPlanRef"].is_null(),
        "{status}"
    );
    assert!(
        status["currentCSV"] == "shop.v1.0.0" && status["state"] == "AtLatestKnown",
        "{status}"
    );
    let again = cluster.olmfleet(&["adopt", "--revert", "-o", "json"])?.json()?;
    assert_eq!(again["changes"], json!([]));
    Ok(())
}

//! Operators whose pods do not run: what is said of them, and how they recover.

use olmfleet_testbed::*;

use crate::plans::manifest;

/// Waits until `Ready` has this reason, and all of `words` in its message.
fn says(s: &Stage, reason: &str, words: &[&str]) -> Result<Value> {
    s.wait(SUBSCRIPTION, &s.name, &format!("says {reason}: {words:?}"), |subscription| {
        items(&subscription["status"]["conditions"]).iter().any(|ready| {
            let message = text(&ready["message"]);
            ready["type"] == "Ready"
                && ready["reason"] == reason
                && words.iter().all(|word| message.contains(word))
        })
    })
}

fn only_pod(s: &Stage) -> Result<Value> {
    until("there is one pod, with a status", || {
        let mut pods = s.list(POD, "")?;
        Ok(pods.pop().filter(|pod| pods.is_empty() && pod["status"]["conditions"].is_array()))
    })
}

fn set_pod(s: &Stage, state: PodState) -> Result {
    let pod = only_pod(s)?;
    s.api
        .patch_status(POD, &s.name, text(&pod["metadata"]["name"]), state.status(&pod["spec"]))
        .map(drop)
}

#[test]
fn a_failed_upgrade_names_its_pods_cause_and_says_that_the_old_version_runs() -> Result {
    for (image, reason, words) in [
        ("crash", "OperatorFailed", "CrashLoopBackOff: container manager exited with code 1"),
        ("oom", "OperatorFailed", "OOMKilled: container manager exited with code 137"),
        ("missing", "OperatorPending", "cannot pull the image missing:2.0.0"),
        ("huge", "OperatorPending", "Unschedulable: 0/1 nodes are available"),
    ] {
        let s = Stage::new(&format!("health-{image}"))?;
        s.install(&[s.bundle("1.0.0")])?;
        s.offer(&[s.bundle("1.0.0"), s.bundle("2.0.0").replaces("1.0.0").image(image)])?;
        says(&s, reason, &[words, "The previous version still runs"])?;
    }
    Ok(())
}

#[test]
fn a_pod_security_refusal_is_named() -> Result {
    let s = Stage::new("health-refused")?;
    s.api.namespace(&s.name, json!({"pod-security.kubernetes.io/enforce": "restricted"}))?;
    s.prepare(&[s.bundle("1.0.0")])?;
    s.subscribe(json!({}))?;
    says(&s, "OperatorPending", &["FailedCreate", "violates PodSecurity"]).map(drop)
}

#[test]
fn a_deployment_that_is_available_with_no_ready_pod_has_not_succeeded() -> Result {
    let s = Stage::new("health-available")?;
    let mut strategy = s.bundle("1.0.0").image("slow").csv()["spec"]["install"].take();
    strategy["spec"]["deployments"][0]["spec"]["strategy"] =
        json!({"rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}});
    s.prepare(&[s.bundle("1.0.0").patch(json!({"spec": {"install": strategy}}))])?;
    s.subscribe(json!({}))?;
    s.condition(DEPLOYMENT, &s.name, "Available")?;
    set_pod(&s, PodState::PullFails)?;
    says(&s, "OperatorPending", &["ImagePullBackOff"])?;
    assert!(!s.csv("1.0.0")?["status"]["conditions"].to_string().contains("\"Succeeded\""));
    set_pod(&s, PodState::Ready)?;
    s.succeeded("1.0.0").map(drop)
}

#[test]
fn an_operator_that_ran_and_now_crashes_is_failed_until_a_pod_runs_well() -> Result {
    let s = Stage::new("health-loop")?;
    s.install(&[s.bundle("1.0.0")])?;
    set_pod(&s, PodState::CrashLoop)?;
    says(&s, "OperatorFailed", &["CrashLoopBackOff", "kubectl logs"])?;
    let history = s.csv("1.0.0")?["status"]["conditions"].take();
    let failure = s.cluster.olmfleet(&["wait", &s.name, "-n", &s.name])?.failed()?;
    assert!(failure.contains("exited with code 1"), "{failure}");

    set_pod(&s, PodState::Restarted)?;
    s.condition(DEPLOYMENT, &s.name, "Available")?;
    set_pod(&s, PodState::OutOfMemory)?;
    says(&s, "OperatorFailed", &["OOMKilled"])?;
    assert_eq!(s.csv("1.0.0")?["status"]["conditions"], history);

    s.delete(POD, text(&only_pod(&s)?["metadata"]["name"]))?;
    says(&s, "Succeeded", &[])?;
    s.patch(DEPLOYMENT, &s.name, json!({"spec": {"replicas": 0}}))?;
    says(&s, "OperatorFailed", &["ScaledToZero"]).map(drop)
}

#[test]
fn an_upgrade_that_cannot_start_is_not_begun() -> Result {
    let route = json!({"group": "route.held.example.com", "version": "v1", "kind": "Widget"});
    let hook = json!({"type": "ValidatingAdmissionWebhook", "generateName": "v.example.com",
        "deploymentName": "absent", "sideEffects": "None", "admissionReviewVersions": ["v1"]});
    let modes = json!([{"type": "AllNamespaces", "supported": true}]);
    let mistyped = merge(hook.clone(), &json!({"deploymentName": "held-3", "sideEffects": "none"}));
    let mut install = Bundle::new("held-4", "2.0.0").csv()["spec"]["install"].take();
    install["spec"]["deployments"][0]["spec"]["template"]["spec"]["containers"][0]["name"] =
        json!("No_1");
    let cases = [
        (json!({"minKubeVersion": "1.99.0"}), "RequirementsNotMet", "1.99.0"),
        (json!({"installModes": modes}), "UnsupportedOperatorGroup", "OwnNamespace"),
        (json!({"webhookdefinitions": [hook]}), "InvalidClusterServiceVersion", "absent"),
        (json!({"webhookdefinitions": [mistyped]}), "InvalidClusterServiceVersion", "sideEffects"),
        (json!({"install": install}), "InvalidClusterServiceVersion", "No_1"),
        (json!({"nativeAPIs": [route]}), "RequirementsNotMet", "v1.route.held.example.com"),
    ];
    let mut last = None;
    for (i, (spec, reason, word)) in cases.into_iter().enumerate() {
        let s = Stage::new(&format!("held-{i}"))?;
        s.install(&[s.bundle("1.0.0")])?;
        let definition = || s.api.get(CRD, "", &format!("widgets.{}.example.com", s.name));
        let before = definition()?["spec"].take();
        let next = s.bundle("2.0.0").replaces("1.0.0").owns(&[crd(&s.name, &["v2", "v1"])]);
        s.offer(&[s.bundle("1.0.0"), next.patch(json!({"spec": spec}))])?;
        let held = s.condition(SUBSCRIPTION, &s.name, "UpgradeHeld")?;
        assert!(held["reason"] == reason && text(&held["message"]).contains(word), "{held}");
        assert!(condition(&s.subscription()?, "Ready").is_some() && is_succeeded(&s.csv("1.0.0")?));
        assert!(s.csv("2.0.0")?.is_null() && definition()?["spec"] == before);
        last = Some(s);
    }
    let s = anyhow::Context::context(last, "there are cases")?;
    s.apply(crd("route.held", &["v1"]))?;
    s.succeeded("2.0.0").map(drop)
}

#[test]
fn a_plan_that_fails_after_writing_its_csv_gives_way_to_a_fix() -> Result {
    let s = Stage::new("half-applied")?;
    let name = format!("gadgets.{}.example.com", s.name);
    let names = json!({"plural": "gadgets", "singular": "gadget", "listKind": "GadgetList"});
    let clash = merge(
        crd(&s.name, &["v1"]),
        &json!({"metadata": {"name": name}, "spec": {"names": names}}),
    );
    s.install(&[s.bundle("1.0.0")])?;
    s.offer(&[s.bundle("1.0.0"), s.bundle("1.1.0").replaces("1.0.0").object(clash)])?;
    s.condition(SUBSCRIPTION, &s.name, "InstallPlanFailed")?;
    assert!(!s.csv("1.1.0")?.is_null() && is_succeeded(&s.csv("1.0.0")?));
    s.offer(&[s.bundle("1.0.0"), s.bundle("1.1.1").replaces("1.0.0")])?;
    s.succeeded("1.1.1")?;
    s.gone(CSV, &s.csv_name("1.1.0"))
}

#[test]
fn a_dead_webhook_does_not_refuse_its_own_fix() -> Result {
    let s = Stage::new("dead-webhook")?;
    let rule = json!({"apiGroups": ["", "apps"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"],
        "resources": ["pods", "deployments", "configmaps"]});
    let hook = json!({"type": "ValidatingAdmissionWebhook", "generateName": "v.dead.example.com",
        "deploymentName": s.name, "containerPort": free_port()?, "timeoutSeconds": 1, "rules": [rule],
        "sideEffects": "None", "admissionReviewVersions": ["v1"]});
    let guarded = s.bundle("1.0.0").patch(json!({"spec": {"webhookdefinitions": [hook]}}));
    s.install(std::slice::from_ref(&guarded))?;
    let settings = manifest("v1", "ConfigMap", "settings", json!({}));
    until("the webhook refuses, as nothing answers it", || {
        let probe = merge(
            settings.clone(),
            &json!({"metadata": {"name": format!("probe-{}", fastrand::u32(..))}}),
        );
        Ok(s.apply(probe).err())
    })?;
    let neighbour = Bundle::new("dead-webhook-neighbour", "1.0.0");
    s.offer(&[guarded.clone(), neighbour.clone()])?;
    s.subscribe_to("dead-webhook-neighbour", json!({}))?;
    s.exists(CSV, &neighbour.name())?;
    s.delete(SUBSCRIPTION, "dead-webhook-neighbour")?;
    s.delete(CSV, &neighbour.name())?;

    set_pod(&s, PodState::CrashLoop)?;
    s.offer(&[guarded, s.bundle("1.0.1").replaces("1.0.0").object(settings)])?;
    s.succeeded("1.0.1").map(drop)
}

#[test]
fn the_last_config_runs_and_outlasts_its_subscription() -> Result {
    let s = Stage::new("config-kept")?;
    let config = |mode: &str| {
        let mount =
            |file| json!({"name": "trust", "mountPath": format!("/etc/{file}"), "subPath": file});
        json!({"config": {"env": [{"name": "MODE", "value": mode}], "volumeMounts": [mount("a"), mount("b")],
            "volumes": [{"name": "trust", "emptyDir": {}}]}})
    };
    let manager =
        |deployment: &Value| deployment["spec"]["template"]["spec"]["containers"][0].clone();
    s.prepare(&[s.bundle("1.0.0")])?;
    s.subscribe(config("first"))?;
    s.succeeded("1.0.0")?;
    for round in ["a", "b", "c"] {
        s.subscribe(config("wrong"))?;
        s.subscribe(config(round))?;
        s.wait(DEPLOYMENT, &s.name, "has the last config", |live| {
            manager(live)["env"][0]["value"] == round
        })?;
    }
    let before = manager(&s.get(DEPLOYMENT, &s.name)?);
    assert_eq!(items(&before["volumeMounts"]).len(), 2);

    // A repair proves that the agent has been over the Deployment since.
    s.delete(SUBSCRIPTION, &s.name)?;
    s.api.wait(OPERATOR, "", "config-kept.config-kept", "has no Subscription", |operator| {
        !operator["status"].to_string().contains("\"Subscription\"")
    })?;
    let edited = merge(before.clone(), &json!({"image": "edited"}));
    s.patch(
        DEPLOYMENT,
        &s.name,
        json!({"spec": {"template": {"spec": {"containers": [edited]}}}}),
    )?;
    let repaired =
        s.wait(DEPLOYMENT, &s.name, "is repaired", |live| manager(live)["image"] != "edited")?;
    assert_eq!(manager(&repaired), before);
    s.delete(DEPLOYMENT, &s.name)?;
    let is_new = |live: &Value| live["metadata"]["uid"] != repaired["metadata"]["uid"];
    assert_eq!(manager(&s.wait(DEPLOYMENT, &s.name, "is back", is_new)?), before);
    Ok(())
}

#[test]
fn a_teams_own_subscription_takes_over_a_dependency() -> Result {
    let s = Stage::new("own-dependency")?;
    s.install(&[
        s.bundle("1.0.0").needs(crd("own-base", &["v1"])),
        Bundle::new("own-base", "1.0.0"),
    ])?;
    let generated = format!("own-base-stable-catalog-{}", s.name);
    s.exists(SUBSCRIPTION, &generated)?;
    s.subscribe_to("own-base", json!({"config": {"nodeSelector": {"pool": "infra"}}}))?;
    s.wait(DEPLOYMENT, "own-base", "is configured", |live| {
        live["spec"]["template"]["spec"]["nodeSelector"]["pool"] == "infra"
    })?;
    s.gone(SUBSCRIPTION, &generated)
}

/// On a cluster of its own, because a dead conversion webhook holds up the garbage collector.
#[test]
fn a_conversion_webhook_that_never_runs_blocks_neither_its_objects_nor_the_way_back() -> Result {
    let cluster = Cluster::start("conversion")?;
    let _standalone = cluster.standalone(&[])?;
    let s = Stage::on(&cluster, "shop")?;
    let name = "widgets.shop.example.com";
    let service = json!({"namespace": "scaffold-system", "name": "webhook-service"});
    let placeholder = json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": {
        "conversionReviewVersions": ["v1"], "clientConfig": {"service": service}}}}});
    let hook = json!({"type": "ConversionWebhook", "generateName": "c.shop.example.com",
        "deploymentName": "shop", "containerPort": free_port()?, "conversionCRDs": [name],
        "sideEffects": "None", "admissionReviewVersions": ["v1"]});
    let converting = |version, image| {
        let bundle = s.bundle(version).replaces("1.0.0").image(image).modes(&["AllNamespaces"]);
        let bundle = bundle.owns(&[merge(crd("shop", &["v2", "v1"]), &placeholder)]);
        bundle.patch(json!({"spec": {"webhookdefinitions": [hook]}}))
    };
    s.group(json!({}))?;
    s.offer(&[s.bundle("1.0.0")])?;
    s.subscribe(json!({}))?;
    s.succeeded("1.0.0")?;
    let widget =
        |size| s.apply(manifest("shop.example.com/v1", "Widget", "mine", json!({"size": size})));
    widget(1)?;

    s.offer(&[s.bundle("1.0.0"), converting("2.0.0", "crash")])?;
    says(&s, "OperatorFailed", &["CrashLoopBackOff"])?;
    let live = s.api.get(CRD, "", name)?;
    assert_eq!(
        live["spec"]["conversion"]["webhook"]["clientConfig"]["service"]["name"],
        "shop-service"
    );
    assert_eq!(live["status"]["storedVersions"], json!(["v1"]));
    widget(2)?;
    let back = |to| {
        s.patch(
            SUBSCRIPTION,
            "shop",
            json!({"metadata": {"annotations": {"olmfleet.io/rollback-to": to}}}),
        )
    };
    back(json!("shop.v1.0.0"))?;
    s.gone(CSV, "shop.v2.0.0")?;
    s.succeeded("1.0.0")?;

    s.offer(&[s.bundle("1.0.0"), converting("2.0.1", "fine")])?;
    back(Value::Null)?;
    s.succeeded("2.0.1")?;
    let stores_both = |crd: &Value| crd["status"]["storedVersions"] == json!(["v1", "v2"]);
    s.api.wait(CRD, "", name, "stores the new version", stores_both).map(drop)
}

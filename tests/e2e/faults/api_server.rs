//! The agent without its API server.

use super::*;

#[test]
fn a_restart_expires_the_watches_and_no_change_is_missed() -> Result {
    let mut cluster = cluster()?;
    let rig = Rig::start(&cluster, "faults-restart", &chain("restart", 2))?;
    let s = Stage::on(&cluster, "restart")?;
    install(&s, "1.0.0")?;

    // A server that has just started knows no history, so the agent cannot be told of these.
    rig.api_link.cut();
    s.delete(DEPLOYMENT, "restart")?;
    s.patch(SUBSCRIPTION, "restart", json!({"spec": {"config": {"nodeSelector": {"a": "b"}}}}))?;
    cluster.api_server.restart()?;
    let s = Stage::at(&cluster, "restart");
    until_within(Duration::from_secs(180), "the API server is back", || {
        s.list(SUBSCRIPTION, "")?;
        Ok((s.api.call("GET", "/readyz", &Value::Null)? == "ok").then_some(()))
    })?;
    let before = cluster.requests()?.len();
    rig.api_link.mend();

    s.wait(DEPLOYMENT, "restart", "is back, with the new config", |deployment| {
        deployment["spec"]["template"]["spec"]["nodeSelector"]["a"] == "b"
    })?;
    let lists_again =
        |it: &Request| it.verb == "list" && it.uri.contains("v1alpha1/subscriptions?");
    until("the agent lists again", || {
        Ok(cluster.requests()?[before..].iter().any(lists_again).then_some(()))
    })?;
    install(&s, "1.1.0")?;
    assert_eq!(s.list(INSTALL_PLAN, "")?.len(), 2);
    // One such request reads every copy in the cluster.
    let reads_all_copies = |request: &Request| {
        request.verb == "list"
            && request.uri.contains("v1alpha1/clusterserviceversions?labelSelector=%21")
    };
    assert!(!cluster.requests()?[before..].iter().any(reads_all_copies));
    Ok(())
}

#[test]
fn a_cluster_is_offline_while_its_agent_cannot_reach_the_api_server() -> Result {
    let cluster = cluster()?;
    let rig = Rig::start(&cluster, "faults-blind", &chain("blind", 1))?;
    let is_listed_as = |state: &str| {
        until_within(Duration::from_secs(60), &format!("the cluster is {state}"), || {
            Ok(rig.admin(&["clusters"])?.ok()?.contains(state).then_some(()))
        })
    };
    rig.api_link.cut();
    is_listed_as("Offline")?;
    rig.api_link.mend();
    is_listed_as("Connected")
}

#[test]
fn a_plan_that_a_policy_denies_waits_for_the_policy_to_go() -> Result {
    let cluster = cluster()?;
    let s = Stage::on(&cluster, "denied")?;
    let settings =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "denied-settings"}});
    let _rig =
        Rig::start(&cluster, "faults-denied", &[s.bundle("1.0.0").object(settings.clone())])?;
    let admission = |kind: &str, spec: Value| {
        let (version, metadata) = ("admissionregistration.k8s.io/v1", json!({"name": "denied"}));
        s.apply(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}))
    };
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "object.metadata.name != 'denied-settings'"}],
    });
    let enforce = |action: &str| {
        let binding = json!({"policyName": "denied", "validationActions": [action]});
        admission("ValidatingAdmissionPolicyBinding", binding)
    };
    admission("ValidatingAdmissionPolicy", policy)?;
    enforce("Deny")?;
    let path = "/api/v1/namespaces/denied/configmaps?dryRun=All";
    until("the policy is in force", || Ok(s.api.call("POST", path, &settings).err()))?;

    ask_for(&s, "1.0.0")?;
    let status = until("the plan names the policy", || {
        let plans = s.list(INSTALL_PLAN, "")?;
        let mut statuses = plans.iter().map(|plan| plan["status"].to_string());
        Ok(statuses.find(|status| status.contains("ValidatingAdmissionPolicy")))
    })?;
    assert!(!status.contains("invalid data"), "{status}");
    enforce("Audit")?;
    runs_alone(&s, "1.0.0").map(drop)
}

#[test]
fn after_etcd_is_restored_the_restored_pin_holds_and_repairs_go_on() -> Result {
    let mut cluster = Cluster::start("faults-etcd")?;
    let _rig = Rig::start(&cluster, "faults-etcd-resolver", &chain("pinned", 2))?;
    let uid = install(&Stage::on(&cluster, "pinned")?, "1.0.0")?["metadata"]["uid"].take();
    let snapshot = cluster.snapshot_etcd()?;
    for bump in [true, false] {
        let s = Stage::at(&cluster, "pinned");
        // More revisions are lost than a restart makes up for.
        for count in 0..300 {
            let metadata = json!({"name": "busy", "labels": {"count": count.to_string()}});
            s.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))?;
        }
        install(&s, "1.1.0")?;
        cluster.restore_etcd(&snapshot, bump)?;

        let s = Stage::at(&cluster, "pinned");
        s.delete(DEPLOYMENT, "pinned")?;
        let repaired = s.exists(DEPLOYMENT, "pinned")?;
        assert_eq!(repaired["metadata"]["ownerReferences"][0]["uid"], uid, "bump: {bump}");
        assert_eq!(runs_alone(&s, "1.0.0")?["metadata"]["uid"], uid, "bump: {bump}");
        stays("no upgrade is planned", || Ok(s.list(INSTALL_PLAN, "")?.len() == 1))?;
    }
    Ok(())
}

#[test]
fn a_plan_outlasts_server_errors_in_its_middle() -> Result {
    let cluster = cluster()?;
    let s = Stage::on(&cluster, "errors")?;
    let settings =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}});
    let _rig =
        Rig::start(&cluster, "faults-errors", &[s.bundle("1.0.0").object(settings.clone())])?;
    // A webhook with no server behind it turns the write into a 500, but lets its dry run pass.
    let broken = json!({
        "name": "broken.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": "errors", "name": "absent"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "errors"}},
        "matchConditions": [{"name": "real", "expression": "request.name == 'probe' || (request.name == 'settings' && !request.dryRun)"}],
    });
    s.apply(json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "errors"}, "webhooks": [broken],
    }))?;
    let probe = merge(settings, &json!({"metadata": {"name": "probe"}}));
    let path = "/api/v1/namespaces/errors/configmaps?dryRun=All";
    until("the webhook is in force", || Ok(s.api.call("POST", path, &probe).err()))?;

    ask_for(&s, "1.0.0")?;
    let stalled = until("the plan says what stops it", || {
        let plan = s.plan("Installing")?;
        Ok(plan["status"].to_string().contains("failed calling webhook").then_some(plan))
    })?;
    assert!(s.csv("1.0.0")?.is_object() && s.get(DEPLOYMENT, "errors")?.is_null());
    let name = text(&stalled["metadata"]["name"]);
    stays("it has not failed", || {
        Ok(s.get(INSTALL_PLAN, name)?["status"]["phase"] == "Installing")
    })?;

    s.api.delete(VALIDATING_WEBHOOK, "", "errors")?;
    runs_alone(&s, "1.0.0")?;
    assert_eq!(s.plan("Complete")?["metadata"]["uid"], stalled["metadata"]["uid"]);
    Ok(())
}

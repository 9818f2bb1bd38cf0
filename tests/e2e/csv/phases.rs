//! Requirements, Deployments and upgrades.

use super::*;

#[test]
fn a_csv_applied_by_hand_starts_once_its_requirements_are_met() -> Result {
    let s = Stage::new("by-hand")?;
    let native = |group, kind| json!({"group": group, "version": "v1", "kind": kind});
    let apis = [native("", "Pod"), native("late.by-hand.example.com", "Widget")];
    apply(
        &s,
        &s.bundle("1.0.0").patch(json!({"spec": {"minKubeVersion": "1.20.0", "nativeAPIs": apis}})),
    )?;
    s.phase("1.0.0", "Failed", "NoOperatorGroup")?;
    s.own_group()?;
    let lacks = |kinds: &[&str]| {
        s.wait(CSV, &s.csv_name("1.0.0"), &format!("lacks {kinds:?}"), |csv| {
            let entries = items(&csv["status"]["requirementStatus"]).iter();
            entries
                .filter(|entry| entry["status"] != "Present")
                .map(|entry| text(&entry["kind"]))
                .eq(kinds.iter().copied())
        })
    };
    lacks(&["Widget", "ServiceAccount"])?;
    s.apply(crd("late.by-hand", &["v1"]))?;
    s.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": s.name}}))?;
    lacks(&["ServiceAccount"])?;
    let rbac = |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": s.name}});
    let binding = json!({
        "roleRef": {"kind": "ClusterRole", "name": s.name},
        "subjects": [{"kind": "ServiceAccount", "name": s.name, "namespace": s.name}],
    });
    s.apply(merge(rbac("ClusterRoleBinding"), &binding))?;
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps", "nodes"], "verbs": ["get", "list"]}]});
    s.apply(merge(rbac("ClusterRole"), &rules))?;
    let passed = history(&s.succeeded("1.0.0")?);
    assert!(passed.contains(&"InstallReady/AllRequirementsMet".into()), "{passed:?}");
    until("an Event says that the wait is over", || {
        Ok(s.list(EVENT, "")?.into_iter().find(|event| event["reason"] == "AllRequirementsMet"))
    })?;

    s.api.delete(CLUSTER_ROLE, "", &s.name)?;
    s.phase("1.0.0", "Pending", "RequirementsNotMet")?;
    until("an Event warns of it", || {
        Ok(s.list(EVENT, "")?.into_iter().find(|e| {
            e["type"] == "Warning"
                && text(&e["message"])
                    .starts_with("requirements no longer met: ServiceAccount by-hand")
        }))
    })
    .map(drop)
}

#[test]
fn configuration_comes_first_and_drift_is_repaired_around_what_others_add() -> Result {
    let s = Stage::new("drift")?;
    s.prepare(&[s.bundle("1.0.0")])?;
    let level = json!({"name": "LEVEL", "value": "debug"});
    s.subscribe(json!({"config": {"env": [level], "resources": {"limits": {"cpu": "0.5", "memory": "1024Mi"}}}}))?;
    s.succeeded("1.0.0")?;
    // The agent puts the second annotation back, which proves that it has seen the first.
    let annotations = json!({"note": "x", "olm.operatorGroup": null});
    s.patch(CSV, &s.csv_name("1.0.0"), json!({"metadata": {"annotations": annotations}}))?;
    s.wait(CSV, &s.csv_name("1.0.0"), "is a member again", |csv| {
        csv["metadata"]["annotations"]["olm.operatorGroup"] == "group"
    })?;
    stays("one rollout is all", || Ok(s.get(DEPLOYMENT, &s.name)?["metadata"]["generation"] == 1))?;
    let mut manager = pod(&s.get(DEPLOYMENT, &s.name)?)["containers"][0].clone();
    assert_eq!(manager["env"][0], level);

    let image = std::mem::replace(&mut manager["image"], json!("edited"));
    let containers = json!([manager, {"name": "sidecar", "image": "mesh"}]);
    s.patch(
        DEPLOYMENT,
        &s.name,
        json!({"spec": {"replicas": 3, "template": {"spec": {"containers": containers}}}}),
    )?;
    let repaired =
        s.wait(DEPLOYMENT, &s.name, "is repaired", |d| pod(d)["containers"][0]["image"] == image)?;
    assert_eq!(
        (&repaired["spec"]["replicas"], &pod(&repaired)["containers"][1]["name"]),
        (&json!(3), &json!("sidecar"))
    );
    s.succeeded("1.0.0").map(drop)
}

#[test]
fn a_refused_deployment_says_why_and_is_installed_once_mended() -> Result {
    let s = Stage::new("refused")?;
    s.own_group()?;
    let good = plain(&s, "1.0.0", json!({}));
    let mut bad = good.csv();
    bad["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"]["containers"][0]
        ["name"] = json!("Not A Name");
    apply(&s, &good.clone().patch(bad))?;
    let failed = s.phase("1.0.0", "Failed", "InstallComponentFailed")?;
    assert!(text(&failed["status"]["message"]).contains("Not A Name"));
    let attempts = || {
        let is_attempt =
            |request: &&Request| request.is_write() && request.uri.contains("/refused/deployments");
        Ok::<_, anyhow::Error>(s.cluster.requests()?.iter().filter(is_attempt).count())
    };
    let before = attempts()?;
    until("it has tried twice more", || Ok((attempts()? >= before + 2).then_some(())))?;
    assert_eq!(s.csv("1.0.0")?["status"], failed["status"]);
    apply(&s, &good)?;
    s.succeeded("1.0.0").map(drop)
}

#[test]
fn an_operator_holds_its_upgrade_until_overridden() -> Result {
    let s = Stage::new("busy")?;
    let versions = [s.bundle("1.0.0"), s.bundle("1.1.0").replaces("1.0.0")];
    s.install(&versions[..1])?;
    let (name, entry) = (
        s.csv_name("1.0.0"),
        |status| json!([{"type": "Upgradeable", "status": status, "reason": "Busy", "message": "migrating", "lastTransitionTime": "2026-01-01T00:00:00Z"}]),
    );
    s.exists(ROLE_BINDING, &name)?;
    let as_operator = "--as=system:serviceaccount:busy:busy";
    let patch = json!({"spec": {"conditions": entry("False")}}).to_string();
    let report = [
        "-n",
        "busy",
        as_operator,
        "patch",
        "operatorconditions.operators.coreos.com",
        &name,
        "--type=merge",
        "-p",
        &patch,
    ];
    until("the operator reports", || s.cluster.kubectl()?.args(report).run()?.ok().map(Some))?;
    s.wait(OPERATOR_CONDITION, &name, "is observed", |c| {
        c["status"]["conditions"][0]["observedGeneration"] == c["metadata"]["generation"]
    })?;
    s.offer(&versions)?;
    s.phase("1.1.0", "Pending", "OperatorConditionNotUpgradeable")?;
    s.wait(SUBSCRIPTION, &s.name, "is Ready, and held in the operator's words", |subscription| {
        let held = condition(subscription, "UpgradeHeld");
        condition(subscription, "Ready").is_some()
            && held.is_some_and(|held| text(&held["message"]).contains("migrating"))
    })?;
    assert!(is_succeeded(&s.csv("1.0.0")?));
    s.patch(OPERATOR_CONDITION, &name, json!({"spec": {"overrides": entry("True")}}))?;
    s.succeeded("1.1.0")?;
    s.gone(OPERATOR_CONDITION, &name)
}

#[test]
fn a_failed_upgrade_is_rolled_back_or_forward() -> Result {
    let s = Stage::new("forward")?;
    s.group(
        json!({"targetNamespaces": [s.name], "upgradeStrategy": "TechPreviewUnsafeFailForward"}),
    )?;
    let version = |version| plain(&s, version, json!({}));
    apply(&s, &version("1.0.0"))?;
    s.succeeded("1.0.0")?;
    let broken = version("1.1.0").replaces("1.0.0").image("missing");
    apply(&s, &broken)?;
    s.phase("1.1.0", "Installing", "InstallWaiting")?;
    s.delete(CSV, &broken.name())?;
    s.succeeded("1.0.0")?;

    apply(&s, &broken)?;
    s.phase("1.1.0", "Installing", "InstallWaiting")?;
    s.api.patch_status(
        CSV,
        &s.name,
        &broken.name(),
        json!({"lastTransitionTime": "2020-01-01T00:00:00Z"}),
    )?;
    s.phase("1.1.0", "Failed", "InstallCheckFailed")?;
    let uid = s.get(DEPLOYMENT, &s.name)?["metadata"]["uid"].take();
    apply(&s, &version("1.2.0").replaces("1.1.0"))?;
    s.succeeded("1.2.0")?;
    s.gone(CSV, &s.csv_name("1.0.0"))?;
    s.gone(CSV, &broken.name())?;
    assert_eq!(s.get(DEPLOYMENT, &s.name)?["metadata"]["uid"], uid);
    Ok(())
}

#[test]
fn an_upgradeable_that_is_only_in_the_status_holds_the_upgrade() -> Result {
    let s = Stage::new("busy-status")?;
    let versions = [s.bundle("1.0.0"), s.bundle("1.1.0").replaces("1.0.0")];
    s.install(&versions[..1])?;
    let name = s.csv_name("1.0.0");
    let generation = s.exists(OPERATOR_CONDITION, &name)?["metadata"]["generation"].take();
    let report = |status: &str| {
        let entry = json!({
            "type": "Upgradeable", "status": status, "reason": "Busy", "message": "migrating",
            "lastTransitionTime": "2026-01-01T00:00:00Z", "observedGeneration": generation,
        });
        s.api.patch_status(OPERATOR_CONDITION, &s.name, &name, json!({"conditions": [entry]}))
    };
    report("False")?;
    s.offer(&versions)?;
    s.phase("1.1.0", "Pending", "OperatorConditionNotUpgradeable")?;
    report("True")?;
    s.succeeded("1.1.0").map(drop)
}

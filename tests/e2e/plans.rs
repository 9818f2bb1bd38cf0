//! Applying InstallPlans: kinds, sizes, rights, interruptions and edited plans.

use olmfleet_testbed::*;

use crate::registry::{CONFIGS_LABEL, Registry};

/// Waits until the Subscription's plan is in `phase`, with `fragment` in its last condition.
pub fn plan_says(s: &Stage, phase: &str, fragment: &str) -> Result<Value> {
    until(&format!("the plan says {fragment:?}"), || {
        let plan = s.plan(phase)?;
        let last = items(&plan["status"]["conditions"]).last().unwrap_or(&Value::Null);
        anyhow::ensure!(text(&last["message"]).contains(fragment), "its last condition is {last}");
        Ok(Some(plan))
    })
}

/// `fields`, as an object of that kind and name.
pub fn manifest(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    merge(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), &fields)
}

fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn settings(value: &str) -> Value {
    manifest("v1", "ConfigMap", "settings", json!({"data": {"key": value}}))
}

fn manual() -> Value {
    json!({"installPlanApproval": "Manual"})
}

/// An open CRD for a kind that another project would define.
pub fn definition(group: &str, kind: &str) -> Value {
    let (singular, plural) = (kind.to_lowercase(), kind.to_lowercase() + "s");
    let names = json!({"kind": kind, "listKind": format!("{kind}List"), "singular": singular, "plural": plural});
    let patch = json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": {"group": group, "names": names}});
    merge(crd("x", &["v1"]), &patch)
}

#[test]
fn every_built_in_kind_is_installed_and_upgraded() -> Result {
    let s = Stage::new("plan-kinds")?;
    let rbac = "rbac.authorization.k8s.io/v1";
    let shipped = |bundle: Bundle, n: u32| {
        let binding = |kind, role| json!({"roleRef": {"kind": kind, "name": role}, "subjects": [{"kind": "User", "name": "u"}]});
        let objects = [
            settings(&n.to_string()),
            manifest("v1", "Secret", "x", json!({"stringData": {"key": n.to_string()}})),
            manifest("v1", "Service", "x", json!({"spec": {"ports": [{"port": n}]}})),
            manifest("v1", "ServiceAccount", "x", json!({})),
            manifest(rbac, "Role", "x", json!({})),
            manifest(rbac, "RoleBinding", "x", binding("Role", format!("role-{n}"))),
            manifest(rbac, "ClusterRole", &s.name, json!({})),
            manifest(rbac, "ClusterRoleBinding", &s.name, binding("ClusterRole", s.name.clone())),
            manifest(
                "policy/v1",
                "PodDisruptionBudget",
                "x",
                json!({"spec": {"maxUnavailable": n}}),
            ),
            manifest("scheduling.k8s.io/v1", "PriorityClass", &s.name, json!({"value": n})),
            manifest(
                "networking.k8s.io/v1",
                "NetworkPolicy",
                "x",
                json!({"spec": {"podSelector": {}}}),
            ),
        ];
        objects.into_iter().fold(bundle, Bundle::object)
    };
    let (old, new) =
        (shipped(s.bundle("1.0.0"), 1), shipped(s.bundle("1.1.0").replaces("1.0.0"), 2));
    s.install(std::slice::from_ref(&old))?;
    let plan = s.plan("Complete")?;
    let steps = items(&plan["status"]["plan"]);
    assert_eq!(steps.len(), 2 + 11 + 5);
    assert!(steps.iter().all(|step| step["status"] == "Created"), "{steps:?}");
    let address = s.get(SERVICE, "x")?["spec"]["clusterIP"].take();

    s.offer(&[old, new])?;
    let csv = s.succeeded("1.1.0")?;
    s.gone(CSV, &s.csv_name("1.0.0"))?;
    let service = s.get(SERVICE, "x")?;
    assert_eq!(
        (&service["spec"]["ports"][0]["port"], &service["spec"]["clusterIP"]),
        (&json!(2), &address)
    );
    assert!(
        items(&service["metadata"]["ownerReferences"])
            .iter()
            .any(|owner| owner["uid"] == csv["metadata"]["uid"])
    );
    assert_eq!(s.get(CONFIG_MAP, "settings")?["data"]["key"], "2");
    assert_eq!(s.get(ROLE_BINDING, "x")?["roleRef"]["name"], "role-2");
    assert_eq!(
        s.api.get(Kind::new("scheduling.k8s.io/v1", "priorityclasses"), "", &s.name)?["value"],
        2
    );
    Ok(())
}

#[test]
fn an_object_waits_for_the_crd_of_its_own_bundle() -> Result {
    let s = Stage::new("plan-own-crd")?;
    let monitor = manifest("monitoring.coreos.com/v1", "PodMonitor", "x", json!({}));
    s.install(&[s
        .bundle("1.0.0")
        .object(definition("monitoring.coreos.com", "PodMonitor"))
        .object(monitor)])?;
    s.exists(Kind::new("monitoring.coreos.com/v1", "podmonitors"), "x").map(drop)
}

#[test]
fn a_kind_that_is_not_served_blocks_the_plan_until_it_is() -> Result {
    let s = Stage::new("plan-unserved")?;
    let scaler = manifest("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "x", json!({}));
    s.prepare(&[s.bundle("1.0.0").object(scaler)])?;
    s.subscribe(json!({}))?;
    plan_says(&s, "Failed", "api-server resource not found installing VerticalPodAutoscaler x")?;
    assert!(s.csv("1.0.0")?.is_null());
    let approval =
        json!({"metadata": {"annotations": {"api-approved.kubernetes.io": "unapproved"}}});
    s.api.apply(merge(definition("autoscaling.k8s.io", "VerticalPodAutoscaler"), &approval))?;
    s.succeeded("1.0.0")?;
    assert!(s.plan("Complete")?["metadata"]["annotations"]["olmfleet.io/blocked-by"].is_null());
    Ok(())
}

#[test]
fn a_bad_manifest_stops_the_plan_before_its_first_write() -> Result {
    let cases = [
        (
            "plan-unsupported",
            manifest("apps/v1", "DaemonSet", "x", json!({})),
            "may not hold DaemonSet",
        ),
        (
            "plan-invalid",
            manifest("v1", "Service", "x", json!({"spec": {}})),
            "invalid data: services x",
        ),
    ];
    for (name, bad, fragment) in cases {
        let s = Stage::new(name)?;
        s.prepare(&[s.bundle("1.0.0").object(bad)])?;
        s.subscribe(json!({}))?;
        let plan = plan_says(&s, "Failed", fragment)?;
        assert_eq!(plan["metadata"]["annotations"]["olmfleet.io/blocked-by"], s.csv_name("1.0.0"));
        assert!(s.csv("1.0.0")?.is_null() && s.get(SERVICE_ACCOUNT, name)?.is_null());
        assert!(s.api.get(CRD, "", &format!("widgets.{name}.example.com"))?.is_null());
    }
    Ok(())
}

#[test]
fn a_bundle_larger_than_one_etcd_object_installs() -> Result {
    let s = Stage::new("plan-large")?;
    let mut noise = fastrand::Rng::with_seed(1);
    let bundle = (0..4).fold(s.bundle("1.0.0"), |bundle, i| {
        let data: String = std::iter::repeat_with(|| noise.alphanumeric()).take(600_000).collect();
        bundle.object(manifest(
            "v1",
            "ConfigMap",
            &format!("part-{i}"),
            json!({"data": {"key": data}}),
        ))
    });
    s.prepare(&[bundle])?;
    s.subscribe(manual())?;
    let plan = s.plan("RequiresApproval")?;
    let kept = || {
        Ok::<_, anyhow::Error>(
            s.list(CONFIG_MAP, "")?
                .iter()
                .filter(|map| name_of(map).starts_with(name_of(&plan)))
                .count(),
        )
    };
    assert!(kept()? > 1);
    s.approve()?;
    s.succeeded("1.0.0")?;
    assert_eq!(text(&s.get(CONFIG_MAP, "part-3")?["data"]["key"]).len(), 600_000);
    until("the plan's ConfigMaps are gone", || Ok((kept()? == 0).then_some(())))
}

#[test]
fn a_scoped_account_limits_the_plan_until_it_is_granted_more() -> Result {
    let s = Stage::new("plan-scoped")?;
    s.group(json!({"targetNamespaces": [s.name], "serviceAccountName": "scoped"}))?;
    s.apply(manifest("v1", "ServiceAccount", "scoped", json!({})))?;
    s.offer(&[s.bundle("1.0.0")])?;
    let grant = |kind| {
        let subject = json!({"kind": "ServiceAccount", "namespace": s.name, "name": "scoped"});
        let fields = json!({"roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [subject]});
        s.apply(manifest("rbac.authorization.k8s.io/v1", kind, "plan-scoped-grant", fields))
    };
    grant("RoleBinding")?;
    s.subscribe(json!({}))?;
    let plan = plan_says(&s, "Installing", r#"cannot create resource "clusterroles""#)?;
    assert_eq!(plan["status"]["attenuatedServiceAccountRef"]["name"], "scoped");
    assert!(s.csv("1.0.0")?.is_null(), "what it may write is not written either");
    let refusal =
        s.cluster.olmfleet(&["wait", &s.name, "-n", &s.name, "--timeout", "60s"])?.failed()?;
    assert!(refusal.contains("error: InstallCheckFailed"), "{refusal}");
    grant("ClusterRoleBinding")?;
    s.succeeded("1.0.0").map(drop)
}

#[test]
fn a_scoped_bundle_cannot_rewrite_or_claim_a_crd_that_no_bundle_brought() -> Result {
    let s = Stage::new("plan-foreign")?;
    s.group(json!({"targetNamespaces": [s.name], "serviceAccountName": "scoped"}))?;
    s.apply(manifest("v1", "ServiceAccount", "scoped", json!({})))?;
    let subject = json!({"kind": "ServiceAccount", "namespace": s.name, "name": "scoped"});
    let fields =
        json!({"roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [subject]});
    s.apply(manifest("rbac.authorization.k8s.io/v1", "RoleBinding", "grant", fields))?;
    let platforms = crd(&s.name, &["v1"]);
    s.apply(platforms.clone())?;
    let local = json!({"spec": {"install": {"spec": {"clusterPermissions": []}}}});
    let bundle = s.bundle("1.0.0").patch(local);
    s.offer(std::slice::from_ref(&bundle))?;
    s.subscribe(json!({}))?;
    plan_says(&s, "Installing", r#"cannot update resource "customresourcedefinitions""#)?;

    s.delete(SUBSCRIPTION, &s.name)?;
    let bare = json!({"spec": {"install": {"spec": {"permissions": [], "deployments": []}}}});
    s.apply(bundle.patch(bare).csv())?;
    s.wait(OPERATOR_GROUP, "group", "refuses the API's roles", |group| {
        group["status"]["conditions"].to_string().contains("ClusterRoles of an owned API")
    })?;
    let role = format!("{}-v1-admin", text(&platforms["metadata"]["name"]));
    assert!(s.api.get(CLUSTER_ROLE, "", &role)?.is_null());
    Ok(())
}

#[test]
fn an_older_version_leaves_the_crd_of_a_newer_one_alone() -> Result {
    let (new, old) = (Stage::new("plan-newer")?, Stage::new("plan-older")?);
    let wider = crd(&new.name, &["v1", "v2"]);
    new.install(&[new.bundle("2.0.0").owns(std::slice::from_ref(&wider))])?;
    old.prepare(&[new.bundle("1.0.0")])?;
    old.subscribe_to(&new.name, json!({}))?;
    old.wait(CSV, &new.csv_name("1.0.0"), "is Succeeded", is_succeeded)?;
    let live = old.api.get(CRD, "", text(&wider["metadata"]["name"]))?;
    assert_eq!(items(&live["spec"]["versions"]).len(), 2);
    Ok(())
}

#[test]
fn a_rule_that_the_api_server_refuses_stops_the_plan_before_its_first_write() -> Result {
    let s = Stage::new("plan-odd-rule")?;
    let rules = json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]);
    let permissions = json!([{"serviceAccountName": s.name, "rules": rules}]);
    let strategy = json!({"spec": {"install": {"spec": {"permissions": permissions}}}});
    s.prepare(&[s.bundle("1.0.0").patch(strategy)])?;
    s.subscribe(json!({}))?;
    plan_says(&s, "Failed", "non-resource URLs")?;
    assert!(s.csv("1.0.0")?.is_null());
    Ok(())
}

#[test]
fn a_version_that_its_group_refuses_gives_way_to_one_that_fits() -> Result {
    let s = Stage::new("plan-misfit")?;
    let misfit = s.bundle("1.0.0").modes(&["AllNamespaces"]);
    s.prepare(std::slice::from_ref(&misfit))?;
    s.subscribe(json!({}))?;
    s.phase("1.0.0", "Failed", "UnsupportedOperatorGroup")?;
    s.offer(&[misfit, s.bundle("1.1.0").replaces("1.0.0")])?;
    s.succeeded("1.1.0")?;
    s.gone(CSV, &s.csv_name("1.0.0"))
}

#[test]
fn a_hand_made_plan_is_discarded() -> Result {
    let s = Stage::new("plan-forged")?;
    s.prepare(&[s.bundle("1.0.0")])?;
    s.subscribe(manual())?;
    let first = s.plan("RequiresApproval")?;
    let bundles = text(&first["metadata"]["annotations"]["olmfleet.io/bundles"]);
    let mut copy = olm_object(
        "InstallPlan",
        "hand-made",
        merge(first["spec"].clone(), &json!({"approved": true})),
    );
    copy["metadata"]["annotations"] = json!({"olmfleet.io/bundles": bundles});
    s.apply(copy)?;
    s.gone(INSTALL_PLAN, "hand-made")?;
    s.plan("RequiresApproval")?;
    assert!(s.csv("1.0.0")?.is_null());
    Ok(())
}

#[test]
fn edits_to_a_plan_or_its_config_maps_are_never_installed() -> Result {
    let s = Stage::new("plan-edited")?;
    s.prepare(&[s.bundle("1.0.0").object(settings("shipped"))])?;
    s.subscribe(manual())?;
    let first = s.plan("RequiresApproval")?;
    let bundles = text(&first["metadata"]["annotations"]["olmfleet.io/bundles"]);

    let edited = bundles.replacen('{', r#"{"generatedSubscription":"extra","#, 1);
    s.patch(
        INSTALL_PLAN,
        name_of(&first),
        json!({"metadata": {"annotations": {"olmfleet.io/bundles": edited}}}),
    )?;
    let second = until("the plan is made anew", || {
        Ok(Some(s.plan("RequiresApproval")?)
            .filter(|plan| plan["metadata"]["uid"] != first["metadata"]["uid"]))
    })?;
    assert!(s.csv("1.0.0")?.is_null());

    let pointer: Value =
        serde_json::from_str(text(&second["status"]["plan"][0]["resource"]["manifest"]))?;
    // An empty list of manifests, gzipped.
    let other = json!({"binaryData": {"manifests.json.gz": "H4sIAAAAAAAAA4uOBQApu0wNAgAAAA=="}});
    s.patch(CONFIG_MAP, &format!("{}-0", text(&pointer["name"])), other)?;
    s.approve()?;
    s.succeeded("1.0.0")?;
    assert_eq!(s.get(CONFIG_MAP, "settings")?["data"]["key"], "shipped");
    assert!(s.get(SUBSCRIPTION, "extra")?.is_null());
    Ok(())
}

#[test]
fn an_approved_plan_finishes_without_the_resolver_after_a_restart() -> Result {
    let (cluster, catalog) = (Cluster::start("plan-alone")?, Scratch::new()?);
    let s = Stage::on(&cluster, "plan-alone")?;
    write_catalog(&catalog.path().join("catalog"), &[s.bundle("1.0.0")])?;
    let flag = format!("fleet={}", catalog.path().join("catalog").display());
    let resolver = Resolver::start("plan-alone", &["--catalog", &flag])?;
    let mut agent = cluster.agent("east", &resolver, &[])?;
    s.own_group()?;
    s.subscribe(merge(manual(), &json!({"source": "fleet", "sourceNamespace": "olm"})))?;
    s.plan("RequiresApproval")?;
    agent.kill();
    drop(resolver);
    s.approve()?;
    agent.restart()?;
    s.succeeded("1.0.0").map(drop)
}

#[test]
fn a_missing_bundle_image_is_reported_and_installs_once_it_appears() -> Result {
    let (s, registry) = (Stage::new("plan-image")?, Registry::open("plan-image")?);
    let (root, bundle) = (Scratch::new()?, s.bundle("1.0.0"));
    let documents = [
        json!({"schema": "olm.package", "name": s.name, "defaultChannel": "stable"}),
        json!({"schema": "olm.channel", "package": s.name, "name": "stable", "entries": [{"name": bundle.name()}]}),
        json!({"schema": "olm.bundle", "package": s.name, "name": bundle.name(),
            "image": registry.image("bundle:v1"), "properties": bundle.properties()}),
    ];
    std::fs::create_dir(root.path().join("configs"))?;
    std::fs::write(
        root.path().join("configs/all.json"),
        documents.map(|d| d.to_string()).concat(),
    )?;
    let image = registry.push("catalog:v1", root.path(), &format!("{CONFIGS_LABEL}=/configs"))?;
    s.catalog_source("catalog", json!({"sourceType": "grpc", "image": image}))?;
    s.own_group()?;
    s.subscribe(json!({}))?;
    s.wait(SUBSCRIPTION, &s.name, "names the image", |subscription| {
        subscription["status"].to_string().contains(&registry.image("bundle:v1"))
    })?;
    let plan = s.plan("Installing")?;
    assert_eq!(plan["status"]["bundleLookups"][0]["conditions"][0]["type"], "BundleLookupFailed");
    let failed = s.wait(SUBSCRIPTION, &s.name, "cannot unpack", |subscription| {
        condition(subscription, "BundleUnpackFailed").is_some()
    })?;
    assert!(failed["status"].to_string().contains("Bundle unpacking failed - FetchFailed: "));

    write_bundles(root.path(), &[bundle])?;
    registry.push("bundle:v1", &root.path().join(&s.name).join("1.0.0"), "kind=bundle")?;
    s.succeeded("1.0.0").map(drop)
}

#[test]
fn the_warnings_of_the_api_server_become_events() -> Result {
    let s = Stage::new("plan-warnings")?;
    s.install(&[s.bundle("1.0.0").object(manifest("v1", "ConfigMap", "x", json!({"date": {}})))])?;
    let is_it = |event: &Value| event["reason"] == "AppliedWithWarnings";
    let event = until("there is an Event", || Ok(s.list(EVENT, "")?.into_iter().find(is_it)))?;
    assert_eq!(event["message"], r#"configmaps x: unknown field "date""#);
    Ok(())
}

//! What an installation may change and remove: its own, and only what nobody else uses.

use olmfleet_testbed::*;

use crate::plans::manifest;

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const INVENTORY: Kind = Kind::new("olmfleet.io/v1", "inventories");

fn role(name: &str, resources: &[&str]) -> Value {
    let rule = |resource| json!({"apiGroups": [""], "resources": [resource], "verbs": ["list"]});
    manifest(
        RBAC,
        "ClusterRole",
        name,
        json!({"rules": Value::from_iter(resources.iter().map(rule))}),
    )
}

fn binding(name: &str, role: &str, namespace: &str, account: &str) -> Value {
    let subject = json!({"kind": "ServiceAccount", "namespace": namespace, "name": account});
    let fields = json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [subject]});
    manifest(RBAC, "ClusterRoleBinding", name, fields)
}

/// `bundle` with a ClusterRole of that name, bound to the stage's operator.
fn granting(bundle: Bundle, s: &Stage, name: &str, resources: &[&str]) -> Bundle {
    bundle.object(role(name, resources)).object(binding(name, name, &s.name, &s.name))
}

fn settings(name: &str, data: Value) -> Value {
    manifest("v1", "ConfigMap", name, json!({"data": data}))
}

fn uninstall(s: &Stage, package: &str, flags: &[&str]) -> Result<Value> {
    let args = ["uninstall", package, "-n", &s.name, "-o", "json"];
    s.cluster.olmfleet(&[&args, flags].concat())?.json()
}

fn why_kept<'a>(report: &'a Value, kind: &str, name: &str) -> &'a str {
    let is_it = |item: &&Value| text(&item["kind"]).starts_with(kind) && item["name"] == name;
    items(&report["kept"]).iter().find(is_it).map_or("it is not kept", |item| text(&item["note"]))
}

/// Publishes `bundles`, and waits until the last runs and the objects of the first are seen to.
fn upgrade(s: &Stage, [old, new]: &[Bundle; 2]) -> Result {
    s.offer(&[old.clone(), new.clone()])?;
    s.wait(CSV, &new.name(), "is Succeeded", is_succeeded)?;
    s.gone(CSV, &old.name())?;
    s.api.gone(INVENTORY, "", &format!("{}.{}", s.name, old.name()))
}

fn loses(s: &Stage, resource: &str) -> Result {
    let what = format!("it may not list {resource}");
    until(&what, || Ok((!s.may("list", resource, "default")?).then_some(())))
}

#[test]
fn an_upgrade_takes_back_what_was_dropped_and_keeps_what_users_added() -> Result {
    let s = Stage::new("inv-upgrade")?;
    let old = granting(s.bundle("1.0.0"), &s, "inv-upgrade-dropped", &["secrets"]);
    let old = granting(old, &s, "inv-upgrade-narrowed", &["pods", "services"])
        .object(settings("settings", json!({"level": "1", "size": "1", "old": "1"})))
        .object(settings("dropped", json!({"key": "1"})))
        .object(settings("dropped-and-edited", json!({"key": "1"})));
    let new = granting(s.bundle("2.0.0").replaces("1.0.0"), &s, "inv-upgrade-narrowed", &["pods"])
        .object(settings("settings", json!({"level": "2", "size": "2"})));
    s.install(std::slice::from_ref(&old))?;
    for name in ["settings", "dropped-and-edited"] {
        s.patch(CONFIG_MAP, name, json!({"data": {"size": "mine", "bucket": "mine"}}))?;
    }
    s.patch(SERVICE_ACCOUNT, &s.name, json!({"imagePullSecrets": [{"name": "mine"}]}))?;
    assert!(s.may("list", "secrets", "default")?);

    upgrade(&s, &[old, new])?;
    loses(&s, "secrets")?;
    loses(&s, "services")?;
    assert!(s.may("list", "pods", "default")?);
    assert!(s.api.get(CLUSTER_ROLE, "", "inv-upgrade-dropped")?.is_null());
    let expected = json!({"level": "2", "size": "mine", "bucket": "mine"});
    assert_eq!(s.get(CONFIG_MAP, "settings")?["data"], expected);
    assert_eq!(s.get(SERVICE_ACCOUNT, &s.name)?["imagePullSecrets"], json!([{"name": "mine"}]));
    s.gone(CONFIG_MAP, "dropped")?;
    let edited = s.get(CONFIG_MAP, "dropped-and-edited")?;
    assert!(edited["data"]["bucket"] == "mine" && edited["metadata"]["ownerReferences"].is_null());
    Ok(())
}

#[test]
fn what_was_there_before_or_is_used_by_others_outlasts_an_uninstall() -> Result {
    let s = Stage::new("inv-foreign")?;
    let helms = s.apply(role("inv-foreign-helm", &["pods"]))?;
    let taken = s.apply(binding("inv-foreign", "view", "default", "somebody"))?;
    let users = s.apply(settings("settings", json!({"level": "mine"})))?;
    let definition = s.apply(crd(&s.name, &["v1"]))?;
    let bundle = granting(s.bundle("1.0.0"), &s, "inv-foreign", &["secrets"])
        .object(role("inv-foreign-helm", &["nodes"]))
        .object(role("inv-foreign-metrics", &["pods"]))
        .object(settings("settings", json!({"level": "info", "size": "1"})));
    s.install(&[bundle])?;
    assert!(s.may("list", "secrets", "default")?, "its binding has a name of its own");
    s.apply(binding("inv-foreign-scraper", "inv-foreign-metrics", "default", "prometheus"))?;
    let mut copy = s.api.list(CLUSTER_ROLE, "", "olm.owner=inv-foreign.v1.0.0")?.remove(0);
    copy["metadata"] = json!({"name": "inv-foreign-copy", "labels": copy["metadata"]["labels"]});
    s.apply(merge(copy, &json!({"apiVersion": RBAC, "kind": "ClusterRole"})))?;

    let report = uninstall(&s, &s.name, &["--delete-crds"])?;
    loses(&s, "secrets")?;
    assert!(s.api.get(CLUSTER_ROLE, "", "inv-foreign")?.is_null());
    assert_eq!(s.api.get(CLUSTER_ROLE, "", "inv-foreign-helm")?["rules"], helms["rules"]);
    assert_eq!(s.api.get(CLUSTER_ROLE_BINDING, "", "inv-foreign")?, taken);
    let left = s.get(CONFIG_MAP, "settings")?;
    assert!(left["data"] == users["data"] && left["metadata"]["ownerReferences"].is_null());
    assert!(!s.api.get(CRD, "", text(&definition["metadata"]["name"]))?.is_null());
    for name in ["inv-foreign-metrics", "inv-foreign-copy"] {
        assert!(!s.api.get(CLUSTER_ROLE, "", name)?.is_null(), "{name}");
        assert_ne!(why_kept(&report, "clusterroles.", name), "it is not kept");
    }
    assert!(why_kept(&report, "clusterroles.", "inv-foreign-helm").contains("not known"));
    Ok(())
}

#[test]
fn installs_whose_labels_are_cut_alike_share_a_role_until_the_last_goes() -> Result {
    let package = "inv-shared-operator-with-a-name-of-44-letters";
    let (new, old) = (Stage::new("inv-shared-platform-a")?, Stage::new("inv-shared-platform-b")?);
    for (s, version, resources) in
        [(&new, "2.0.0", &["pods", "nodes"][..]), (&old, "1.0.0", &["pods"])]
    {
        let bundle = Bundle::new(package, version).object(role("inv-shared", resources));
        s.prepare(std::slice::from_ref(&bundle))?;
        s.subscribe_to(package, json!({}))?;
        s.wait(CSV, &bundle.name(), "is Succeeded", is_succeeded)?;
    }
    let rules =
        || Ok::<_, anyhow::Error>(new.api.get(CLUSTER_ROLE, "", "inv-shared")?["rules"].take());
    assert_eq!(rules()?, role("", &["pods", "nodes"])["rules"]);
    uninstall(&new, package, &[])?;
    assert_eq!(rules()?, role("", &["pods"])["rules"]);
    assert!(is_succeeded(&old.get(CSV, &format!("{package}.v1.0.0"))?));
    uninstall(&old, package, &[])?;
    assert!(rules()?.is_null());
    Ok(())
}

#[test]
fn an_operator_that_moves_between_namespaces_keeps_its_role() -> Result {
    let bundle = Bundle::new("inv-move", "1.0.0").object(role("inv-move", &["pods"]));
    let stages =
        (0..5).map(|i| Stage::new(&format!("inv-move-{i}"))).collect::<Result<Vec<_>>>()?;
    stages.iter().try_for_each(|s| s.prepare(std::slice::from_ref(&bundle)))?;
    let mut previous: Option<&Stage> = None;
    for s in &stages {
        previous.map(|from| from.delete(SUBSCRIPTION, "inv-move")).transpose()?;
        s.subscribe_to("inv-move", json!({}))?;
        let asks = json!({"metadata": {"annotations": {"olmfleet.io/on-delete": "uninstall"}}});
        s.patch(SUBSCRIPTION, "inv-move", asks)?;
        s.wait(CSV, &bundle.name(), "is Succeeded", is_succeeded)?;
        s.wait(SUBSCRIPTION, "inv-move", "is held", |held| {
            held["metadata"]["finalizers"].is_array()
        })?;
        previous.replace(s).map(|from| from.gone(SUBSCRIPTION, "inv-move")).transpose()?;
        assert!(
            !s.api.get(CLUSTER_ROLE, "", "inv-move")?.is_null(),
            "lost on the way to {}",
            s.name
        );
    }
    Ok(())
}

#[test]
fn an_install_without_an_inventory_gets_one_from_its_catalog_its_plan_or_its_successor() -> Result {
    for evidence in ["catalog", "plan", "successor"] {
        let s = Stage::new(&format!("inv-adopt-{evidence}"))?;
        let (dropped, narrowed) = (format!("{}-dropped", s.name), format!("{}-narrowed", s.name));
        let old = granting(s.bundle("1.0.0"), &s, &dropped, &["secrets"]);
        let old = granting(old, &s, &narrowed, &["pods", "services"])
            .object(settings("settings", json!({"level": "1", "size": "1"})));
        let new = granting(s.bundle("2.0.0").replaces("1.0.0"), &s, &narrowed, &["pods"])
            .object(settings("settings", json!({"level": "2", "size": "2"})));
        s.install(std::slice::from_ref(&old))?;
        s.patch(CONFIG_MAP, "settings", json!({"data": {"size": "mine"}}))?;
        if evidence != "plan" {
            s.delete(INSTALL_PLAN, text(&s.plan("Complete")?["metadata"]["name"]))?;
        }
        if evidence != "catalog" {
            s.offer(&[Bundle::new("unrelated", "1.0.0")])?;
        }
        let name = format!("{}.{}", s.name, old.name());
        let uid = s.api.get(INVENTORY, "", &name)?["metadata"]["uid"].take();
        s.api.delete(INVENTORY, "", &name)?;
        let made =
            s.api.wait(INVENTORY, "", &name, "is new", |now| now["metadata"]["uid"] != uid)?;
        assert_eq!(made["spec"]["partial"] == true, evidence == "successor", "{made}");

        s.offer(&[new])?;
        s.succeeded("2.0.0")?;
        s.api.gone(INVENTORY, "", &name)?;
        loses(&s, "services")?;
        assert_eq!(s.get(CONFIG_MAP, "settings")?["data"], json!({"level": "2", "size": "mine"}));
        // With nothing to say that the old bundle shipped it, it stays and is named.
        let is_kept = !s.api.get(CLUSTER_ROLE_BINDING, "", &dropped)?.is_null();
        assert_eq!(is_kept, evidence == "successor");
        let report = uninstall(&s, &s.name, &[])?;
        assert_eq!(
            why_kept(&report, "clusterrolebindings", &dropped).contains("no inventory"),
            is_kept
        );
        assert!(s.api.get(CLUSTER_ROLE, "", &narrowed)?.is_null());
    }
    Ok(())
}

#[test]
fn deleting_every_inventory_removes_nothing_and_they_come_back() -> Result {
    let cluster = Cluster::start("inventories")?;
    let _standalone = cluster.standalone(&[])?;
    let s = Stage::on(&cluster, "shop")?;
    s.install(&[granting(s.bundle("1.0.0"), &s, "shop", &["pods"])])?;
    let role = s.api.get(CLUSTER_ROLE, "", "shop")?;
    let uid = s.api.exists(INVENTORY, "", "shop.shop.v1.0.0")?["metadata"]["uid"].take();
    s.api.delete(CRD, "", "inventories.olmfleet.io")?;
    s.api.wait(INVENTORY, "", "shop.shop.v1.0.0", "is new", |now| now["metadata"]["uid"] != uid)?;
    assert_eq!(s.api.get(CLUSTER_ROLE, "", "shop")?, role);
    uninstall(&s, "shop", &[])?;
    assert!(s.api.get(CLUSTER_ROLE, "", "shop")?.is_null());
    Ok(())
}

#[test]
fn an_operator_that_somebody_else_asks_for_is_not_uninstalled() -> Result {
    let s = Stage::new("inv-asked")?;
    s.install(&[s.bundle("1.0.0")])?;
    let refusal = |name| s.cluster.olmfleet(&["uninstall", name, "-n", &s.name])?.failed();
    s.apply(olm_object("Subscription", "duplicate", s.subscription()?["spec"].take()))?;
    assert!(refusal("duplicate")?.contains("Subscription inv-asked asks for the same package"));
    s.delete(SUBSCRIPTION, "duplicate")?;
    let mistyped = json!({"olmfleet.io/on-delete": "Uninstall"});
    let fleets = json!({"olmfleet.io/fleet-subscription": "shop"});
    s.patch(
        SUBSCRIPTION,
        &s.name,
        json!({"metadata": {"labels": fleets, "annotations": mistyped}}),
    )?;
    assert!(refusal(&s.name)?.contains("FleetSubscription shop keeps this operator"));
    assert!(is_succeeded(&s.csv("1.0.0")?));
    until("the mistyped annotation is pointed out", || {
        Ok(s.list(EVENT, "")?.into_iter().find(|event| event["reason"] == "InvalidAnnotation"))
    })
    .map(drop)
}

#[test]
fn what_a_plan_wrote_comes_back_while_the_resolver_is_away() -> Result {
    let (cluster, catalog) = (Cluster::start("repair")?, Scratch::new()?);
    let s = Stage::on(&cluster, "shop")?;
    let bundle = granting(s.bundle("1.0.0"), &s, "shop", &["pods"])
        .object(settings("settings", json!({"level": "1"})));
    write_catalog(&catalog.path().join("catalog"), &[bundle])?;
    let flag = format!("fleet={}", catalog.path().join("catalog").display());
    let resolver = Resolver::start("repair", &["--catalog", &flag])?;
    let mut agent = cluster.agent("east", &resolver, &[])?;
    let from_fleet = json!({"source": "fleet", "sourceNamespace": "olm"});
    s.own_group()?;
    s.subscribe(from_fleet)?;
    let csv = s.succeeded("1.0.0")?;
    let is_whole = || {
        s.wait(CONFIG_MAP, "settings", "is back", |map| map["data"]["level"] == "1")?;
        s.exists(SERVICE_ACCOUNT, "shop")?;
        s.api.exists(CRD, "", "widgets.shop.example.com")?;
        until("its rights are back", || {
            let has = s.may("list", "pods", "")?
                && s.may("list", "nodes", "")?
                && s.may("list", "configmaps", "shop")?;
            Ok((has && !s.may("get", "secrets", "")?).then_some(()))
        })?;
        s.succeeded("1.0.0")
    };

    // As a backup of the namespace brings it to another cluster: no status, and nothing cluster-wide.
    agent.kill();
    s.patch(CSV, "shop.v1.0.0", json!({"metadata": {"finalizers": null}}))?;
    s.delete(CSV, "shop.v1.0.0")?;
    s.delete(INSTALL_PLAN, text(&s.list(INSTALL_PLAN, "")?[0]["metadata"]["name"]))?;
    s.api.delete(INVENTORY, "", "shop.shop.v1.0.0")?;
    s.api.delete(CLUSTER_ROLE, "", "shop")?;
    s.gone(SERVICE_ACCOUNT, "shop")?;
    s.gone(CONFIG_MAP, "settings")?;
    let mut restored = merge(csv, &json!({"status": null}));
    restored["metadata"] = json!({"name": "shop.v1.0.0", "namespace": "shop", "annotations": restored["metadata"]["annotations"]});
    s.api.create(restored)?;
    agent.restart()?;
    is_whole()?;

    drop(resolver);
    agent.restart()?;
    let generated = s.api.list(CLUSTER_ROLE, "", "olm.permissions.hash")?.remove(0);
    let wider = json!({"rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]});
    s.api.patch(CLUSTER_ROLE, "", text(&generated["metadata"]["name"]), wider)?;
    s.api.delete(CLUSTER_ROLE_BINDING, "", "shop")?;
    s.api.delete(CRD, "", "widgets.shop.example.com")?;
    s.delete(CONFIG_MAP, "settings")?;
    s.delete(SERVICE_ACCOUNT, "shop")?;
    is_whole().map(drop)
}

#[test]
fn the_old_version_is_repaired_while_its_upgrade_fails() -> Result {
    let s = Stage::new("repair-old")?;
    let old = s.bundle("1.0.0").object(settings("old", json!({"level": "1"})));
    s.install(std::slice::from_ref(&old))?;
    s.offer(&[old, s.bundle("2.0.0").replaces("1.0.0").image("crash")])?;
    s.phase("2.0.0", "Failed", "InstallCheckFailed")?;
    s.delete(CONFIG_MAP, "old")?;
    s.exists(CONFIG_MAP, "old").map(drop)
}

#[test]
fn an_uninstall_that_begins_during_a_repair_removes_what_that_wrote() -> Result {
    let s = Stage::new("repair-race")?;
    let names = Vec::from_iter((0..30).map(|index| format!("settings-{index:02}")));
    let ship = |bundle: Bundle, name: &String| bundle.object(settings(name, json!({})));
    s.install(&[names.iter().fold(s.bundle("1.0.0"), ship)])?;
    names.iter().try_for_each(|name| s.delete(CONFIG_MAP, name))?;
    s.exists(CONFIG_MAP, &names[0])?;
    let inventory = "repair-race.repair-race.v1.0.0";
    s.api.patch(INVENTORY, "", inventory, json!({"spec": {"phase": "Uninstalling"}}))?;
    uninstall(&s, &s.name, &[])?;
    names.iter().try_for_each(|name| s.gone(CONFIG_MAP, name))
}

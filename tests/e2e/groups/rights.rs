use super::*;

const RBAC: &str = "rbac.authorization.k8s.io";

fn rbac(kind: &str, metadata: Value, body: Value) -> Value {
    merge(json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": metadata}), &body)
}

fn binding_to(kind: &str, role: &str, namespace: &str, account: &str) -> Value {
    json!({
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": account}],
    })
}

fn secrets_rule() -> Value {
    json!({"rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]})
}

/// Changes the rules, then the subjects, then the role of the operator's grant.
fn drift_is_repaired(
    s: &Stage,
    roles: Kind,
    bindings: Kind,
    namespace: &str,
    marker: &str,
) -> Result {
    let selector = format!("olm.owner={},{marker}", s.csv_name(V1));
    let role = s.api.list(roles, namespace, &selector)?.remove(0);
    let binding = s.api.get(bindings, namespace, name(&role))?;
    let restored = |kind, old: &Value, field: &str| {
        s.api.wait(kind, namespace, name(old), "is repaired", |new| new[field] == old[field])
    };
    let extra = [items(&role["rules"]), items(&secrets_rule()["rules"])].concat();
    s.api.patch(roles, namespace, name(&role), json!({"rules": extra}))?;
    restored(roles, &role, "rules")?;
    s.api.patch(
        bindings,
        namespace,
        name(&role),
        json!({"subjects": [{"kind": "User", "name": "x"}]}),
    )?;
    restored(bindings, &binding, "subjects")?;
    let metadata = json!({"name": name(&role), "namespace": binding["metadata"]["namespace"]});
    let other =
        rbac(text(&binding["kind"]), metadata, binding_to("ClusterRole", "view", &s.name, &s.name));
    // A deletion is undone within milliseconds, so this may take several tries.
    until("the binding is swapped", || {
        s.api.delete(bindings, namespace, name(&role))?;
        s.api.create(other.clone()).map(Some)
    })?;
    restored(bindings, &binding, "roleRef").map(drop)
}

#[test]
fn rights_are_repaired_and_follow_the_group_from_global_to_listed_to_home() -> Result {
    let s = Stage::new("og-drift")?;
    let a = tenant(&s, "a")?;
    install_for(&s, &[])?;
    works_in(&s, "default", true)?;
    drift_is_repaired(&s, CLUSTER_ROLE, CLUSTER_ROLE_BINDING, "", "olmfleet.io/lifted")?;

    retarget(&s, &[&a])?;
    works_in(&s, "default", false)?;
    works_in(&s, &a, true)?;
    assert!(s.may("list", "nodes", "")?, "cluster permissions are not the group's to take");
    drift_is_repaired(&s, ROLE, ROLE_BINDING, &a, "olm.copiedFrom")?;

    retarget(&s, &[&s.name])?;
    works_in(&s, &a, false)?;
    works_in(&s, &s.name, true)
}

#[test]
fn neither_a_labelled_role_nor_a_forged_copy_gains_rights() -> Result {
    let s = Stage::new("og-forgery")?;
    let (a, outside) = (tenant(&s, "a")?, tenant(&s, "outside")?);
    let csv = install_for(&s, &[&a])?;
    works_in(&s, &a, true)?;
    let labels = json!({"olm.owner": name(&csv), "olm.owner.namespace": s.name, "olm.owner.kind": "ClusterServiceVersion"});
    let owner = json!({"apiVersion": csv["apiVersion"], "kind": csv["kind"], "name": name(&csv), "uid": csv["metadata"]["uid"]});
    let metadata = json!({"name": "extra", "labels": labels, "ownerReferences": [owner]});
    s.apply(rbac("Role", metadata.clone(), secrets_rule()))?;
    s.apply(rbac("RoleBinding", metadata, binding_to("Role", "extra", &s.name, &s.name)))?;
    let forged = json!({"metadata": {"namespace": outside, "labels": {"olm.copiedFrom": s.name}}});
    s.api.create(merge(s.bundle(V1).csv(), &forged))?;

    no_copy(&s, &outside)?;
    // Its own rights come back, so the agent has been over all of them since.
    let projected = s.api.list(ROLE_BINDING, &a, "olm.copiedFrom")?.remove(0);
    s.api.delete(ROLE_BINDING, &a, name(&projected))?;
    s.api.exists(ROLE_BINDING, &a, name(&projected))?;
    stays("no right is gained", || {
        Ok(!s.may("get", "secrets", &a)? && !s.may("list", "configmaps", &outside)?)
    })
}

#[test]
fn projection_has_only_the_scoped_accounts_rights_and_resumes_when_they_grow() -> Result {
    let s = Stage::new("og-scoped")?;
    let a = tenant(&s, "a")?;
    install_for(&s, &[&s.name])?;
    s.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "scoped"}}))?;
    let admin = binding_to("ClusterRole", "cluster-admin", &s.name, "scoped");
    let admin_in = |namespace: &str| {
        s.apply(rbac(
            "RoleBinding",
            json!({"name": "scoped", "namespace": namespace}),
            admin.clone(),
        ))
    };
    admin_in(&s.name)?;
    s.patch(
        OPERATOR_GROUP,
        "group",
        json!({"spec": {"serviceAccountName": "scoped", "targetNamespaces": [a]}}),
    )?;

    let refusal = s.condition(OPERATOR_GROUP, "group", "OperatorRBACFailing")?;
    let expected =
        format!("system:serviceaccount:{}:scoped\" cannot create resource \"roles\"", s.name);
    assert!(text(&refusal["message"]).contains(&expected), "{refusal}");
    assert!(!s.may("list", "configmaps", &a)?);

    admin_in(&a)?;
    works_in(&s, &a, true)?;
    assert_eq!(
        cleared(&s, "OperatorRBACFailing")?["status"]["serviceAccountRef"]["name"],
        "scoped"
    );
    Ok(())
}

#[test]
fn one_csv_lifted_from_two_namespaces_gets_two_bindings() -> Result {
    let stages = [Stage::new("og-twin-a")?, Stage::new("og-twin-b")?];
    let bundle = Bundle::new("og-twin", V1).owns(&[]);
    let may = |s: &Stage, expected| {
        let account = format!("system:serviceaccount:{}:og-twin", s.name);
        until("the right is as expected", || {
            Ok((s.api.allows(&account, "list", "configmaps", "default")? == expected).then_some(()))
        })
    };
    for s in &stages {
        install(s, json!({"targetNamespaces": [s.name]}), bundle.clone())?;
    }
    for s in &stages {
        retarget(s, &[])?;
    }
    stages.iter().try_for_each(|s| may(s, true))?;
    for s in &stages {
        s.wait(CSV, &bundle.name(), "is still an original", is_succeeded)?;
    }
    retarget(&stages[0], &[&stages[0].name])?;
    may(&stages[0], false)?;
    may(&stages[1], true)
}

//! The Operator object and the label on its components.

use std::collections::BTreeSet;

use olmfleet_testbed::*;

fn components(operator: &Value) -> &[Value] {
    items(&operator["status"]["components"]["refs"])
}

fn names_of<'a>(operator: &'a Value, kind: &str) -> Vec<&'a str> {
    components(operator).iter().filter(|c| c["kind"] == kind).map(|c| text(&c["name"])).collect()
}

#[test]
fn lists_the_components_of_the_latest_version() -> Result {
    let s = Stage::new("parts")?;
    let label = "operators.coreos.com/parts.parts";
    s.install(&[s.bundle("1.0.0")])?;
    let first_plan = s.plan("Complete")?["metadata"]["name"].take();
    let has_plan = |plan: &Value| plan["metadata"]["labels"][label] == "";
    s.wait(INSTALL_PLAN, text(&first_plan), "is labelled", has_plan)?;

    s.offer(&[s.bundle("1.0.0"), s.bundle("1.1.0").replaces("1.0.0")])?;
    s.succeeded("1.1.0")?;
    s.wait(INSTALL_PLAN, text(&first_plan), "is no longer labelled", |plan| !has_plan(plan))?;
    let plan = s.plan("Complete")?;
    let operator = s.api.wait(OPERATOR, "", "parts.parts", "shows the upgrade", |operator| {
        let succeeded = |c: &Value| c["conditions"][0]["type"] == "Succeeded";
        names_of(operator, "ClusterServiceVersion") == ["parts.v1.1.0"]
            && names_of(operator, "OperatorCondition") == ["parts.v1.1.0"]
            && names_of(operator, "InstallPlan") == [text(&plan["metadata"]["name"])]
            && components(operator).iter().any(succeeded)
    })?;

    let kinds: Vec<_> = components(&operator).iter().map(|c| text(&c["kind"])).collect();
    assert!(kinds.is_sorted(), "{kinds:?}");
    let expected = "ClusterRole ClusterRoleBinding ClusterServiceVersion CustomResourceDefinition \
        Deployment InstallPlan OperatorCondition Role RoleBinding ServiceAccount Subscription";
    assert_eq!(BTreeSet::from_iter(kinds), expected.split(' ').collect());
    let selector = &operator["status"]["components"]["labelSelector"];
    assert_eq!(*selector, json!({"matchExpressions": [{"key": label, "operator": "Exists"}]}));

    s.api.delete(OPERATOR, "", "parts.parts")?;
    let is_new = |o: &Value| o["metadata"]["uid"] != operator["metadata"]["uid"];
    s.api
        .wait(OPERATOR, "", "parts.parts", "is back", |o| is_new(o) && !components(o).is_empty())?;
    Ok(())
}

#[test]
fn a_label_alone_makes_an_operator_that_outlives_its_components() -> Result {
    let s = Stage::new("by-label")?;
    let metadata = json!({"name": "mine", "labels": {"operators.coreos.com/by-label": ""}});
    s.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))?;
    s.api.wait(OPERATOR, "", "by-label", "lists it", |o| {
        names_of(o, "ServiceAccount") == ["mine"]
    })?;
    s.delete(SERVICE_ACCOUNT, "mine")?;
    s.api.wait(OPERATOR, "", "by-label", "is empty", |o| components(o).is_empty())?;
    Ok(())
}

#[test]
fn copies_are_no_components_and_a_long_name_is_cut() -> Result {
    let s = Stage::new(&format!("long-{}-x", "n".repeat(25)))?;
    let name = format!("{0}.{0}", s.name)[..63].trim_end_matches('-').to_owned();
    let target = Stage::new("long-target")?;
    s.group(json!({"targetNamespaces": [target.name]}))?;
    s.offer(&[s.bundle("1.0.0")])?;
    s.subscribe(json!({}))?;
    s.succeeded("1.0.0")?;
    let copy = target.exists(CSV, &s.csv_name("1.0.0"))?;
    assert_eq!(copy["metadata"]["labels"][format!("operators.coreos.com/{name}")], Value::Null);
    let operator = s.api.wait(OPERATOR, "", &name, "lists the Deployment", |o| {
        !names_of(o, "Deployment").is_empty()
    })?;
    assert!(components(&operator).iter().all(|c| c["namespace"] != target.name), "{operator}");
    Ok(())
}

use super::*;

#[test]
fn a_selector_follows_namespaces_at_once_and_selecting_nothing_is_not_global() -> Result {
    let s = Stage::new("og-selector")?;
    let (a, b) = (tenant(&s, "a")?, tenant(&s, "b")?);
    install(&s, json!({}), s.bundle(V1))?;
    copy(&s, &a)?;
    works_in(&s, &a, true)?;

    let group = s.group(json!({"selector": {"matchLabels": {"team": s.name}}}))?;
    s.phase(V1, "Failed", "NoTargetNamespaces")?;
    no_copy(&s, &a)?;
    works_in(&s, &a, false)?;

    for namespace in [&b, &a] {
        s.api.namespace(namespace, json!({"team": s.name}))?;
        copy(&s, namespace)?;
        works_in(&s, namespace, true)?;
    }
    assert_eq!(s.get(OPERATOR_GROUP, "group")?["status"]["namespaces"], json!([a, b]));
    s.wait(CSV, &s.csv_name(V1), "names its targets", |csv| {
        csv["metadata"]["annotations"]["olm.targetNamespaces"] == format!("{a},{b}")
    })?;
    let label = format!("olm.operatorgroup.uid/{}", text(&group["metadata"]["uid"]));
    s.api.wait(NAMESPACE, "", &b, "is labelled", |ns| ns["metadata"]["labels"][&label] == "")?;

    s.api.patch(NAMESPACE, "", &b, json!({"metadata": {"labels": {"team": null}}}))?;
    s.api.wait(NAMESPACE, "", &b, "is unlabelled", |ns| {
        ns["metadata"]["labels"][&label].is_null()
    })?;
    no_copy(&s, &b)?;
    works_in(&s, &b, false)
}

#[test]
fn the_older_installation_outlasts_a_conflict_and_the_newer_resumes_after_it() -> Result {
    let (old, new) = (Stage::new("og-conflict-a")?, Stage::new("og-conflict-b")?);
    install_for(&old, &[&old.name])?;
    install(
        &new,
        json!({"targetNamespaces": [new.name]}),
        new.bundle(V1).owns(&[crd(&old.name, &["v1"])]),
    )?;
    let deployment = old.get(DEPLOYMENT, &old.name)?;

    // It is the older one's group that changes, so its CSV is the first to be looked at.
    retarget(&old, &[&old.name, &new.name])?;
    new.phase(V1, "Failed", "InterOperatorGroupOwnerConflict")?;
    new.gone(DEPLOYMENT, &new.name)?;
    old.succeeded(V1)?;
    assert_eq!(old.get(DEPLOYMENT, &old.name)?["metadata"]["uid"], deployment["metadata"]["uid"]);

    // A change in one namespace wakes the CSVs of another.
    retarget(&old, &[&old.name])?;
    new.succeeded(V1).map(drop)
}

#[test]
fn a_group_says_what_is_wrong_with_it() -> Result {
    let s = Stage::new("og-conditions")?;
    s.group(json!({"targetNamespaces": [""], "serviceAccountName": "later"}))?;
    s.apply(merge(operator_group(json!({})), &json!({"metadata": {"name": "extra"}})))?;
    for type_ in ["InvalidTargetNamespaces", "OperatorGroupServiceAccount", "MultipleOperatorGroup"]
    {
        s.condition(OPERATOR_GROUP, "group", type_)?;
    }
    assert!(items(&s.get(OPERATOR_GROUP, "group")?["status"]["namespaces"]).is_empty());

    s.delete(OPERATOR_GROUP, "extra")?;
    s.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "later"}}))?;
    retarget(&s, &[&s.name])?;
    let group =
        s.wait(OPERATOR_GROUP, "group", "is sound", |g| g["status"]["conditions"].is_null())?;
    assert_eq!(group["status"]["serviceAccountRef"]["name"], "later");
    s.wait(SERVICE_ACCOUNT, "later", "is managed", |a| {
        a["metadata"]["labels"]["olm.managed"] == "true"
    })
    .map(drop)
}

use super::*;

#[test]
fn edits_to_a_copy_are_undone_and_copies_go_with_their_namespace() -> Result {
    let s = Stage::new("og-edits")?;
    let a = tenant(&s, "a")?;
    install_for(&s, &[&a])?;
    let (first, csv) = (copy(&s, &a)?, s.csv_name(V1));
    for (pointer, patch) in [
        ("/spec", json!({"spec": {"displayName": "edited"}})),
        ("/metadata/annotations", json!({"metadata": {"annotations": {"extra": "x"}}})),
        ("/metadata/labels", json!({"metadata": {"labels": {"olm.copiedFrom": null}}})),
    ] {
        s.api.patch(CSV, &a, &csv, patch)?;
        s.api.wait(CSV, &a, &csv, "is restored", |now| {
            now.pointer(pointer) == first.pointer(pointer)
        })?;
    }
    s.api.patch_status(CSV, &a, &csv, json!({"phase": "Failed"}))?;
    copy(&s, &a)?;
    s.api.delete(CSV, &a, &csv)?;
    assert_ne!(copy(&s, &a)?["metadata"]["uid"], first["metadata"]["uid"]);
    works_in(&s, &a, true)?;

    s.api.delete(NAMESPACE, "", &s.name)?;
    s.api.gone(NAMESPACE, "", &s.name)?;
    no_copy(&s, &a)?;
    for (kind, namespace) in
        [(ROLE, &*a), (ROLE_BINDING, &a), (CLUSTER_ROLE, ""), (CLUSTER_ROLE_BINDING, "")]
    {
        let selector = format!("olm.owner={csv}");
        until("nothing is left", || {
            Ok(s.api.list(kind, namespace, &selector)?.is_empty().then_some(()))
        })?;
    }
    Ok(())
}

#[test]
fn a_failing_copy_is_visible_and_stops_no_other_and_a_terminating_namespace_is_no_failure() -> Result
{
    let s = Stage::new("og-failing")?;
    let (going, refusing, sound) = (tenant(&s, "a")?, tenant(&s, "b")?, tenant(&s, "c")?);
    s.api.patch(
        NAMESPACE,
        "",
        &going,
        json!({"metadata": {"finalizers": ["example.com/hold"]}}),
    )?;
    s.api.delete(NAMESPACE, "", &going)?;
    let path =
        format!("/apis/operators.coreos.com/v1alpha1/namespaces/{refusing}/clusterserviceversions");
    let ours = format!("request.namespace == '{refusing}' && request.name == '{}'", s.csv_name(V1));
    let veto = Veto::start(&s, "clusterserviceversions", &ours, &path, s.bundle(V1).csv())?;
    install_for(&s, &[&going, &refusing, &sound])?;
    works_in(&s, &sound, true)?;
    let failure = s.condition(OPERATOR_GROUP, "group", "CopiedCSVsFailing")?;
    assert!(text(&failure["message"]).contains(&format!("cannot copy to {refusing}")), "{failure}");
    until("there is an Event", || {
        Ok(s.list(EVENT, "")?.into_iter().find(|e| e["reason"] == "CopyFailed"))
    })?;

    veto.lift()?;
    copy(&s, &refusing)?;
    cleared(&s, "CopiedCSVsFailing").map(drop)
}

#[test]
fn groups_of_one_name_leave_each_others_copies_alone() -> Result {
    let (one, other) = (Stage::new("og-namesake-a")?, Stage::new("og-namesake-b")?);
    let target = tenant(&one, "target")?;
    install_for(&one, &[&target])?;
    install_for(&other, &[&target])?;
    copy(&one, &target)?;
    let before = copy(&other, &target)?;
    retarget(&one, &[&one.name])?;
    no_copy(&one, &target)?;
    assert_eq!(copy(&other, &target)?, before);
    Ok(())
}

/// These change or stop what the whole cluster depends on, so they share a private one.
#[test]
fn copies_obey_the_olm_config_and_outlive_both_the_resolver_and_the_agent() -> Result {
    let cluster = Cluster::start("copies")?;
    let mut resolver = Resolver::start("copies", &[])?;
    let protected = ["--protected-copy-namespace", "kube-public,wide,missing"];
    let mut agent = cluster.agent("east", &resolver, &protected)?;
    let s = Stage::on(&cluster, "wide")?;
    let bundle = s.bundle(V1).patch(json!({"spec": {"description": "long"}}));
    install(&s, json!({}), bundle)?;
    assert_eq!(copy(&s, "default")?["spec"]["description"], "long");
    obey_the_olm_config(&s)?;

    let scoped = Stage::on(&cluster, "scoped")?;
    scoped.group(json!({"targetNamespaces": ["default"], "serviceAccountName": "default"}))?;
    scoped.wait(OPERATOR_GROUP, "group", "has its account", |g| {
        g["status"]["serviceAccountRef"].is_object()
    })?;
    copy(&s, &scoped.name)?;
    restart_without_a_write(&s, &mut agent)?;

    resolver.process.kill();
    agent.kill();
    scoped.delete(OPERATOR_GROUP, "group")?;
    s.api.patch_status(CSV, "default", &s.csv_name(V1), json!({"phase": "Failed"}))?;
    let late = tenant(&s, "late")?;
    agent.restart()?;
    copy(&s, "default")?;
    copy(&s, &late)?;
    until("the deleted group's roles are gone", || {
        Ok(s.api.list(CLUSTER_ROLE, "", "olm.owner.namespace=scoped")?.is_empty().then_some(()))
    })?;
    retarget(&s, &[&s.name])?;
    no_copy(&s, &late)
}

fn obey_the_olm_config(s: &Stage) -> Result {
    let configure = |disabled: bool, copies: &str| {
        s.api.apply(json!({
            "apiVersion": "operators.coreos.com/v1",
            "kind": "OLMConfig",
            "metadata": {"name": "cluster", "annotations": {"olmfleet.io/copies": copies}},
            "spec": {"features": {"disableCopiedCSVs": disabled}},
        }))
    };
    let announced = |expected| {
        until("the Event follows", || {
            let found =
                s.list(EVENT, "")?.iter().any(|event| event["reason"] == "DisabledCopiedCSVs");
            Ok((found == expected).then_some(()))
        })
    };
    configure(true, "slim")?;
    s.api.condition(OLM_CONFIG, "", "cluster", "DisabledCopiedCSVs")?;
    assert!(s.api.get(CSV, "default", &s.csv_name(V1))?.is_null());
    s.api.wait(CSV, "kube-public", &s.csv_name(V1), "is slim", |copy| {
        copy["spec"]["description"].is_null() && copy["spec"]["install"]["spec"].is_null()
    })?;
    announced(true)?;

    configure(false, "full")?;
    assert_eq!(copy(s, "default")?["spec"]["description"], "long");
    announced(false)
}

fn restart_without_a_write(s: &Stage, agent: &mut Process) -> Result {
    let writes = || -> Result<Vec<_>> {
        Ok(s.cluster
            .requests()?
            .into_iter()
            .filter(Request::is_write)
            .map(|request| request.uri)
            .collect())
    };
    let before = until("the agent is at rest", || {
        let before = writes()?;
        stays("it writes nothing", || Ok(writes()? == before)).map(|()| Some(before))
    })?;
    agent.restart()?;
    agent.wait_for_log("the agent has read the cluster")?;
    // Once this copy is back, the agent has been over the others.
    s.api.delete(CSV, "default", &s.csv_name(V1))?;
    copy(s, "default")?;
    stays("a restart writes nothing else", || {
        let mut new = writes()?.split_off(before.len());
        new.retain(|uri| !uri.contains("/namespaces/default/clusterserviceversions"));
        anyhow::ensure!(new.is_empty(), "it wrote {new:?}");
        Ok(true)
    })
}

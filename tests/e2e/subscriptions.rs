//! What a Subscription says, a change of its package, and APIs that only the cluster serves.

use olmfleet_testbed::*;

use crate::plans::manifest;

fn has(s: &Stage, type_: &str, reason: &str) -> Result<Value> {
    let found = |subscription: &Value| {
        condition(subscription, type_).filter(|found| found["reason"] == reason).cloned()
    };
    until(&format!("it has {type_}: {reason}"), || Ok(found(&s.subscription()?)))
}

#[test]
fn messages_are_olms_and_ours_stand_beside_them() -> Result {
    let s = Stage::new("sub-words")?;
    s.prepare(&[s.bundle("1.0.0")])?;
    s.subscribe(json!({"source": "typo", "installPlanApproval": "Manual"}))?;
    let missing = has(&s, "CatalogSourcesUnhealthy", "UnhealthyCatalogSourceFound")?;
    assert_eq!(missing["message"], "targeted catalogsource sub-words/typo missing");
    s.subscribe(json!({"installPlanApproval": "Manual"}))?;
    assert_eq!(text(&has(&s, "InstallPlanPending", "RequiresApproval")?["message"]), "");
    assert!(
        text(&has(&s, "InstallPlanDetail", "RequiresApproval")?["message"]).contains("kubectl")
    );
    Ok(())
}

#[test]
fn a_renamed_package_upgrades_in_place_and_retires_what_it_dropped() -> Result {
    let s = Stage::new("sub-renamed")?;
    let settings =
        |level| manifest("v1", "ConfigMap", "settings", json!({"data": {"level": level}}));
    let role = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "sub-renamed", json!({}));
    let old = s.bundle("1.0.0").object(settings("1")).object(role);
    let new = Bundle::new("sub-renamed-new", "1.0.0").replaces_bundle(&old);
    let new = new.owns(&[crd(&s.name, &["v1"])]).object(settings("2"));
    s.install(&[old.clone(), new.clone()])?;
    s.subscribe(json!({"name": "sub-renamed-new"}))?;
    s.wait(CSV, &new.name(), "is Succeeded", is_succeeded)?;
    s.gone(CSV, &old.name())?;
    s.api.gone(CLUSTER_ROLE, "", "sub-renamed")?;
    assert_eq!(s.get(CONFIG_MAP, "settings")?["data"]["level"], "2");
    Ok(())
}

#[test]
fn an_api_that_no_bundle_provides_is_met_while_the_cluster_serves_it() -> Result {
    let s = Stage::new("sub-served")?;
    let needed = crd("sub-served-by-helm", &["v1"]);
    let built_in = json!({"group": "apps", "version": "v1", "kind": "StatefulSet"});
    s.prepare(&[s.bundle("1.0.0").needs(needed.clone()).property("olm.gvk.required", built_in)])?;
    s.subscribe(json!({}))?;
    has(&s, "ResolutionFailed", "ConstraintsNotSatisfiable")?;
    s.api.apply(needed.clone())?;
    s.succeeded("1.0.0")?;
    s.wait(SUBSCRIPTION, &s.name, "is resolved", |found| {
        condition(found, "ResolutionFailed").is_none()
    })?;
    s.api.delete(CRD, "", text(&needed["metadata"]["name"]))?;
    has(&s, "ResolutionFailed", "ConstraintsNotSatisfiable").map(drop)
}

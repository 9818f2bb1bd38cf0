//! Bundles that Kubernetes, or OLM's CRD, would not take as they are.

use super::*;
use crate::plans::plan_says;

#[test]
fn a_csv_gets_the_empty_fields_that_olms_crd_requires() -> Result {
    let s = Stage::new("fit-fields")?;
    let mut owned = s.bundle("1.0.0").csv()["spec"]["customresourcedefinitions"]["owned"].take();
    owned[0]["resources"] = json!([{"kind": "Pod", "version": "v1"}]);
    let spec = json!({"displayName": null, "customresourcedefinitions": {"owned": owned}});
    let spec = &s.install(&[s.bundle("1.0.0").patch(json!({"spec": spec}))])?["spec"];
    assert_eq!(spec["customresourcedefinitions"]["owned"][0]["resources"][0]["name"], "");
    Ok(())
}

#[test]
fn a_deployment_with_a_long_name_gets_a_service_for_its_webhook() -> Result {
    let s = Stage::new("fit-deployment")?;
    let name = "d".repeat(59);
    let mut deployments = s.bundle("1.0.0").csv()["spec"]["install"]["spec"]["deployments"].take();
    deployments[0]["name"] = json!(name);
    let hook = json!({
        "type": "ValidatingAdmissionWebhook", "generateName": "long.example.com",
        "deploymentName": name, "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    let spec =
        json!({"webhookdefinitions": [hook], "install": {"spec": {"deployments": deployments}}});
    s.install(&[s.bundle("1.0.0").patch(json!({"spec": spec}))])?;
    let hooks = s.api.list(VALIDATING_WEBHOOK, "", &format!("olm.owner.namespace={}", s.name))?;
    let service = text(&hooks[0]["webhooks"][0]["clientConfig"]["service"]["name"]);
    assert_eq!(s.get(SERVICE, service)?["spec"]["selector"]["app"], s.name);
    Ok(())
}

#[test]
fn a_csv_name_that_no_label_holds_fails_before_anything_is_written() -> Result {
    let s = Stage::new("fit-name")?;
    let bundle = s.bundle(&format!("1.0.0-{}", "x".repeat(50)));
    s.prepare(&[bundle])?;
    s.subscribe(json!({}))?;
    plan_says(&s, "Failed", "longer than the 63 characters")?;
    assert!(s.list(CSV, "!olm.copiedFrom")?.is_empty());
    assert!(s.api.get(CRD, "", "widgets.fit-name.example.com")?.is_null());
    Ok(())
}

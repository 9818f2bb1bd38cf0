//! Makes a bundle's CSV fit OLM's CRD, which an adopted cluster keeps.
//!
//! OLM passes a CSV through Go's types, which write an absent field as an empty one. Published
//! bundles count on that. A field with which no operator could run if it were empty is left absent,
//! so that the API server refuses the plan before anything is written.

use serde_json::{Value, json};

/// In a path: every item of a list, or every member of an object.
const EACH: &str = "*";
const POD: &str = "install/spec/deployments/*/spec/template/spec";

/// Fills in the required fields that `spec`, a CSV's without nulls, lacks.
pub(super) fn csv_spec(spec: &mut Value) {
    let mut fill = |path: &str, fields: &[&str], empty: Value| {
        visit(spec, path, &|object| {
            let Some(object) = object.as_object_mut() else { return };
            for field in fields {
                object.entry(*field).or_insert_with(|| empty.clone());
            }
        });
    };
    fill("", &["displayName"], json!(""));
    fill("cleanup", &["enabled"], json!(false));
    fill("icon/*", &["base64data", "mediatype"], json!(""));
    fill("installModes/*", &["type"], json!(""));
    fill("installModes/*", &["supported"], json!(false));
    fill("nativeAPIs/*", &["group", "version", "kind"], json!(""));
    fill("relatedImages/*", &["name", "image"], json!(""));
    fill("selector/matchExpressions/*", &["key", "operator"], json!(""));
    fill("apiservicedefinitions/*/*", &["group"], json!(""));
    for apis in ["apiservicedefinitions/*/*", "customresourcedefinitions/*/*"] {
        fill(apis, &["name", "version", "kind"], json!(""));
        fill(&format!("{apis}/resources/*"), &["name", "version", "kind"], json!(""));
        for descriptors in ["specDescriptors", "statusDescriptors", "actionDescriptors"] {
            fill(&format!("{apis}/{descriptors}/*"), &["path"], json!(""));
        }
    }
    // A conversion webhook has no use for these.
    fill("webhookdefinitions/*", &["generateName", "sideEffects"], json!(""));
    fill("webhookdefinitions/*", &["admissionReviewVersions"], json!([]));
    fill("install/spec", &["deployments"], json!([]));
    for permissions in ["install/spec/permissions/*", "install/spec/clusterPermissions/*"] {
        fill(permissions, &["serviceAccountName"], json!(""));
        fill(permissions, &["rules"], json!([]));
    }
    let preferences = "affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution/*";
    fill(&format!("{POD}/{preferences}"), &["preference"], json!({}));
    fill(&format!("{POD}/securityContext/sysctls/*"), &["value"], json!(""));
    fill(&format!("{POD}/volumes/*/iscsi"), &["lun"], json!(0));
    let containers = ["containers", "initContainers"].map(|list| format!("{POD}/{list}/*"));
    for container in &containers {
        for handler in ["livenessProbe", "readinessProbe", "startupProbe", "lifecycle/*"] {
            fill(&format!("{container}/{handler}/httpGet/httpHeaders/*"), &["value"], json!(""));
        }
        fill(&format!("{container}/lifecycle/*/sleep"), &["seconds"], json!(0));
    }
    for container in &containers {
        visit(spec, &format!("{container}/resources/*/*"), &quote_fraction);
    }
    visit(spec, "webhookdefinitions/*", &drop_zero_port);
}

/// A quantity in a CRD is an integer or a string, so `cpu: 0.5` is neither.
fn quote_fraction(quantity: &mut Value) {
    if quantity.is_f64() {
        *quantity = quantity.to_string().into();
    }
}

/// Zero stands for the default, and is below the CRD's minimum.
fn drop_zero_port(webhook: &mut Value) {
    if webhook["containerPort"] == 0 {
        crate::json::take(webhook, "containerPort");
    }
}

/// Calls `edit` on whatever exists at `path`.
fn visit(value: &mut Value, path: &str, edit: &dyn Fn(&mut Value)) {
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    match (first, value) {
        ("", value) => edit(value),
        (EACH, Value::Array(items)) => items.iter_mut().for_each(|item| visit(item, rest, edit)),
        (EACH, Value::Object(members)) => {
            members.values_mut().for_each(|member| visit(member, rest, edit));
        }
        (field, value) => {
            value.get_mut(field).into_iter().for_each(|member| visit(member, rest, edit));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normalized(mut spec: Value) -> Value {
        csv_spec(&mut spec);
        spec
    }

    #[test]
    fn absent_fields_become_empty_and_given_ones_stay() {
        let owned =
            json!([{"name": "a.b", "resources": [{"kind": "Pod"}], "specDescriptors": [{}]}]);
        let spec = json!({
            "customresourcedefinitions": {"owned": owned},
            "nativeAPIs": [{"version": "v1", "kind": "Pod"}],
            "relatedImages": [{"image": "web:1"}],
            "installModes": [{"type": "OwnNamespace"}],
            "webhookdefinitions": [{"type": "ConversionWebhook", "containerPort": 0}],
        });
        let expected = json!({
            "displayName": "",
            "customresourcedefinitions": {"owned": [{
                "name": "a.b", "version": "", "kind": "",
                "resources": [{"name": "", "version": "", "kind": "Pod"}],
                "specDescriptors": [{"path": ""}],
            }]},
            "nativeAPIs": [{"group": "", "version": "v1", "kind": "Pod"}],
            "relatedImages": [{"name": "", "image": "web:1"}],
            "installModes": [{"type": "OwnNamespace", "supported": false}],
            "webhookdefinitions": [{
                "type": "ConversionWebhook", "generateName": "", "sideEffects": "",
                "admissionReviewVersions": [],
            }],
        });
        assert_eq!(normalized(spec), expected);
        assert_eq!(normalized(expected.clone()), expected);
    }

    #[test]
    fn a_pod_gets_empty_values_and_quoted_fractions() {
        let spec = |header: Value, cpu: Value| {
            let container = json!({
                "livenessProbe": {"httpGet": {"httpHeaders": [header]}},
                "resources": {"limits": {"cpu": cpu, "memory": 1024}},
            });
            let template = json!({"spec": {"containers": [container]}});
            let deployments = json!([{"spec": {"template": template}}]);
            json!({"displayName": "Web", "install": {"spec": {"deployments": deployments}}})
        };
        assert_eq!(
            normalized(spec(json!({"name": "Accept"}), json!(0.5))),
            spec(json!({"name": "Accept", "value": ""}), json!("0.5"))
        );
    }

    #[test]
    fn values_of_the_wrong_type_are_left_for_the_api_server() {
        let spec = json!({"displayName": 1, "icon": "x", "install": [], "webhookdefinitions": [1]});
        assert_eq!(normalized(spec.clone()), spec);
    }
}

//! The CustomResourceDefinitions of the eight kinds.

use k8s_openapi::Resource;
use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::{
    CatalogSource, ClusterServiceVersion, GROUP, InstallPlan, OLMConfig, Operator,
    OperatorCondition, OperatorGroup, Subscription, schema,
};

/// What a CRD says beyond its type's schema.
#[derive(Default)]
struct Details {
    cluster_scoped: bool,
    spec_required: bool,
    short_names: &'static [&'static str],
    /// A version that is still served, with the same fields.
    older_version: Option<&'static str>,
    /// Keywords of the types' schema that a version has never had: its name, the JSON pointer
    /// below the top-level properties, and the keyword.
    waived: &'static [(&'static str, &'static str, &'static str)],
    /// Heading, type and JSON path.
    columns: &'static [(&'static str, &'static str, &'static str)],
}

/// The manifest of every `operators.coreos.com` CRD, ordered by kind.
pub fn crds() -> Vec<Value> {
    vec![
        crd::<CatalogSource>(Details {
            spec_required: true,
            short_names: &["catsrc"],
            columns: &[
                ("Display", "string", ".spec.displayName"),
                ("Type", "string", ".spec.sourceType"),
                ("Publisher", "string", ".spec.publisher"),
                ("Age", "date", ".metadata.creationTimestamp"),
            ],
            ..Details::default()
        }),
        crd::<ClusterServiceVersion>(Details {
            spec_required: true,
            short_names: &["csv", "csvs"],
            columns: &[
                ("Display", "string", ".spec.displayName"),
                ("Version", "string", ".spec.version"),
                ("Release", "string", ".spec.release"),
                ("Replaces", "string", ".spec.replaces"),
                ("Phase", "string", ".status.phase"),
            ],
            ..Details::default()
        }),
        crd::<InstallPlan>(Details {
            spec_required: true,
            short_names: &["ip"],
            waived: &[("v1alpha1", "/status/properties/conditions/items", "required")],
            columns: &[
                ("CSV", "string", ".spec.clusterServiceVersionNames[0]"),
                ("Approval", "string", ".spec.approval"),
                ("Approved", "boolean", ".spec.approved"),
            ],
            ..Details::default()
        }),
        crd::<OLMConfig>(Details { cluster_scoped: true, ..Details::default() }),
        crd::<Operator>(Details { cluster_scoped: true, ..Details::default() }),
        crd::<OperatorCondition>(Details {
            short_names: &["condition"],
            older_version: Some("v1"),
            ..Details::default()
        }),
        crd::<OperatorGroup>(Details {
            short_names: &["og"],
            older_version: Some("v1alpha2"),
            waived: &[
                ("v1alpha2", "/spec", "default"),
                ("v1alpha2", "/spec/properties/targetNamespaces", "x-kubernetes-list-type"),
                ("v1alpha2", "/status/properties/namespaces", "x-kubernetes-list-type"),
            ],
            ..Details::default()
        }),
        crd::<Subscription>(Details {
            spec_required: true,
            short_names: &["sub", "subs"],
            columns: &[
                ("Package", "string", ".spec.name"),
                ("Source", "string", ".spec.source"),
                ("Channel", "string", ".spec.channel"),
            ],
            ..Details::default()
        }),
    ]
}

fn crd<K: Resource + JsonSchema>(details: Details) -> Value {
    let mut schema = schema::structural::<K>();
    schema["properties"]["apiVersion"] = json!({"type": "string"});
    schema["properties"]["kind"] = json!({"type": "string"});
    schema["properties"]["metadata"] = json!({"type": "object"});
    if details.spec_required {
        schema["required"] = json!(["spec"]);
    }
    let versions: Vec<Value> = std::iter::once(K::VERSION)
        .chain(details.older_version)
        .map(|name| version(name, name == K::VERSION, &schema, &details))
        .collect();
    let mut names = json!({
        "categories": ["olm"],
        "kind": K::KIND,
        "listKind": format!("{}List", K::KIND),
        "plural": K::URL_PATH_SEGMENT,
        "singular": K::KIND.to_lowercase(),
    });
    if !details.short_names.is_empty() {
        names["shortNames"] = json!(details.short_names);
    }
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{GROUP}", K::URL_PATH_SEGMENT)},
        "spec": {
            "group": GROUP,
            "names": names,
            "scope": if details.cluster_scoped { "Cluster" } else { "Namespaced" },
            "versions": versions,
        },
    })
}

fn version(name: &str, storage: bool, schema: &Value, details: &Details) -> Value {
    let mut schema = schema.clone();
    for (_, pointer, keyword) in details.waived.iter().filter(|waiver| waiver.0 == name) {
        if let Some(Value::Object(node)) = schema["properties"].pointer_mut(pointer) {
            node.remove(*keyword);
        }
    }
    let mut version = json!({
        "name": name,
        "served": true,
        "storage": storage,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": schema},
    });
    if !details.columns.is_empty() {
        version["additionalPrinterColumns"] = (details.columns.iter())
            .map(|(name, type_, path)| json!({"name": name, "type": type_, "jsonPath": path}))
            .collect();
    }
    version
}

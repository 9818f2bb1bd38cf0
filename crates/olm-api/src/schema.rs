//! Structural schemas, as CRDs need them, and those of the small Kubernetes types we embed.

use schemars::{
    JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema,
    transform::RecursiveTransform,
};
use serde_json::{Value, json};

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

/// The schema of `T`, in which a field is required if `T` always writes it.
pub(crate) fn structural<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07()
        .for_serialize()
        .with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        })
        .with_transform(RecursiveTransform(make_structural));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

fn make_structural(schema: &mut Schema) {
    let Some(node) = schema.as_object_mut() else { return };
    node.remove("title");
    // An `Option` is absent, never null.
    if let Some(first) = node.get("type").and_then(|types| types.get(0)).cloned() {
        node.insert("type".into(), first);
    }
    if node.get("additionalProperties") == Some(&Value::Bool(true)) {
        node.remove("additionalProperties");
        node.insert(PRESERVE.into(), true.into());
    }
    // The API server would fill in serde's defaults, and so never miss a required field.
    let required = node.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    for name in required.iter().filter_map(Value::as_str) {
        if let Some(Value::Object(field)) = node.get_mut("properties").and_then(|p| p.get_mut(name))
        {
            field.remove("default");
        }
    }
}

macro_rules! stand_ins {
    ($($name:ident => $schema:tt)*) => {$(
        pub(crate) enum $name {}

        impl JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

fn string() -> Value {
    json!({"type": "string"})
}

fn strings() -> Value {
    json!({"type": "array", "items": string()})
}

stand_ins! {
    Time => {"type": "string", "format": "date-time"}
    IntOrString => {
        "x-kubernetes-int-or-string": true,
        "anyOf": [{"type": "integer"}, {"type": "string"}],
    }
    ObjectReference => {
        "type": "object",
        "x-kubernetes-map-type": "atomic",
        "properties": {
            "apiVersion": string(),
            "fieldPath": string(),
            "kind": string(),
            "name": string(),
            "namespace": string(),
            "resourceVersion": string(),
            "uid": string(),
        },
    }
    LabelSelector => {
        "type": "object",
        "x-kubernetes-map-type": "atomic",
        "properties": {
            "matchLabels": {"type": "object", "additionalProperties": string()},
            "matchExpressions": {
                "type": "array",
                "items": {
                    "type": "object",
                    "required": ["key", "operator"],
                    "properties": {"key": string(), "operator": string(), "values": strings()},
                },
            },
        },
    }
    PolicyRule => {
        "type": "object",
        "properties": {
            "apiGroups": strings(),
            "nonResourceURLs": strings(),
            "resourceNames": strings(),
            "resources": strings(),
            "verbs": strings(),
        },
    }
}

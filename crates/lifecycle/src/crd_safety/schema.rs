//! Judging an object by a CRD's schema as the API server would.

use std::collections::BTreeSet;

use jsonschema::{Draft, PatternOptions, PatternSyntax, error::ValidationErrorKind};
use kube_cel::{CompiledSchema, ErrorKind};
use serde_json::{Map, Value, json};

use crate::json::{entries, items, text};

/// Keywords that mean the same in a CRD and in JSON Schema.
const SHARED_KEYWORDS: [&str; 12] = [
    "type",
    "enum",
    "required",
    "minimum",
    "maximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
];
/// Formats that both validators read alike. Any other could reject what the API server accepts.
const SHARED_FORMATS: [&str; 3] = ["date-time", "ipv4", "ipv6"];
/// Fields of a resource that its schema never prunes.
const RESOURCE_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// One way in which an object breaks a schema.
pub(super) struct Violation {
    pub path: String,
    /// What tells this violation from others at the same path, across schemas.
    pub rule: String,
    /// Never holds the object's values, as the plan's readers may not be allowed to see them.
    pub message: String,
}

/// What a schema makes of one object.
#[derive(Default)]
pub(super) struct ValidationResult {
    pub violations: Vec<Violation>,
    /// Whether some rule could not be evaluated here.
    pub unchecked: bool,
}

/// A compiled schema.
pub(super) struct SchemaValidator {
    structure: Option<jsonschema::Validator>,
    rules: CompiledSchema,
    unchecked: bool,
}

impl SchemaValidator {
    pub fn new(schema: &Value) -> Self {
        let mut unchecked = false;
        let structure = compile(&translate(schema, &mut unchecked));
        let unchecked = unchecked || structure.is_none();
        Self { structure, rules: kube_cel::compile_schema(schema), unchecked }
    }

    /// `schema` is the one that this was compiled from.
    pub fn validate(
        &self,
        schema: &Value,
        cel: &kube_cel::Validator,
        object: &Value,
    ) -> ValidationResult {
        let mut result =
            ValidationResult { unchecked: self.unchecked, ..ValidationResult::default() };
        let mut object = object.clone();
        admit(schema, &mut object, "", &mut result);
        for error in self.structure.iter().flat_map(|structure| structure.iter_errors(&object)) {
            let rule = match error.kind() {
                ValidationErrorKind::Required { property } => format!("required {property}"),
                other => other.keyword().to_owned(),
            };
            let path = error.instance_path().to_string().replace('/', ".");
            result.violations.push(Violation { path, rule, message: error.masked().to_string() });
        }
        // The object is its own predecessor: rules about changes see an update that changes nothing.
        let failed = cel.validate_compiled(&self.rules, &object, Some(&object)).err();
        for error in failed.into_iter().flat_map(kube_cel::ValidationErrors::into_vec) {
            if error.kind == ErrorKind::ValidationFailure {
                let message = format!("value fails the rule `{}`", error.rule.trim());
                let path = format!(".{}", error.field_path);
                result.violations.push(Violation { path, rule: error.rule, message });
            } else {
                result.unchecked = true;
            }
        }
        result
    }
}

/// `schema` without its prose, which is most of its size and none of its meaning.
pub(super) fn essence(schema: &Value) -> Value {
    let kept = entries(schema).filter_map(|(keyword, value)| {
        let value = match keyword.as_str() {
            "description" | "title" | "example" | "externalDocs" => return None,
            _ => map_subschemas(keyword, value, &mut essence).unwrap_or_else(|| value.clone()),
        };
        Some((keyword.clone(), value))
    });
    Value::Object(kept.collect())
}

/// Applies `change` to the schemas that `keyword` holds, if it holds any.
fn map_subschemas(
    keyword: &str,
    value: &Value,
    change: &mut dyn FnMut(&Value) -> Value,
) -> Option<Value> {
    match keyword {
        "properties" => Some(entries(value).map(|(name, of)| (name.clone(), change(of))).collect()),
        "allOf" | "anyOf" | "oneOf" => Some(items(value).iter().map(change).collect()),
        "items" | "additionalProperties" | "not" if value.is_object() => Some(change(value)),
        _ => None,
    }
}

fn compile(schema: &Value) -> Option<jsonschema::Validator> {
    jsonschema::options()
        .with_draft(Draft::Draft202012)
        .with_pattern_options(PatternOptions::regex().syntax(PatternSyntax::Engine))
        .should_validate_formats(true)
        .offline()
        .build(schema)
        .ok()
}

/// The JSON Schema that says what the OpenAPI `schema` says.
fn translate(schema: &Value, unchecked: &mut bool) -> Value {
    let mut out = Map::new();
    for (keyword, value) in entries(schema) {
        let translated = match keyword.as_str() {
            "format" => SHARED_FORMATS.contains(&text(value)).then(|| value.clone()),
            "pattern" => {
                let understood = compile(&json!({ "pattern": value })).is_some();
                *unchecked |= !understood;
                understood.then(|| value.clone())
            }
            "exclusiveMinimum" if value == true => schema.get("minimum").cloned(),
            "exclusiveMaximum" if value == true => schema.get("maximum").cloned(),
            "required" | "enum" if items(value).is_empty() => None,
            shared if SHARED_KEYWORDS.contains(&shared) => Some(value.clone()),
            _ => map_subschemas(keyword, value, &mut |inner| translate(inner, unchecked)),
        };
        out.extend(translated.map(|value| (keyword.clone(), value)));
    }
    if schema["x-kubernetes-int-or-string"] == true {
        out.insert("type".into(), json!(["integer", "string"]));
    }
    if schema["nullable"] == true {
        // Unlike `anyOf`, this keeps the path and the wording of errors inside a value.
        if let Some(kind) = out.get_mut("type") {
            let kinds = kind.as_array().cloned().unwrap_or_else(|| vec![kind.clone()]);
            *kind = kinds.into_iter().chain([json!("null")]).collect();
        }
        if let Some(Value::Array(allowed)) = out.get_mut("enum")
            && !allowed.contains(&Value::Null)
        {
            allowed.push(Value::Null);
        }
    }
    Value::Object(out)
}

/// Prunes and defaults `value`, as the API server does before it validates, and checks list keys.
fn admit(schema: &Value, value: &mut Value, path: &str, result: &mut ValidationResult) {
    match value {
        Value::Object(fields) => admit_fields(schema, fields, path, result),
        Value::Array(list) if schema["items"].is_object() => {
            let inner = format!("{path}[]");
            list.iter_mut().for_each(|item| admit(&schema["items"], item, &inner, result));
            if has_duplicates(schema, list) {
                result.violations.push(Violation {
                    path: path.to_owned(),
                    rule: "x-kubernetes-list-type".into(),
                    message: "list has duplicate entries".into(),
                });
            }
        }
        _ => {}
    }
}

fn admit_fields(
    schema: &Value,
    fields: &mut Map<String, Value>,
    path: &str,
    out: &mut ValidationResult,
) {
    let is_resource = path.is_empty() || schema["x-kubernetes-embedded-resource"] == true;
    let open = schema["x-kubernetes-preserve-unknown-fields"] == true
        || schema["additionalProperties"] == true;
    let schema_of = |name: &str| {
        [&schema["properties"][name], &schema["additionalProperties"]]
            .into_iter()
            .find(|inner| inner.is_object())
    };
    fields.retain(|name, value| {
        !value.is_null() || schema_of(name).is_none_or(|inner| inner["nullable"] == true)
    });
    for (name, inner) in entries(&schema["properties"]) {
        if let Some(default) = inner.get("default") {
            fields.entry(name).or_insert_with(|| default.clone());
        }
    }
    fields.retain(|name, value| {
        if is_resource && RESOURCE_FIELDS.contains(&name.as_str()) {
            return true;
        }
        let path = format!("{path}.{name}");
        match schema_of(name) {
            Some(inner) => admit(inner, value, &path, out),
            None => return open,
        }
        true
    });
}

fn has_duplicates(schema: &Value, list: &[Value]) -> bool {
    let keys = items(&schema["x-kubernetes-list-map-keys"]);
    let identity = |item: &Value| match text(&schema["x-kubernetes-list-type"]) {
        "set" => Some(item.to_string()),
        "map" => Some(Value::from_iter(keys.iter().map(|key| item[text(key)].clone())).to_string()),
        _ => None,
    };
    let mut seen = BTreeSet::new();
    list.iter().filter_map(identity).any(|identity| !seen.insert(identity))
}

//! Reading manifests that are kept as JSON, so that no unknown field is dropped.

use serde_json::Value;

/// The elements of an array; none for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The entries of an object; none for anything else.
pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The text of a string; empty for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Sets the field at `path`. Whatever is not an object on the way there becomes one.
pub fn set(value: &mut Value, path: &[&str], new: impl Into<Value>) {
    let field = path.iter().fold(value, |parent, key| {
        if !parent.is_object() {
            *parent = Value::Null;
        }
        &mut parent[*key]
    });
    *field = new.into();
}

/// Removes a field of an object and returns it, unless it is absent or null.
pub fn take(value: &mut Value, key: &str) -> Option<Value> {
    value.as_object_mut()?.remove(key).filter(|field| !field.is_null())
}

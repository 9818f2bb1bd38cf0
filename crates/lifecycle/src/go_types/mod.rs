//! Kubernetes' types as Go declares them.
//!
//! OLM labels an object with a hash of Go's JSON for it, and reinstalls an operator whose label is
//! another. That JSON depends on the order and the tags of fields, which no schema gives.

mod quantity;

use std::collections::HashMap;
use std::sync::LazyLock;

use serde_json::Value;

use crate::hash::{go_json, h62};

/// A field of a struct.
#[derive(Debug)]
pub struct Field {
    /// Its name in JSON.
    pub name: &'static str,
    /// The struct that it holds, alone or in a list, or `""`.
    pub type_: &'static str,
    written: Written,
}

#[derive(Debug)]
enum Written {
    UnlessEmpty,
    UnlessAbsent,
    /// As this, when it is absent.
    Always(Value),
}

static STRUCTS: LazyLock<HashMap<&str, Vec<Field>>> = LazyLock::new(|| {
    let lines = include_str!("fields.txt").lines().filter(|line| !line.starts_with('#'));
    let rows = lines.filter_map(|line| line.split_once(' '));
    rows.map(|(name, fields)| (name, fields.split(' ').map(Field::parse).collect())).collect()
});

impl Field {
    fn parse(word: &'static str) -> Self {
        let (typed, written) = match (word.split_once('='), word.strip_suffix('*')) {
            (Some((typed, zero)), _) => (typed, Written::Always(zero.parse().unwrap_or_default())),
            (None, Some(typed)) => (typed, Written::UnlessAbsent),
            (None, None) => (word, Written::UnlessEmpty),
        };
        let (name, type_) = typed.split_once(':').unwrap_or((typed, ""));
        Self { name, type_, written }
    }

    fn encode(&self, value: &Value) -> Option<String> {
        let value = match &self.written {
            Written::Always(zero) if value.is_null() => zero,
            Written::UnlessAbsent if value.is_null() => return None,
            Written::UnlessEmpty if is_empty(value) => return None,
            _ => value,
        };
        Some(format!("\"{}\":{}", self.name, encode(self.type_, value)))
    }
}

/// The fields of a struct, such as `DeploymentSpec`. None for any other type.
pub fn fields(type_: &str) -> &'static [Field] {
    STRUCTS.get(type_).map_or(&[], Vec::as_slice)
}

/// The hash that OLM gives a value of this type.
pub(crate) fn hash(type_: &str, value: &Value) -> String {
    h62(encode(type_, value) + "\n")
}

fn encode(type_: &str, value: &Value) -> String {
    match (value, fields(type_)) {
        (Value::Array(items), _) => {
            format!("[{}]", Vec::from_iter(items.iter().map(|item| encode(type_, item))).join(","))
        }
        (Value::Object(amounts), _) if type_ == "Quantity" => {
            let amounts = amounts.iter().map(|(name, amount)| (name, quantity::canonical(amount)));
            go_json(&Value::from_iter(amounts))
        }
        _ if type_ == "Quantity" => go_json(&quantity::canonical(value)),
        (Value::Object(_), fields @ [_, ..]) => {
            let members = fields.iter().filter_map(|field| field.encode(&value[field.name]));
            format!("{{{}}}", Vec::from_iter(members).join(","))
        }
        _ => go_json(value),
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        _ => value.is_null() || value == false || value == 0 || value == "",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_type_that_a_field_names_is_in_the_table() {
        for Field { type_, .. } in STRUCTS.values().flatten() {
            assert!(["", "Quantity"].contains(type_) || !fields(type_).is_empty(), "{type_}");
        }
    }

    #[test]
    fn fields_are_ordered_left_out_and_filled_in_as_in_go() {
        let container = json!({
            "args": ["a<b"], "env": [{"name": "A", "value": ""}], "name": "main", "tty": false,
            "resources": {"limits": {"cpu": 0.5}}, "securityContext": {"privileged": false},
            "unknown": 1,
        });
        let spec = json!({"replicas": 0, "template": {"spec": {"containers": [container]}}});
        let expected = concat!(
            r#"{"replicas":0,"selector":null,"template":{"metadata":{},"spec":{"containers":[{"#,
            r#""name":"main","args":["a\u003cb"],"env":[{"name":"A"}],"#,
            r#""resources":{"limits":{"cpu":"500m"}},"securityContext":{"privileged":false}"#,
            r#"}]}},"strategy":{}}"#,
        );
        assert_eq!(encode("DeploymentSpec", &spec), expected);
    }
}

//! Compares what we asked for with what is there, allowing for what others may add.
//!
//! The API server fills in defaults, drops empty values and respells quantities. Injectors add
//! containers, variables, volumes and annotations. None of that is drift.

use serde_json::{Map, Value};

use super::cluster::items;

/// Maps in which an empty string is a value like any other.
const STRING_MAPS: [&str; 4] = ["annotations", "labels", "matchLabels", "nodeSelector"];

/// Fields for which `false` or `0` differs from being absent.
const EXPLICIT_ZEROS: [&str; 11] = [
    "allowPrivilegeEscalation",
    "automountServiceAccountToken",
    "enableServiceLinks",
    "fsGroup",
    "hostUsers",
    "privileged",
    "readOnlyRootFilesystem",
    "runAsGroup",
    "runAsNonRoot",
    "runAsUser",
    "shareProcessNamespace",
];

/// For a list that others may add to, the field that tells its items apart (`""` if none does).
fn item_key(list: &str) -> Option<&'static str> {
    match list {
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        "envFrom" | "tolerations" | "matchExpressions" => Some(""),
        _ => None,
    }
}

/// Whether `live`, the value of `field`, says everything that `wanted` says.
pub(super) fn covers(field: &str, live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Null => true,
        Value::Object(members) => members.iter().all(|(key, member)| match field {
            "limits" | "requests" => same_quantity(&live[key], member),
            _ if STRING_MAPS.contains(&field) => live[key] == *member,
            _ => covers(key, &live[key], member),
        }),
        Value::Array(wanted) if item_key(field).is_some() => {
            wanted.iter().all(|item| items(live).iter().any(|there| covers("", there, item)))
        }
        Value::Array(wanted) => {
            let live = items(live);
            wanted.is_empty()
                || live.len() == wanted.len()
                    && live.iter().zip(wanted).all(|(there, item)| covers("", there, item))
        }
        _ if matches!(field, "sizeLimit" | "divisor") => same_quantity(live, wanted),
        _ if live == wanted || EXPLICIT_ZEROS.contains(&field) => live == wanted,
        Value::Bool(false) => live.is_null(),
        _ if field == "value" => wanted == "" && live.is_null(),
        // The server replaces any other empty value with its default.
        _ => wanted == "" || wanted == 0,
    }
}

/// Makes `live` cover `wanted`, and keeps what others have added.
pub(super) fn restore(field: &str, live: &mut Value, wanted: &Value) {
    if covers(field, live, wanted) {
        return;
    }
    // Other objects hold alternatives, such as a probe's handlers, and cannot be mixed.
    let mixes = matches!(field, "" | "spec" | "template" | "metadata" | "containers");
    match (live, wanted, item_key(field)) {
        (Value::Object(live), Value::Object(wanted), _) if STRING_MAPS.contains(&field) => {
            live.extend(wanted.clone());
        }
        (Value::Object(live), Value::Object(wanted), _) if mixes => {
            for (key, member) in wanted {
                if !covers(key, live.get(key).unwrap_or(&Value::Null), member) {
                    restore(key, live.entry(key).or_insert(Value::Null), member);
                }
            }
        }
        (Value::Array(live), Value::Array(wanted), Some(key)) => {
            wanted.iter().for_each(|item| restore_item(field, key, live, item));
        }
        (live, wanted, _) => *live = wanted.clone(),
    }
}

fn restore_item(field: &str, key: &str, live: &mut Vec<Value>, item: &Value) {
    if live.iter().any(|there| covers("", there, item)) {
        return;
    }
    match live.iter_mut().find(|there| !key.is_empty() && there[key] == item[key]) {
        Some(there) => restore(field, there, item),
        None => live.push(item.clone()),
    }
}

/// The JSON merge patch that turns `from` into `to`.
pub fn merge_patch(from: &Value, to: &Value) -> Value {
    let (Value::Object(from), Value::Object(to)) = (from, to) else { return to.clone() };
    let removed = from.keys().filter(|key| !to.contains_key(*key)).map(|key| (key, Value::Null));
    let changed = to.iter().filter_map(|(key, new)| {
        let old = from.get(key).unwrap_or(&Value::Null);
        (old != new).then(|| (key, merge_patch(old, new)))
    });
    removed.chain(changed).map(|(key, value)| (key.clone(), value)).collect::<Map<_, _>>().into()
}

fn same_quantity(live: &Value, wanted: &Value) -> bool {
    // The server rounds up to a thousandth.
    let close = |(a, b): (f64, f64)| (a - b).abs() < 0.000_999_f64.max(a.abs() * 1e-12);
    live == wanted || quantity(live).zip(quantity(wanted)).is_some_and(close)
}

fn quantity(value: &Value) -> Option<f64> {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let Some(text) = value.as_str() else { return value.as_f64() };
    let binary = BINARY.into_iter().zip((1..).map(|power| 1024_f64.powi(power)));
    let decimal = DECIMAL.into_iter().zip((-3..).map(|power| 1000_f64.powi(power)));
    binary
        .chain(decimal)
        .find_map(|(suffix, unit)| Some(text.strip_suffix(suffix)?.parse::<f64>().ok()? * unit))
}

//! Naming the fields of a Deployment that a repair would set back.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::drift;
use crate::json::{entries, items};

/// The fields in which `live` departs from `wanted`, such as `spec.template.spec.containers[a].image`.
pub(super) fn of(live: &Value, wanted: &Value) -> BTreeSet<String> {
    let mut restored = live.clone();
    drift::restore("spec", &mut restored, wanted);
    let mut found = BTreeSet::new();
    collect("spec", live, &restored, &mut found);
    found
}

fn collect(at: &str, live: &Value, restored: &Value, found: &mut BTreeSet<String>) {
    if live == restored {
        return;
    }
    let known = found.len();
    for (key, member) in entries(restored).filter(|_| live.is_object()) {
        // A value that the server only spells otherwise is no edit.
        let field = at.rsplit('.').next().unwrap_or_default();
        if !drift::covers(field, live, &json!({key: member})) {
            collect(&format!("{at}.{key}"), &live[key], member, found);
        }
    }
    for item in items(restored) {
        let Some(name) = item["name"].as_str() else { continue };
        if !items(live).contains(item) {
            let there = items(live).iter().find(|there| there["name"] == name);
            collect(&format!("{at}[{name}]"), there.unwrap_or(&Value::Null), item, found);
        }
    }
    if found.len() == known {
        found.insert(at.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_and_removed_fields_are_named_and_added_ones_are_not() {
        let spec = |container| json!({"template": {"spec": {"containers": [container]}}});
        let wanted = spec(json!({
            "name": "main", "image": "web:1", "args": ["--safe"],
            "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "1"}],
            "resources": {"limits": {"cpu": "1000m", "memory": "1Gi"}},
        }));
        let live = spec(json!({
            "name": "main", "image": "hotfix", "args": [], "imagePullPolicy": "Always",
            "env": [{"name": "B", "value": "2"}, {"name": "ADDED"}],
            "resources": {"limits": {"cpu": "1", "memory": "2Gi"}},
        }));
        let fields = ["args", "env[A]", "env[B].value", "image", "resources.limits.memory"];
        let fields = fields.map(|field| format!("spec.template.spec.containers[main].{field}"));
        assert_eq!(of(&live, &wanted), fields.into());
        assert_eq!(of(&wanted, &wanted), [].into());
    }
}

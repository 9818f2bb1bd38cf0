//! The OperatorCondition, through which an operator can hold its own upgrade back.

use olm_api::{Condition, ConditionStatus, OperatorCondition};
use serde_json::{Value, json};

use super::{
    Change, Cluster, Csv, Kind,
    change::{dependent, typed},
    cluster::{name_of, namespace_of},
    rights::{account, binding},
};

const UPGRADEABLE: &str = "Upgradeable";

fn live(csv: &Csv, cluster: &dyn Cluster) -> Option<Value> {
    cluster.get(Kind::OperatorCondition, namespace_of(csv), name_of(csv))
}

/// The writes that a CSV's OperatorCondition needs, or once it exists, its Role and RoleBinding.
pub fn condition_changes(csv: &Csv, cluster: &dyn Cluster) -> Vec<Change> {
    let namespace = namespace_of(csv);
    let name = name_of(csv);
    let strategy = &csv.spec.install.spec;
    let mut accounts = Vec::new();
    for permission in strategy.cluster_permissions.iter().chain(&strategy.permissions) {
        let account = crate::permissions::account(permission);
        if !accounts.contains(&account) {
            accounts.push(account);
        }
    }
    if accounts.is_empty() {
        accounts.push("default");
    }
    let deployments: Vec<_> = strategy.deployments.iter().map(|d| &d.name).collect();
    let mut metadata = dependent(csv, name);
    metadata["ownerReferences"][0]["controller"] = true.into();
    let spec = json!({"deployments": deployments, "serviceAccounts": accounts});
    let wanted = json!({"metadata": metadata, "spec": spec});
    let Some(live) = live(csv, cluster) else {
        return vec![Change::create(Kind::OperatorCondition, wanted)];
    };

    metadata["labels"] = json!({crate::labels::MANAGED: "true"});
    let owner = &mut metadata["ownerReferences"][0];
    *owner = typed(Kind::OperatorCondition, owner.take());
    owner["uid"] = live["metadata"]["uid"].clone();
    let rule = json!({
        "verbs": ["get", "update", "patch"],
        "apiGroups": [olm_api::GROUP],
        "resources": ["operatorconditions"],
        "resourceNames": [name],
    });
    let role = json!({"metadata": metadata, "rules": [rule]});
    // A subject without a namespace is in the binding's own.
    let subjects = accounts.iter().map(|name| account("", name)).collect();
    let rbac =
        [(Kind::Role, role), (Kind::RoleBinding, binding(metadata, ("Role", name), subjects))];
    let rbac = rbac.map(|(kind, wanted)| {
        Change::ensure_exactly(kind, cluster.get(kind, namespace, name), wanted)
    });
    let own = Change::ensure(Kind::OperatorCondition, Some(live), wanted, |next, _| {
        super::drift::restore("spec", &mut next["spec"], &spec);
    });
    [own].into_iter().chain(rbac).flatten().collect()
}

/// What the status of an OperatorCondition should list, if it does not. Entries that the spec lacks
/// stay: an operator that was written for `v1` reports in the status itself.
pub fn condition_status(object: &OperatorCondition) -> Option<Vec<Condition>> {
    let observed_generation = object.metadata.generation.unwrap_or_default();
    let mut observed = object.status.conditions.clone();
    for reported in &object.spec.conditions {
        let entry = Condition { observed_generation, ..reported.clone() };
        match observed.iter_mut().find(|known| known.type_ == entry.type_) {
            Some(known) => *known = entry,
            None => observed.push(entry),
        }
    }
    (observed != object.status.conditions).then_some(observed)
}

/// Why `csv` may not be upgraded now, if it may not.
pub(super) fn objection(csv: &Csv, cluster: &dyn Cluster) -> Option<String> {
    let object: OperatorCondition = serde_json::from_value(live(csv, cluster)?).ok()?;
    let find = |list: &[Condition]| list.iter().find(|entry| entry.type_ == UPGRADEABLE).cloned();
    let refusal = |entry: Condition| format!("the operator is not upgradeable: {}", entry.message);
    if let Some(entry) = find(&object.spec.overrides) {
        return (entry.status != ConditionStatus::True).then(|| refusal(entry));
    }
    // The spec is what the operator last said. The status only repeats it, a moment later.
    if let Some(entry) = object.spec.conditions.into_iter().rfind(|e| e.type_ == UPGRADEABLE) {
        return (entry.status == ConditionStatus::False).then(|| refusal(entry));
    }
    let entry = find(&object.status.conditions)?;
    if Some(entry.observed_generation) != object.metadata.generation {
        let status = entry.status.as_str();
        return Some(format!(
            "the operatorcondition status {UPGRADEABLE:?}={status:?} is outdated"
        ));
    }
    (entry.status == ConditionStatus::False).then(|| refusal(entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spec_is_added_to_the_status() {
        let entry = |type_: &str, status: &str, generation: i64| json!({"type": type_, "status": status, "observedGeneration": generation});
        let mut object: OperatorCondition = serde_json::from_value(json!({
            "metadata": {"generation": 3},
            "spec": {"conditions": [entry("New", "True", 0), entry("Known", "True", 0)]},
            "status": {"conditions": [entry(UPGRADEABLE, "False", 1), entry("Known", "False", 2)]},
        }))
        .unwrap();
        object.status.conditions = condition_status(&object).unwrap();
        let expected = json!([
            entry(UPGRADEABLE, "False", 1),
            entry("Known", "True", 3),
            entry("New", "True", 3)
        ]);
        assert_eq!(
            object.status.conditions,
            serde_json::from_value::<Vec<Condition>>(expected).unwrap()
        );
        assert_eq!(condition_status(&object), None);
    }
}

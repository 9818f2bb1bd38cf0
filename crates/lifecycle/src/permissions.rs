//! The accounts, roles and bindings that a CSV's permissions stand for, under upstream's names.

use std::collections::BTreeSet;

use olm_api::{Permission, PolicyRule, StrategySpec};
use serde::Serialize;
use serde_json::{Value, json};

use crate::hash::{go_json, h62, h62_json};

/// Label: the digest of a role's rules, or of a binding's role and subjects.
pub const PERMISSIONS_HASH: &str = "olm.permissions.hash";
const RBAC: &str = "rbac.authorization.k8s.io";

// These structs fix the order of the fields that are hashed.

#[derive(Serialize)]
struct Named<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    permission: Entry<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    service_account_name: &'a str,
    rules: &'a [Rule<'a>],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Rule<'a> {
    verbs: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    api_groups: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    resources: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    resource_names: &'a [String],
    #[serde(rename = "nonResourceURLs", skip_serializing_if = "<[_]>::is_empty")]
    non_resource_urls: &'a [String],
}

impl<'a> From<&'a PolicyRule> for Rule<'a> {
    fn from(rule: &'a PolicyRule) -> Self {
        let list = |list: &'a Option<Vec<String>>| list.as_deref().unwrap_or_default();
        Self {
            verbs: &rule.verbs,
            api_groups: list(&rule.api_groups),
            resources: list(&rule.resources),
            resource_names: list(&rule.resource_names),
            non_resource_urls: list(&rule.non_resource_urls),
        }
    }
}

/// The manifests that give the accounts of the CSV named `csv` their permissions: each account
/// but `default`, and a role and a binding per entry. They have no namespace and no owner yet.
pub fn grants(csv: &str, namespace: &str, strategy: &StrategySpec) -> Vec<Value> {
    let local = strategy.permissions.iter().map(|entry| (entry, false));
    let entries = local.chain(strategy.cluster_permissions.iter().map(|entry| (entry, true)));
    let accounts: BTreeSet<_> = entries.clone().map(|(entry, _)| account(entry)).collect();
    let accounts = (accounts.into_iter().filter(|name| *name != "default")).map(
        |name| json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}),
    );
    let roles = entries.flat_map(|(entry, global)| role_and_binding(csv, namespace, entry, global));
    accounts.chain(roles).collect()
}

pub(crate) fn account(entry: &Permission) -> &str {
    Some(entry.service_account_name.as_str()).filter(|name| !name.is_empty()).unwrap_or("default")
}

fn role_and_binding(csv: &str, namespace: &str, entry: &Permission, global: bool) -> [Value; 2] {
    let rules: Vec<_> = entry.rules.iter().map(Rule::from).collect();
    let permission = Entry { service_account_name: &entry.service_account_name, rules: &rules };
    let hash = h62_json(&Named { name: csv, namespace: global.then_some(namespace), permission });
    let (kind, base) = match global {
        true => ("ClusterRole", csv.to_owned()),
        false => ("Role", format!("{csv}-{}", entry.service_account_name)),
    };
    let name = generated_name(&base, &hash);
    let metadata =
        |hashed: String| json!({"name": name, "labels": {PERMISSIONS_HASH: h62(hashed)}});
    let api_version = format!("{RBAC}/v1");
    let role = json!({
        "apiVersion": api_version, "kind": kind, "metadata": metadata(go_json(&rules)), "rules": rules,
    });
    // Sorted by name, these keys are in Go's order already.
    let role_ref = json!({"apiGroup": RBAC, "kind": kind, "name": name});
    let subjects =
        json!([{"kind": "ServiceAccount", "name": account(entry), "namespace": namespace}]);
    let binding = json!({
        "apiVersion": api_version,
        "kind": format!("{kind}Binding"),
        "metadata": metadata(go_json(&json!({"RoleRef": role_ref, "Subjects": subjects}))),
        "roleRef": role_ref,
        "subjects": subjects,
    });
    [role, binding]
}

/// Whether a role or binding has a name of the form that [`grants`] gives. Earlier versions of OLM
/// ended it in another hash, and the CSV's rules may have been edited since.
pub(crate) fn is_generated_name(csv: &str, strategy: &StrategySpec, name: &str) -> bool {
    let Some((_, hash)) = name.rsplit_once('-') else { return false };
    let accounts = strategy.permissions.iter().map(|entry| &entry.service_account_name);
    let mut bases = accounts.map(|account| format!("{csv}-{account}")).chain([csv.to_owned()]);
    hash.len() < 62 && bases.any(|base| generated_name(&base, hash) == name)
}

fn generated_name(base: &str, hash: &str) -> String {
    let room = if base.len() + hash.len() > 63 { 62 - hash.len() } else { base.len() };
    format!("{}-{hash}", &base[..base.floor_char_boundary(room)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_hashes_are_upstreams() {
        let entry = json!([{"serviceAccountName": "sa", "rules": [
            {"resources": ["pods"], "apiGroups": [""], "verbs": ["get"], "resourceNames": []}]}]);
        let strategy = json!({"permissions": entry, "clusterPermissions": entry});
        let made = grants("etcd.v1", "shop", &serde_json::from_value(strategy).unwrap());
        let rules = r#"[{"verbs":["get"],"apiGroups":[""],"resources":["pods"]}]"#;
        let permission = format!(r#""permission":{{"serviceAccountName":"sa","rules":{rules}}}"#);
        let local = h62(format!("{{\"name\":\"etcd.v1\",{permission}}}\n"));
        let global = h62(format!("{{\"name\":\"etcd.v1\",\"namespace\":\"shop\",{permission}}}\n"));
        let (local, global) = (format!("etcd.v1-sa-{local}"), format!("etcd.v1-{global}"));
        let names: Vec<_> = made.iter().map(|object| &object["metadata"]["name"]).collect();
        assert_eq!(names, ["sa", &local, &local, &global, &global]);
        assert_eq!(made[1]["metadata"]["labels"][PERMISSIONS_HASH], h62(rules));
    }

    #[test]
    fn a_long_base_is_cut() {
        let hash = "h".repeat(38);
        assert_eq!(generated_name(&"b".repeat(25), &hash).len(), 64);
        assert_eq!(generated_name(&"b".repeat(26), &hash).len(), 63);
    }
}

//! Service accounts and their rights.

use olm_api::PolicyRule;
use serde_json::{Value, json};

pub(super) fn account(namespace: &str, name: &str) -> Value {
    json!({"kind": "ServiceAccount", "name": name, "namespace": namespace})
}

/// A binding to the role of that kind and name.
pub(super) fn binding(metadata: Value, (kind, name): (&str, &str), subjects: Vec<Value>) -> Value {
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name});
    json!({"metadata": metadata, "roleRef": role, "subjects": subjects})
}

fn list(values: &Option<Vec<String>>) -> &[String] {
    values.as_deref().unwrap_or_default()
}

/// Why the API server would refuse a rule, if it would.
pub(super) fn fault(rule: &PolicyRule) -> Option<&'static str> {
    let for_resources = !list(&rule.api_groups).is_empty() || !list(&rule.resources).is_empty();
    if rule.verbs.is_empty() {
        Some("a policy rule must have at least one verb")
    } else if for_resources && !list(&rule.non_resource_urls).is_empty() {
        Some("a policy rule cannot apply to both resources and non-resource URLs")
    } else {
        None
    }
}

/// Whether `held` allows every request that `wanted` does.
pub fn is_granted(wanted: &PolicyRule, held: &[&PolicyRule]) -> bool {
    // The usual case, and it spares spelling out thousands of requests.
    if held.contains(&wanted) {
        return true;
    }
    let has = |listed: &[String], value: &String| listed.iter().any(|l| l == "*" || l == value);
    wanted.verbs.iter().all(|verb| {
        let held: Vec<_> = held.iter().filter(|rule| has(&rule.verbs, verb)).collect();
        let urls = list(&wanted.non_resource_urls);
        urls.iter().all(|url| held.iter().any(|rule| allows_url(rule, url)))
            && list(&wanted.api_groups).iter().all(|group| {
                let in_group = held.iter().filter(|rule| has(list(&rule.api_groups), group));
                list(&wanted.resources).iter().all(|resource| {
                    let rules = in_group.clone().filter(|rule| allows_resource(rule, resource));
                    let names: Vec<_> = rules.map(|rule| list(&rule.resource_names)).collect();
                    allows_names(&names, list(&wanted.resource_names))
                })
            })
    })
}

fn allows_url(rule: &PolicyRule, url: &str) -> bool {
    list(&rule.non_resource_urls).iter().any(|allowed| {
        allowed == url || allowed.strip_suffix('*').is_some_and(|prefix| url.starts_with(prefix))
    })
}

fn allows_resource(rule: &PolicyRule, resource: &str) -> bool {
    let subresource = resource.split_once('/').map(|(_, subresource)| subresource);
    list(&rule.resources).iter().any(|allowed| {
        allowed == "*"
            || allowed == resource
            || subresource.is_some() && allowed.strip_prefix("*/") == subresource
    })
}

/// An empty list stands for every name.
fn allows_names(held: &[&[String]], wanted: &[String]) -> bool {
    held.iter().any(|names| names.is_empty())
        || !wanted.is_empty() && wanted.iter().all(|name| held.iter().any(|h| h.contains(name)))
}

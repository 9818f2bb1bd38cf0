//! The rights that a ServiceAccount holds.

use k8s_openapi::api::rbac::v1::{PolicyRule, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_cache::Key;

use crate::state::Caches;

/// The rules that bindings in `namespace` give an account; with `""`, ClusterRoleBindings. Only
/// the bindings that pass `counts` are looked at.
pub fn held_rules(
    caches: &Caches,
    account: &Key,
    namespace: &str,
    counts: &dyn Fn(&ObjectMeta) -> bool,
) -> Vec<PolicyRule> {
    let names_account = |subjects: &Option<Vec<Subject>>| {
        subjects.iter().flatten().any(|subject| {
            let home = subject.namespace.as_deref().filter(|home| !home.is_empty());
            subject.kind == "ServiceAccount"
                && (home.unwrap_or(namespace), &subject.name) == (&account.namespace, &account.name)
        })
    };
    let roles: Vec<RoleRef> = if namespace.is_empty() {
        let bindings = caches
            .cluster_role_bindings
            .select(|_, b| names_account(&b.subjects) && counts(&b.metadata));
        bindings.iter().map(|(_, binding)| binding.role_ref.clone()).collect()
    } else {
        let bindings = caches.role_bindings.within(namespace).into_iter();
        let bindings = bindings.filter(|b| names_account(&b.subjects) && counts(&b.metadata));
        bindings.map(|binding| binding.role_ref.clone()).collect()
    };
    let rules = roles.iter().filter_map(|role| match role.kind.as_str() {
        "Role" => caches.roles.get(&Key::new(namespace, &role.name))?.rules.clone(),
        _ => caches.cluster_roles.named(&role.name)?.rules.clone(),
    });
    rules.flatten().collect()
}

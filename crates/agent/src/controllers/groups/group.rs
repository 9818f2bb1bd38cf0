//! Keeps up the status, the claimed APIs and the ClusterRoles of each namespace's groups.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::core::{Selector, SelectorExt};
use kube_cache::{Api, ApiError, Key, Optional, Path};
use olm_api::{LabelSelector, OperatorGroup, StringMap, Time};
use olmfleet_lifecycle::group::{self, Observed, PROVIDED_APIS, Problem, roles};
use olmfleet_lifecycle::labels::{self, Owner};
use serde_json::json;

use super::rbac;
use crate::events::reference;
use crate::state::{Caches, Problems, tenancy};

pub async fn run(caches: Arc<Caches>, api: Api, problems: Arc<Problems>) {
    subscribe(&caches, &problems);
    problems.groups.run(4, |namespace| reconcile(&caches, &api, &problems, namespace)).await;
}

fn subscribe(caches: &Caches, problems: &Problems) {
    let queue = &problems.groups;
    let add = queue.clone();
    caches.groups.subscribe(move |key, _, _| add.add(key.namespace.clone()));
    let add = queue.clone();
    tenancy::on_verdict_change(caches, move |csv| add.add(csv.namespace));
    let add = queue.clone();
    caches.csvs.subscribe(move |key, old, new| {
        if old.map(|csv| &csv.spec) != new.map(|csv| &csv.spec) {
            add.add(key.namespace.clone());
        }
    });
    let (add, groups) = (queue.clone(), caches.groups.clone());
    caches.service_accounts.subscribe(move |key, _, _| {
        if groups.within(&key.namespace).iter().any(|g| g.spec.service_account_name == key.name) {
            add.add(key.namespace.clone());
        }
    });
    let (add, groups) = (queue.clone(), caches.groups.clone());
    caches.namespaces.subscribe(move |_, _, _| {
        let selecting = groups.select(|_, group| group.spec.selector.is_some());
        selecting.into_iter().for_each(|(key, _)| add.add(key.namespace));
    });
    let add = queue.clone();
    caches.cluster_roles.subscribe(move |_, old, new| {
        let owners = old.into_iter().chain(new).filter_map(|role| Owner::of(&role.metadata));
        for owner in owners.filter(|owner| owner.kind == OperatorGroup::KIND) {
            add.add(owner.namespace.to_owned());
        }
    });
}

async fn reconcile(
    caches: &Caches,
    api: &Api,
    problems: &Problems,
    namespace: String,
) -> Result<(), ApiError> {
    let groups = caches.groups.within(&namespace);
    let mut roles = remove_orphaned_roles(caches, api, &namespace, &groups).await;
    let mut outcome = Ok(());
    for group in &groups {
        // Targets decide claims, so claims wait for the turn that the new status brings.
        let claim = async {
            match write_status(caches, api, problems, group, groups.len()).await? {
                true => Ok(()),
                false => write_claims(caches, api, group).await,
            }
        };
        let (claimed, labelled, written) =
            tokio::join!(claim, label_account(caches, api, group), write_roles(caches, api, group));
        outcome = outcome.and(claimed).and(labelled);
        roles = roles.and(written);
    }
    let failure = Vec::from_iter(roles.as_ref().err().map(ApiError::to_string));
    problems.report(Problem::Roles, &Key::new(&namespace, "ClusterRoles"), &failure);
    outcome.and(roles)
}

fn account_key(group: &OperatorGroup) -> Key {
    Key::new(labels::namespace(&group.metadata), &group.spec.service_account_name)
}

/// Returns whether the status had to change.
async fn write_status(
    caches: &Caches,
    api: &Api,
    problems: &Problems,
    group: &OperatorGroup,
    groups: usize,
) -> Result<bool, ApiError> {
    let key = Key::of(&group.metadata);
    let account = caches.service_accounts.get(&account_key(group));
    let status = group::next_status(
        group,
        Observed {
            groups,
            account: account.map(|account| reference::<ServiceAccount>(&account.metadata)),
            select: &|selector| select(caches, selector),
            problems: problems.within(&key.namespace),
            now: Time(jiff::Timestamp::now()),
        },
    );
    if status == group.status {
        return Ok(false);
    }
    let status = json!({
        "namespaces": status.namespaces,
        "serviceAccountRef": status.service_account_ref,
        "conditions": Some(status.conditions).filter(|conditions| !conditions.is_empty()),
        "lastUpdated": status.last_updated,
    });
    api.patch_status(&Path::of::<OperatorGroup>(&key), &group.metadata, status).await.optional()?;
    Ok(true)
}

fn select(caches: &Caches, selector: &LabelSelector) -> Result<BTreeSet<String>, String> {
    let selector = Selector::try_from(selector.clone()).map_err(|error| error.to_string())?;
    let none = StringMap::new();
    let matching = caches
        .namespaces
        .select(|_, ns| selector.matches(ns.metadata.labels.as_ref().unwrap_or(&none)));
    Ok(matching.into_iter().map(|(key, _)| key.name).collect())
}

async fn write_claims(caches: &Caches, api: &Api, group: &OperatorGroup) -> Result<(), ApiError> {
    let claims = tenancy::claims(caches, group);
    if claims == group::claimed_apis(group) {
        return Ok(());
    }
    let patch = json!({"metadata": {
        "resourceVersion": group.metadata.resource_version,
        "annotations": {PROVIDED_APIS: Vec::from_iter(claims).join(",")},
    }});
    let path = Path::of::<OperatorGroup>(&Key::of(&group.metadata));
    api.patch(&path, &patch).await.optional().map(drop)
}

async fn write_roles(caches: &Caches, api: &Api, group: &OperatorGroup) -> Result<(), ApiError> {
    let mut apis = tenancy::claims(caches, group);
    let members = caches.csvs.within(labels::namespace(&group.metadata));
    apis.extend(members.iter().flat_map(|csv| group::provided_apis(csv)));
    let changes = roles::group_roles(group, &apis).map(|role| rbac::RbacUpdate::to(caches, &role));
    join_all(changes.iter().map(|change| change.make(api))).await.into_iter().collect()
}

async fn label_account(caches: &Caches, api: &Api, group: &OperatorGroup) -> Result<(), ApiError> {
    let key = account_key(group);
    let account = caches.service_accounts.get(&key);
    if account.is_none_or(|account| labels::label(&account.metadata, labels::MANAGED).is_some()) {
        return Ok(());
    }
    let patch = json!({"metadata": {"labels": {labels::MANAGED: "true"}}});
    api.patch(&Path::of::<ServiceAccount>(&key), &patch).await.optional().map(drop)
}

async fn remove_orphaned_roles(
    caches: &Caches,
    api: &Api,
    namespace: &str,
    groups: &[Arc<OperatorGroup>],
) -> Result<(), ApiError> {
    for role in orphaned_roles(caches, namespace, groups) {
        rbac::delete(api, &*role).await?;
    }
    Ok(())
}

/// The ClusterRoles of the namespace's groups that are gone. One that cannot be read is not gone.
fn orphaned_roles(
    caches: &Caches,
    namespace: &str,
    groups: &[Arc<OperatorGroup>],
) -> Vec<Arc<ClusterRole>> {
    if !caches.groups.malformed(namespace).is_empty() {
        return Vec::new();
    }
    let orphans = caches.cluster_roles.select(|key, role| {
        Owner::of(&role.metadata).is_some_and(|owner| {
            (owner.kind, owner.namespace) == (OperatorGroup::KIND, namespace)
                && roles::is_named_for(owner, &key.name)
                && groups.iter().all(|group| roles::group_owner(group) != owner)
        })
    });
    orphans.into_iter().map(|(_, role)| role).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{caches, object};

    #[test]
    fn roles_are_orphans_once_their_group_is_gone_and_not_while_it_is_unreadable() {
        let group = object("OperatorGroup", "team/group", json!({}));
        let roles = roles::group_roles(
            &serde_json::from_value(group.clone()).unwrap(),
            &Default::default(),
        );
        let orphans = |group: Option<_>| {
            let caches = caches(roles.iter().map(|role| json!(role)).chain(group));
            orphaned_roles(&caches, "team", &caches.groups.within("team")).len()
        };
        assert_eq!(orphans(Some(group)), 0);
        assert_eq!(orphans(Some(object("OperatorGroup", "team/group", json!({"spec": 1})))), 0);
        assert_eq!(orphans(None), roles.len());
    }
}

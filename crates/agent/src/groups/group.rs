//! Keeps up the status, the claimed APIs and the ClusterRoles of each namespace's groups.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::core::{Selector, SelectorExt};
use kube_cache::{ApiError, Key, Optional, Path};
use olm_api::{LabelSelector, OperatorGroup, StringMap, Time};
use olmfleet_lifecycle::group::{self, Observed, PROVIDED_APIS, Problem, roles};
use olmfleet_lifecycle::labels::{self, Owner};
use serde_json::json;

use super::{Problems, rbac, tenancy};
use crate::context::Context;
use crate::events::reference;

pub async fn run(ctx: Arc<Context>) {
    subscribe(&ctx);
    ctx.problems.groups.run(4, |namespace| reconcile(&ctx, namespace)).await;
}

fn subscribe(ctx: &Context) {
    let queue = &ctx.problems.groups;
    let add = queue.clone();
    ctx.groups.subscribe(move |key, _, _| add.add(key.namespace.clone()));
    let add = queue.clone();
    tenancy::on_verdict_change(ctx, move |csv| add.add(csv.namespace));
    let add = queue.clone();
    ctx.csvs.subscribe(move |key, old, new| {
        if old.map(|csv| &csv.spec) != new.map(|csv| &csv.spec) {
            add.add(key.namespace.clone());
        }
    });
    let (add, groups) = (queue.clone(), ctx.groups.clone());
    ctx.service_accounts.subscribe(move |key, _, _| {
        if groups.within(&key.namespace).iter().any(|g| g.spec.service_account_name == key.name) {
            add.add(key.namespace.clone());
        }
    });
    let (add, groups) = (queue.clone(), ctx.groups.clone());
    ctx.namespaces.subscribe(move |_, _, _| {
        let selecting = groups.select(|_, group| group.spec.selector.is_some());
        selecting.into_iter().for_each(|(key, _)| add.add(key.namespace));
    });
    let add = queue.clone();
    ctx.cluster_roles.subscribe(move |_, old, new| {
        let owners = old.into_iter().chain(new).filter_map(|role| Owner::of(&role.metadata));
        for owner in owners.filter(|owner| owner.kind == OperatorGroup::KIND) {
            add.add(owner.namespace.to_owned());
        }
    });
}

async fn reconcile(ctx: &Context, namespace: String) -> Result<(), ApiError> {
    let groups = ctx.groups.within(&namespace);
    let mut roles = remove_orphaned_roles(ctx, &namespace, &groups).await;
    let mut outcome = Ok(());
    for group in &groups {
        // Targets decide claims, so claims wait for the turn that the new status brings.
        let claim = async {
            match write_status(ctx, group, groups.len()).await? {
                true => Ok(()),
                false => write_claims(ctx, group).await,
            }
        };
        let steps = tokio::join!(claim, label_account(ctx, group), write_roles(ctx, group));
        (outcome, roles) = (outcome.and(steps.0).and(steps.1), roles.and(steps.2));
    }
    let failure = Vec::from_iter(roles.as_ref().err().map(ApiError::to_string));
    Problems::report(ctx, Problem::Roles, &Key::new(&namespace, "ClusterRoles"), &failure);
    outcome.and(roles)
}

fn account_key(group: &OperatorGroup) -> Key {
    Key::new(labels::namespace(&group.metadata), &group.spec.service_account_name)
}

/// Returns whether the status had to change.
async fn write_status(
    ctx: &Context,
    group: &OperatorGroup,
    groups: usize,
) -> Result<bool, ApiError> {
    let key = Key::of(&group.metadata);
    let account = ctx.service_accounts.get(&account_key(group));
    let status = group::next_status(
        group,
        Observed {
            groups,
            account: account.map(|account| reference::<ServiceAccount>(&account.metadata)),
            select: &|selector| select(ctx, selector),
            problems: ctx.problems.within(&key.namespace),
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
    ctx.api
        .patch_status(&Path::of::<OperatorGroup>(&key), &group.metadata, status)
        .await
        .optional()?;
    Ok(true)
}

fn select(ctx: &Context, selector: &LabelSelector) -> Result<BTreeSet<String>, String> {
    let selector = Selector::try_from(selector.clone()).map_err(|error| error.to_string())?;
    let none = StringMap::new();
    let matching = ctx
        .namespaces
        .select(|_, ns| selector.matches(ns.metadata.labels.as_ref().unwrap_or(&none)));
    Ok(matching.into_iter().map(|(key, _)| key.name).collect())
}

async fn write_claims(ctx: &Context, group: &OperatorGroup) -> Result<(), ApiError> {
    let claims = tenancy::claims(ctx, group);
    if claims == group::claimed_apis(group) {
        return Ok(());
    }
    let patch = json!({"metadata": {
        "resourceVersion": group.metadata.resource_version,
        "annotations": {PROVIDED_APIS: Vec::from_iter(claims).join(",")},
    }});
    let path = Path::of::<OperatorGroup>(&Key::of(&group.metadata));
    ctx.api.patch(&path, &patch).await.optional().map(drop)
}

async fn write_roles(ctx: &Context, group: &OperatorGroup) -> Result<(), ApiError> {
    let mut apis = tenancy::claims(ctx, group);
    let members = ctx.csvs.within(labels::namespace(&group.metadata));
    apis.extend(members.iter().flat_map(|csv| group::provided_apis(csv)));
    let changes = roles::group_roles(group, &apis).map(|role| rbac::Change::to(ctx, &role));
    join_all(changes.iter().map(|change| change.make(&ctx.api))).await.into_iter().collect()
}

async fn label_account(ctx: &Context, group: &OperatorGroup) -> Result<(), ApiError> {
    let key = account_key(group);
    let account = ctx.service_accounts.get(&key);
    if account.is_none_or(|account| labels::label(&account.metadata, labels::MANAGED).is_some()) {
        return Ok(());
    }
    let patch = json!({"metadata": {"labels": {labels::MANAGED: "true"}}});
    ctx.api.patch(&Path::of::<ServiceAccount>(&key), &patch).await.optional().map(drop)
}

async fn remove_orphaned_roles(
    ctx: &Context,
    namespace: &str,
    groups: &[Arc<OperatorGroup>],
) -> Result<(), ApiError> {
    if !ctx.groups.malformed(namespace).is_empty() {
        return Ok(());
    }
    let orphans = ctx.cluster_roles.select(|key, role| {
        Owner::of(&role.metadata).is_some_and(|owner| {
            (owner.kind, owner.namespace) == (OperatorGroup::KIND, namespace)
                && roles::is_named_for(owner, &key.name)
                && groups.iter().all(|group| roles::group_owner(group) != owner)
        })
    });
    for (_, role) in orphans {
        rbac::delete(ctx, &*role).await?;
    }
    Ok(())
}

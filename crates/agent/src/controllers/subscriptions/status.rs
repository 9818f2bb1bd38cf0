//! Writing a Subscription's status, and the Events that go with a change.

use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_cache::{ApiError, Key, Optional, Path};
use olm_api::{
    CatalogHealth, CatalogSource, ConditionStatus, InstallPlan, InstallPlanReference, Subscription,
    SubscriptionCondition, SubscriptionStatus, Time,
};
use olmfleet_lifecycle::labels;
use olmfleet_model::{self as model, Condition, ConditionKind, HoldReason, NamespaceView, Reason};
use serde_json::Value;

use super::{Controller, wording};
use crate::events::{Events, reference};
use crate::state::Caches;

/// The status that the resolver decided. `refusal` is why the plan that it names was not created.
pub fn decided(
    caches: &Caches,
    subscription: &Subscription,
    wanted: &model::SubscriptionStatus,
    refusal: Option<&ApiError>,
) -> Option<SubscriptionStatus> {
    let (old, now) = (&subscription.status, Time(jiff::Timestamp::now()));
    let mut conditions = wanted.conditions.clone();
    match refusal {
        Some(ApiError::Conflict(_)) => return None,
        Some(error) => {
            let message = format!("the InstallPlan cannot be created: {error}");
            waiting(&mut conditions, Reason::InstallPlanNotCreated, &message);
        }
        None => {}
    }
    let namespace = labels::namespace(&subscription.metadata);
    let plan =
        wanted.plan.as_ref().and_then(|plan| caches.plans.get(&Key::new(namespace, &plan.name)));
    let conditions =
        wording::as_olm(conditions, subscription, &wanted.catalog_health, plan.as_deref());
    let text = |name: &Option<_>| name.as_ref().map(ToString::to_string).unwrap_or_default();
    Some(SubscriptionStatus {
        current_csv: text(&wanted.current_csv),
        installed_csv: text(&wanted.installed_csv),
        state: wanted.state.clone(),
        install_plan_ref: plan.as_ref().map(|plan| reference::<InstallPlan>(&plan.metadata)),
        install_plan: plan.as_ref().map(|plan| InstallPlanReference {
            api_version: InstallPlan::API_VERSION.to_owned(),
            kind: InstallPlan::KIND.to_owned(),
            name: labels::name(&plan.metadata).to_owned(),
            uuid: plan.metadata.uid.clone().unwrap_or_default(),
        }),
        install_plan_generation: plan
            .map_or(old.install_plan_generation, |plan| plan.spec.generation),
        catalog_health: wanted
            .catalog_health
            .iter()
            .map(|catalog| health(caches, catalog, old, &now))
            .collect(),
        conditions: stamped(conditions, old, &now),
        ..old.clone()
    })
}

/// With no decision at hand, only keeps `Ready` true to the cluster and says what is awaited.
pub fn undecided(
    subscription: &Subscription,
    view: &NamespaceView,
    is_edited: bool,
    link_is_down: bool,
    reason: Reason,
    message: &str,
) -> Option<SubscriptionStatus> {
    let old = &subscription.status;
    let mut conditions: Vec<_> = old.conditions.iter().map(unstamped).collect();
    let is_ready = |condition: &Condition| condition.kind == ConditionKind::Ready.as_str();
    let old_ready = conditions.iter().find(|condition| is_ready(condition)).cloned();
    let was_ready = old_ready.as_ref().map(|ready| ready.holds);
    let installed = view.csvs.get_key_value(old.installed_csv.as_str());
    match installed.map(|(name, csv)| model::readiness(name, csv)) {
        Some(ready) if is_edited || old_ready.is_none_or(|old| old.reason != ready.reason) => {
            conditions.retain(|condition| !is_ready(condition));
            if is_edited {
                waiting(&mut conditions, reason, message);
            }
            conditions.insert(0, ready);
        }
        None if was_ready != Some(false) || reason.needs_a_person() || link_is_down => {
            conditions.retain(|condition| !is_ready(condition));
            conditions.insert(0, Condition::ready(reason, message));
            waiting(&mut conditions, reason, message);
        }
        _ => return None,
    }
    let conditions = stamped(conditions, old, &Time(jiff::Timestamp::now()));
    Some(SubscriptionStatus { conditions, ..old.clone() })
}

/// For a Subscription that the resolver is not told of. What it has installed stays as it is.
pub fn refused(subscription: &Subscription, message: &str) -> SubscriptionStatus {
    let (old, reason) = (&subscription.status, Reason::SubscriptionTooLarge);
    let conditions = vec![
        Condition::ready(reason, message),
        Condition::raised(ConditionKind::ResolutionFailed, reason.as_str(), message),
    ];
    let conditions = stamped(conditions, old, &Time(jiff::Timestamp::now()));
    SubscriptionStatus { conditions, ..old.clone() }
}

/// Gives a cause to `InstallPlanPending`, and to `Ready` unless the operator runs.
fn waiting(conditions: &mut Vec<Condition>, reason: Reason, message: &str) {
    let replaced = [ConditionKind::InstallPlanPending, ConditionKind::InstallPlanDetail];
    conditions.retain(|condition| replaced.iter().all(|kind| condition.kind != kind.as_str()));
    for condition in conditions.iter_mut() {
        if condition.kind == ConditionKind::Ready.as_str() && !condition.holds {
            *condition = Condition::ready(reason, message);
        }
    }
    conditions.push(Condition::raised(ConditionKind::InstallPlanPending, reason.as_str(), message));
}

fn health(
    caches: &Caches,
    wanted: &model::CatalogHealth,
    old: &SubscriptionStatus,
    now: &Time,
) -> CatalogHealth {
    let key = Key::new(&wanted.catalog.namespace, &wanted.catalog.name);
    let uid = caches.catalog_sources.get(&key).and_then(|source| source.metadata.uid.clone());
    let (namespace, name) = (Some(key.namespace), Some(key.name));
    let source = reference::<CatalogSource>(&ObjectMeta { namespace, name, uid, ..<_>::default() });
    let same = |known: &&CatalogHealth| {
        known.catalog_source_ref == source && known.healthy == wanted.healthy
    };
    let since = old.catalog_health.iter().find(same).and_then(|known| known.last_updated.clone());
    let last_updated = since.or_else(|| Some(now.clone()));
    CatalogHealth { catalog_source_ref: source, healthy: wanted.healthy, last_updated }
}

fn unstamped(condition: &SubscriptionCondition) -> Condition {
    let SubscriptionCondition { type_, status, reason, message, .. } = condition.clone();
    Condition { kind: type_, holds: status == ConditionStatus::True, reason, message }
}

/// The conditions, each with the message of its detail if it has one.
fn in_full(status: &SubscriptionStatus) -> impl Iterator<Item = Condition> {
    status.conditions.iter().map(|condition| Condition {
        message: model::full_message(status, condition).to_owned(),
        ..unstamped(condition)
    })
}

fn stamped(
    conditions: Vec<Condition>,
    old: &SubscriptionStatus,
    now: &Time,
) -> Vec<SubscriptionCondition> {
    let stamp = |Condition { kind, holds, reason, message }| {
        let status = ConditionStatus::from(holds);
        let same = old.conditions.iter().find(|old| old.type_ == kind && old.status == status);
        let since = same.and_then(|old| old.last_transition_time.clone());
        SubscriptionCondition {
            type_: kind,
            status,
            reason,
            message,
            last_transition_time: since.or_else(|| Some(now.clone())),
            last_heartbeat_time: None,
        }
    };
    let own = conditions.into_iter().filter(|new| !ConditionKind::is_notice(&new.kind));
    let notices = old.conditions.iter().filter(|old| ConditionKind::is_notice(&old.type_));
    own.map(stamp).chain(notices.cloned()).collect()
}

pub async fn write(
    controller: &Controller,
    subscription: &Subscription,
    mut status: SubscriptionStatus,
) -> Result<(), ApiError> {
    if status == subscription.status {
        return Ok(());
    }
    status.last_updated = Some(Time(jiff::Timestamp::now()));
    let mut patch = serde_json::to_value(&status)?;
    // A merge patch removes the fields that are now empty, and leaves those that we do not know.
    if let (Value::Object(new), Value::Object(old)) =
        (&mut patch, serde_json::to_value(&subscription.status)?)
    {
        for (field, _) in old {
            new.entry(field).or_insert(Value::Null);
        }
    }
    let path = Path::of::<Subscription>(&Key::of(&subscription.metadata));
    if controller.api.patch_status(&path, &subscription.metadata, patch).await.optional()?.is_some()
    {
        announce(&controller.caches, &controller.events, subscription, &status);
    }
    Ok(())
}

/// Records an Event for each condition that is news to a person.
fn announce(
    caches: &Caches,
    events: &Events,
    subscription: &Subscription,
    status: &SubscriptionStatus,
) {
    let old: Vec<_> = in_full(&subscription.status).collect();
    let object = reference::<Subscription>(&subscription.metadata);
    for condition in in_full(status).filter(|new| !old.contains(new)) {
        let Condition { kind, holds, reason, message } = &condition;
        let cause = Reason::parse(reason);
        match ConditionKind::parse(kind) {
            Some(ConditionKind::Ready) if *holds => events.normal(&object, reason, message),
            Some(ConditionKind::Ready) if cause == Some(Reason::OperatorFailed) => {
                events.warning(&object, reason, message);
            }
            Some(ConditionKind::InstallPlanPending) if cause == Some(Reason::RequiresApproval) => {
                events.normal(&object, reason, message);
            }
            Some(ConditionKind::InstallPlanPending)
                if cause.is_some_and(Reason::needs_a_person) =>
            {
                events.warning(&object, reason, message);
            }
            Some(ConditionKind::UpgradeHeld) if HoldReason::parse(reason).is_some() => {
                events.warning(&object, kind, message);
            }
            Some(ConditionKind::ResolutionFailed) => {
                events.warning(&object, kind, message);
                // Alerts written for OLM look for this one on the Namespace.
                if let Some(namespace) =
                    caches.namespaces.named(labels::namespace(&subscription.metadata))
                {
                    events.warning(&reference::<Namespace>(&namespace.metadata), kind, message);
                }
            }
            Some(
                ConditionKind::InstallPlanFailed
                | ConditionKind::BundleUnpackFailed
                | ConditionKind::CatalogSourcesUnhealthy
                | ConditionKind::Deprecated,
            ) if *holds => events.warning(&object, kind, message),
            _ => {}
        }
    }
}

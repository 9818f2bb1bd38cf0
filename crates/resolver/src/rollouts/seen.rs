//! What a cluster has reported of its assignment, in a rollout's terms.

use olmfleet_fleet::{Member, Seen};
use olmfleet_plan::{ConditionKind as Kind, HoldReason, Reason};
use olmfleet_protocol::v1 as pb;

use crate::error::Result;
use crate::fleet::Clearance;
use crate::records::{NAMESPACES, RESULTS, namespace_key};
use crate::shared::Shared;

pub async fn read(
    shared: &Shared,
    clearance: Clearance,
    (cluster, connected): (&str, bool),
    name: &str,
    member: &Member,
) -> Result<Seen> {
    let key = namespace_key(cluster, &member.assignment.namespace);
    let summaries = shared.store.get(&NAMESPACES, &key).await?.map(|it| it.value.subscriptions);
    let is_lost = summaries.is_none() && member.reached.is_some() && member.leaving.is_none();
    let seen =
        with_dependencies(name, summaries.unwrap_or_default(), clearance).unwrap_or_default();
    let revision = member.revision();
    if seen.revision == revision {
        return Ok(seen);
    }
    // With no Subscription to speak for it, the agent's own word counts.
    let result = shared.store.get(&RESULTS, &format!("{cluster}/{name}")).await?;
    let result = result.map(|record| clearance.show(record.value));
    Ok(match result.filter(|result| result.revision == revision) {
        Some(result) if !result.error.is_empty() => {
            Seen { revision, ready: false, fault: Some(result.error), ..seen }
        }
        Some(_) if member.leaving.is_some() => Seen { revision, ..Seen::default() },
        // The store has lost the reports that it succeeded with, which is no failure of the cluster.
        _ if is_lost && connected => {
            Seen { is_awaited: true, progress: "it has yet to report again".into(), ..seen }
        }
        _ if is_lost => {
            Seen { revision, installed: member.reached.clone(), ready: true, pinned: true, ..seen }
        }
        _ => seen,
    })
}

/// The Subscriptions generated beside it see the same held content, so they are part of the release.
fn with_dependencies(
    name: &str,
    namespace: Vec<pb::SubscriptionSummary>,
    clearance: Clearance,
) -> Option<Seen> {
    let revision = namespace.iter().find(|summary| summary.name == name)?.fleet_revision.clone();
    let namespace: Vec<_> = namespace.into_iter().map(|summary| clearance.show(summary)).collect();
    let own = namespace.iter().find(|summary| summary.name == name)?;
    let (catalog_namespace, catalog) = own.catalog.split_once('/').unwrap_or_default();
    let suffix = format!("-{catalog}-{catalog_namespace}");
    let mut seen = Seen { revision, ..from_summary(own) };
    for other in namespace.iter().filter(|it| it.name != name && it.name.ends_with(&suffix)) {
        let is_moving = other.current_csv != other.installed_csv
            || other.findings.iter().any(|it| it.r#type == Kind::InstallPlanPending.as_str());
        if is_moving || !other.ready {
            let Seen { fault, progress, .. } = from_summary(other);
            let about = |text| format!("its dependency {}: {text}", other.package);
            seen.fault = seen.fault.or(fault.map(about));
            if std::mem::take(&mut seen.ready) {
                seen.progress = about(progress);
            }
        }
    }
    Some(seen)
}

fn from_summary(summary: &pb::SubscriptionSummary) -> Seen {
    let finding = |kind: Kind| summary.findings.iter().find(|it| it.r#type == kind.as_str());
    let reason = Reason::parse(&summary.reason);
    let (pending, held) = (finding(Kind::InstallPlanPending), finding(Kind::UpgradeHeld));
    let pinned = held.is_some_and(|it| it.reason == "VersionPinned");
    // A catalog may reach a cluster a moment after its assignment; the deadline covers the rest.
    let unresolved =
        finding(Kind::ResolutionFailed).filter(|_| reason != Some(Reason::CatalogMissing));
    // A failed CSV that a plan is about to replace is no news.
    let failed = finding(Kind::Ready)
        .filter(|_| reason == Some(Reason::OperatorFailed) && pending.is_none());
    // An operator that is busy will get out of the way by itself.
    let is_busy = held.is_some_and(|it| it.reason == HoldReason::NotUpgradeable.as_str());
    let stuck = held.filter(|_| summary.ready && !pinned && !is_busy);
    let fault = finding(Kind::InstallPlanFailed).or(unresolved).or(failed).or(stuck);
    let progress = pending.or(summary.findings.first());
    Seen {
        installed: Some(summary.installed_csv.as_str()).filter(|it| !it.is_empty()).map(Into::into),
        ready: summary.ready,
        pinned,
        fault: fault.map(|it| it.message.clone()),
        progress: progress.map(|it| it.message.clone()).unwrap_or_default(),
        revision: summary.fleet_revision.clone(),
        is_awaited: false,
    }
}

//! What a cluster has reported of its assignment, in a rollout's terms.

use olmfleet_fleet::{Member, Seen};
use olmfleet_plan::{ConditionKind as Kind, Reason};
use olmfleet_protocol::v1 as pb;

use crate::error::Result;
use crate::records::{NAMESPACES, RESULTS, namespace_key};
use crate::shared::Shared;

pub async fn read(shared: &Shared, cluster: &str, name: &str, member: &Member) -> Result<Seen> {
    let key = namespace_key(cluster, &member.assignment.namespace);
    let summaries = shared.store.get(&NAMESPACES, &key).await?.map(|it| it.value.subscriptions);
    let summary = summaries.into_iter().flatten().find(|summary| summary.name == name);
    let (seen, revision) = (summary.map(from_summary).unwrap_or_default(), member.revision());
    if seen.revision == revision {
        return Ok(seen);
    }
    // With no Subscription to speak for it, the agent's own word counts.
    let result = shared.store.get(&RESULTS, &format!("{cluster}/{name}")).await?.map(|it| it.value);
    Ok(match result.filter(|result| result.revision == revision) {
        Some(result) if !result.error.is_empty() => {
            Seen { revision, ready: false, fault: Some(result.error), ..seen }
        }
        Some(_) if member.leaving.is_some() => Seen { revision, ..Seen::default() },
        _ => seen,
    })
}

fn from_summary(summary: pb::SubscriptionSummary) -> Seen {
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
    let stuck = held.filter(|_| summary.ready && !pinned);
    let fault = finding(Kind::InstallPlanFailed).or(unresolved).or(failed).or(stuck);
    let progress = pending.or(summary.findings.first());
    Seen {
        installed: Some(summary.installed_csv.as_str()).filter(|it| !it.is_empty()).map(Into::into),
        ready: summary.ready,
        pinned,
        fault: fault.map(|it| it.message.clone()),
        progress: progress.map(|it| it.message.clone()).unwrap_or_default(),
        revision: summary.fleet_revision,
    }
}

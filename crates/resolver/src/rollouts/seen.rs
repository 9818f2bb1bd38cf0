//! What a cluster has reported of its assignment, in a rollout's terms.

use olmfleet_catalog::Version;
use olmfleet_fleet::{Assignment, Installed, Member, Seen};
use olmfleet_plan::{ConditionKind as Kind, HoldReason, Reason};
use olmfleet_protocol::v1::{self as pb, SubscriptionSummary as Summary};

use crate::error::Result;
use crate::fleet::Clearance;
use crate::records::{NAMESPACES, RESULTS, namespace_key};
use crate::shared::Shared;

/// `wanted` is what the cluster was told or, if it is no `member` yet, what it is to be told.
/// `None` if the store has lost the reports that it succeeded with, which is no failure of its own.
pub async fn read(
    shared: &Shared,
    clearance: Clearance,
    (cluster, name): (&str, &str),
    wanted: &Assignment,
    member: Option<&Member>,
) -> Result<Option<Seen>> {
    let key = namespace_key(cluster, &wanted.namespace);
    let summaries =
        shared.store.get(&NAMESPACES, &key).await?.map(|record| record.value.subscriptions);
    let is_lost = summaries.is_none()
        && member.is_some_and(|member| member.is_done() && member.leaving.is_none());
    let seen = of_namespace(name, wanted, summaries.unwrap_or_default(), clearance);
    let Some(member) = member else { return Ok(Some(seen)) };
    if seen.revision == member.revision
        && wanted.health_checks.is_empty()
        && member.leaving.is_none()
    {
        return Ok(Some(seen));
    }
    let result = shared.store.get(&RESULTS, &format!("{cluster}/{name}")).await?;
    let result = result.map(|record| clearance.show(record.value));
    let result = result.filter(|result| result.revision == member.revision);
    Ok(Some(with_result(seen, member, result)).filter(|seen| !is_lost || seen.fault.is_some()))
}

/// Adds what only the agent's own word can say.
fn with_result(seen: Seen, member: &Member, result: Option<pb::AssignmentResult>) -> Seen {
    let has_checks = !member.assignment.health_checks.is_empty();
    match result {
        Some(pb::AssignmentResult { revision, error, later_count, .. }) if !error.is_empty() => {
            Seen { revision, ready: false, fault: Some(error), later_count, ..seen }
        }
        Some(result) if member.leaving.is_some() => {
            Seen { revision: result.revision, ..Seen::default() }
        }
        None if member.leaving.is_some() => Seen::default(),
        result
            if seen.ready
                && has_checks
                && !result.as_ref().is_some_and(|result| result.checks_pass) =>
        {
            let failure = result.map(|result| result.check_failure).filter(|text| !text.is_empty());
            let unknown = || "its agent has not run the health checks, or is too old to".to_owned();
            Seen { ready: false, progress: failure.unwrap_or_else(unknown), ..seen }
        }
        _ => seen,
    }
}

/// The dependencies that were generated for it see the same held content, so they are part of it.
fn of_namespace(
    name: &str,
    wanted: &Assignment,
    mut summaries: Vec<Summary>,
    clearance: Clearance,
) -> Seen {
    let is_own =
        |summary: &Summary| summary.name == name && wanted.package == summary.package.as_str();
    let Some(own) = summaries.iter().position(is_own).map(|index| summaries.remove(index)) else {
        return Seen::default();
    };
    let revision = own.fleet_revision.clone();
    summaries.retain(|other| {
        other.catalog == own.catalog && other.needed_by.iter().any(|by| by == name)
    });
    let mut seen = Seen { revision, ..of_subscription(&clearance.show(own)) };
    for dependency in summaries.into_iter().map(|summary| clearance.show(summary)) {
        let Seen { installed, ready, run, fault, progress, .. } = of_subscription(&dependency);
        let about = |text| format!("its dependency {}: {text}", dependency.package);
        seen.installed.bundles.extend(installed.bundles);
        seen.installed.unready.extend(installed.unready);
        seen.run =
            if run.is_empty() || seen.run.is_empty() { String::new() } else { seen.run + &run };
        // It has no target of its own, so one that runs and can go no further is well.
        seen.fault = seen.fault.or(fault.filter(|_| !ready).map(about));
        if !ready && std::mem::take(&mut seen.ready) {
            seen.progress = about(progress);
        }
    }
    seen
}

fn of_subscription(summary: &Summary) -> Seen {
    let finding = |kind: Kind| summary.findings.iter().find(|found| found.r#type == kind.as_str());
    let reason = Reason::parse(&summary.reason);
    let (pending, held) = (finding(Kind::InstallPlanPending), finding(Kind::UpgradeHeld));
    // A catalog may reach a cluster a moment after its assignment; the deadline covers the rest.
    let unresolved =
        finding(Kind::ResolutionFailed).filter(|_| reason != Some(Reason::CatalogMissing));
    // A failed CSV that a plan is about to replace is no news.
    let failed = finding(Kind::Ready).filter(|_| {
        reason == Some(Reason::OperatorFailed) && pending.is_none() && !is_slow(summary)
    });
    // An operator that is busy will get out of the way by itself.
    let cannot_start = held.filter(|held| {
        HoldReason::parse(&held.reason).is_some_and(|hold| hold != HoldReason::NotUpgradeable)
    });
    let is_moving = summary.current_csv != summary.installed_csv || pending.is_some();
    let fault = finding(Kind::InstallPlanFailed).or(unresolved).or(failed).or(cannot_start);
    let stranded =
        held.filter(|held| summary.ready && !is_moving && held.reason != "VersionPinned");
    let bundle = Some(summary.installed_csv.as_str()).filter(|name| !name.is_empty());
    let bundles =
        || bundle.map(|bundle| (summary.package.as_str().into(), bundle.into())).into_iter();
    let message = |finding: &pb::Finding| finding.message.clone();
    Seen {
        installed: Installed {
            bundles: bundles().collect(),
            unready: bundles().filter(|_| !summary.ready).collect(),
            version: Version::parse_tolerant(&summary.installed_version).ok(),
        },
        ready: summary.ready && !is_moving,
        run: summary.pod_run.clone(),
        fault: fault.map(message),
        is_stuck: !["", "ContainerCreating", "ContainersNotReady"]
            .contains(&summary.pod_cause.as_str()),
        stranded: stranded.map(message),
        progress: pending.or(summary.findings.first()).map(message).unwrap_or_default(),
        ..Seen::default()
    }
}

/// A CSV also fails when its pod is slow or is being replaced, and then only the deadline counts.
fn is_slow(summary: &Summary) -> bool {
    let waits_for_pods =
        ["InstallCheckFailed", "ComponentUnhealthy"].contains(&summary.phase_reason.as_str());
    waits_for_pods && !["CrashLoopBackOff", "OOMKilled"].contains(&summary.pod_cause.as_str())
}

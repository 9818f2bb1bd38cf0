//! What a cluster has reported of its assignment, in a rollout's terms.

use olmfleet_catalog::Version;
use olmfleet_fleet::{Assignment, Member, Report, Seen};
use olmfleet_plan::{Condition, ConditionKind, Reason};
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
    summaries.retain(|other| {
        other.catalog == own.catalog && other.needed_by.iter().any(|by| by == name)
    });
    let shown = |summary: Summary| Report {
        revision: summary.fleet_revision.clone(),
        ..report(clearance.show(summary))
    };
    Seen::of(&shown(own), &Vec::from_iter(summaries.into_iter().map(shown)))
}

fn report(summary: Summary) -> Report {
    let bundle = |name: String| (!name.is_empty()).then(|| name.into());
    let finding = |pb::Finding { r#type: kind, reason, message }| Condition {
        holds: kind != ConditionKind::Ready.as_str(),
        kind,
        reason,
        message,
    };
    Report {
        package: summary.package.into(),
        revision: summary.fleet_revision,
        installed: bundle(summary.installed_csv),
        version: Version::parse_tolerant(&summary.installed_version).ok(),
        current: bundle(summary.current_csv),
        reason: Reason::parse(&summary.reason),
        phase_reason: summary.phase_reason,
        pod_cause: summary.pod_cause,
        pod_run: summary.pod_run,
        findings: summary.findings.into_iter().map(finding).collect(),
    }
}

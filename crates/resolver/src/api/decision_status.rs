//! What has come of a decision. That its agent has applied it says only that its writes were made.

use futures::future::try_join_all;
use olmfleet_model::{ConditionKind, HoldReason, Reason};
use olmfleet_protocol::v1::{self as pb, DecisionStatus, OperatorHealth, OutcomeState};
use olmfleet_store::Store;

use crate::clock::id_text;
use crate::error::Result;
use crate::index::diagnose;
use crate::records::{DECISIONS, NAMESPACES, namespace_key, with_outcome};

const READS_AT_ONCE: usize = 64;

/// A status and its cause. Of those of Subscriptions, the greater is the worse.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Status(pub DecisionStatus, String);

impl Status {
    fn plain(status: DecisionStatus) -> Self {
        Self(status, String::new())
    }

    /// All that a decision's own record tells.
    pub fn at_the_time(decision: &pb::DecisionRecord) -> Self {
        match decision.outcome.as_ref().map(pb::Outcome::state).unwrap_or_default() {
            _ if decision.olm_mode() == pb::OlmMode::Observe => {
                Self::plain(DecisionStatus::Observed)
            }
            OutcomeState::Pending | OutcomeState::Unspecified => {
                Self::plain(DecisionStatus::Pending)
            }
            OutcomeState::Superseded => Self::plain(DecisionStatus::Superseded),
            OutcomeState::Failed => Self(DecisionStatus::Failed, "WriteRefused".into()),
            OutcomeState::Applied if decision.plans.iter().any(|plan| !plan.approved) => {
                Self(DecisionStatus::Blocked, Reason::RequiresApproval.as_str().into())
            }
            // Beside OLM, a plan stays in each decision until OLM has run it.
            OutcomeState::Applied
                if decision.olm_mode() == pb::OlmMode::Steer && !decision.plans.is_empty() =>
            {
                let is_planned = |next: &str| bundles(decision).any(|planned| planned == next);
                let waiting =
                    decision.subscriptions.iter().filter(|it| is_planned(&it.current_csv));
                let worst = waiting.map(Self::of_awaited_plan).max();
                worst.unwrap_or(Self::plain(DecisionStatus::Progressing))
            }
            OutcomeState::Applied if !decision.plans.is_empty() => {
                Self::plain(DecisionStatus::Progressing)
            }
            OutcomeState::Applied => {
                let worst = decision.subscriptions.iter().map(Self::of_subscription).max();
                worst.unwrap_or(Self::plain(DecisionStatus::Applied))
            }
        }
    }

    fn of_subscription(subscription: &pb::SubscriptionSummary) -> Self {
        let diagnose = diagnose(subscription);
        let status = match diagnose.health {
            OperatorHealth::Healthy => DecisionStatus::Applied,
            OperatorHealth::Failed => DecisionStatus::Failed,
            _ if diagnose.cause == ConditionKind::InstallPlanFailed.as_str() => {
                DecisionStatus::Failed
            }
            OperatorHealth::Blocked => DecisionStatus::Blocked,
            _ => DecisionStatus::Progressing,
        };
        Self(status, diagnose.cause.to_owned())
    }

    /// How far the plans of `decision` have come by `later`. `None` if they are no longer pursued.
    fn of_plans(decision: &pb::DecisionRecord, later: &pb::DecisionRecord) -> Option<Self> {
        let is_planned = |name: &str| bundles(decision).any(|planned| planned == name);
        let of_one = |subscription: &pb::SubscriptionSummary| match (
            is_planned(&subscription.installed_csv),
            subscription.ready,
        ) {
            (true, true) => Some(Self::plain(DecisionStatus::Applied)),
            (true, false) => Some(Self::of_subscription(subscription)),
            _ => is_planned(&subscription.current_csv).then(|| Self::of_awaited_plan(subscription)),
        };
        let worst = later.subscriptions.iter().filter_map(of_one).max()?;
        let is_withdrawn =
            decision.plans.iter().any(|plan| later.withdrawn_plans.contains(&plan.name));
        // A decision that was never applied has changed nothing.
        let is_replaced = (is_withdrawn || bundles(later).any(is_planned))
            && Self::at_the_time(later).0 != DecisionStatus::Superseded;
        Some(worst).filter(|worst| worst.0 == DecisionStatus::Applied || !is_replaced)
    }

    /// The trouble of the operator that still runs is not the plan's.
    fn of_awaited_plan(subscription: &pb::SubscriptionSummary) -> Self {
        let of_finding = |finding: &pb::Finding| {
            let pb::Finding { r#type, reason, .. } = finding;
            match ConditionKind::parse(r#type)? {
                ConditionKind::InstallPlanFailed => {
                    Some(Self(DecisionStatus::Failed, r#type.clone()))
                }
                ConditionKind::InstallPlanPending if Reason::parse(reason)?.needs_a_person() => {
                    Some(Self(DecisionStatus::Blocked, reason.clone()))
                }
                ConditionKind::UpgradeHeld => {
                    HoldReason::parse(reason).map(|_| Self(DecisionStatus::Blocked, r#type.clone()))
                }
                _ => None,
            }
        };
        let worst = subscription.findings.iter().filter_map(of_finding).max();
        worst.unwrap_or(Self::plain(DecisionStatus::Progressing))
    }
}

fn bundles(decision: &pb::DecisionRecord) -> impl Iterator<Item = &str> {
    decision.plans.iter().flat_map(|plan| &plan.bundles).map(|bundle| bundle.name.as_str())
}

/// Fills in `status` and `cause`.
pub async fn set(store: &Store, decisions: &mut [pb::DecisionRecord]) -> Result<()> {
    for decisions in decisions.chunks_mut(READS_AT_ONCE) {
        let found = try_join_all(decisions.iter().map(|decision| follow(store, decision))).await?;
        for (decision, Status(status, cause)) in decisions.iter_mut().zip(found) {
            (decision.status, decision.cause) = (status.into(), cause);
        }
    }
    Ok(())
}

/// Follows a decision's plans through the later decisions, until they have run or are given up.
async fn follow(store: &Store, decision: &pb::DecisionRecord) -> Result<Status> {
    let mut status = Status::at_the_time(decision);
    // An agent may have made the plans of a decision that was overtaken before it could say so.
    let may_have_run = matches!(
        decision.outcome.as_ref().map(pb::Outcome::state),
        Some(OutcomeState::Applied | OutcomeState::Superseded)
    );
    if decision.plans.is_empty() || !may_have_run {
        return Ok(status);
    }
    let key = namespace_key(&decision.cluster, &decision.namespace);
    let history = store.get(&NAMESPACES, &key).await?.map(|record| record.value.history);
    for id in history.unwrap_or_default().into_iter().map(id_text) {
        if id <= decision.id {
            continue;
        }
        let Some(later) = store.get(&DECISIONS, &id).await? else { continue };
        let later = with_outcome(store, later.value).await?;
        match Status::of_plans(decision, &later) {
            Some(done @ Status(DecisionStatus::Applied, _)) => return Ok(done),
            Some(next) => status = next,
            None if status.0 == DecisionStatus::Failed => break,
            // While a rollback removes the newer CSV, no Subscription names the planned one.
            None if later.plans.is_empty() => status = Status::plain(DecisionStatus::Superseded),
            None => return Ok(Status::plain(DecisionStatus::Superseded)),
        }
    }
    Ok(status)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_is_judged_by_its_own_bundles() {
        use DecisionStatus::*;
        let bundles = vec![pb::ChosenBundle { name: "v2".into(), ..Default::default() }];
        let plans = vec![pb::RecordedPlan { name: "plan".into(), approved: true, bundles }];
        let decision = pb::DecisionRecord { plans, ..Default::default() };
        for (installed, current, reason, finding, expected) in [
            ("v1", "v2", "Succeeded", "InstallPlanPending:Installing", Some(Progressing)),
            ("v1", "v2", "OperatorFailed", "InstallPlanPending:Installing", Some(Progressing)),
            ("v1", "v2", "Succeeded", "InstallPlanPending:RequiresApproval", Some(Blocked)),
            ("v1", "v2", "Succeeded", "UpgradeHeld:NotUpgradeable", Some(Blocked)),
            ("v1", "v2", "Succeeded", "InstallPlanFailed:X", Some(Failed)),
            ("v2", "v2", "OperatorPending", "Ready:OperatorPending", Some(Progressing)),
            ("v2", "v2", "OperatorFailed", "Ready:OperatorFailed", Some(Failed)),
            ("v2", "v3", "Succeeded", "InstallPlanPending:RequiresApproval", Some(Applied)),
            ("v1", "v3", "Succeeded", "InstallPlanPending:Installing", None),
        ] {
            let (kind, why) = finding.split_once(':').unwrap();
            let subscriptions = vec![pb::SubscriptionSummary {
                installed_csv: installed.into(),
                current_csv: current.into(),
                ready: reason == "Succeeded",
                reason: reason.into(),
                findings: vec![pb::Finding {
                    r#type: kind.into(),
                    reason: why.into(),
                    ..Default::default()
                }],
                ..Default::default()
            }];
            let mut later = pb::DecisionRecord { subscriptions, ..Default::default() };
            let judge = |later: &_| Status::of_plans(&decision, later).map(|status| status.0);
            assert_eq!(judge(&later), expected, "{installed} {current} {reason} {finding}");
            later.withdrawn_plans.push("plan".into());
            assert_eq!(judge(&later), expected.filter(|status| *status == Applied));
        }
    }
}

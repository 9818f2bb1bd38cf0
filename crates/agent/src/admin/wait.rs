//! Following a Subscription until its operator runs.

use std::time::Duration;

use kube_cache::{Key, Path, Source};
use olm_api::{ConditionStatus, Subscription, SubscriptionCondition};
use olmfleet_model::{ConditionKind, HoldReason, Reason, full_message};
use tokio::time::{Instant, timeout_at};

use super::{Cluster, Error, Follower};

/// A status may predate the edit or approval that a script has just made, and a cause may be one
/// that the script's other objects are about to end. Both show within this time.
const SETTLE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outlook {
    UnderWay,
    Succeeded,
    NeedsAPerson,
}

/// Where a Subscription stands.
#[derive(Debug, PartialEq)]
struct WaitState {
    outlook: Outlook,
    reason: String,
    message: String,
}

impl Cluster {
    /// Returns the name of the Subscription's CSV once that is Succeeded and no upgrade is under
    /// way. `report` is given the reason and the message of each state on the way.
    pub async fn wait(
        &self,
        namespace: &str,
        name: &str,
        mut report: impl FnMut(&str, &str),
    ) -> Result<String, Error> {
        let key = Key::new(namespace, name);
        let path = Path::of::<Subscription>(&key);
        let missing = || Error::NotFound(path.to_string());
        // A watch would try for ever; a script wants to hear that it may not read.
        self.api.get::<Subscription>(&path).await?.ok_or_else(missing)?;
        let selected = path.collection().only(name);
        let follower = Follower::<Subscription>::start(&self.api, Source::new(selected)).await;
        let (mut last, mut believed_at) = (None::<WaitState>, Instant::now());
        loop {
            let subscription = follower.cache.get(&key).ok_or_else(missing)?;
            let now = wait_state(&subscription);
            if last.as_ref() != Some(&now) {
                report(&now.reason, &now.message);
                let doubtful = last.is_none() || now.outlook == Outlook::NeedsAPerson;
                believed_at = Instant::now() + if doubtful { SETTLE } else { Duration::ZERO };
            }
            if now.outlook == Outlook::UnderWay {
                follower.changed().await;
            } else if Instant::now() < believed_at {
                let _ = timeout_at(believed_at, follower.changed()).await;
            } else if now.outlook == Outlook::Succeeded {
                return Ok(subscription.status.installed_csv.clone());
            } else {
                return Err(Error::NeedsAPerson { reason: now.reason, message: now.message });
            }
            last = Some(now);
        }
    }
}

fn wait_state(subscription: &Subscription) -> WaitState {
    let conditions = &subscription.status.conditions;
    let find = |kind: ConditionKind| conditions.iter().find(|found| found.type_ == kind.as_str());
    let raised = |kind| find(kind).filter(|found| found.status == ConditionStatus::True);
    let of = |outlook, condition: &SubscriptionCondition| WaitState {
        outlook,
        reason: condition.reason.clone(),
        message: full_message(&subscription.status, condition).to_owned(),
    };
    let Some(ready) = find(ConditionKind::Ready) else {
        let message = "no agent has reported on the Subscription yet".to_owned();
        return WaitState { outlook: Outlook::UnderWay, reason: "Unknown".to_owned(), message };
    };
    let reason = Reason::parse(&ready.reason);
    if !matches!(reason, Some(Reason::Succeeded | Reason::OperatorPending)) {
        let stuck = reason.is_some_and(Reason::needs_a_person);
        return of(if stuck { Outlook::NeedsAPerson } else { Outlook::UnderWay }, ready);
    }
    // There is a CSV, but it may not be the one that was asked for, or may lack its plan's objects.
    let failed =
        raised(ConditionKind::InstallPlanFailed).or(raised(ConditionKind::ResolutionFailed));
    let held = raised(ConditionKind::UpgradeHeld);
    let hold = held.and_then(|held| Some((held, HoldReason::parse(&held.reason)?)));
    match (failed, raised(ConditionKind::InstallPlanPending)) {
        (Some(failed), _) => of(Outlook::NeedsAPerson, failed),
        _ if let Some((held, HoldReason::NotUpgradeable)) = hold => of(Outlook::UnderWay, held),
        _ if let Some((held, _)) = hold => of(Outlook::NeedsAPerson, held),
        (None, Some(pending)) if pending.reason == "InstallCheckFailed" => {
            of(Outlook::NeedsAPerson, pending)
        }
        _ if ready.status != ConditionStatus::True => of(Outlook::UnderWay, ready),
        (None, Some(pending)) if pending.reason != Reason::RequiresApproval.as_str() => {
            of(Outlook::UnderWay, pending)
        }
        _ => of(Outlook::Succeeded, ready),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn outlook(conditions: &[(&str, &str, &str)]) -> Outlook {
        let conditions = conditions.iter().map(
            |(type_, status, reason)| json!({"type": type_, "status": status, "reason": reason}),
        );
        let subscription = json!({"status": {"conditions": Vec::from_iter(conditions)}});
        wait_state(&serde_json::from_value(subscription).unwrap()).outlook
    }

    #[test]
    fn only_known_causes_end_the_wait_early() {
        assert_eq!(outlook(&[]), Outlook::UnderWay);
        assert_eq!(outlook(&[("Ready", "False", "Installing")]), Outlook::UnderWay);
        assert_eq!(outlook(&[("Ready", "False", "FromANewerResolver")]), Outlook::UnderWay);
        assert_eq!(outlook(&[("Ready", "False", "RequiresApproval")]), Outlook::NeedsAPerson);
    }

    #[test]
    fn a_pending_upgrade_is_reported_with_its_detail() {
        let subscription = json!({"status": {"conditions": [
            {"type": "Ready", "status": "True", "reason": "Succeeded"},
            {"type": "InstallPlanPending", "status": "True", "reason": "Installing"},
            {"type": "InstallPlanDetail", "status": "True", "reason": "Installing", "message": "why"},
        ]}});
        assert_eq!(wait_state(&serde_json::from_value(subscription).unwrap()).message, "why");
    }

    #[test]
    fn a_running_operator_is_not_enough_while_its_upgrade_runs_or_fails() {
        let with =
            |type_, reason| outlook(&[("Ready", "True", "Succeeded"), (type_, "True", reason)]);
        assert_eq!(with("InstallPlanPending", "Installing"), Outlook::UnderWay);
        assert_eq!(with("InstallPlanFailed", "InstallComponentFailed"), Outlook::NeedsAPerson);
        assert_eq!(with("InstallPlanPending", "RequiresApproval"), Outlook::Succeeded);
        assert_eq!(with("UpgradeHeld", "VersionPinned"), Outlook::Succeeded);
        assert_eq!(with("UpgradeHeld", "NotUpgradeable"), Outlook::UnderWay);
        assert_eq!(with("UpgradeHeld", "RequirementsNotMet"), Outlook::NeedsAPerson);
    }
}

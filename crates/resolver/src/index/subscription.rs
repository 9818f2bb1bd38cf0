//! A Subscription's health, and as much else of it as counting needs.

use olmfleet_model::{ConditionKind as Kind, Reason};
use olmfleet_protocol::v1::{self as pb, OperatorHealth as Health};

#[derive(PartialEq, Eq, Hash)]
pub struct IndexedSubscription {
    pub package: String,
    /// Empty for the package's default.
    pub channel: String,
    pub catalog: String,
    /// The installed bundle and its version.
    pub bundle: String,
    pub version: String,
    /// As last reported.
    pub health: Health,
    pub cause: String,
    pub has_findings: bool,
    /// The bundle that it is moving to, or rests on.
    pub current_bundle: String,
    /// Those of its `Ready` condition and of its findings.
    pub reasons: Box<[String]>,
}

impl IndexedSubscription {
    pub fn of(subscription: &pb::SubscriptionSummary) -> Self {
        let Diagnosis { health, cause, .. } = diagnose(subscription);
        Self {
            package: subscription.package.clone(),
            channel: subscription.channel.clone(),
            catalog: subscription.catalog.clone(),
            bundle: subscription.installed_csv.clone(),
            version: subscription.installed_version.clone(),
            health,
            cause: cause.to_owned(),
            has_findings: !subscription.findings.is_empty(),
            current_bundle: subscription.current_csv.clone(),
            reasons: (subscription.findings.iter().map(|finding| finding.reason.clone()))
                .chain([subscription.reason.clone()])
                .collect(),
        }
    }

    /// Good news holds only while its cluster is connected. A fault stands until it is taken back.
    pub fn health_now(&self, is_connected: bool) -> Health {
        match self.health {
            Health::Healthy | Health::Progressing if !is_connected => Health::Unknown,
            health => health,
        }
    }
}

pub struct Diagnosis<'a> {
    pub health: Health,
    /// Empty unless it is blocked or has failed.
    pub cause: &'a str,
    pub message: &'a str,
}

/// `Ready` comes first. An operator that runs may still have an upgrade that is stuck.
pub fn diagnose(subscription: &pb::SubscriptionSummary) -> Diagnosis<'_> {
    let finding = |kind: Kind| subscription.findings.iter().find(|it| it.r#type == kind.as_str());
    let refused = finding(Kind::InstallPlanFailed).or(finding(Kind::ResolutionFailed));
    let (pending, held) = (finding(Kind::InstallPlanPending), finding(Kind::UpgradeHeld));
    let (health, cause, finding) = match (refused, pending, held) {
        _ if !subscription.ready => {
            let finding = finding(Kind::Ready).or(refused).or(pending);
            (health_of(&subscription.reason), subscription.reason.as_str(), finding)
        }
        (Some(it), _, _) => (Health::Blocked, it.r#type.as_str(), refused),
        (_, Some(it), _) => (health_of(&it.reason), it.reason.as_str(), pending),
        (_, _, Some(it)) if it.reason == "UpgradeFailed" => (Health::Failed, &*it.reason, held),
        (_, _, Some(it)) if it.reason != "VersionPinned" => (Health::Blocked, &*it.r#type, held),
        _ => match finding(Kind::CatalogSourcesUnhealthy) {
            // Nobody can tell whether it is at the latest version.
            unreadable @ Some(it) => (Health::Blocked, it.r#type.as_str(), unreadable),
            None => (Health::Healthy, "", held),
        },
    };
    Diagnosis {
        health,
        cause: if matches!(health, Health::Blocked | Health::Failed) { cause } else { "" },
        message: finding.map_or("", |finding| &finding.message),
    }
}

/// For a reason why something is not ready.
fn health_of(reason: &str) -> Health {
    match Reason::parse(reason) {
        Some(Reason::OperatorFailed) => Health::Failed,
        // These two are retried, but seldom pass without help.
        Some(Reason::CatalogUnhealthy | Reason::InstallPlanNotCreated) => Health::Blocked,
        Some(reason) if !reason.needs_a_person() => Health::Progressing,
        _ => Health::Blocked,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn health_follows_ready_and_then_the_upgrade() {
        use Health::*;
        for (ready, findings, health, cause, deciding) in [
            ("Succeeded", "", Healthy, "", ""),
            ("Succeeded", "Deprecated:", Healthy, "", ""),
            ("Succeeded", "UpgradeHeld:VersionPinned", Healthy, "", "UpgradeHeld"),
            ("Succeeded", "UpgradeHeld:NoUpgradePath", Blocked, "UpgradeHeld", "UpgradeHeld"),
            ("Succeeded", "UpgradeHeld:UpgradeFailed", Failed, "UpgradeFailed", "UpgradeHeld"),
            ("Succeeded", "InstallPlanPending:Installing", Progressing, "", "InstallPlanPending"),
            (
                "Succeeded",
                "UpgradeHeld:VersionPinned InstallPlanPending:RequiresApproval",
                Blocked,
                "RequiresApproval",
                "InstallPlanPending",
            ),
            ("Succeeded", "InstallPlanFailed:X", Blocked, "InstallPlanFailed", "InstallPlanFailed"),
            (
                "Succeeded",
                "UpgradeHeld:VersionPinned CatalogSourcesUnhealthy:X",
                Blocked,
                "CatalogSourcesUnhealthy",
                "CatalogSourcesUnhealthy",
            ),
            ("OperatorPending", "Ready:OperatorPending", Progressing, "", "Ready"),
            ("OperatorFailed", "Deprecated: Ready:", Failed, "OperatorFailed", "Ready"),
            ("CatalogMissing", "ResolutionFailed:X", Blocked, "CatalogMissing", "ResolutionFailed"),
        ] {
            let finding = |text: &str| {
                let (kind, reason) = text.split_once(':').unwrap();
                pb::Finding { r#type: kind.into(), reason: reason.into(), message: kind.into() }
            };
            let subscription = pb::SubscriptionSummary {
                ready: ready == "Succeeded",
                reason: ready.into(),
                findings: findings.split_whitespace().map(finding).collect(),
                ..Default::default()
            };
            let found = diagnose(&subscription);
            assert_eq!((found.health, found.cause, found.message), (health, cause, deciding));
        }
    }
}

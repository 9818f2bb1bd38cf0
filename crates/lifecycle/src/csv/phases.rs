//! The phases of a CSV: one function for each, from the facts to the next.

use jiff::{SignedDuration, Timestamp};
use olm_api::{CsvCondition, CsvPhase as Phase, CsvReason as Reason, CsvStatus, Time};

use super::{Cause, Facts, Plan, health::Health, requirements};

const HISTORY: usize = 20;
const INSTALL_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);
/// More than the longest real walk, from Succeeded round to InstallReady.
const MAX_STEPS: usize = 8;

/// A status on its way through several phases, to be written once.
#[derive(Debug)]
pub struct Progress {
    before: CsvStatus,
    status: CsvStatus,
    entered: Vec<CsvCondition>,
    now: Timestamp,
}

/// What is to be done where a CSV has come to rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Nothing.
    Wait,
    /// Make the plan's writes, and report to [`Progress::installed`].
    Install,
    /// Make the plan's writes, which leave the phase as it is.
    Maintain,
    /// Delete the CSV.
    Delete,
}

/// Why a plan's writes could not be made.
#[derive(Debug)]
pub struct InstallFailure {
    /// Whether rights were lacking.
    pub is_forbidden: bool,
    /// The cause.
    pub message: String,
}

struct Step(Phase, Reason, String);

fn to(phase: Phase, reason: Reason, message: impl Into<String>) -> Option<Step> {
    Some(Step(phase, reason, message.into()))
}

impl Progress {
    /// Starts from the status in the cluster.
    pub fn new(status: &CsvStatus, now: Timestamp) -> Self {
        let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
        Self { before: status.clone(), status: status.clone(), entered: Vec::new(), now }
    }

    /// Fails a CSV that its OperatorGroup does not admit. It gives way as any failed one does.
    pub fn refuse(&mut self, reason: Reason, message: String, facts: &Facts) {
        self.enter(Step(Phase::Failed, reason.clone(), message));
        if let Some(step) = give_way(&Phase::Failed, &reason, facts) {
            self.enter(step);
        }
    }

    /// Goes back to the start, because the writes that were called for have to wait.
    pub fn abandon(&mut self) {
        *self = Self::new(&self.before, self.now);
    }

    /// Moves on for as long as the facts allow.
    pub fn advance(&mut self, facts: &Facts) -> Next {
        for _ in 0..MAX_STEPS {
            let Some(step) = self.step(facts) else { break };
            let stays = self.status.phase.as_ref() == Some(&step.0);
            self.enter(step);
            if stays {
                break;
            }
        }
        let phase = self.status.phase.clone().unwrap_or_default();
        if !facts.is_applying && !matches!(phase, Phase::Replacing | Phase::Deleting) {
            self.status.requirement_status.clone_from(&facts.requirements);
        }
        let has_timed_out = self.status.reason == Some(Reason::InstallCheckFailed);
        match phase {
            Phase::InstallReady => Next::Install,
            Phase::Deleting => Next::Delete,
            Phase::Installing | Phase::Succeeded => Next::Maintain,
            Phase::Failed if has_timed_out && facts.is_in_charge() => Next::Maintain,
            // An upgrade can be held for months, and this is the version that runs meanwhile.
            Phase::Replacing if facts.is_in_charge() && facts.has_installed => Next::Maintain,
            _ => Next::Wait,
        }
    }

    /// Records how [`Next::Install`] went.
    pub fn installed(&mut self, outcome: Result<(), InstallFailure>) {
        self.enter(match outcome {
            Ok(()) => {
                let message = "waiting for install components to report healthy";
                Step(Phase::Installing, Reason::InstallSucceeded, message.to_owned())
            }
            Err(InstallFailure { is_forbidden, message }) => {
                let reason = match is_forbidden {
                    true => Reason::InstallComponentFailedNoRetry,
                    false => Reason::InstallComponentFailed,
                };
                Step(Phase::Failed, reason, format!("install strategy failed: {message}"))
            }
        });
    }

    /// Records the term of the certificates, unless some are yet to be stored.
    pub fn note_certificates(&mut self, plan: &Plan) {
        if plan.changes.iter().any(|change| change.cause > Cause::Housekeeping) {
            return;
        }
        self.status.certs_last_updated = plan.certificates_issued.map(Time);
        self.status.certs_rotate_at = plan.certificates_due.map(Time);
    }

    /// When an install that is under way will have taken too long.
    pub fn deadline(&self) -> Option<Timestamp> {
        let since = self.status.last_transition_time.as_ref()?.0;
        since
            .checked_add(INSTALL_TIMEOUT)
            .ok()
            .filter(|_| self.status.phase == Some(Phase::Installing))
    }

    /// The status to write if there is one, and the entries that are worth an Event: each failure
    /// on the way, the end of a wait for requirements, and where it ended.
    pub fn finish(mut self) -> Option<(CsvStatus, Vec<CsvCondition>)> {
        let (before, after) = (&self.before, &mut self.status);
        let is_same = (&before.phase, &before.reason, &before.message)
            == (&after.phase, &after.reason, &after.message);
        // A retry that fails as before is not news.
        if is_same && after.phase == Some(Phase::Failed) {
            let requirement_status = std::mem::take(&mut after.requirement_status);
            *after = CsvStatus { requirement_status, ..before.clone() };
            self.entered.clear();
        }
        let last = self.entered.pop();
        let has_waited = self.before.reason == Some(Reason::RequirementsNotMet);
        self.entered.retain(|entry| {
            entry.phase == Some(Phase::Failed)
                || has_waited && entry.reason == Some(Reason::AllRequirementsMet)
        });
        self.entered.extend(last);
        (self.status != self.before).then_some((self.status, self.entered))
    }

    fn step(&self, facts: &Facts) -> Option<Step> {
        let reason = self.status.reason.clone().unwrap_or_default();
        let Some(phase) = &self.status.phase else {
            return to(Phase::Pending, Reason::RequirementsUnknown, "requirements not yet checked");
        };
        if let Some(step) = give_way(phase, &reason, facts) {
            return Some(step);
        }
        match phase {
            Phase::Pending => pending(facts),
            Phase::InstallReady => conflict(facts),
            Phase::Installing => {
                installing(facts, self.deadline().is_some_and(|at| at <= self.now))
            }
            Phase::Succeeded => succeeded(facts),
            Phase::Failed => failed(facts, &reason, &self.status.message),
            Phase::Replacing => replacing(facts),
            Phase::Deleting => None,
            Phase::Other(_) => {
                to(Phase::Pending, Reason::RequirementsUnknown, "requirements not yet checked")
            }
        }
    }

    fn enter(&mut self, Step(phase, reason, message): Step) {
        let status = &mut self.status;
        let now = Some(Time(self.now));
        let phase = Some(phase);
        let reason = Some(reason);
        let is_new = status.phase != phase || status.reason != reason;
        if !is_new && status.message == message {
            return;
        }
        if status.phase != phase {
            status.last_transition_time.clone_from(&now);
        }
        status.last_update_time.clone_from(&now);
        status.phase.clone_from(&phase);
        status.reason.clone_from(&reason);
        status.message.clone_from(&message);
        if is_new {
            let last_transition_time = status.last_transition_time.clone();
            let entry = CsvCondition {
                phase,
                reason,
                message,
                last_transition_time,
                last_update_time: now,
            };
            self.entered.push(entry.clone());
            status.conditions.push(entry);
            status.conditions.drain(..status.conditions.len().saturating_sub(HISTORY));
        }
    }
}

/// Into Replacing, from whichever phase allows it.
fn give_way(phase: &Phase, reason: &Reason, facts: &Facts) -> Option<Step> {
    let successor = facts.successor.as_ref()?;
    let may = match phase {
        Phase::Replacing | Phase::Deleting => false,
        Phase::Succeeded => true,
        _ if successor.has_taken_over => true,
        Phase::Failed if facts.fails_forward => true,
        // The upgrade itself may have taken a requirement away, such as a version of a CRD.
        _ => facts.has_installed && *reason == Reason::RequirementsNotMet,
    };
    let message = format!("being replaced by csv: {}", successor.name);
    to(Phase::Replacing, Reason::BeingReplaced, message).filter(|_| may)
}

fn pending(facts: &Facts) -> Option<Step> {
    let predecessor = facts.predecessor.as_ref().filter(|_| !facts.has_installed);
    if let Some(objection) = predecessor.and_then(|earlier| earlier.objection.as_ref()) {
        let message = format!("operator is not upgradeable: {objection}");
        return to(Phase::Pending, Reason::OperatorConditionNotUpgradeable, message);
    }
    if facts.is_applying {
        let message = "waiting for the InstallPlan to write the rest of the bundle";
        return to(Phase::Pending, Reason::RequirementsUnknown, message);
    }
    let is_met = requirements::are_met(&facts.requirements);
    match (&facts.invalid, predecessor) {
        (Some((reason, message)), _) if is_met || *reason == Reason::InvalidInstallStrategy => {
            to(Phase::Failed, reason.clone(), message)
        }
        _ if !is_met => unmet(Phase::Pending, "one or more requirements couldn't be found", facts),
        _ if facts.conflict.is_some() => conflict(facts),
        (_, Some(earlier))
            if !earlier.is_stuck
                && !matches!(earlier.phase, Phase::Replacing | Phase::Deleting) =>
        {
            let name = &earlier.name;
            let phase = &earlier.phase;
            let message = format!(
                "waiting to replace {name}, which is {phase}: it must first succeed, or be deleted"
            );
            to(Phase::Pending, Reason::AllRequirementsMet, message)
        }
        _ => to(
            Phase::InstallReady,
            Reason::AllRequirementsMet,
            "all requirements found, attempting install",
        ),
    }
}

/// OLM's words, which scripts match, and then the objects.
fn unmet(phase: Phase, words: &str, facts: &Facts) -> Option<Step> {
    let objects = requirements::unmet(&facts.requirements)?;
    to(phase, Reason::RequirementsNotMet, format!("{words}: {objects}"))
}

fn conflict(facts: &Facts) -> Option<Step> {
    to(Phase::Failed, Reason::OwnerConflict, facts.conflict.as_ref()?)
}

fn installing(facts: &Facts, is_late: bool) -> Option<Step> {
    conflict(facts).or_else(|| match (&facts.repair, &facts.judgement.health) {
        (Some((_, what)), _) => {
            to(Phase::InstallReady, Reason::InstallWaiting, format!("installing: {what}"))
        }
        (None, Health::Waiting(why)) if is_late => {
            to(Phase::Failed, Reason::InstallCheckFailed, format!("install timeout: {why}"))
        }
        (None, Health::Waiting(why)) => {
            to(Phase::Installing, Reason::InstallWaiting, format!("installing: {why}"))
        }
        (None, Health::Failing(why)) => stalled(why),
        (None, Health::Healthy) => healthy(),
    })
}

fn healthy() -> Option<Step> {
    to(Phase::Succeeded, Reason::InstallSucceeded, "install strategy completed with no errors")
}

fn stalled(why: &str) -> Option<Step> {
    to(Phase::Failed, Reason::InstallCheckFailed, format!("install failed: {why}"))
}

fn renewal() -> Option<Step> {
    to(Phase::Pending, Reason::NeedsCertRotation, "CSV owns resources that require a cert refresh")
}

fn succeeded(facts: &Facts) -> Option<Step> {
    let unhealthy =
        |phase, why| to(phase, Reason::ComponentUnhealthy, format!("installing: {why}"));
    conflict(facts).or_else(|| match (&facts.repair, &facts.judgement.health) {
        (Some((Cause::Missing, what)), _) if facts.owns_apis => {
            to(Phase::Failed, Reason::ApiServiceResourceIssue, what)
        }
        (Some((Cause::Renewal, _)), _) => renewal(),
        _ if !requirements::are_met(&facts.requirements) => {
            unmet(Phase::Failed, "requirements no longer met", facts)
        }
        (Some((Cause::Missing, what)), _) => unhealthy(Phase::Failed, what),
        (Some((_, what)), _) => unhealthy(Phase::InstallReady, what),
        (None, Health::Waiting(why)) => unhealthy(Phase::Failed, why),
        (None, Health::Failing(why)) => stalled(why),
        (None, Health::Healthy) => None,
    })
}

fn failed(facts: &Facts, reason: &Reason, message: &str) -> Option<Step> {
    if let Some(message) = readmission(reason) {
        return to(Phase::Pending, Reason::RequirementsUnknown, message);
    }
    let reinstall = |why| to(Phase::Pending, Reason::NeedsReinstall, format!("installing: {why}"));
    match (&facts.invalid, &facts.repair, &facts.judgement.health) {
        (Some((cause, message)), ..) if cause == reason => {
            to(Phase::Failed, cause.clone(), message)
        }
        _ if facts.conflict.is_some() => conflict(facts),
        _ if !requirements::are_met(&facts.requirements) => {
            unmet(Phase::Pending, "requirements not met", facts)
        }
        (_, Some(_), _) if *reason == Reason::InstallComponentFailedNoRetry => {
            to(Phase::Pending, Reason::DetectedClusterChange, "Cluster resources changed state")
        }
        (_, Some((Cause::Missing, what)), _) if facts.owns_apis => {
            to(Phase::Pending, Reason::ApiServiceResourcesNeedReinstall, what)
        }
        (_, Some((Cause::Renewal, _)), _) => renewal(),
        (_, Some((_, what)), _) => reinstall(what),
        // Writing again would change nothing, and would hide the failure for another five minutes.
        (_, None, Health::Waiting(why)) if *reason == Reason::InstallCheckFailed => {
            stalled(why).filter(|_| !message.ends_with(why))
        }
        (_, None, Health::Waiting(why)) => reinstall(why),
        (_, None, Health::Failing(why)) => stalled(why),
        (_, None, Health::Healthy) => healthy(),
    }
}

/// For a reason that an OperatorGroup gave, what to say now that it no longer does.
fn readmission(reason: &Reason) -> Option<&'static str> {
    match reason {
        Reason::NoOperatorGroup
        | Reason::TooManyOperatorGroups
        | Reason::NoTargetNamespaces
        | Reason::InvalidInstallModes
        | Reason::UnsupportedOperatorGroup => Some("InstallModes now support target namespaces"),
        Reason::CannotModifyStaticOperatorGroupProvidedApis => {
            Some("static OperatorGroup and intersecting groups now support providedAPIs")
        }
        Reason::InterOperatorGroupOwnerConflict => {
            Some("OperatorGroup no longer intersecting with conflicting owner")
        }
        _ => None,
    }
}

fn replacing(facts: &Facts) -> Option<Step> {
    match &facts.successor {
        None => to(
            Phase::Pending,
            Reason::NeedsReinstall,
            "the CSV that was replacing this one is gone",
        ),
        Some(later) if later.has_succeeded && facts.predecessor.is_none() => {
            let message = "has been replaced by a newer ClusterServiceVersion that has successfully installed.";
            to(Phase::Deleting, Reason::Replaced, message)
        }
        Some(_) => None,
    }
}

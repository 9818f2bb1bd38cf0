//! A group's status.

use std::collections::BTreeSet;

use olm_api::{
    Condition, ConditionStatus, LabelSelector, ObjectReference, OperatorGroup, OperatorGroupStatus,
    Time,
};
use olmfleet_model::Targets;

/// What can be wrong with a group. Each is a condition that is true while it applies, then removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    /// Its namespace has several groups.
    MultipleGroups,
    /// Its ServiceAccount does not exist.
    MissingAccount,
    /// Its target list or selector is malformed.
    InvalidTargets,
    /// Its own ClusterRoles cannot be written.
    Roles,
    /// A member cannot be copied to a target.
    Copies,
    /// A member's roles or bindings cannot be written.
    Rbac,
}

impl Problem {
    const ALL: [Self; 6] = [
        Self::MultipleGroups,
        Self::MissingAccount,
        Self::InvalidTargets,
        Self::Roles,
        Self::Copies,
        Self::Rbac,
    ];

    /// The condition's type and reason.
    pub fn condition(self) -> (&'static str, &'static str) {
        match self {
            Self::MultipleGroups => ("MultipleOperatorGroup", "MultipleOperatorGroupsFound"),
            Self::MissingAccount => ("OperatorGroupServiceAccount", "ServiceAccountNotFound"),
            Self::InvalidTargets => ("InvalidTargetNamespaces", "InvalidTargetNamespaces"),
            Self::Roles => ("GroupRolesFailing", "RBACWriteFailed"),
            Self::Copies => ("CopiedCSVsFailing", "CopyFailed"),
            Self::Rbac => ("OperatorRBACFailing", "RBACWriteFailed"),
        }
    }
}

/// What a group's status depends on.
pub struct Observed<'a> {
    /// How many groups its namespace has.
    pub groups: usize,
    /// The ServiceAccount that it names, if that exists.
    pub account: Option<ObjectReference>,
    /// The namespaces that a selector matches, or what is wrong with it.
    pub select: &'a dyn Fn(&LabelSelector) -> Result<BTreeSet<String>, String>,
    /// What is failing for its members.
    pub problems: Vec<(Problem, String)>,
    /// The time.
    pub now: Time,
}

/// The status that a group should have; equal to its present one if nothing has changed.
pub fn next_status(group: &OperatorGroup, seen: Observed) -> OperatorGroupStatus {
    let mut status = group.status.clone();
    let mut problems = seen.problems;
    if seen.groups > 1 {
        let message = "Multiple OperatorGroup found in the same namespace";
        problems.push((Problem::MultipleGroups, message.to_owned()));
    }
    let account = &group.spec.service_account_name;
    if !account.is_empty() && seen.account.is_none() {
        problems.push((Problem::MissingAccount, format!("ServiceAccount {account} not found")));
    }
    let identity = |account: &ObjectReference| (account.name.clone(), account.uid.clone());
    if status.service_account_ref.as_ref().map(identity) != seen.account.as_ref().map(identity) {
        status.service_account_ref = seen.account;
    }
    match targets(group, seen.select) {
        Ok(targets) => status.namespaces = targets.names(),
        Err(why) => {
            problems.push((Problem::InvalidTargets, format!("{why}; the targets are unchanged")))
        }
    }
    problems.sort();
    status.conditions = conditions(&group.status.conditions, problems, &seen.now);
    if status != group.status || status.last_updated.is_none() {
        status.last_updated = Some(seen.now);
    }
    status
}

fn targets(
    group: &OperatorGroup,
    select: &dyn Fn(&LabelSelector) -> Result<BTreeSet<String>, String>,
) -> Result<Targets, String> {
    let listed = &group.spec.target_namespaces;
    if let Some(name) = listed.iter().find(|name| name.is_empty() || name.contains(',')) {
        return Err(format!("spec.targetNamespaces holds {name:?}, which names no namespace"));
    }
    let selector = group.spec.selector.as_ref().filter(|selector| {
        selector.match_labels.iter().flatten().count()
            + selector.match_expressions.iter().flatten().count()
            > 0
    });
    match selector {
        _ if !listed.is_empty() => Ok(Targets::List(listed.iter().cloned().collect())),
        None => Ok(Targets::All),
        Some(selector) => {
            select(selector).map(Targets::List).map_err(|why| format!("spec.selector: {why}"))
        }
    }
}

fn conditions(old: &[Condition], problems: Vec<(Problem, String)>, now: &Time) -> Vec<Condition> {
    let is_ours = |type_: &str| Problem::ALL.iter().any(|problem| problem.condition().0 == type_);
    let ours = problems.into_iter().map(|(problem, message)| {
        let (type_, reason) = problem.condition();
        let since = old
            .iter()
            .find(|old| old.type_ == type_)
            .and_then(|old| old.last_transition_time.clone());
        Condition {
            type_: type_.to_owned(),
            status: ConditionStatus::True,
            reason: reason.to_owned(),
            message,
            last_transition_time: since.or_else(|| Some(now.clone())),
            observed_generation: 0,
        }
    });
    old.iter().filter(|old| !is_ours(&old.type_)).cloned().chain(ours).collect()
}

//! A decision for a cluster on which OLM installs.
//!
//! The planner is not shown OLM's plans, so it says what it would install next. That is then
//! compared with what OLM has done, and nothing that OLM is left to do is put as an order.

use std::collections::BTreeMap;

use olmfleet_model::annotations::FLEET_REVISION;
use olmfleet_model::{
    BundleName, Condition, ConditionKind as Kind, Decision, InstallPlanPhase, NamespaceView,
    NewPlan, PlanRef, PlanView, PlannedBundle, Reason, SubscriptionStatus, SubscriptionView,
};

/// Makes the planner's `decision` true of a namespace in which OLM has made `plans`. What is left
/// of its own plans is what the agent may let OLM install for the fleet.
pub fn retell(
    namespace: &str,
    view: &NamespaceView,
    plans: &BTreeMap<String, PlanView>,
    mut decision: Decision,
) -> Decision {
    let namespace = Namespace { name: namespace, view, plans, decision: &decision };
    let subscriptions = decision.subscriptions.iter().map(|status| namespace.status(status));
    let (subscriptions, plans) = (subscriptions.collect(), namespace.fleets_plan());
    decision.copies.clear();
    decision.withdrawn_plans.clear();
    Decision { subscriptions, plans: plans.into_iter().collect(), ..decision }
}

struct Namespace<'a> {
    name: &'a str,
    view: &'a NamespaceView,
    /// OLM's.
    plans: &'a BTreeMap<String, PlanView>,
    decision: &'a Decision,
}

/// A condition, and the reason that it gives `Ready` while nothing is installed.
type Finding = (Reason, Condition);

fn pending(reason: Reason, message: String) -> Finding {
    (reason, Condition::raised(Kind::InstallPlanPending, reason.as_str(), message))
}

fn failed(reason: &str, message: String) -> Finding {
    (Reason::InstallPlanFailed, Condition::raised(Kind::InstallPlanFailed, reason, message))
}

fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(names).join(", ")
}

impl Namespace<'_> {
    /// Whether a Subscription is a FleetSubscription's, or was generated for one.
    fn is_fleets(&self, name: &str) -> bool {
        let is_assigned = |name: &str| {
            let subscription = self.view.subscriptions.get(name);
            subscription.is_some_and(|found| found.annotations.contains_key(FLEET_REVISION))
        };
        let mut needers = self.decision.needed_by.get(name).into_iter().flatten();
        is_assigned(name) || needers.any(|needer| is_assigned(needer))
    }

    /// The planner's plan that a Subscription would wait for.
    fn awaited(&self, status: &SubscriptionStatus) -> Option<&NewPlan> {
        let name = &status.plan.as_ref()?.name;
        self.decision.plans.iter().find(|plan| plan.name == *name)
    }

    fn fleets_plan(&self) -> Option<NewPlan> {
        let (fleets, local): (Vec<_>, Vec<_>) =
            self.decision.subscriptions.iter().partition(|status| self.is_fleets(&status.name));
        let first = fleets.iter().find(|status| self.awaited(status).is_some())?;
        let is_fleets = |bundle: &&PlannedBundle| {
            local.iter().all(|status| status.package != bundle.package)
                && fleets
                    .iter()
                    .filter_map(|status| self.awaited(status))
                    .any(|plan| plan.bundles.iter().any(|planned| planned.name == bundle.name))
        };
        let bundles = self.decision.plans.iter().flat_map(|plan| &plan.bundles).filter(is_fleets);
        let olms = self.view.subscriptions.get(&first.name).and_then(|own| self.unfinished(own));
        Some(NewPlan {
            name: olms.map(|(name, _)| name.clone()).unwrap_or_default(),
            approved: true,
            bundles: bundles.cloned().collect(),
            ..NewPlan::default()
        })
    }

    /// OLM's plan for a Subscription, unless that is through or has been overtaken.
    fn unfinished(&self, subscription: &SubscriptionView) -> Option<(&String, &PlanView)> {
        let plan = self.plans.get_key_value(subscription.plan.as_ref()?);
        plan.filter(|(_, plan)| {
            plan.phase != Some(InstallPlanPhase::Complete)
                && (plan.approved || plan.bundles.keys().any(|name| self.lacks(name)))
        })
    }

    fn lacks(&self, csv: &BundleName) -> bool {
        !self.view.csvs.contains_key(csv)
    }

    fn status(&self, planned: &SubscriptionStatus) -> SubscriptionStatus {
        let mut status = planned.clone();
        let Some(subscription) = self.view.subscriptions.get(&status.name) else { return status };
        let olms = subscription.plan.as_ref().and_then(|name| self.plans.get_key_value(name));
        status.plan =
            olms.map(|(name, plan)| PlanRef { name: name.clone(), generation: plan.generation });
        let next = self.awaited(planned).map(|plan| match &planned.current_csv {
            Some(next) if planned.current_csv != planned.installed_csv => next.to_string(),
            _ => list(plan.bundles.iter().map(|bundle| bundle.name.as_str())),
        });
        let finding = match (self.is_fleets(&status.name), next.as_deref()) {
            (true, Some(next)) => Some(self.steered(subscription, next)),
            (true, None) => self.unwritten(planned, subscription),
            (false, next) => self.observed(planned, subscription, next),
        };
        let Some((reason, condition)) = finding else { return status };
        let is = |known: &Condition, kind: Kind| known.kind == kind.as_str();
        if next.is_some() {
            status.conditions.retain(|known| !is(known, Kind::InstallPlanPending));
            if planned.installed_csv.as_ref().is_none_or(|csv| self.lacks(csv)) {
                status.conditions.retain(|known| !is(known, Kind::Ready));
                status.conditions.insert(0, Condition::ready(reason, &condition.message));
            }
        }
        // The planner's own account of the same trouble is the better one.
        if status.conditions.iter().all(|known| known.kind != condition.kind) {
            status.conditions.push(condition);
        }
        status
    }

    /// How OLM is doing with the `next` bundle of a fleet's Subscription.
    fn steered(&self, subscription: &SubscriptionView, next: &str) -> Finding {
        if !subscription.refusal.is_empty() {
            return failed("NotApproved", subscription.refusal.clone());
        }
        match self.unfinished(subscription) {
            Some((name, plan)) if plan.approved => running(name, plan),
            Some((name, _)) => {
                pending(Reason::Installing, format!("OLM's installplan {name} is being checked"))
            }
            // OLM also fails to resolve while a catalog's pod starts, so only the deadline counts.
            None => unplanned(subscription, next),
        }
    }

    /// OLM writes a CSV first, so that can succeed before the rest of its plan is there, and it runs
    /// an approved plan even if the release has been taken back. The plan that always waits for
    /// what lies beyond a pin is no news.
    fn unwritten(
        &self,
        status: &SubscriptionStatus,
        subscription: &SubscriptionView,
    ) -> Option<Finding> {
        if let Some((name, plan)) = self.unfinished(subscription)
            && plan.approved
            && plan.phase != Some(InstallPlanPhase::Failed)
        {
            return Some(running(name, plan));
        }
        let installed = status.installed_csv.as_ref()?;
        let (name, plan) = self.plans.iter().find(|(name, plan)| {
            let is_unfinished = match plan.phase {
                Some(InstallPlanPhase::Installing) => true,
                Some(InstallPlanPhase::Failed) => subscription.plan.as_ref() == Some(name),
                _ => false,
            };
            is_unfinished && plan.bundles.contains_key(installed)
        })?;
        Some(running(name, plan))
    }

    /// What OLM is stuck on, or is doing, for a Subscription that is left to it.
    fn observed(
        &self,
        status: &SubscriptionStatus,
        subscription: &SubscriptionView,
        next: Option<&str>,
    ) -> Option<Finding> {
        let is_moving = subscription.current_csv.as_ref().is_some_and(|csv| self.lacks(csv));
        match self.unfinished(subscription) {
            Some((name, plan)) if plan.approved => Some(running(name, plan)),
            Some((name, plan)) if is_moving || next.is_some() => {
                Some(self.unapproved(subscription, name, plan))
            }
            _ if !subscription.olm_fault.is_empty() => Some(self.unresolved(status, subscription)),
            None if is_moving
                && let Some(name) = &subscription.plan
                && !self.plans.contains_key(name) =>
            {
                let message = format!(
                    "OLM waits for its installplan {name}, which has been deleted. If it makes no \
                     other, delete the Subscription and any clusterserviceversion of it, and \
                     subscribe again"
                );
                Some(failed("InstallPlanMissing", message))
            }
            _ => next.map(|next| unplanned(subscription, next)),
        }
    }

    fn unapproved(&self, subscription: &SubscriptionView, name: &str, plan: &PlanView) -> Finding {
        let bundles = list(plan.bundles.keys().map(BundleName::as_str));
        let manual =
            self.view.subscriptions.iter().filter(|(_, other)| {
                other.manual || other.annotations.contains_key(FLEET_REVISION)
            });
        let because = match list(manual.map(|(name, _)| name.as_str())) {
            manual if subscription.manual || manual.is_empty() => String::new(),
            manual => format!(", since a namespace shares one plan and {manual} is Manual"),
        };
        let message = format!(
            "OLM's installplan {name} for {bundles} waits for approval{because}: kubectl -n {} \
             patch installplans.operators.coreos.com {name} --type merge -p \
             '{{\"spec\":{{\"approved\":true}}}}'",
            self.name
        );
        pending(Reason::RequiresApproval, message)
    }

    /// OLM fails a whole namespace for any one fault. The planner knows whose that is.
    fn unresolved(&self, status: &SubscriptionStatus, subscription: &SubscriptionView) -> Finding {
        let mut others = self.decision.subscriptions.iter();
        let culprit = others.find_map(|other| {
            Some((&other.name, &other.condition(Kind::ResolutionFailed)?.message))
        });
        let cause = match (culprit, &status.installed_csv) {
            (Some((name, why)), _) => {
                format!(
                    "OLM resolves a namespace as a whole, and subscription {name} fails: {why}\n"
                )
            }
            (None, Some(csv)) if subscription.installed_csv.is_none() => format!(
                "{csv} was installed before this Subscription was made, and OLM does not link the \
                 two. Delete that clusterserviceversion to have it installed again\n"
            ),
            _ => String::new(),
        };
        let message = format!("{cause}OLM reports {}", subscription.olm_fault);
        (Reason::ResolutionFailed, Condition::raised(Kind::ResolutionFailed, "OlmBlocked", message))
    }
}

/// A plan that OLM has been allowed to run.
fn running(name: &str, plan: &PlanView) -> Finding {
    let trouble =
        if plan.message.is_empty() { String::new() } else { format!(": {}", plan.message) };
    match plan.phase {
        Some(InstallPlanPhase::Failed) => {
            let reason = if plan.reason.is_empty() { "InstallPlanFailed" } else { &plan.reason };
            failed(reason, format!("OLM's installplan {name} failed, and is not retried{trouble}"))
        }
        _ => {
            let check = Reason::InstallCheckFailed;
            let reason = if plan.reason == check.as_str() { check } else { Reason::Installing };
            pending(reason, format!("OLM is running its installplan {name}{trouble}"))
        }
    }
}

fn unplanned(subscription: &SubscriptionView, next: &str) -> Finding {
    let why = match subscription.olm_fault.as_str() {
        "" => "If that lasts, check that OLM runs and can read the catalog".to_owned(),
        fault => format!("It reports {fault}"),
    };
    pending(Reason::WaitingForOlm, format!("OLM has no plan for {next}. {why}"))
}

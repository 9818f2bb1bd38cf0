//! Each Subscription's status. Unless its operator runs, a condition that Argo CD reads as
//! progressing or degraded is True, and `Ready` says why.

use olm_api::{CsvPhase, CsvReason, InstallPlanPhase as Phase, SubscriptionState};
use olmfleet_model::annotations::ROLLBACK_TO;
use olmfleet_model::{
    BundleName, CatalogHealth, Condition, ConditionKind as Kind, HoldReason, PlanRef, PlanView,
    Reason, SubscriptionStatus, SubscriptionView, readiness,
};
use olmfleet_solve::{Outcome, Solution};

use crate::blocker::Blocker;
use crate::csv::SubscriptionCsvs;
use crate::inputs::NamespaceInputs;
use crate::picks::Picks;
use crate::plans::Plans;

pub(crate) fn of_all(
    inputs: &NamespaceInputs,
    solution: &Solution,
    picks: &Picks,
    plans: &Plans,
) -> Vec<SubscriptionStatus> {
    let status = |(name, subscription): (&String, _)| {
        let csvs = inputs.operators.csvs_of(name);
        let outcome = solution.outcomes.get(name);
        StatusBuilder { inputs, picks, plans, name, subscription, csvs, outcome }.status()
    };
    inputs.view.subscriptions.iter().map(status).collect()
}

struct StatusBuilder<'a> {
    inputs: &'a NamespaceInputs<'a>,
    picks: &'a Picks<'a>,
    plans: &'a Plans<'a>,
    name: &'a str,
    subscription: &'a SubscriptionView,
    csvs: SubscriptionCsvs<'a>,
    outcome: Option<&'a Outcome>,
}

impl<'a> StatusBuilder<'a> {
    fn status(&self) -> SubscriptionStatus {
        let next = self.next_bundle();
        let awaited = next.or_else(|| self.missing_dependency());
        let awaited = awaited.and_then(|bundle| self.plans.awaited.get(bundle));
        let blocker = self.blocker(awaited.map(String::as_str));
        let reason = blocker.as_ref().map(|blocker| blocker.reason);

        let installed = self.csvs.installed.map(|csv| csv.name);
        // OLM may have left the name of a copy there.
        let lost = self.csvs.lost.filter(|_| reason != Some(Reason::InstalledElsewhere));
        // Its link to an earlier package outlasts a mistyped name, or a catalog that is away.
        let lost = lost.or(self.csvs.former.filter(|_| next.is_none()));
        let gives_way = reason == Some(Reason::InstallPlanFailed) && self.inputs.fails_forward();
        let state = match next {
            Some(_) if gives_way => Some(SubscriptionState::UpgradeFailed),
            Some(_) => Some(SubscriptionState::UpgradePending),
            None => installed.map(|_| SubscriptionState::AtLatestKnown),
        };
        let health = self.inputs.catalogs.iter().map(|known| CatalogHealth {
            catalog: known.catalog.clone(),
            healthy: known.state.failure.is_none(),
        });
        let is_held = |blocker: &Blocker| blocker.condition.kind == Kind::UpgradeHeld.as_str();
        let held = self.upgrade_held().filter(|_| !blocker.as_ref().is_some_and(is_held));
        let conditions = [self.ready(blocker.as_ref()), self.catalog_condition()]
            .into_iter()
            .chain(blocker.map(|blocker| blocker.condition).or_else(|| self.handover()))
            .chain(held)
            .chain(self.deprecations(installed.or(next)));
        SubscriptionStatus {
            name: self.name.to_owned(),
            uid: self.subscription.uid.clone(),
            package: self.subscription.package.clone(),
            state,
            current_csv: next.or(installed).or(lost).cloned(),
            installed_csv: installed.or(lost).cloned(),
            plan: awaited.or_else(|| self.last_plan()).and_then(|name| self.refer_to(name)),
            catalog_health: health.collect(),
            conditions: conditions.collect(),
        }
    }

    /// The bundle that a plan is to install for it: its pick, or that of a plan kept in doubt.
    fn next_bundle(&self) -> Option<&'a BundleName> {
        let picked = match self.outcome {
            Some(Outcome::Picked(bundle)) => Some(bundle),
            _ => None,
        };
        let is_blocked = self.picks.blockers.contains_key(self.name);
        let earlier = self.subscription.current_csv.as_ref().filter(|_| is_blocked);
        picked.into_iter().chain(earlier).find(|bundle| self.plans.awaited.contains_key(bundle))
    }

    fn missing_dependency(&self) -> Option<&'a BundleName> {
        let mut wanted = self.picks.wanted.iter();
        wanted.find(|(_, wanted)| wanted.subscribers.contains(&self.name)).map(|(name, _)| *name)
    }

    fn blocker(&self, awaited: Option<&str>) -> Option<Blocker> {
        let blocker = self.picks.blockers.get(self.name);
        // A catalog that is loaded again after a restart, or an assignment on its way, is no news
        // to an operator that has a CSV or a plan.
        let is_transient =
            |reason| matches!(reason, Reason::CatalogLoading | Reason::AssignmentPending);
        let is_under_way = awaited.is_some() || self.csvs.installed.is_some();
        let blocker = blocker.filter(|blocker| !is_transient(blocker.reason) || !is_under_way);
        let progress =
            |plan| Blocker::in_namespace(self.inputs).unwrap_or_else(|| self.plan_progress(plan));
        blocker.cloned().or_else(|| awaited.map(progress))
    }

    fn plan_progress(&self, name: &str) -> Blocker {
        let existing = self.inputs.view.plans.get(name);
        let created = self.plans.created.iter().find(|plan| plan.name == name);
        let approved =
            created.is_some_and(|plan| plan.approved) || existing.is_some_and(|plan| plan.approved);
        let trouble =
            existing.map(|plan| plan.message.as_str()).filter(|message| !message.is_empty());
        let pending = |reason: Reason, message| Blocker {
            reason,
            condition: Condition::raised(Kind::InstallPlanPending, reason.as_str(), message),
        };
        let hold = existing.and_then(|plan| HoldReason::parse(&plan.reason)).filter(|_| approved);
        if let Some((hold, running)) = hold.zip(self.csvs.installed) {
            // Only the waiting CSV has the operator's own words, which viewers do not get.
            let waiting = self.csvs.incomplete.map(|csv| csv.view);
            let words = waiting
                .filter(|csv| csv.reason == Some(CsvReason::OperatorConditionNotUpgradeable));
            let why = words.map(|csv| csv.message.as_str()).or(trouble).unwrap_or_default();
            let message = format!("{} keeps running: {why}", running.name);
            let condition = Condition::raised(Kind::UpgradeHeld, hold.as_str(), message);
            return Blocker { reason: Reason::InstallPlanFailed, condition };
        }
        match existing {
            Some(PlanView { phase: Some(Phase::Failed), reason, message, .. }) => {
                let reason = if reason.is_empty() { "InstallPlanFailed" } else { reason };
                let message = format!("installplan {name} failed: {message}");
                let condition = Condition::raised(Kind::InstallPlanFailed, reason, message);
                Blocker { reason: Reason::InstallPlanFailed, condition }
            }
            _ if !approved => {
                let warning =
                    trouble.map(|trouble| format!(". As things stand it would not run: {trouble}"));
                let message = format!(
                    "installplan {name} waits for approval: kubectl -n {} patch \
                     installplans.operators.coreos.com {name} --type merge -p \
                     '{{\"spec\":{{\"approved\":true}}}}'{}",
                    self.inputs.namespace,
                    warning.unwrap_or_default()
                );
                pending(Reason::RequiresApproval, message)
            }
            _ => {
                let trouble = trouble.map(|trouble| format!(": {trouble}")).unwrap_or_default();
                let check = Reason::InstallCheckFailed;
                let lacks_rights = existing.is_some_and(|plan| plan.reason == check.as_str());
                let reason = if lacks_rights { check } else { Reason::Installing };
                pending(reason, format!("installplan {name} is being applied{trouble}"))
            }
        }
    }

    fn ready(&self, blocker: Option<&Blocker>) -> Condition {
        match (self.csvs.installed, blocker) {
            (Some(csv), _) => readiness(csv.name, csv.view),
            (None, Some(blocker)) => Condition::ready(blocker.reason, &blocker.condition.message),
            (None, None) => Condition::ready(Reason::ResolutionFailed, "no bundle was chosen"),
        }
    }

    fn catalog_condition(&self) -> Condition {
        let raised =
            |reason, message| Condition::raised(Kind::CatalogSourcesUnhealthy, reason, message);
        let name = &self.subscription.catalog;
        let Some(known) = self.inputs.catalog(name) else {
            let is_alone = self.inputs.catalogs.is_empty();
            let reason =
                if is_alone { "NoCatalogSourcesFound" } else { "UnhealthyCatalogSourceFound" };
            let message = format!(
                "targeted catalogsource {name} missing: a Subscription sees the catalogs of its \
                 own namespace and of the global one"
            );
            return raised(reason, message);
        };
        let Some(failure) = &known.state.failure else {
            let all = self.inputs.catalogs.iter().all(|known| known.state.failure.is_none());
            let message = match all {
                true => "all available catalogsources are healthy".to_owned(),
                false => format!("targeted catalogsource {name} is healthy"),
            };
            return Condition { holds: false, ..raised("AllCatalogSourcesHealthy", message) };
        };
        let serving = known.state.loaded_at.filter(|_| known.index.is_some());
        let serving = serving.map(|time| format!(". Its content of {time:.0} still serves"));
        let since = failure.since;
        let cause = &failure.message;
        let serving = serving.unwrap_or_default();
        let message =
            format!("targeted catalogsource {name} unhealthy since {since:.0}: {cause}{serving}");
        raised("UnhealthyCatalogSourceFound", message)
    }

    /// The next upgrade is chosen only once the old CSV is gone, so until then this one goes on.
    fn handover(&self) -> Option<Condition> {
        let (new, old) = self.csvs.installed.zip(self.csvs.predecessor)?;
        (new.view.phase == Some(CsvPhase::Succeeded)).then(|| {
            let message = format!("the replaced clusterserviceversion {} has yet to go", old.name);
            Condition::raised(Kind::InstallPlanPending, Reason::Installing.as_str(), message)
        })
    }

    fn upgrade_held(&self) -> Option<Condition> {
        if let Some(Outcome::HeldBack(held)) = self.outcome {
            return Some(Condition::raised(Kind::UpgradeHeld, held.reason(), held.to_string()));
        }
        let returned = self.inputs.holds.rollback_to(self.name);
        if let Some(csv) = self.csvs.installed.filter(|csv| Some(csv.name) == returned.as_ref()) {
            let message = format!(
                "subscription {} stays at {}, to which it was rolled back\nWhat to do: remove \
                 {ROLLBACK_TO} (for a FleetSubscription, release again) to upgrade.",
                self.name, csv.name
            );
            return Some(Condition::raised(Kind::UpgradeHeld, "VersionPinned", message));
        }
        let (new, old) = self.csvs.installed.zip(self.csvs.predecessor)?;
        if new.view.reason == Some(CsvReason::OperatorConditionNotUpgradeable) {
            let message = format!("{} keeps running: {}", old.name, new.view.message);
            return Some(Condition::raised(
                Kind::UpgradeHeld,
                HoldReason::NotUpgradeable.as_str(),
                message,
            ));
        }
        (new.view.phase == Some(CsvPhase::Failed) && !self.inputs.fails_forward()).then(|| {
            let message = format!(
                "the upgrade from {} to {} failed, and no later one is tried. Fix the cause, delete \
                 the failed clusterserviceversion to choose again, or set the OperatorGroup's \
                 upgradeStrategy to TechPreviewUnsafeFailForward",
                old.name, new.name
            );
            Condition::raised(Kind::UpgradeHeld, "UpgradeFailed", message)
        })
    }

    fn deprecations(&self, bundle: Option<&BundleName>) -> Vec<Condition> {
        let SubscriptionView { catalog, package, channel, .. } = self.subscription;
        let index = self.inputs.catalog(catalog).and_then(|known| known.index.as_ref());
        let Some(package) = index.and_then(|index| index.package(package.as_str())) else {
            return Vec::new();
        };
        let channel = channel.as_ref().and_then(|name| package.channel(name.as_str()));
        let bundle = bundle.and_then(|name| package.bundle(name.as_str()));
        let notice = |kind, schema: &str, name: &str, text: &Option<String>| {
            Some(Condition::raised(kind, "", format!("olm.{schema}/{name}: {}", text.as_ref()?)))
        };
        let notices = [
            notice(Kind::PackageDeprecated, "package", package.name.as_str(), &package.deprecation),
            channel.and_then(|channel| {
                notice(
                    Kind::ChannelDeprecated,
                    "channel",
                    channel.name.as_str(),
                    &channel.deprecation,
                )
            }),
            bundle.and_then(|bundle| {
                notice(Kind::BundleDeprecated, "bundle", bundle.name.as_str(), &bundle.deprecation)
            }),
        ];
        let mut conditions: Vec<_> = notices.into_iter().flatten().collect();
        if !conditions.is_empty() {
            let all: Vec<_> =
                conditions.iter().map(|condition| condition.message.as_str()).collect();
            conditions.push(Condition::raised(Kind::Deprecated, "", all.join("; ")));
        }
        conditions
    }

    /// The latest plan that installed its CSV, or else the one that it refers to already.
    fn last_plan(&self) -> Option<&'a String> {
        let installed = self.csvs.installed.map(|csv| csv.name);
        let is_its = |plan: &PlanView| installed.is_some_and(|csv| plan.bundles.contains_key(csv));
        let plans = self.inputs.view.plans.iter().filter(|(name, plan)| {
            !self.plans.unwanted.contains(name.as_str())
                && (is_its(plan) || self.subscription.plan.as_ref() == Some(name))
        });
        plans.max_by_key(|(_, plan)| (is_its(plan), plan.generation)).map(|(name, _)| name)
    }

    fn refer_to(&self, name: &str) -> Option<PlanRef> {
        let created = self.plans.created.iter().find(|plan| plan.name == name);
        let existing = self.inputs.view.plans.get(name).map(|plan| plan.generation);
        let generation = existing.or(created.map(|plan| plan.generation))?;
        Some(PlanRef { name: name.to_owned(), generation })
    }
}

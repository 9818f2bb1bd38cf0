//! The objects of a simulated namespace, and what the agent's controllers would do to them.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use olmfleet_catalog::Bundle;
use olmfleet_model::{
    BundleName, CatalogRef, CsvPhase, CsvReason, CsvView, Decision, Digest, GroupView,
    InstallPlanPhase as PlanPhase, NamespaceView, NewPlan, PlanView, PlannedBundle, Properties,
    Requirement, SubscriptionView, Targets,
};

use super::GLOBAL_NAMESPACE;
use super::assignment::Record;

/// A namespace with one OperatorGroup, which at first targets the namespace itself.
pub struct Namespace {
    /// Its objects.
    pub view: NamespaceView,
    /// Bundles whose operators fail, for as long as they are listed here.
    pub crashing: BTreeSet<BundleName>,
    /// While this is set, no CSV gets past `Installing`.
    pub stalled: bool,
    /// What the unfinished plans install.
    orders: BTreeMap<String, Vec<PlannedBundle>>,
    /// What the fleet has assigned, by the Subscription's name.
    pub(super) records: BTreeMap<String, Record>,
    last_uid: Digest,
}

impl Namespace {
    pub(super) fn new(cluster: &str, name: &str) -> Self {
        let mut namespace = Self {
            view: NamespaceView::default(),
            crashing: BTreeSet::new(),
            stalled: false,
            orders: BTreeMap::new(),
            records: BTreeMap::new(),
            last_uid: Digest::of(format!("{cluster}/{name}")),
        };
        namespace.target(Targets::List([name.to_owned()].into()));
        namespace
    }

    /// Sets what the OperatorGroup targets, for the operators that are installed from now on.
    pub fn target(&mut self, targets: Targets) {
        let group = GroupView { targets: Some(targets), ..GroupView::default() };
        self.view.groups.insert("operators".into(), group);
    }

    /// The Subscription named after a package. It is created if need be, on a fleet catalog.
    pub fn subscribe(&mut self, package: &str, catalog: &str) -> &mut SubscriptionView {
        let new = self.subscription(package, catalog);
        self.view.subscriptions.entry(package.into()).or_insert(new)
    }

    /// Makes it as if a plan had installed a bundle long ago, and returns its Subscription.
    pub fn preinstall(&mut self, bundle: &Bundle, catalog: &str) -> &mut SubscriptionView {
        let mut csv = self.csv(bundle.version.to_string(), bundle.properties.to_annotation());
        enter(&mut csv, CsvPhase::Succeeded);
        self.view.csvs.insert(bundle.name.clone(), csv);
        let uid = self.uid();
        let phase = Some(PlanPhase::Complete);
        let new = PlanView { uid, generation: 1, approved: true, phase, ..PlanView::default() };
        let plan = self.view.plans.entry("install-first".into()).or_insert(new);
        plan.bundles.insert(bundle.name.clone(), Digest::of(bundle.name.as_str()).to_string());
        let subscription = self.subscribe(bundle.package.as_str(), catalog);
        subscription.installed_csv = Some(bundle.name.clone());
        subscription.current_csv = Some(bundle.name.clone());
        subscription.plan = Some("install-first".into());
        subscription.plan_generation = 1;
        subscription
    }

    /// Approves a plan, if it is there.
    pub fn approve(&mut self, plan: &str) {
        self.view.plans.get_mut(plan).into_iter().for_each(|plan| plan.approved = true);
    }

    pub(super) fn subscription(&mut self, package: &str, catalog: &str) -> SubscriptionView {
        let catalog = CatalogRef { namespace: GLOBAL_NAMESPACE.into(), name: catalog.into() };
        SubscriptionView { uid: self.uid(), package: package.into(), catalog, ..<_>::default() }
    }

    fn uid(&mut self) -> String {
        self.last_uid = Digest::of(self.last_uid.as_bytes());
        self.last_uid.hex()[..36].to_owned()
    }

    fn csv(&mut self, version: String, properties: String) -> CsvView {
        let parsed = Properties::from_annotation(&properties).unwrap_or_default();
        let required = parsed.requires().iter().filter_map(|requirement| match requirement {
            Requirement::Gvk(api) => Some(api.clone()),
            _ => None,
        });
        let targets = self.view.groups.values().find_map(|group| group.targets.clone());
        let is_copied = targets == Some(Targets::All);
        let mut csv = CsvView {
            uid: self.uid(),
            copy_hash: is_copied.then(|| self.last_uid.hex()),
            provided: parsed.provides().iter().cloned().collect(),
            required: required.collect(),
            version,
            properties: properties.into(),
            targets,
            ..CsvView::default()
        };
        enter(&mut csv, CsvPhase::Installing);
        csv
    }

    /// Takes everything a step further and applies a decision. Says whether anything changed.
    pub(super) fn obey(&mut self, decision: &Decision) -> bool {
        let mut changed = self.advance();
        for plan in &decision.plans {
            changed |= self.create(plan);
        }
        for plan in &decision.withdrawn_plans {
            self.orders.remove(&plan.name);
            changed |= self.view.plans.remove(&plan.name).is_some();
        }
        for status in &decision.subscriptions {
            let Some(subscription) = self.view.subscriptions.get_mut(&status.name) else {
                continue;
            };
            changed |= set(&mut subscription.installed_csv, status.installed_csv.clone());
            changed |= set(&mut subscription.current_csv, status.current_csv.clone());
            changed |=
                set(&mut subscription.plan, status.plan.as_ref().map(|plan| plan.name.clone()));
            if let Some(plan) = &status.plan {
                changed |= set(&mut subscription.plan_generation, plan.generation);
            }
        }
        changed
    }

    fn create(&mut self, order: &NewPlan) -> bool {
        let NewPlan { ref name, generation, approved, ref bundles, .. } = *order;
        let phase =
            Some(if approved { PlanPhase::Installing } else { PlanPhase::RequiresApproval });
        self.orders.insert(name.clone(), bundles.clone());
        let bundles = bundles.iter().map(|bundle| (bundle.name.clone(), bundle.source())).collect();
        let plan =
            PlanView { uid: self.uid(), generation, approved, bundles, phase, ..<_>::default() };
        self.view.plans.insert(name.clone(), plan);
        true
    }

    /// Takes each CSV one phase further, then runs the approved plans.
    pub(super) fn advance(&mut self) -> bool {
        self.run_csvs() | self.run_plans()
    }

    fn run_plans(&mut self) -> bool {
        let plans = &mut self.view.plans;
        let complete = |name: &String, _: &mut _| {
            let plan = plans.get_mut(name).filter(|plan| plan.approved);
            plan.map(|plan| plan.phase = Some(PlanPhase::Complete)).is_some()
        };
        let due: Vec<_> = self.orders.extract_if(.., complete).flat_map(|(_, all)| all).collect();
        let changed = !due.is_empty();
        due.into_iter().for_each(|bundle| self.install(bundle));
        changed
    }

    fn install(&mut self, bundle: PlannedBundle) {
        self.view.csvs.retain(|name, _| !bundle.removes.contains(name));
        if let Some(old) = bundle.replaces.as_ref().and_then(|old| self.view.csvs.get_mut(old)) {
            enter(old, CsvPhase::Replacing);
        }
        if let Some(name) = bundle.generated_subscription {
            let mut new = self.subscription(bundle.package.as_str(), &bundle.catalog.name);
            new.channel = Some(bundle.channel);
            new.starting_csv = Some(bundle.name.clone());
            self.view.subscriptions.entry(name).or_insert(new);
        }
        let csv = self.csv(bundle.version, bundle.properties);
        self.view.csvs.insert(bundle.name, CsvView { replaces: bundle.replaces, ..csv });
    }

    fn run_csvs(&mut self) -> bool {
        let mut changed = false;
        let mut replaced = Vec::new();
        for (name, csv) in &mut self.view.csvs {
            let next = match csv.phase {
                Some(CsvPhase::Replacing) => continue,
                Some(CsvPhase::Installing) if self.stalled => continue,
                _ if self.crashing.contains(name) => CsvPhase::Failed,
                _ => CsvPhase::Succeeded,
            };
            if csv.phase.as_ref() != Some(&next) {
                replaced.extend(csv.replaces.clone().filter(|_| next == CsvPhase::Succeeded));
                enter(csv, next);
                changed = true;
            }
        }
        while let Some(name) = replaced.pop() {
            replaced.extend(self.view.csvs.remove(&name).and_then(|csv| csv.replaces));
        }
        changed
    }
}

fn enter(csv: &mut CsvView, phase: CsvPhase) {
    let (reason, message) = match phase {
        CsvPhase::Succeeded => {
            (CsvReason::InstallSucceeded, "install strategy completed with no errors")
        }
        CsvPhase::Failed => (CsvReason::ComponentUnhealthy, "its deployment is not available"),
        CsvPhase::Replacing => (CsvReason::BeingReplaced, "a newer version is being installed"),
        _ => (CsvReason::InstallWaiting, "waiting for its deployment to become ready"),
    };
    csv.pod_cause = if phase == CsvPhase::Failed { "CrashLoopBackOff" } else { "" }.into();
    csv.phase = Some(phase);
    csv.reason = Some(reason);
    csv.message = message.into();
}

fn set<T: PartialEq>(place: &mut T, new: T) -> bool {
    mem::replace(place, new) != *place
}

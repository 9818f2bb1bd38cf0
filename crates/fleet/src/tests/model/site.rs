//! One cluster: the real planner, with an agent, plans, CSVs and pods reduced to their effects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use olmfleet_model::annotations::{FLEET_REVISION, VERSION};
use olmfleet_model::{
    BundleName, ClusterView, ConditionKind, CsvPhase, CsvReason, Decision, Digest, GroupView,
    InstallPlanPhase, NamespaceView, PackageName, PlanView, PlannedBundle, Reason,
    SubscriptionStatus, SubscriptionView, Targets,
};
use olmfleet_plan::{Hold, KnownCatalog};

use super::catalog::{self, APP, Library, major};
use super::story::{Hazard, config_of};
use crate::{DeletionPolicy, Member, ReportedStatus, SubscriptionReport};

const NAMESPACE: &str = "shop";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Starting,
    Running,
    Crashing,
    Evicted,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub bundle: BundleName,
    pub config: u8,
    pub health: Health,
    /// Changes when it is replaced or restarts.
    pub run: u32,
}

/// The first pod of a bundle that a plan has installed for the fleet.
pub struct Start {
    pub bundle: BundleName,
    /// The resolver's last pass before the plan was made.
    pub planned: u64,
}

struct Order {
    bundles: Vec<PlannedBundle>,
    /// Unless it was made for a local Subscription.
    planned: Option<u64>,
}

#[derive(Default)]
pub struct Site {
    pub pods: BTreeMap<PackageName, Pod>,
    pub starts: Vec<Start>,
    /// The revision that the agent has acted on.
    pub written: String,
    /// By the latest decision.
    pub reported: ReportedStatus,
    cluster: ClusterView,
    orders: BTreeMap<String, Order>,
    config: u8,
    /// The series of assignments that took the Subscription over, and the config that it had then.
    adopted: (String, u8),
    /// The catalog content of the latest decision, unless the view has changed since.
    decided: Option<(Digest, Option<(Hold, Digest)>)>,
    counter: u32,
}

impl Site {
    pub fn new(has_operator: bool) -> Self {
        let mut site = Self::default();
        site.cluster.global_namespace = catalog::main().namespace;
        let group = GroupView { targets: Some(Targets::All), ..<_>::default() };
        site.edit().groups.insert("group".into(), group);
        if has_operator {
            site.subscription().annotations.insert(VERSION.into(), "1.0.0".into());
        }
        site
    }

    fn view(&self) -> &NamespaceView {
        &self.cluster.namespaces[NAMESPACE]
    }

    fn edit(&mut self) -> &mut NamespaceView {
        self.decided = None;
        self.cluster.namespaces.entry(NAMESPACE.into()).or_default()
    }

    fn subscription(&mut self) -> &mut SubscriptionView {
        let new =
            SubscriptionView { package: APP.into(), catalog: catalog::main(), ..<_>::default() };
        self.edit().subscriptions.entry(APP.into()).or_insert(new)
    }

    fn revision(&self) -> Option<&String> {
        self.view().subscriptions.get(APP)?.annotations.get(FLEET_REVISION)
    }

    /// Whether the agent has nothing to write for `member`.
    pub fn has_taken_up(&self, member: &Member) -> bool {
        self.written == member.revision
            && (member.leaving.is_some() || self.revision() == Some(&member.revision))
    }

    /// Whether no plan or handover is under way, and no pod is starting.
    pub fn is_at_rest(&self) -> bool {
        self.orders.is_empty()
            && self.pods.values().all(|pod| pod.health != Health::Starting)
            && self.view().csvs.iter().all(|(name, csv)| !csv.incomplete && !self.is_spent(name))
    }

    pub fn tamper(&mut self) {
        if self.revision().is_some() {
            let forged = [(FLEET_REVISION, "forged"), (VERSION, ">=1.0.0")];
            self.subscription().annotations = forged.map(|(k, v)| (k.into(), v.into())).into();
        }
    }

    /// What the agent does with an assignment.
    pub fn take_up(&mut self, member: &Member) {
        self.written.clone_from(&member.revision);
        match member.leaving {
            Some(_) if self.revision().is_none() => {}
            Some(DeletionPolicy::Keep) => {
                let pin = self.pods.get(APP).map(|pod| format!("{}.0.0", major(&pod.bundle)));
                let annotations = &mut self.subscription().annotations;
                annotations.retain(|key, _| key == VERSION);
                annotations.extend(pin.map(|pin| (VERSION.into(), pin)));
            }
            Some(DeletionPolicy::Uninstall) => {
                let groups = self.view().groups.clone();
                *self.edit() = NamespaceView { groups, ..<_>::default() };
                (self.pods, self.orders, self.config) = Default::default();
            }
            None => {
                if self.adopted.0 != member.order.series {
                    self.adopted = (member.order.series.clone(), self.config);
                }
                self.subscription().annotations = member.annotations();
                let told = &member.assignment;
                self.config = if told.adopted_config { self.adopted.1 } else { config_of(told) };
                if let Some(pod) = self.pods.get(APP).filter(|pod| pod.config != self.config) {
                    self.start(APP.into(), pod.bundle.clone());
                }
            }
        }
    }

    /// Has the planner decide if anything is new to it, and writes what it says.
    pub fn decide(
        &mut self,
        library: &Library,
        latest: Digest,
        member: Option<&Member>,
        pass: u64,
    ) {
        let member = member.filter(|member| !member.has_left());
        let held = member.map(|member| (member.hold(APP), member.assignment.catalog_digest));
        let dependencies = Some((latest, held.clone()));
        if self.decided == dependencies {
            return;
        }
        self.decided = dependencies;
        let held =
            held.map(|(hold, digest)| KnownCatalog { hold: Some(hold), ..library.known(digest) });
        let catalogs = Vec::from_iter(held.into_iter().chain([library.known(latest)]));
        let solver = |problem: &_| Arc::new(olmfleet_solve::solve(problem));
        let decision = olmfleet_plan::decide(NAMESPACE, &self.cluster, &catalogs, &solver);
        self.reported = self.report(&decision);
        self.obey(decision, self.revision().map(|_| pass));
    }

    fn obey(&mut self, decision: Decision, planned: Option<u64>) {
        let is_wanted = |name: &BundleName| {
            decision.subscriptions.iter().any(|status| status.current_csv.as_ref() == Some(name))
        };
        for plan in &decision.withdrawn_plans {
            self.orders.remove(&plan.name);
            self.edit().plans.remove(&plan.name);
        }
        for plan in decision.plans {
            self.edit().plans.insert(plan.name.clone(), PlanView::from(&plan));
            self.orders.insert(plan.name, Order { bundles: plan.bundles, planned });
        }
        let is_planned = |name: &BundleName| {
            self.orders.values().flat_map(|order| &order.bundles).any(|one| one.name == *name)
        };
        let begun = self.view().csvs.iter().filter(|(_, csv)| csv.incomplete).map(|(name, _)| name);
        let leftovers = begun.filter(|name| !is_planned(name) && !is_wanted(name));
        self.delete(&Vec::from_iter(leftovers.cloned()));

        let view = self.cluster.namespaces.get_mut(NAMESPACE).unwrap();
        for status in &decision.subscriptions {
            view.subscriptions.get_mut(&status.name).unwrap().write_status(status);
        }
    }

    fn report(&self, decision: &Decision) -> ReportedStatus {
        let report = |status: &SubscriptionStatus| {
            let csv = status.installed_csv.as_ref().and_then(|name| self.view().csvs.get(name));
            let ready = status.condition(ConditionKind::Ready).unwrap();
            let findings = status.conditions.iter().filter(|one| one.holds != (*one == ready));
            SubscriptionReport {
                package: status.package.clone(),
                revision: self.revision().cloned().unwrap_or_default(),
                installed: status.installed_csv.clone(),
                version: csv.and_then(|csv| csv.version.parse().ok()),
                current: status.current_csv.clone(),
                reason: Reason::parse(&ready.reason),
                phase_reason: csv
                    .and_then(|csv| Some(csv.reason.as_ref()?.to_string()))
                    .unwrap_or_default(),
                pod_cause: csv.map(|csv| csv.pod_cause.clone()).unwrap_or_default(),
                pod_run: csv.map(|csv| csv.pod_run.clone()).unwrap_or_default(),
                findings: findings.cloned().collect(),
            }
        };
        let statuses = || decision.subscriptions.iter();
        let needed = statuses().filter(|status| decision.needed_by.contains_key(&status.name));
        let own = statuses().find(|status| status.name == APP);
        own.map(|own| ReportedStatus::of(&report(own), &Vec::from_iter(needed.map(report))))
            .unwrap_or_default()
    }

    /// Takes each plan one step further: it writes its bundles, and then lets them start.
    pub fn run_plans(&mut self) {
        for (name, order) in std::mem::take(&mut self.orders) {
            let plan = self.edit().plans.get_mut(&name).unwrap();
            if plan.phase.is_none() {
                plan.phase = Some(InstallPlanPhase::Installing);
                for bundle in &order.bundles {
                    self.edit().write_csv(bundle);
                    self.edit().generate_subscription(bundle);
                }
                self.orders.insert(name, order);
                continue;
            }
            plan.phase = Some(InstallPlanPhase::Complete);
            for bundle in order.bundles {
                self.edit().complete_bundle(&bundle);
                let PlannedBundle { name, package, removes, .. } = bundle;
                self.pods.retain(|_, pod| !removes.contains(&pod.bundle));
                self.starts
                    .extend(order.planned.map(|planned| Start { bundle: name.clone(), planned }));
                self.start(package, name);
            }
        }
    }

    fn delete(&mut self, names: &[BundleName]) {
        for name in names {
            self.edit().csvs.remove(name);
            self.pods.retain(|_, pod| pod.bundle != *name);
        }
    }

    fn start(&mut self, package: PackageName, bundle: BundleName) {
        let csvs = &mut self.edit().csvs;
        let replaced = csvs[&bundle].replaces.clone().and_then(|name| csvs.get_mut(&name));
        replaced.into_iter().for_each(|csv| csv.phase = Some(CsvPhase::Replacing));
        let config = if package == APP { self.config } else { 0 };
        self.set(package, Pod { bundle, config, health: Health::Starting, run: 0 });
    }

    fn set(&mut self, package: PackageName, pod: Pod) {
        self.counter += 1;
        let run = self.counter;
        let csv = self.edit().csvs.get_mut(&pod.bundle).unwrap();
        let (phase, reason, cause) = match pod.health {
            Health::Starting => (CsvPhase::Installing, None, "ContainerCreating"),
            Health::Running => (CsvPhase::Succeeded, None, ""),
            Health::Crashing => {
                (CsvPhase::Failed, Some(CsvReason::InstallCheckFailed), "CrashLoopBackOff")
            }
            Health::Evicted => (CsvPhase::Failed, Some(CsvReason::ComponentUnhealthy), ""),
        };
        csv.pod_run = if phase == CsvPhase::Succeeded { format!("{run};") } else { String::new() };
        csv.phase = Some(phase);
        csv.reason = reason;
        csv.pod_cause = cause.into();
        self.pods.insert(package, Pod { run, ..pod });
    }

    /// Whether a CSV has been replaced by one that runs.
    fn is_spent(&self, name: &BundleName) -> bool {
        let replaced = |name: &&BundleName| self.view().csvs.get(*name)?.replaces.as_ref();
        let running = self.pods.values().filter(|pod| pod.health == Health::Running);
        let mut earlier =
            running.flat_map(|pod| std::iter::successors(replaced(&&pod.bundle), replaced));
        earlier.any(|earlier| earlier == name) && !self.view().csvs[name].incomplete
    }

    /// Takes each pod one step further. This cluster is at `position`.
    pub fn run_pods(&mut self, position: usize, hazards: &BTreeSet<Hazard>) {
        let spent = self.view().csvs.keys().filter(|name| self.is_spent(name));
        self.delete(&Vec::from_iter(spent.cloned()));
        let health = |pod: &Pod| {
            let crashes = [
                Hazard::Bundle(pod.bundle.clone()),
                Hazard::Config(pod.config),
                Hazard::Crash(position),
            ];
            match crashes.iter().any(|hazard| hazards.contains(hazard)) {
                true => Health::Crashing,
                false if hazards.contains(&Hazard::Eviction(position)) => Health::Evicted,
                false => Health::Running,
            }
        };
        let changing = self.pods.iter().filter(|(_, pod)| pod.health != health(pod));
        for (package, pod) in
            Vec::from_iter(changing.map(|(package, pod)| (package.clone(), pod.clone())))
        {
            self.set(package, Pod { health: health(&pod), ..pod });
        }
    }
}

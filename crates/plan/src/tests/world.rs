//! A model of a cluster: the real planner and solver, with an agent reduced to its effects.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use olmfleet_catalog::DiscardBlobs;
use olmfleet_catalog::fixture::{self, BundleFixture, bundle};
use olmfleet_model::*;

use crate::*;

pub const GLOBAL: &str = "olm";

/// `app` needs the API of `db`; `orphan` needs one that nothing provides.
fn bundles() -> Vec<BundleFixture> {
    let chain = |package: &'static str, api: &'static str| {
        let first = bundle(package, "1.0.0");
        let later = [("2.0.0", "1.0.0"), ("3.0.0", "2.0.0")];
        let later = later.map(|(version, old)| bundle(package, version).replaces(old));
        [first].into_iter().chain(later).map(move |bundle| bundle.provides(api))
    };
    (chain("app", "App").map(|bundle| bundle.requires_api("Db")))
        .chain(chain("db", "Db"))
        .chain(chain("solo", "Solo"))
        .chain([bundle("orphan", "1.0.0").requires_api("Nothing")])
        .collect()
}

pub fn catalog(name: &str, bundles: Vec<BundleFixture>) -> KnownCatalog {
    let loaded = fixture::load(bundles, &DiscardBlobs);
    KnownCatalog {
        catalog: CatalogRef { namespace: GLOBAL.into(), name: name.into() },
        priority: 0,
        state: CatalogState { index: Some(loaded.digest), ..CatalogState::default() },
        index: Some(loaded.catalog.into()),
        hold: None,
    }
}

pub static MAIN: LazyLock<KnownCatalog> = LazyLock::new(|| catalog("main", bundles()));

pub fn decide_on(namespace: &str, cluster: &ClusterView, catalogs: &[KnownCatalog]) -> Decision {
    decide(namespace, cluster, catalogs, &|problem| Arc::new(olmfleet_solve::solve(problem)))
}

pub struct World {
    pub cluster: ClusterView,
    pub catalogs: Vec<KnownCatalog>,
    /// Bundles whose plans are refused.
    pub refused: BTreeSet<BundleName>,
    /// Bundles whose operators never start.
    pub crashing: BTreeSet<BundleName>,
    /// Every plan ever created, with its namespace.
    pub ordered: Vec<(String, NewPlan)>,
    uids: u32,
}

impl World {
    pub fn new() -> Self {
        Self {
            cluster: ClusterView { global_namespace: GLOBAL.into(), ..ClusterView::default() },
            catalogs: vec![MAIN.clone()],
            refused: BTreeSet::new(),
            crashing: BTreeSet::new(),
            ordered: Vec::new(),
            uids: 0,
        }
    }

    fn uid(&mut self) -> String {
        self.uids += 1;
        self.uids.to_string()
    }

    pub fn view(&mut self, namespace: &str) -> &mut NamespaceView {
        self.cluster.namespaces.entry(namespace.into()).or_default()
    }

    pub fn group(&mut self, namespace: &str, global: bool) -> &mut GroupView {
        let group = self.view(namespace).groups.entry("group".into()).or_default();
        let own = Targets::List([namespace.to_owned()].into());
        group.targets = Some(if global { Targets::All } else { own });
        group
    }

    /// Creates the Subscription named after a package, or replaces it with a new one.
    pub fn subscribe(&mut self, namespace: &str, package: &str) -> &mut SubscriptionView {
        let uid = self.uid();
        let catalog = MAIN.catalog.clone();
        let new = SubscriptionView { uid, package: package.into(), catalog, ..<_>::default() };
        self.view(namespace).subscriptions.entry(package.into()).insert_entry(new).into_mut()
    }

    pub fn decide(&self, namespace: &str) -> Decision {
        decide_on(namespace, &self.cluster, &self.catalogs)
    }

    pub fn status(&self, namespace: &str, name: &str) -> SubscriptionStatus {
        self.decide(namespace).subscriptions.into_iter().find(|status| status.name == name).unwrap()
    }

    /// Makes the first `writes` of the writes that a decision asks for, in the agent's order.
    pub fn apply(&mut self, namespace: &str, decision: &Decision, mut writes: usize) {
        let mut may_write = || writes.checked_sub(1).map(|left| writes = left).is_some();
        for plan in decision.plans.iter().take_while(|_| may_write()) {
            let new = PlanView { uid: self.uid(), ..plan.into() };
            assert!(self.view(namespace).plans.insert(plan.name.clone(), new).is_none());
            self.ordered.push((namespace.into(), plan.clone()));
        }
        let view = self.view(namespace);
        for plan in decision.withdrawn_plans.iter().take_while(|_| may_write()) {
            assert_eq!(view.plans.remove(&plan.name).unwrap().uid, plan.uid);
        }
        for status in decision.subscriptions.iter().take_while(|_| may_write()) {
            let subscription = view.subscriptions.get_mut(&status.name).unwrap();
            assert_eq!(subscription.uid, status.uid);
            let is_there = |plan: &PlanRef| view.plans.contains_key(&plan.name);
            assert!(status.plan.as_ref().is_none_or(is_there), "a status refers to no plan");
            subscription.write_status(status);
        }
    }

    /// Takes each plan one write further.
    pub fn run_plans(&mut self, namespace: &str) {
        for (name, mut plan) in self.view(namespace).plans.clone() {
            let order =
                self.ordered.iter().rfind(|(at, order)| at == namespace && order.name == name);
            let Some((_, order)) = order.filter(|_| plan.is_open()).cloned() else { continue };
            plan.blocked_by = plan
                .bundles
                .keys()
                .filter(|bundle| self.refused.contains(*bundle))
                .cloned()
                .collect();
            plan.message = plan
                .blocked_by
                .first()
                .map(|bundle| format!("{bundle} is unsafe"))
                .unwrap_or_default();
            plan.phase = Some(match () {
                () if !plan.approved => InstallPlanPhase::RequiresApproval,
                () if !plan.blocked_by.is_empty() => InstallPlanPhase::Failed,
                () if self.view(namespace).groups.len() != 1 => InstallPlanPhase::Installing,
                () if order.bundles.iter().any(|bundle| self.write(namespace, bundle)) => {
                    InstallPlanPhase::Installing
                }
                () => InstallPlanPhase::Complete,
            });
            self.view(namespace).plans.insert(name, plan);
        }
    }

    /// Makes a bundle's next write, if it has one left.
    fn write(&mut self, namespace: &str, bundle: &PlannedBundle) -> bool {
        let uid = self.uid();
        let view = self.view(namespace);
        if !view.csvs.contains_key(&bundle.name) {
            view.write_csv(bundle).uid = uid;
            return true;
        }
        let was_incomplete = view.complete_bundle(bundle);
        if was_incomplete && let Some(generated) = view.generate_subscription(bundle) {
            generated.uid = uid;
        }
        was_incomplete
    }

    /// Takes each CSV one phase further, and deletes those whose successor has succeeded.
    pub fn run_csvs(&mut self, namespace: &str) {
        let crashing = self.crashing.clone();
        let holds = self.catalogs.iter().filter_map(|known| known.hold.clone());
        let mut returns: Vec<_> = holds.flat_map(|hold| hold.returns.into_values()).collect();
        let view = self.view(namespace);
        let group = view.groups.values().next().filter(|_| view.groups.len() == 1);
        let targets = group.and_then(|group| group.targets.clone());
        let before = view.csvs.clone();
        let successor = |name: &BundleName| {
            before.iter().find(|(_, csv)| !csv.incomplete && csv.replaces.as_ref() == Some(name))
        };
        returns.extend(
            view.subscriptions.values().filter_map(|subscription| subscription.rollback_to()),
        );
        view.csvs.retain(|name, csv| {
            csv.targets = targets.clone();
            if csv.incomplete && returns.contains(name) {
                return true;
            }
            csv.phase = Some(match csv.phase {
                _ if successor(name).is_some() => CsvPhase::Replacing,
                _ if csv.incomplete => CsvPhase::Pending,
                None | Some(CsvPhase::Pending | CsvPhase::Replacing) => CsvPhase::Installing,
                _ if crashing.contains(name) || targets.is_none() => CsvPhase::Failed,
                _ => CsvPhase::Succeeded,
            });
            let mut chain = std::iter::successors(successor(name), |(name, _)| successor(name));
            !chain.any(|(_, csv)| csv.phase == Some(CsvPhase::Succeeded))
        });
    }

    /// Runs everything until nothing changes any more.
    pub fn settle(&mut self) {
        for _ in 0..100 {
            let before = self.cluster.clone();
            for namespace in before.namespaces.keys() {
                self.apply(namespace, &self.decide(namespace), usize::MAX);
                self.run_plans(namespace);
                self.run_csvs(namespace);
            }
            if self.cluster == before {
                return;
            }
        }
        panic!("it never settles: {:#?}", self.cluster);
    }

    /// Approves every plan of a namespace.
    pub fn approve(&mut self, namespace: &str) {
        self.view(namespace).plans.values_mut().for_each(|plan| plan.approved = true);
    }
}

pub fn reason(status: &SubscriptionStatus) -> Reason {
    Reason::parse(&status.condition(ConditionKind::Ready).unwrap().reason).unwrap()
}

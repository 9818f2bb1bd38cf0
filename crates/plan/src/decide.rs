//! The steps of a decision, in order.

use std::sync::Arc;

use olmfleet_model::{
    CatalogRef, ClusterView, CopyOperation, Decision, GroupView, NamespaceView, ObjectRef,
    annotations,
};
use olmfleet_solve::{Problem, Solution};

use crate::holds::Holds;
use crate::neighbours::Neighbours;
use crate::operators::Operators;
use crate::picks::Picks;
use crate::plans::Plans;
use crate::{Dependencies, KnownCatalog, question, status};

/// Answers a problem as [`olmfleet_solve::solve`] would, perhaps from memory.
pub type Solver<'a> = &'a dyn Fn(&Problem) -> Arc<Solution>;

/// One namespace and what it can see.
pub(crate) struct Scene<'a> {
    pub namespace: &'a str,
    pub view: &'a NamespaceView,
    /// The visible catalogs, by name.
    pub catalogs: Vec<&'a KnownCatalog>,
    pub holds: Holds<'a>,
    pub operators: Operators<'a>,
    pub neighbours: Neighbours<'a>,
}

impl<'a> Scene<'a> {
    /// The namespace's OperatorGroup, if it has exactly one.
    pub fn group(&self) -> Option<&'a GroupView> {
        only_group(self.view)
    }

    pub fn catalog(&self, name: &CatalogRef) -> Option<&'a KnownCatalog> {
        self.catalogs.iter().copied().find(|known| known.catalog == *name)
    }

    /// The content that a Subscription resolves against.
    pub fn content(&self, name: &str) -> Option<&'a KnownCatalog> {
        let subscription = self.view.subscriptions.get(name)?;
        let latest = self.catalog(&subscription.catalog);
        let Some(held) = self.holds.content(name) else { return latest };
        let Some(bundle) = self.holds.rollback_to(name) else { return Some(held) };
        // A cluster may have run a bundle while its release's content had lost it.
        let has_it = |known: &KnownCatalog| {
            let package = known.index.as_ref()?.package(subscription.package.as_str());
            Some(package.is_some_and(|package| package.bundle(bundle.as_str()).is_some()))
        };
        latest
            .filter(|latest| has_it(held) == Some(false) && has_it(latest) == Some(true))
            .or(Some(held))
    }

    pub fn all_content(&self) -> impl Iterator<Item = &'a KnownCatalog> {
        self.catalogs.iter().copied().chain(self.holds.contents())
    }

    pub fn fails_forward(&self) -> bool {
        self.group().is_some_and(|group| group.fail_forward)
    }
}

fn only_group(view: &NamespaceView) -> Option<&GroupView> {
    view.groups.values().next().filter(|_| view.groups.len() == 1)
}

/// Decides what is to be true of one namespace. `catalogs` are all those of the cluster.
/// Of its other namespaces, only the CSVs are read.
pub fn decide(
    namespace: &str,
    cluster: &ClusterView,
    catalogs: &[KnownCatalog],
    solver: Solver,
) -> Decision {
    decide_with_dependencies(namespace, cluster, catalogs, solver).0
}

/// Like [`decide`], and says what the decision rests on.
pub fn decide_with_dependencies(
    namespace: &str,
    cluster: &ClusterView,
    catalogs: &[KnownCatalog],
    solver: Solver,
) -> (Decision, Dependencies) {
    let Some(view) = cluster.namespaces.get(namespace) else { return Default::default() };
    let copies = copies(view);
    // Plans are owned by Subscriptions, and go with the last of them.
    if view.subscriptions.is_empty() {
        return (Decision { copies, ..Decision::default() }, Dependencies::default());
    }

    let group = only_group(view);
    let sees_global = !group.is_some_and(|group| group.has_flag(annotations::EXCLUDE_GLOBAL));
    let is_visible = |known: &&KnownCatalog| {
        let home = &known.catalog.namespace;
        (home == namespace || (sees_global && *home == cluster.global_namespace))
            && known.hold.as_ref().is_none_or(|hold| hold.namespace == namespace)
    };
    let mut catalogs: Vec<_> = catalogs.iter().filter(is_visible).collect();
    let holds = Holds::of(view, &catalogs);
    catalogs.retain(|known| known.hold.is_none());
    catalogs.sort_by_key(|known| &known.catalog);
    let neighbours = Neighbours::of(namespace, group, cluster);
    let operators = Operators::of(view, &holds);
    let mut scene = Scene { namespace, view, catalogs, holds, operators, neighbours };

    let mut solution = question::ask(&scene, solver);
    while scene.holds.learn_from(&solution) {
        scene.operators = Operators::of(view, &scene.holds);
        solution = question::ask(&scene, solver);
    }
    let picks = Picks::of(&scene, &solution);
    let plans = Plans::arrange(&scene, &picks);
    let subscriptions = status::of_all(&scene, &solution, &picks, &plans);
    let withdrawn_plans = plans.withdrawn(view, &subscriptions);
    let needed_by = (scene.holds.needers.iter())
        .filter(|(_, needers)| !needers.is_empty())
        .map(|(&name, needers)| (name.into(), needers.iter().map(|&by| by.into()).collect()))
        .collect();
    let decision =
        Decision { subscriptions, plans: plans.created, withdrawn_plans, copies, needed_by };
    let dependencies = Dependencies::of(&scene, &decision);
    (decision, dependencies)
}

fn copies(view: &NamespaceView) -> Vec<CopyOperation> {
    let originals = view.csvs.iter().filter(|(_, csv)| !csv.deleting);
    let operations = originals.filter_map(|(name, csv)| {
        Some(CopyOperation {
            source: ObjectRef { name: name.to_string(), uid: csv.uid.clone() },
            targets: csv.targets.clone()?,
            content_hash: csv.copy_hash.clone()?,
        })
    });
    operations.collect()
}

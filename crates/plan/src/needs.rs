//! Which Subscriptions need the operator of a generated one.
//!
//! Every version that a Subscription has or is moving to counts, running or not, so the answer
//! stays the same through an upgrade, a rollback and a failure.

use std::collections::{BTreeMap, BTreeSet};

use olmfleet_catalog::Bundle;
use olmfleet_model::{
    BundleName, NamespaceView, Properties, Requirement, SubscriptionView, annotations,
};

use crate::KnownCatalog;
use crate::csv::{Csv, describe};

/// For each generated Subscription, the others that need it, directly or not, and are not generated.
pub(crate) type Dependents<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

/// An operator that has a `destination` ahead of it counts as being there.
pub(crate) fn dependents<'a>(
    view: &'a NamespaceView,
    catalogs: &[&KnownCatalog],
    destination: impl Fn(&str) -> Option<&'a Bundle>,
) -> Dependents<'a> {
    let subscriptions = || view.subscriptions.iter().map(|(name, view)| (name.as_str(), view));
    let generated = subscriptions().filter(|(name, view)| is_generated(name, view));
    let mut dependents: Dependents = generated.map(|(name, _)| (name, BTreeSet::new())).collect();
    if dependents.is_empty() {
        return dependents;
    }
    let operators: Vec<_> = subscriptions()
        .map(|(name, subscription)| {
            Operator::of(name, subscription, view, catalogs).at(destination(name))
        })
        .collect();
    let own: Vec<_> = operators.iter().filter(|own| !dependents.contains_key(own.name)).collect();
    for root in own {
        let mut unread = vec![root];
        let mut others = Vec::from_iter(&operators);
        while let Some(needing) = unread.pop() {
            for needed in others.extract_if(.., |other| needing.needs(other)) {
                dependents.entry(needed.name).and_modify(|names| names.extend([root.name]));
                unread.push(needed);
            }
        }
    }
    dependents
}

/// A view has none of OLM's annotations, so this goes by the name that plans give.
fn is_generated(name: &str, subscription: &SubscriptionView) -> bool {
    let catalog = &subscription.catalog;
    let rest = [catalog.namespace.as_str(), catalog.name.as_str()]
        .into_iter()
        .try_fold(name, |rest, part| rest.strip_suffix(part)?.strip_suffix('-'));
    (rest.is_some() || subscription.annotations.contains_key(annotations::GENERATED))
        && !subscription.annotations.contains_key(annotations::FLEET_REVISION)
}

struct Operator<'a> {
    name: &'a str,
    subscription: &'a SubscriptionView,
    versions: Vec<Properties>,
}

impl<'a> Operator<'a> {
    fn of(
        name: &'a str,
        subscription: &'a SubscriptionView,
        view: &NamespaceView,
        catalogs: &[&KnownCatalog],
    ) -> Self {
        let SubscriptionView { package, installed_csv, current_csv, starting_csv, .. } =
            subscription;
        let named = || current_csv.iter().chain(installed_csv.as_ref().or(starting_csv.as_ref()));
        let is_its = |csv: &Csv| match csv.package() {
            Some(recorded) => recorded == package,
            None => named().any(|name| name == csv.name),
        };
        let csvs = view.csvs.iter().map(|(name, view)| Csv { name, view }).filter(is_its);
        let listed = |bundle: &BundleName| {
            let contents = catalogs.iter().filter(|known| known.catalog == subscription.catalog);
            let mut packages =
                contents.filter_map(|known| known.index.as_ref()?.package(package.as_str()));
            packages.find_map(|package| Some(package.bundle(bundle.as_str())?.properties.clone()))
        };
        let absent = named().filter(|name| !view.csvs.contains_key(*name)).filter_map(listed);
        let versions = csvs.map(|csv| describe(csv, Some(package)).properties).chain(absent);
        Self { name, subscription, versions: versions.collect() }
    }

    fn at(self, destination: Option<&Bundle>) -> Self {
        let is_ahead = |bundle: &&Bundle| {
            self.versions.iter().all(|version| version.version() <= Some(&bundle.version))
        };
        match destination.filter(is_ahead) {
            Some(bundle) => Self { versions: vec![bundle.properties.clone()], ..self },
            None => self,
        }
    }

    fn needs(&self, other: &Self) -> bool {
        self.versions.iter().flat_map(Properties::requires).any(|requirement| match requirement {
            Requirement::Package { name, .. } => *name == other.subscription.package,
            _ => other.versions.iter().any(|version| requirement.matches(version)),
        })
    }
}

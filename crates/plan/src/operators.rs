//! Which CSV each Subscription stands on. Its status is only a hint: the CSVs that exist decide.

use std::collections::{BTreeMap, BTreeSet};

use olmfleet_catalog::Package;
use olmfleet_model::{BundleName, NamespaceView, PackageName, SubscriptionView};
use olmfleet_solve::Installed;

use crate::csv::{Csv, SubscriptionCsvs, describe};
use crate::holds::Holds;
use crate::{KnownCatalog, renamed};

/// The CSVs of one namespace.
pub(crate) struct Operators<'a> {
    view: &'a NamespaceView,
    /// CSVs that were rolled back or passed over, and are only waiting to go.
    abandoned: BTreeSet<&'a BundleName>,
    /// The bundles that rollbacks lead to.
    returned_to: BTreeSet<BundleName>,
    by_subscription: BTreeMap<&'a str, SubscriptionCsvs<'a>>,
}

impl<'a> Operators<'a> {
    pub fn of(view: &'a NamespaceView, holds: &Holds<'a>, catalogs: &[&'a KnownCatalog]) -> Self {
        let returned_to =
            view.subscriptions.keys().filter_map(|name| holds.rollback_to(name)).collect();
        let by_subscription = BTreeMap::new();
        let mut operators = Self { view, abandoned: BTreeSet::new(), returned_to, by_subscription };
        operators.abandoned = operators
            .all()
            .filter(|csv| operators.is_abandoned(*csv, holds))
            .map(|csv| csv.name)
            .collect();
        operators.by_subscription = (view.subscriptions.iter())
            .map(|(name, subscription)| {
                let latest = catalogs.iter().find(|known| known.catalog == subscription.catalog);
                let content = holds.content(name).or(latest.copied());
                let index = content.and_then(|known| known.index.as_ref());
                let package = index.and_then(|index| index.package(subscription.package.as_str()));
                (name.as_str(), operators.find_csvs(subscription, package))
            })
            .collect();
        operators
    }

    pub fn csvs_of(&self, subscription: &str) -> SubscriptionCsvs<'a> {
        self.by_subscription.get(subscription).copied().unwrap_or_default()
    }

    /// Whether a CSV of that name exists, with all of its bundle written. One that is to be
    /// returned to does not count while it is being replaced: its objects have been overwritten.
    pub fn has(&self, name: &BundleName) -> bool {
        let is_replaced = || self.successor(name).is_some_and(|csv| !csv.view.deleting);
        self.get(name).is_some_and(|csv| !csv.view.incomplete)
            && !(self.returned_to.contains(name) && is_replaced())
    }

    /// `newest` and the CSVs that it is replacing, newest first.
    pub fn lineage(&self, newest: Csv<'a>) -> impl Iterator<Item = Csv<'a>> {
        let older = |csv: &Csv<'a>| self.get(csv.view.replaces.as_ref()?);
        std::iter::successors(Some(newest), older).take(self.view.csvs.len())
    }

    /// The CSVs that are here to stay, for the solver.
    pub fn installed(&self) -> Vec<Installed> {
        let staying = self.whole().filter(|csv| self.successor(csv.name).is_none());
        staying.map(|csv| describe(csv, self.subscribed_package(csv.name))).collect()
    }

    /// The names of the Subscriptions that stand on a CSV.
    pub fn subscribers(&self, name: &BundleName) -> impl Iterator<Item = &'a str> {
        let stands =
            move |csvs: &SubscriptionCsvs| csvs.installed.is_some_and(|csv| csv.name == name);
        self.by_subscription.iter().filter(move |(_, csvs)| stands(csvs)).map(|(name, _)| *name)
    }

    fn subscribed_package(&self, name: &BundleName) -> Option<&'a PackageName> {
        Some(&self.view.subscriptions.get(self.subscribers(name).next()?)?.package)
    }

    /// Whether another version of its package has taken its place without replacing it.
    fn is_abandoned(&self, csv: Csv<'a>, holds: &Holds) -> bool {
        let is_passed_over = |csv: Csv| {
            !self.returned_to.contains(csv.name)
                && self.view.subscriptions.keys().any(|name| holds.passes_over(name, csv.name))
        };
        let leads_to = |from: Csv, to| self.lineage(to).any(|older| older.name == from.name);
        let mut versions = self.whole().filter(|other| {
            other.name != csv.name && csv.package().is_some() && other.package() == csv.package()
        });
        versions.any(|other| {
            let stays = !other.view.deleting && !is_passed_over(other);
            let is_left = is_passed_over(csv) || self.returned_to.contains(other.name);
            stays
                && (csv.view.deleting || is_left)
                && !(leads_to(csv, other) || leads_to(other, csv))
        })
    }

    fn get(&self, name: &BundleName) -> Option<Csv<'a>> {
        let found = self.view.csvs.get_key_value(name).filter(|_| !self.abandoned.contains(name));
        found.map(|(name, view)| Csv { name, view })
    }

    fn all(&self) -> impl Iterator<Item = Csv<'a>> {
        let csvs = self.view.csvs.iter().filter(|(name, _)| !self.abandoned.contains(name));
        csvs.map(|(name, view)| Csv { name, view })
    }

    fn whole(&self) -> impl Iterator<Item = Csv<'a>> {
        self.all().filter(|csv| !csv.view.incomplete)
    }

    fn successor(&self, name: &BundleName) -> Option<Csv<'a>> {
        self.whole().find(|csv| csv.name != name && csv.view.replaces.as_ref() == Some(name))
    }

    fn find_csvs(
        &self,
        subscription: &'a SubscriptionView,
        package: Option<&Package>,
    ) -> SubscriptionCsvs<'a> {
        let is_recorded = |csv: &Csv| csv.package() == Some(&subscription.package);
        let may_be_ours = |csv: &Csv| csv.package().is_none() || is_recorded(csv);
        let hints = [&subscription.current_csv, &subscription.installed_csv].into_iter().flatten();
        let hinted = hints.filter_map(|name| self.get(name).or_else(|| self.successor(name)));
        let ours: Vec<_> =
            hinted.filter(may_be_ours).chain(self.all().filter(is_recorded)).collect();

        let named = subscription.installed_csv.as_ref().or(subscription.current_csv.as_ref());
        let former = (named.and_then(|name| self.get(name)))
            .filter(|csv| renamed::is_left_behind(*csv, self.view));
        let continued = former
            .filter(|csv| package.is_some_and(|new| renamed::continues(new, subscription, *csv)));
        let first = ours.iter().copied().find(|csv| !csv.view.incomplete).or(continued);
        // Bounded, since CSVs may replace one another in a circle.
        let chain = std::iter::successors(first, |csv| self.successor(csv.name));
        let installed = chain.take(self.view.csvs.len()).last();
        let replaced =
            installed.and_then(|csv| csv.view.replaces.as_ref().filter(|older| *older != csv.name));
        let is_gone = |name: &&BundleName| installed.is_none() && !self.has(name);
        // One that was abandoned for another version must not be resumed: that could downgrade.
        let leads_on = |csv: &Csv| {
            installed.is_none_or(|installed| csv.view.replaces.as_ref() == Some(installed.name))
        };
        SubscriptionCsvs {
            installed,
            predecessor: replaced.and_then(|name| self.get(name)),
            incomplete: ours.into_iter().find(|csv| csv.view.incomplete && leads_on(csv)),
            lost: subscription.installed_csv.as_ref().filter(is_gone),
            former: former.filter(|_| installed.is_none()).map(|csv| csv.name),
        }
    }
}

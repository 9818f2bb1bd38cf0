//! Which bundles start no pod again, and how a person asks for one after all.

use std::collections::{BTreeMap, BTreeSet};

use olmfleet_catalog::Catalog;
use olmfleet_model::{BundleName, PackageName, Version};

use crate::{Cluster, Member, Reason, Release, Rollout, SubscriptionSpec};

fn members(clusters: &[Cluster]) -> impl Iterator<Item = &Member> + Clone {
    clusters.iter().filter_map(|cluster| cluster.member.as_ref())
}

/// The bundles with which some cluster had succeeded before the release `number`.
pub(crate) fn run_before(clusters: &[Cluster], number: u64) -> BTreeSet<&BundleName> {
    let runs = members(clusters).flat_map(|member| &member.runs);
    runs.filter(|run| run.release < number).flat_map(|run| run.bundles.values()).collect()
}

impl Rollout {
    /// What a later FleetSubscription of the same name starts from, if anything is rejected.
    pub fn legacy(&self) -> Option<Self> {
        let rejected = self.rejected.clone();
        (!rejected.is_empty()).then(|| Self { rejected, ..Self::default() })
    }

    /// Whether an edit names the very version of a rejected bundle, as the spec before did not.
    pub(crate) fn is_named_anew(
        &self,
        bundle: &BundleName,
        spec: &SubscriptionSpec,
        catalog: &Catalog,
    ) -> bool {
        let package = catalog.package(spec.package.as_str());
        let Some(bundle) = package.and_then(|package| package.bundle(bundle.as_str())) else {
            return false;
        };
        let names_it = |spec: &SubscriptionSpec| {
            let overrides = spec.overrides.iter().map(|exception| &exception.version);
            let mut versions = overrides.chain([&spec.version]).flatten();
            versions.any(|text| {
                let exact = text.trim().trim_start_matches('=').trim().parse::<Version>();
                exact.is_ok_and(|version| version == bundle.version)
            })
        };
        names_it(spec) && self.latest().is_none_or(|old| old.removes || !names_it(&old.spec))
    }

    /// Rejects what the release `new` is a fix for, and what it goes back from.
    pub(crate) fn reject_what_is_left_behind(
        &mut self,
        new: &mut Release,
        catalog: &Catalog,
        clusters: &[Cluster],
    ) {
        let failed = self.failures_fixed_by(new, catalog, clusters);
        self.rejected.extend(failed);
        new.reverts = self.reverted_by(new, catalog, clusters);
        let package = &new.spec.package;
        self.rejected.extend(new.reverts.iter().map(|bundle| (bundle.clone(), package.clone())));
        let dead_ends = (self.rejected.iter())
            .filter(|(bundle, package)| !self.has_successor(catalog, package, bundle));
        new.dead_ends = dead_ends.map(|(bundle, _)| bundle.clone()).collect();
    }

    /// The new bundles on clusters that have halted the rollout, if `new` offers others. If it
    /// does not, the fix is in the config.
    fn failures_fixed_by(
        &self,
        new: &Release,
        catalog: &Catalog,
        clusters: &[Cluster],
    ) -> BTreeMap<BundleName, PackageName> {
        let Some(old) = self.latest().filter(|_| self.waits_for(Reason::Failed)) else {
            return BTreeMap::new();
        };
        let known_good = run_before(clusters, old.number);
        let is_left_behind = |package: &PackageName, bundle: &BundleName| {
            if *package == new.spec.package {
                return !new.targets().eq(old.targets()) && new.targets().all(|new| new != bundle);
            }
            let offered =
                catalog.package(package.as_str()).and_then(|found| found.bundle(bundle.as_str()));
            offered.is_none() || self.has_successor(catalog, package, bundle)
        };
        let failed = members(clusters).filter(|member| member.progress.failure.is_some());
        failed
            .flat_map(|member| &member.installed.unready)
            .filter(|(package, bundle)| {
                !known_good.contains(bundle) && is_left_behind(package, bundle)
            })
            .map(|(package, bundle)| (bundle.clone(), package.clone()))
            .collect()
    }

    /// The targets so far that the spec now leaves out, for an earlier version that has run.
    fn reverted_by(
        &self,
        new: &Release,
        catalog: &Catalog,
        clusters: &[Cluster],
    ) -> BTreeSet<BundleName> {
        let has_run = run_before(clusters, u64::MAX);
        let package = catalog.package(new.spec.package.as_str());
        let mut pairs = BTreeSet::new();
        for (old, cluster) in (self.latest().into_iter().chain(self.baseline()))
            .flat_map(|old| clusters.iter().map(move |cluster| (old, cluster)))
        {
            let old = old.variant(&cluster.labels).map(|old| (&old.target, &old.target_version));
            pairs.extend(old.zip(new.select(&cluster.labels)));
        }
        let reverted = pairs.into_iter().filter(|((target, version), variant)| {
            let listed = package.and_then(|package| package.bundle(target.as_str()));
            let version = version.as_ref().or(listed.map(|bundle| &bundle.version));
            let wanted = new.assign(&new.variants[*variant]);
            let has_spread = members(clusters).any(|member| {
                member.assignment.target == **target || member.installed_bundle() == Some(target)
            });
            wanted.is_below(version)
                && (has_spread || self.has_completed_with(target, new.number))
                && wanted.leaves_out(version)
                && (has_run.contains(&wanted.target)
                    || self.has_completed_with(&wanted.target, new.number))
                && new.targets().all(|still| still != *target)
                && !self.rejected.contains_key(*target)
        });
        reverted.map(|((target, _), _)| target.clone()).collect()
    }

    fn has_successor(&self, catalog: &Catalog, package: &PackageName, bundle: &BundleName) -> bool {
        let Some(package) = catalog.package(package.as_str()) else { return false };
        let version = package.bundle(bundle.as_str()).map(|bundle| &bundle.version);
        let entries = package.channels().iter().flat_map(|channel| channel.entries());
        let (mut passed, mut behind) = (BTreeSet::new(), vec![(bundle, version)]);
        while let Some((name, version)) = behind.pop() {
            for entry in entries.clone().filter(|entry| entry.upgrades(name.as_str(), version)) {
                let next = &entry.bundle;
                if !self.rejected.contains_key(&next.name) {
                    return true;
                } else if passed.insert(&next.name) {
                    behind.push((&next.name, Some(&next.version)));
                }
            }
        }
        false
    }

    /// Rejects what the releases from `first` on have brought, and takes back what they rejected.
    pub(crate) fn reject_since(&mut self, first: u64, clusters: &[Cluster]) {
        let known_good = run_before(clusters, first);
        let before = self.completed_before(first);
        let undone = self.releases.iter().filter(|release| release.number >= first);
        let mut brought = BTreeMap::new();
        for (release, cluster) in undone.clone().flat_map(|r| clusters.iter().map(move |c| (r, c)))
        {
            let Some(variant) = release.variant(&cluster.labels) else { continue };
            let is_new = match before.map(|before| (before, before.variant(&cluster.labels))) {
                Some((_, Some(old))) => old.target != variant.target,
                Some((before, None)) => before.targets().all(|old| *old != variant.target),
                None => !known_good.contains(&variant.target),
            };
            // A catalog that has lost its head brings nothing new.
            let is_older = before.is_some_and(|before| {
                before
                    .variant(&cluster.labels)
                    .is_some_and(|old| variant.target_version < old.target_version)
            });
            if is_new && !is_older {
                brought.insert(variant.target.clone(), release.spec.package.clone());
            }
        }
        for member in members(clusters).filter(|member| member.told_by >= first) {
            let installed = member.installed.bundles.iter();
            let new = installed.filter(|(_, bundle)| {
                !known_good.contains(bundle)
                    && before.is_none_or(|before| before.targets().all(|old| old != *bundle))
            });
            brought.extend(new.map(|(package, bundle)| (bundle.clone(), package.clone())));
        }
        let reverts: BTreeSet<_> = undone.flat_map(|release| release.reverts.clone()).collect();
        self.rejected.retain(|bundle, _| !reverts.contains(bundle));
        self.rejected.extend(brought);
    }
}

//! Metrics that count what has happened.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use kube_cache::{Api, Key};
use olm_api::{ClusterServiceVersion, CsvPhase};
use olmfleet_model::Digest;
use parking_lot::Mutex;

use super::exposition::{Family, Page};
use crate::catalogs::Catalogs;
use crate::state::Caches;

/// Quantiles describe this many of the latest resolutions.
const WINDOW: usize = 500;

#[derive(Default)]
pub struct Counters {
    /// The content last seen of each CatalogSource, and how many there have been.
    snapshots: BTreeMap<Key, (Option<Digest>, u64)>,
    syncs: BTreeMap<Key, u64>,
    upgrades: u64,
    succeeded: Durations,
    failed: Durations,
}

/// Counts the changes that the caches show.
pub fn follow(shared: &Arc<Mutex<Counters>>, caches: &Caches, catalogs: &Arc<Catalogs>) {
    let counters = shared.clone();
    caches.subscriptions.subscribe(move |key, _, subscription| match subscription {
        Some(_) => *counters.lock().syncs.entry(key.clone()).or_default() += 1,
        None => drop(counters.lock().syncs.remove(key)),
    });
    let (counters, weak) = (shared.clone(), Arc::downgrade(catalogs));
    catalogs.subscribe(move |key| {
        let view =
            weak.upgrade().and_then(|catalogs| catalogs.views(&key.namespace).remove(&key.name));
        let snapshots = &mut counters.lock().snapshots;
        let Some(view) = view else {
            snapshots.remove(key);
            return;
        };
        let (last, count) = snapshots.entry(key.clone()).or_default();
        if view.state.index.is_some()
            && std::mem::replace(last, view.state.index) != view.state.index
        {
            *count += 1;
        }
    });
    let counters = shared.clone();
    caches.csvs.subscribe(move |_, old, new| {
        let replacing = |csv: &ClusterServiceVersion| csv.status.phase == Some(CsvPhase::Replacing);
        if old.is_some_and(|old| !replacing(old)) && new.is_some_and(replacing) {
            counters.lock().upgrades += 1;
        }
    });
}

impl Counters {
    pub fn resolved(&mut self, succeeded: bool, took: Duration) {
        if succeeded { &mut self.succeeded } else { &mut self.failed }.add(took);
    }

    pub fn write(&self, caches: &Caches, api: &Api, page: &mut Page) {
        page.counter("csv_upgrade_count", "CSVs that began to be replaced.")
            .sample(&[], self.upgrades);

        page.counter("installplan_warnings_total", "Warnings that the API server gave on writes.")
            .sample(&[], api.warnings());
        page.counter(
            "olmfleet_agent_api_requests_total",
            "Requests to the API server, watches aside.",
        )
        .sample(&[], api.requests());

        let mut snapshots =
            page.counter("catalog_source_snapshots_total", "Catalog contents read.");
        for (key, (_, count)) in &self.snapshots {
            snapshots.sample(&[("name", &key.name), ("namespace", &key.namespace)], count);
        }

        let mut syncs =
            page.counter("subscription_sync_total", "Changes of a Subscription handled.");
        for ([approval, channel, installed, name, package], count) in self.syncs_by_labels(caches) {
            let labels = [
                ("approval", &*approval),
                ("channel", &channel),
                ("installed", &installed),
                ("name", &name),
                ("package", &package),
            ];
            syncs.sample(&labels, count);
        }

        let help = "Time from a change in a namespace to the resolver's decision.";
        let mut durations = page.summary("olm_resolution_duration_seconds", help);
        self.failed.write("failed", &mut durations);
        self.succeeded.write("succeeded", &mut durations);
    }

    /// The metric has no namespace label, so Subscriptions that are alike share a series.
    fn syncs_by_labels(&self, caches: &Caches) -> BTreeMap<[String; 5], u64> {
        let mut series = BTreeMap::new();
        for (key, count) in &self.syncs {
            let Some(subscription) = caches.subscriptions.get(key) else { continue };
            let (spec, installed) = (&subscription.spec, &subscription.status.installed_csv);
            let labels = [
                spec.install_plan_approval.as_str(),
                &spec.channel,
                installed,
                &key.name,
                &spec.name,
            ];
            *series.entry(labels.map(str::to_owned)).or_default() += count;
        }
        series
    }
}

#[derive(Default)]
struct Durations {
    latest: VecDeque<Duration>,
    sum: Duration,
    count: u64,
}

impl Durations {
    fn add(&mut self, took: Duration) {
        self.latest.truncate(WINDOW - 1);
        self.latest.push_front(took);
        self.sum += took;
        self.count += 1;
    }

    fn write(&self, outcome: &str, family: &mut Family) {
        let mut sorted = Vec::from_iter(&self.latest);
        sorted.sort();
        for (quantile, percent) in [("0.9", 90), ("0.95", 95), ("0.99", 99)] {
            let rank = (sorted.len() * percent).div_ceil(100).saturating_sub(1);
            let seconds = sorted.get(rank).map_or(f64::NAN, |took| took.as_secs_f64());
            family.sample(&[("outcome", outcome), ("quantile", quantile)], seconds);
        }
        family.part("_sum", &[("outcome", outcome)], self.sum.as_secs_f64());
        family.part("_count", &[("outcome", outcome)], self.count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_forget_old_resolutions_and_totals_do_not() {
        let mut durations = Durations::default();
        (1..=1000).for_each(|seconds| durations.add(Duration::from_secs(seconds)));
        let mut page = Page::default();
        durations.write("x", &mut page.summary("d", ""));
        let text = page.finish();
        let values: Vec<_> = text.lines().skip(2).filter_map(|l| l.split(' ').nth(1)).collect();
        assert_eq!(values, ["950", "975", "995", "500500", "1000"]);
    }
}

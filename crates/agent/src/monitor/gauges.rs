//! Metrics that are read off the caches at each scrape, so that none outlives its object.

use olm_api::CsvPhase;

use super::exposition::Page;
use crate::link::Link;
use crate::state::Caches;

pub fn write(caches: &Caches, link: &Link, page: &mut Page) {
    let (csvs, sources) = (caches.csvs.entries(), caches.catalog_sources.entries());
    for (name, help, count) in [
        ("csv_count", "ClusterServiceVersions, without copies.", csvs.len()),
        ("subscription_count", "Subscriptions.", caches.subscriptions.all().len()),
        ("install_plan_count", "InstallPlans.", caches.plans.all().len()),
        ("catalog_source_count", "CatalogSources.", sources.len()),
    ] {
        page.gauge(name, help).sample(&[], count);
    }

    page.gauge("olmfleet_agent_resolver_connected", "Whether the resolver is connected.")
        .sample(&[], u8::from(link.is_connected()));

    let mut ready = page.gauge("catalogsource_ready", "Whether the CatalogSource is READY.");
    for (key, source) in &sources {
        let state = source.status.connection_state.as_ref();
        let is_ready = state.is_some_and(|state| state.last_observed_state == "READY");
        ready.sample(&[("name", &key.name), ("namespace", &key.namespace)], u8::from(is_ready));
    }

    let mut succeeded = page.gauge("csv_succeeded", "Whether the CSV's phase is Succeeded.");
    for (key, csv) in &csvs {
        let labels =
            [("name", &*key.name), ("namespace", &key.namespace), ("version", &csv.spec.version)];
        succeeded.sample(&labels, u8::from(csv.status.phase == Some(CsvPhase::Succeeded)));
    }

    let mut abnormal = page.gauge("csv_abnormal", "A CSV in any other phase than Succeeded.");
    for (key, csv) in &csvs {
        let Some(phase) = csv.status.phase.as_ref().filter(|p| **p != CsvPhase::Succeeded) else {
            continue;
        };
        let labels = [
            ("name", &*key.name),
            ("namespace", &key.namespace),
            ("phase", phase.as_str()),
            ("reason", csv.status.reason.as_ref().map_or("", |reason| reason.as_str())),
            ("version", &csv.spec.version),
        ];
        abnormal.sample(&labels, 1);
    }
}

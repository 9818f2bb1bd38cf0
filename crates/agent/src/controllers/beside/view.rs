//! A namespace's view, as true of a cluster on which OLM installs.

use std::collections::BTreeMap;

use olm_api::{ConditionStatus, Subscription};
use olmfleet_lifecycle::labels;
use olmfleet_model::annotations::GENERATED;
use olmfleet_model::{CatalogSourceView, NamespaceView};

use crate::controllers::subscriptions::limits::check_subscription;
use crate::controllers::subscriptions::observe::{self, OUR_ANNOTATIONS, shortened};
use crate::state::assignments::Record;
use crate::state::{AppliedConfigs, Caches};

/// The conditions with which OLM says why it has made no plan, the most telling first.
const FAULTS: [&str; 3] = ["BundleUnpackFailed", "ResolutionFailed", "BundleUnpacking"];

/// To the resolver, the CatalogSources of `records` are the fleet catalog that they serve.
pub fn of(
    caches: &Caches,
    mut sources: BTreeMap<String, CatalogSourceView>,
    namespace: &str,
    records: &[Record],
) -> NamespaceView {
    sources.retain(|name, _| !records.iter().any(|record| record.has_pinned(namespace, name)));
    let mut subscriptions = caches.assignments.subscriptions(namespace);
    subscriptions.retain(|subscription| {
        subscription.metadata.deletion_timestamp.is_none()
            && check_subscription(subscription).is_ok()
    });
    let mut view =
        observe::view(caches, &AppliedConfigs::default(), sources, namespace, &subscriptions);
    for subscription in &subscriptions {
        let name = labels::name(&subscription.metadata);
        let Some(shown) = view.subscriptions.get_mut(name) else { continue };
        shown.olm_fault = fault(subscription);
        if records.iter().any(|record| record.name == name) {
            continue;
        }
        // OLM follows no pin and no rollback.
        shown.annotations.clear();
        let source = &shown.catalog;
        if let Some(record) =
            records.iter().find(|own| own.has_pinned(&source.namespace, &source.name))
        {
            shown.catalog = record.catalog();
            if record.has_generated(subscription) {
                shown.annotations.insert(GENERATED.to_owned(), "true".to_owned());
            }
        }
    }
    for group in view.groups.values_mut() {
        group.annotations.retain(|key, _| !key.starts_with(OUR_ANNOTATIONS));
    }
    view.csvs.values_mut().for_each(|csv| csv.copy_hash = None);
    view
}

fn fault(subscription: &Subscription) -> String {
    let raised = |kind: &&str| {
        let mut conditions = subscription.status.conditions.iter();
        conditions.find(|found| found.type_ == *kind && found.status == ConditionStatus::True)
    };
    // Unpacking is no fault until OLM has something to say about it.
    let found = FAULTS.iter().filter_map(raised).find(|found| !found.message.is_empty());
    found.map(|found| shortened(&format!("{}: {}", found.type_, found.message))).unwrap_or_default()
}

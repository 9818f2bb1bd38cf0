//! Making the inventory of a CSV that OLM, or an agent without inventories, installed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kube_cache::{ApiError, Key};
use olm_api::CsvPhase;
use olmfleet_catalog::{BundleSource, Catalog};
use olmfleet_lifecycle::inventory::{
    Entry, Evidence, InventorySpec, Phase, candidates, listed_in_plans,
};
use olmfleet_lifecycle::labels::{annotation, operator_label};
use olmfleet_lifecycle::removal::package_of;
use olmfleet_lifecycle::steps::{self, APPLYING, Step, Target};
use olmfleet_model::{CatalogRef, Digest};
use olmfleet_sources::blocking;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::manifests::pack;
use super::{Inventories, object_path};
use crate::catalogs::ContentError;

/// An upgrade waits for this, and the old bundle's image may be long gone.
const FETCH_TIMEOUT: Duration = Duration::from_secs(20);

/// Where the installed bundles are.
#[derive(Default)]
pub struct Sources {
    /// By the index that was read. One can be large, so only this is kept of it.
    located: Mutex<HashMap<CatalogRef, (Digest, Located)>>,
    /// The CSVs whose bundle was not to be had, as while an agent starts.
    awaited: parking_lot::Mutex<HashSet<Key>>,
}

/// By CSV name. `None` if the catalog no longer has it.
type Located = HashMap<String, Option<BundleSource>>;

/// The steps that wrote an installed bundle. None if `manifests` are no valid bundle of its name.
pub fn steps_of(spec: &InventorySpec, manifests: Vec<Value>) -> Vec<Step> {
    let target = Target {
        namespace: &spec.namespace,
        bundle: &spec.csv,
        operator_label: &operator_label(&spec.package, &spec.namespace),
        replaces: "",
        properties: "",
    };
    steps::bundle_steps(target, manifests).unwrap_or_default()
}

impl Inventories {
    /// The CSVs to adopt again when a catalog changes.
    pub fn awaited(&self) -> Vec<Key> {
        self.sources.awaited.lock().iter().cloned().collect()
    }

    /// Gives an installed CSV its inventory if it has none, or a partial one. `upgrade` holds the
    /// steps of the bundle that is about to replace it, which likely shipped the same names.
    pub async fn adopt(&self, key: &Key, upgrade: &[&Step]) -> Result<(), ApiError> {
        let known = self.get(&key.namespace, &key.name);
        let is_awaited = self.sources.awaited.lock().remove(key);
        // What a plan has listed, or a successor has written over, is not read anew.
        let is_replaced =
            || self.csvs.within(&key.namespace).iter().any(|csv| csv.spec.replaces == key.name);
        let is_complete = known.as_ref().is_some_and(|known| {
            !known.spec.partial
                && (!is_awaited || known.spec.phase != Phase::Installed || is_replaced())
        });
        let Some(csv) = self.csvs.get(key).filter(|_| !is_complete) else { return Ok(()) };
        let subscriptions = self.subscriptions.within(&key.namespace);
        let subscriptions = Vec::from_iter(subscriptions.iter().map(Arc::as_ref));
        let is_applying = annotation(&csv.metadata, APPLYING).is_some();
        let Some(package) = package_of(&csv, &subscriptions).filter(|_| !is_applying) else {
            return Ok(());
        };
        let mut spec = known.as_ref().map(|known| known.spec.clone()).unwrap_or(InventorySpec {
            namespace: key.namespace.clone(),
            package,
            csv: key.name.clone(),
            ..InventorySpec::default()
        });
        let plans = self.plans.all();
        let plans = Vec::from_iter(plans.iter().map(Arc::as_ref));
        // Before the fetch, so that a catalog that arrives during it is not missed.
        self.sources.awaited.lock().insert(key.clone());
        let manifests = self.fetch(&spec).await;
        if manifests.is_some() {
            self.sources.awaited.lock().remove(key);
        }
        let packed = manifests.as_deref().and_then(|manifests| pack(manifests).ok());
        let shipped = steps_of(&spec, manifests.unwrap_or_default());
        let planned = listed_in_plans(&plans, &key.namespace, &key.name);
        if shipped.is_empty() && known.as_ref().is_some_and(|known| !known.spec.partial) {
            return Ok(());
        }
        spec.partial = shipped.is_empty() && planned.is_empty();
        let generated = steps_of(&spec, vec![serde_json::to_value(&*csv)?]);

        let successor = if spec.partial { upgrade } else { &[] };
        let candidates = candidates(&generated, &shipped, planned, successor);

        let subscribed = self.subscriptions.select(|_, found| found.spec.name == spec.package);
        let times = subscribed.iter().flat_map(|(_, found)| &found.metadata.creation_timestamp);
        let subscribed = times.map(|time| time.0).min();
        let evidence = Evidence {
            namespace: &key.namespace,
            plans: &plans,
            subscribed,
            operator_label: &operator_label(&spec.package, &key.namespace),
            is_running: csv.status.phase == Some(CsvPhase::Succeeded),
        };
        for candidate in candidates {
            let Entry { kind, name, .. } = &candidate.entry;
            if spec.partial && spec.entry(kind, &key.namespace, name).is_some() {
                continue;
            }
            let path = object_path(&key.namespace, &candidate.entry);
            let live = self.api.get::<Value>(&path).await?;
            if let Some(entry) = evidence.judge(candidate, live.as_ref()) {
                spec.insert(entry);
            }
        }
        self.write(known.as_deref(), &spec, packed.as_deref()).await
    }

    /// The manifests of an installed bundle, if its Subscription's catalog can give them now.
    pub async fn fetch(&self, spec: &InventorySpec) -> Option<Vec<Value>> {
        let (subscriptions, csv) = (self.subscriptions.within(&spec.namespace), spec.csv.as_str());
        let subscription = subscriptions.iter().find(|found| found.spec.name == spec.package)?;
        let catalog = CatalogRef {
            namespace: subscription.spec.source_namespace.clone(),
            name: subscription.spec.source.clone(),
        };
        let home = subscription.metadata.namespace.as_ref()?;
        if ![home, &self.catalogs.global_namespace].contains(&&catalog.namespace) {
            return None;
        }
        let fetch = async {
            let Some(source) = self.locate(&catalog, csv).await? else { return Ok(None) };
            self.catalogs.content_at(&catalog, &source).await.map(Some)
        };
        let content = timeout(FETCH_TIMEOUT, fetch).await.ok()?;
        let content = content.inspect_err(|error: &ContentError| {
            tracing::warn!(csv, %error, "cannot read the bundle of an installed CSV");
        });
        Some(content.ok()??.into_manifests())
    }

    async fn locate(
        &self,
        catalog: &CatalogRef,
        csv: &str,
    ) -> Result<Option<BundleSource>, ContentError> {
        let Some(index) = self.catalogs.index_of(catalog) else { return Ok(None) };
        let mut sources = self.sources.located.lock().await;
        let read = sources.get(catalog).filter(|(read, _)| *read == index);
        if let Some(source) = read.and_then(|(_, located)| located.get(csv)) {
            return Ok(source.clone());
        }
        let blob = self.catalogs.fetch_blob(index).await?;
        let mut located: Located =
            self.csvs.entries().into_iter().map(|(key, _)| (key.name, None)).collect();
        let located = blocking(move || {
            for bundle in Catalog::from_bytes(&blob)?.bundles() {
                if let Some(source) = located.get_mut(bundle.name.as_str()) {
                    *source = Some(bundle.source.clone());
                }
            }
            Ok::<_, ContentError>(located)
        })
        .await?;
        let source = located.get(csv).cloned().flatten();
        sources.retain(|catalog, _| self.catalogs.index_of(catalog).is_some());
        sources.insert(catalog.clone(), (index, located));
        Ok(source)
    }
}

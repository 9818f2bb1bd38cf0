//! Making the inventory of a CSV that OLM, or an agent without inventories, installed.

use std::{collections::HashMap, sync::Arc, time::Duration};

use olm_api::Subscription;
use olmfleet_catalog::{BundleSource, Catalog, Digest};
use olmfleet_lifecycle::{
    inventory::{Claims, Entry, Evidence, Fields, InventorySpec, listed_in_plans},
    labels::{annotation, operator_label},
    removal::package_of,
    steps::{self, APPLYING, Step, Target},
};
use olmfleet_plan::CatalogRef;
use olmfleet_sources::blocking;
use serde_json::Value;
use tokio::{sync::Mutex, time::timeout};

use super::{Inventories, object_path};
use crate::{
    catalogs::{self, ContentError},
    cluster::{ApiError, Key},
    context::Context,
};

/// An upgrade waits for this, and the old bundle's image may be long gone.
const FETCH_TIMEOUT: Duration = Duration::from_secs(20);

/// Where the installed bundles are, by the index that was read. An index can be large, so one is
/// read at a time and only this is kept of it.
#[derive(Default)]
pub struct Sources(Mutex<HashMap<CatalogRef, (Digest, Located)>>);

/// By CSV name. `None` if the catalog no longer has it.
type Located = HashMap<String, Option<BundleSource>>;

impl Inventories {
    /// Gives an installed CSV its inventory if it has none, or a partial one. `upgrade` holds the
    /// steps of the bundle that is about to replace it, which likely shipped the same names.
    pub async fn adopt(&self, ctx: &Context, key: &Key, upgrade: &[&Step]) -> Result<(), ApiError> {
        let known = self.get(&key.namespace, &key.name);
        let is_complete = known.as_ref().is_some_and(|known| !known.spec.partial);
        let Some(csv) = self.csvs.get(key).filter(|_| !is_complete) else { return Ok(()) };
        let subscriptions = self.subscriptions.within(&key.namespace);
        let subscriptions = Vec::from_iter(subscriptions.iter().map(Arc::as_ref));
        let is_applying = annotation(&csv.metadata, APPLYING).is_some();
        let Some(package) = package_of(&csv, &subscriptions).filter(|_| !is_applying) else {
            return Ok(());
        };
        let subscription = subscriptions.iter().find(|found| found.spec.name == package);
        let label = operator_label(&package, &key.namespace);
        let target = Target {
            namespace: &key.namespace,
            bundle: &key.name,
            operator_label: &label,
            replaces: "",
            properties: "",
        };
        let listing = |manifests| {
            let steps = steps::bundle_steps(target, manifests).unwrap_or_default();
            let listed = steps.into_iter().filter(|step| step.kind.is_listed());
            Vec::from_iter(listed.map(|step| Claims::default().entry(&step, None)))
        };

        let plans = self.plans.all();
        let plans = Vec::from_iter(plans.iter().map(Arc::as_ref));
        let shipped = match subscription {
            Some(subscription) => self.manifests(ctx, subscription, &key.name).await,
            None => None,
        };
        let mut entries = match shipped {
            Some(manifests) => listing(manifests),
            None => listed_in_plans(&plans, &key.namespace, &key.name),
        };
        let partial = entries.is_empty();
        let mut spec = known.as_ref().map(|known| known.spec.clone()).unwrap_or(InventorySpec {
            namespace: key.namespace.clone(),
            package: package.clone(),
            csv: key.name.clone(),
            ..InventorySpec::default()
        });
        spec.partial = partial;
        // What is generated is known from the CSV alone.
        let generated = listing(vec![serde_json::to_value(&*csv)?]);
        entries
            .retain(|entry| !generated.iter().any(|own| own.generated && own.name == entry.name));
        entries.splice(..0, generated);
        let certain = entries.len();
        if partial {
            let guesses = upgrade.iter().filter(|step| step.kind.is_listed());
            let guesses = guesses.map(|step| Claims::default().entry(step, None));
            entries.extend(guesses.map(|entry| Entry { fields: Fields::new(), ..entry }));
        }

        let subscribed = self.subscriptions.select(|_, found| found.spec.name == package);
        let times = subscribed.iter().flat_map(|(_, found)| &found.metadata.creation_timestamp);
        let evidence = Evidence {
            namespace: &key.namespace,
            plans: &plans,
            subscribed: times.map(|time| time.0).min(),
        };
        for (at, entry) in entries.into_iter().enumerate() {
            let is_listed = spec.entry(entry.kind, &key.namespace, &entry.name).is_some();
            if partial && is_listed {
                continue;
            }
            let live = self.api.get::<Value>(&object_path(&key.namespace, &entry)).await?;
            let is_its =
                |live: &Value| at < certain || live["metadata"]["labels"][&label].is_string();
            if let Some(live) = live.filter(is_its) {
                spec.insert(evidence.adopt(entry, &live));
            }
        }
        self.write(known.as_deref(), &spec).await
    }

    /// The manifests of an installed bundle, if its catalog can give them now.
    async fn manifests(
        &self,
        ctx: &Context,
        subscription: &Subscription,
        csv: &str,
    ) -> Option<Vec<Value>> {
        let catalog = CatalogRef {
            namespace: subscription.spec.source_namespace.clone(),
            name: subscription.spec.source.clone(),
        };
        let home = subscription.metadata.namespace.as_ref()?;
        if ![home, &ctx.config.global_catalog_namespace].contains(&&catalog.namespace) {
            return None;
        }
        let fetch = async {
            let Some(source) = self.locate(ctx, &catalog, csv).await? else { return Ok(None) };
            catalogs::content_at(ctx, &catalog, &source).await.map(Some)
        };
        let content = timeout(FETCH_TIMEOUT, fetch).await.ok()?;
        let content = content.inspect_err(|error: &ContentError| {
            tracing::warn!(csv, %error, "cannot read the bundle of an installed CSV");
        });
        Some(content.ok()??.into_manifests())
    }

    async fn locate(
        &self,
        ctx: &Context,
        catalog: &CatalogRef,
        csv: &str,
    ) -> Result<Option<BundleSource>, ContentError> {
        let Some(index) = catalogs::index_of(ctx, catalog) else { return Ok(None) };
        let mut sources = self.sources.0.lock().await;
        let read = sources.get(catalog).filter(|(read, _)| *read == index);
        if let Some(source) = read.and_then(|(_, located)| located.get(csv)) {
            return Ok(source.clone());
        }
        let blob = catalogs::blob(ctx, index).await?;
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
        sources.retain(|catalog, _| catalogs::index_of(ctx, catalog).is_some());
        sources.insert(catalog.clone(), (index, located));
        Ok(source)
    }
}

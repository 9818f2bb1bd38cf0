//! Retires the inventories of CSVs that have gone, and makes those that CSVs lack.

mod damage;
mod presence;
pub mod repair;

use std::sync::Arc;

use k8s_openapi::Resource;
use kube_cache::{Api, ApiError, Key, Meta, Optional, Path, Queue};
use olm_api::ClusterServiceVersion;
use olmfleet_lifecycle::inventory::{
    self, Disposal, Installations, Inventory, InventorySpec, Next, Phase, Retained,
};
use olmfleet_lifecycle::json::text;
use olmfleet_lifecycle::labels::{self, annotation};
use olmfleet_lifecycle::steps::APPLYING;

use crate::catalogs::Catalogs;
use crate::events::{Events, reference};
use crate::inventory::{Inventories, decide, object_path};
use crate::link::Link;
use crate::state::{Caches, install_crds};

pub struct Controller {
    pub caches: Arc<Caches>,
    pub api: Api,
    pub events: Events,
    pub inventories: Arc<Inventories>,
}

pub async fn run(controller: Controller, catalogs: Arc<Catalogs>, link: Arc<Link>) {
    let Controller { caches, api, inventories, .. } = &controller;
    let retirements = Queue::of_namespaces("inventories");
    let adoptions = Queue::of_objects("installations without an inventory");
    subscribe(caches, inventories, &retirements, &adoptions);
    let on_catalog_change = {
        let (inventories, adoptions) = (Arc::downgrade(inventories), adoptions.clone());
        move || {
            let awaited = inventories.upgrade().map(|inventories| inventories.awaited());
            awaited.into_iter().flatten().for_each(|csv| adoptions.add(csv));
        }
    };
    let on_local_change = on_catalog_change.clone();
    catalogs.subscribe(move |_| on_local_change());
    let follow_resolver = async {
        let mut catalogs = link.catalogs();
        while catalogs.changed().await.is_ok() {
            on_catalog_change();
        }
    };
    // No plan can run without our CRDs. The records that went with one are made anew.
    let lost_crds = Queue::new("our CRDs");
    let lost = lost_crds.clone();
    caches.crds.subscribe(move |key, old, new| {
        if new.is_none() && old.is_some_and(|crd| crd.spec.group == Inventory::GROUP) {
            lost.add(key.clone());
        }
    });

    tokio::join!(
        lost_crds.run(1, |_| install_crds(
            api,
            &caches.crds,
            vec![inventory::crd(), crate::state::assignments::crd()]
        )),
        follow_resolver,
        retirements.run(2, |namespace| reconcile(&controller, namespace)),
        adoptions.run(2, |csv| async move { inventories.adopt(&csv, &[]).await }),
    );
}

fn subscribe(
    caches: &Caches,
    inventories: &Inventories,
    retirements: &Queue<String>,
    adoptions: &Queue<Key>,
) {
    let (retire, adopt) = (retirements.clone(), adoptions.clone());
    inventories.cache.subscribe(move |_, old, new| match (old, new) {
        (_, Some(Inventory { spec, .. })) => retire.add(spec.namespace.clone()),
        (Some(Inventory { spec, .. }), None) => adopt.add(Key::new(&spec.namespace, &spec.csv)),
        (None, None) => {}
    });
    let (retire, adopt) = (retirements.clone(), adoptions.clone());
    caches.csvs.subscribe(move |key, old, new| {
        let state = |csv: &ClusterServiceVersion| annotation(&csv.metadata, APPLYING).is_some();
        if old.map(state) != new.map(state) {
            retire.add(key.namespace.clone());
            adopt.add(key.clone());
        }
    });
    let (retire, adopt) = (retirements.clone(), adoptions.clone());
    caches.subscriptions.subscribe(move |key, old, new| match new {
        None => retire.add(key.namespace.clone()),
        Some(new) if old.is_none_or(|old| old.status.installed_csv != new.status.installed_csv) => {
            adopt.add(Key::new(&key.namespace, &new.status.installed_csv));
        }
        Some(_) => {}
    });
    let retire = retirements.clone();
    caches.plans.subscribe(move |key, old, new| {
        if old.map(|plan| &plan.status.phase) != new.map(|plan| &plan.status.phase) {
            retire.add(key.namespace.clone());
        }
    });
}

async fn reconcile(controller: &Controller, namespace: String) -> Result<(), ApiError> {
    let mut outcome = Ok(());
    for csv in due(&controller.inventories.within(&namespace)) {
        outcome = outcome.and(advance(controller, &namespace, &csv).await);
    }
    outcome
}

/// The CSVs whose inventories cannot stay as they are.
fn due(here: &Installations) -> Vec<String> {
    let specs = here.inventories.iter().map(|inventory| &inventory.spec);
    specs
        .filter(|spec| spec.next(here.situation(spec)) != Next::Keep)
        .map(|spec| spec.csv.clone())
        .collect()
}

async fn advance(controller: &Controller, namespace: &str, csv: &str) -> Result<(), ApiError> {
    let inventories = &controller.inventories;
    let _alone = inventories.begin_removal().await;
    let Some(inventory) = inventories.get(namespace, csv) else { return Ok(()) };
    let spec = &inventory.spec;
    let next = spec.next(inventories.within(namespace).situation(spec));
    // The cache may lag, and leaves out a CSV that it cannot read.
    let csv = Path::of::<ClusterServiceVersion>(&Key::new(namespace, csv));
    let live = controller.api.metadata_only().get::<Meta>(&csv).await?;
    if live.is_some_and(|live| labels::label(&live.metadata, labels::COPIED_FROM).is_none()) {
        return Ok(());
    }
    match next {
        Next::Keep => return Ok(()),
        Next::Abandon => {
            let abandoned = InventorySpec { phase: Phase::Installed, ..spec.clone() };
            return inventories.write(Some(&inventory), &abandoned, None).await;
        }
        Next::Retire => {
            let retired = retire(controller, &inventory).await;
            retired.inspect_err(|error| {
                let object = reference::<Inventory>(&inventory.metadata);
                controller.events.warning(&object, "RemovalFailed", &error.to_string());
            })?;
        }
        Next::Forget => {}
    }
    controller
        .api
        .delete(&crate::inventory::path(namespace, &spec.csv), inventory.metadata.uid.as_deref())
        .await
}

async fn retire(controller: &Controller, inventory: &Inventory) -> Result<(), ApiError> {
    let (spec, all) = (&inventory.spec, controller.inventories.all());
    for decided in decide(&controller.api, &all, &[spec]).await? {
        let path = object_path(&spec.namespace, decided.entry);
        let (why, rest) = match decided.disposal {
            Disposal::Delete => {
                tracing::info!(object = %path, csv = %spec, "deleting what a bundle shipped");
                controller.api.delete(&path, Some(text(&decided.live["metadata"]["uid"]))).await?;
                continue;
            }
            Disposal::Retain(why, rest) => (why, rest),
        };
        if let Some(rest) = rest {
            match controller.api.replace(&path, &rest).await.optional() {
                // It is immutable, or cannot do without the field.
                Err(ApiError::Invalid(error)) => {
                    tracing::warn!(object = %path, error, "cannot take back what a bundle set");
                }
                other => drop(other?),
            }
        }
        if !matches!(why, Retained::Shared(_)) {
            let message = format!("{path} of {spec} stays: {why}");
            let csvs = controller.caches.csvs.within(&spec.namespace);
            let successor = csvs.iter().find(|csv| csv.spec.replaces == spec.csv);
            let object = match successor {
                Some(csv) => reference::<ClusterServiceVersion>(&csv.metadata),
                None => reference::<Inventory>(&inventory.metadata),
            };
            controller.events.normal(&object, "ObjectKept", &message);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{caches, object};

    #[test]
    fn an_uninstall_waits_until_its_csv_has_gone() {
        let caches = caches([object("ClusterServiceVersion", "team/running", json!({}))]);
        let inventory = |csv: &str| {
            let spec = InventorySpec {
                namespace: "team".into(),
                package: csv.into(),
                csv: csv.into(),
                phase: Phase::Uninstalling,
                ..InventorySpec::default()
            };
            serde_json::from_value(spec.manifest(None)).unwrap()
        };
        let here = Installations {
            inventories: vec![inventory("running"), inventory("gone")],
            csvs: caches.csvs.within("team"),
            subscriptions: Vec::new(),
            plans: Vec::new(),
        };
        assert_eq!(due(&here), ["gone"]);
    }
}

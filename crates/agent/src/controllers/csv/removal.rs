//! Cleaning up after CSVs.

use kube_cache::{ApiError, Key, Meta, Optional, Path};
use olm_api::ClusterServiceVersion;
use olmfleet_lifecycle::csv::{Chain, FINALIZER, Kind, calls_an_operator, made_for, removal};
use olmfleet_lifecycle::json::text;
use olmfleet_lifecycle::labels;
use serde_json::{Value, json};

use super::observed::Observed;
use super::{Controller, apply};
use crate::inventory;

/// Removes what a deleted CSV leaves outside its namespace, then lets it go.
pub async fn finalize(
    controller: &Controller,
    csv: &ClusterServiceVersion,
) -> Result<(), ApiError> {
    let mut finalizers = csv.metadata.finalizers.clone().unwrap_or_default();
    if !finalizers.iter().any(|finalizer| finalizer == FINALIZER) {
        return Ok(());
    }
    let cluster = Observed::new(&controller.caches, &controller.workloads);
    let neighbours = controller.caches.csvs.within(labels::namespace(&csv.metadata));
    let chain = Chain::of(csv, neighbours.iter().map(AsRef::as_ref));
    apply::all(&controller.api, &removal(csv, &chain, &cluster)).await?;
    // Another finalizer holds them; their deletion will bring us back.
    let rights = [Kind::ClusterRole, Kind::ClusterRoleBinding];
    if rights.iter().any(|&kind| !made_for(kind, csv, &cluster).is_empty()) {
        return Ok(());
    }
    inventory::spare(&controller.api, csv).await?;
    finalizers.retain(|finalizer| finalizer != FINALIZER);
    let metadata =
        json!({"finalizers": finalizers, "resourceVersion": csv.metadata.resource_version});
    let path = Path::of::<ClusterServiceVersion>(&Key::of(&csv.metadata));
    controller.api.patch(&path, &json!({"metadata": metadata})).await.optional().map(drop)
}

/// Deletes the APIServices and webhooks of CSVs that went without their finalizer. Left behind,
/// they would fail requests across the cluster.
pub async fn sweep(controller: &Controller, namespace: &str) -> Result<(), ApiError> {
    let is_gone =
        |owner: &Key| owner.namespace == namespace && controller.caches.csvs.get(owner).is_none();
    let kinds = [
        Kind::ApiService,
        Kind::MutatingWebhookConfiguration,
        Kind::ValidatingWebhookConfiguration,
    ];
    for kind in kinds {
        for (key, orphan) in controller.workloads.owned(kind, is_gone) {
            let object = orphan.unpack();
            let is_left = calls_an_operator(kind, &object) || serves_nothing(kind, &object);
            let Some(owner) = orphan.owner.as_ref().filter(|_| is_left) else { continue };
            // The cache may lag, and leaves out a CSV that it cannot read.
            let path = Path::of::<ClusterServiceVersion>(owner);
            if controller.api.metadata_only().get::<Meta>(&path).await?.is_none() {
                let path = apply::collection(kind).named(&key.name);
                tracing::info!(object = %path, csv = %owner, "deleting what a CSV left behind");
                controller.api.delete(&path, Some(text(&object["metadata"]["uid"]))).await?;
            }
        }
    }
    Ok(())
}

/// Whether it is an APIService with no Service, for an API that is not the API server's own.
fn serves_nothing(kind: Kind, object: &Value) -> bool {
    kind == Kind::ApiService
        && object["spec"]["service"].is_null()
        && object["metadata"]["labels"]["kube-aggregator.kubernetes.io/automanaged"].is_null()
}

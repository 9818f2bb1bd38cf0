//! What plans made in a namespace, and a decision no longer has a use for.

use std::sync::Arc;

use kube_cache::{Api, ApiError, Key, Path};
use olm_api::{ClusterServiceVersion, InstallPlanPhase, Subscription};
use olmfleet_lifecycle::labels::{self, annotation};
use olmfleet_lifecycle::steps::{APPLYING, GENERATED_BY};
use olmfleet_model::Decision;

use crate::state::Caches;

/// Deletes the CSVs that a plan began and none will finish, as they would contest what their fix
/// needs. They have never run.
pub async fn remove_unfinished(
    caches: &Caches,
    api: &Api,
    namespace: &str,
    decision: &Decision,
) -> Result<(), ApiError> {
    let plans = caches.plans.within(namespace);
    for csv in caches.csvs.within(namespace) {
        let (metadata, name) = (&csv.metadata, labels::name(&csv.metadata));
        let is_planned = || {
            plans.iter().any(|plan| {
                plan.status.phase != Some(InstallPlanPhase::Complete)
                    && plan.spec.cluster_service_version_names.iter().any(|listed| listed == name)
            })
        };
        let is_wanted = || {
            let mut next = decision.subscriptions.iter().flat_map(|status| &status.current_csv);
            let mut planned = decision.plans.iter().flat_map(|plan| &plan.bundles);
            next.any(|next| *next == name) || planned.any(|bundle| bundle.name == name)
        };
        let is_begun =
            annotation(metadata, APPLYING).is_some() && metadata.deletion_timestamp.is_none();
        let revision = metadata.resource_version.as_deref().and_then(|text| text.parse().ok());
        if let Some(revision) = revision.filter(|_| is_begun && !is_planned() && !is_wanted()) {
            let path = Path::of::<ClusterServiceVersion>(&Key::of(metadata));
            api.delete_revision(&path, revision).await?;
        }
    }
    Ok(())
}

/// Deletes a dependency's generated Subscription once somebody's own has taken its operator over.
pub async fn remove_superseded(
    api: &Api,
    subscriptions: &[Arc<Subscription>],
) -> Result<(), ApiError> {
    let is_generated = |found: &Subscription| annotation(&found.metadata, GENERATED_BY).is_some();
    let untouched = subscriptions.iter().filter(|found| {
        is_generated(found) && found.spec.config.is_none() && !found.status.installed_csv.is_empty()
    });
    for generated in untouched {
        let takes_over = |own: &Arc<Subscription>| {
            !is_generated(own) && own.status.installed_csv == generated.status.installed_csv
        };
        if subscriptions.iter().any(takes_over) {
            let path = Path::of::<Subscription>(&Key::of(&generated.metadata));
            api.delete(&path, generated.metadata.uid.as_deref()).await?;
        }
    }
    Ok(())
}

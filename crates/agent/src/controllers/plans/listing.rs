//! A plan's part in the inventories: it lists its objects before it writes them, and notes their
//! UIDs afterwards.

use std::collections::BTreeMap;

use futures::future::{join_all, try_join_all};
use kube_cache::{Api, ApiError, Key};
use olmfleet_lifecycle::inventory::{InventorySpec, Phase};
use olmfleet_lifecycle::json::text;
use olmfleet_lifecycle::steps::{CRD, CSV};
use olmfleet_model::PlannedBundle;

use super::blocker::{Blocker, Cause};
use super::content::Kept;
use super::work::Work;
use crate::inventory::Inventories;

/// Reads each step's object, and what the inventories say of it.
pub async fn observe(
    api: &Api,
    inventories: &Inventories,
    namespace: &str,
    bundles: &[PlannedBundle],
    work: &mut [Work],
) -> Result<(), Blocker> {
    for bundle in bundles {
        let steps = work.iter().map(|work| &work.step);
        let steps = Vec::from_iter(steps.filter(|step| bundle.name == *step.bundle));
        for replaced in bundle.replaces.iter().chain(&bundle.removes) {
            let replaced = Key::new(namespace, replaced.as_str());
            inventories.adopt(&replaced, &steps).await.map_err(unrecorded)?;
        }
    }
    let reads = work.iter_mut().map(|work| work.observe(api, inventories));
    try_join_all(reads).await.map(drop)
}

/// Lists the objects, so that no uninstall elsewhere deletes one from now on.
pub async fn claim(
    api: &Api,
    inventories: &Inventories,
    work: &mut [Work],
    contents: &[Kept],
) -> Result<(), Blocker> {
    let _paused = inventories.pause_removal().await;
    for csv in work.iter().filter(|work| work.step.kind == CSV && !work.step.is_hand_written) {
        follow_rename(inventories, csv).await.map_err(unrecorded)?;
    }
    // One may have deleted or changed an object since the check.
    let shared = work.iter_mut().filter(|work| work.live.is_some() && work.step.kind != CRD);
    try_join_all(shared.map(|work| work.observe(api, inventories))).await?;
    for work in &mut *work {
        work.entry = Some(work.claims.entry(&work.step, work.live.as_ref()));
    }
    record(inventories, work, Phase::Applying, contents).await
}

/// Moves the inventory of the CSV that `csv` replaces to the package that continues it. Left as
/// another operator's, its objects would be neither upgraded nor retired.
async fn follow_rename(inventories: &Inventories, csv: &Work) -> Result<(), ApiError> {
    let replaced = text(&csv.step.manifest["spec"]["replaces"]);
    let Some(old) = inventories.get(&csv.step.namespace, replaced) else { return Ok(()) };
    if old.spec.package == csv.package.as_str() {
        return Ok(());
    }
    let around = inventories.within(&csv.step.namespace).situation(&old.spec);
    if !around.csv || around.subscription {
        return Ok(());
    }
    let moved = InventorySpec { package: csv.package.to_string(), ..old.spec.clone() };
    inventories.write(Some(&old), &moved, None).await
}

/// Writes the inventory of each bundle, with its manifests if they are among `contents`.
pub async fn record(
    inventories: &Inventories,
    work: &[Work],
    phase: Phase,
    contents: &[Kept],
) -> Result<(), Blocker> {
    let mut bundles = BTreeMap::new();
    for Work { step, package, entry, .. } in work.iter().filter(|work| !work.step.is_hand_written) {
        let spec = bundles.entry(&step.bundle).or_insert_with(|| InventorySpec {
            namespace: step.namespace.clone(),
            package: package.to_string(),
            csv: step.bundle.clone(),
            phase,
            ..InventorySpec::default()
        });
        spec.objects.extend(entry.clone().filter(|_| step.kind.is_listed()));
    }
    let writes = bundles.into_values().map(|spec| {
        let content = contents.iter().find(|content| content.bundle == spec.csv);
        inventories.record(spec, content.map(|content| content.packed.as_slice()))
    });
    let writes = join_all(writes).await;
    writes.into_iter().collect::<Result<(), _>>().map_err(unrecorded)
}

fn unrecorded(error: ApiError) -> Blocker {
    let cause = match error {
        ApiError::AlreadyExists(_) | ApiError::Conflict(_) => Cause::Race,
        ApiError::Forbidden(_) => Cause::Forbidden,
        ApiError::Invalid(_) => Cause::Refused,
        _ => Cause::Transient,
    };
    Blocker::of_plan(cause, format!("cannot write the inventory: {error}"))
}

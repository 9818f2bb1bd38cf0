//! An upgrade whose CSV could not start is not begun, and the old version runs on untouched.

use kube_cache::Key;
use olm_api::{ClusterServiceVersion, CsvReason};
use olmfleet_lifecycle::csv::has_installed;
use olmfleet_lifecycle::group::Membership;
use olmfleet_lifecycle::steps::{CRD, CSV};
use olmfleet_model::HoldReason;

use super::blocker::{Blocker, Cause};
use super::work::Work;
use crate::controllers::csv;
use crate::state::{Caches, tenancy};

/// The upgrades of a plan that must wait. A first install, or a rollback, has nothing to protect.
pub async fn check(caches: &Caches, csvs: &csv::Controller, work: &[Work]) -> Vec<Blocker> {
    let mut holds = Vec::new();
    let upgrades = work.iter().filter(|work| work.step.kind == CSV && work.is_upgrade);
    let parse = |work: &Work| ClusterServiceVersion::from_manifest(work.step.manifest.clone()).ok();
    let planned = Vec::from_iter(upgrades.filter_map(parse));
    for Work { step, removes, is_upgrade, .. } in work.iter().filter(|work| work.step.kind == CSV) {
        let Ok(csv) = ClusterServiceVersion::from_manifest(step.manifest.clone()) else { continue };
        let running = caches.csvs.get(&Key::new(&step.namespace, &csv.spec.replaces));
        if !is_upgrade || !running.is_some_and(|running| has_installed(&running)) {
            continue;
        }
        let shipped = |crd: &str| work.iter().any(|w| w.step.kind == CRD && w.step.name == crd);
        let refusal = match tenancy::verdict(caches, &csv) {
            Membership::Refused { reason, message, .. } => Ok(Some((reason, message))),
            _ => csvs.preflight(&csv, removes, &planned, &shipped).await,
        };
        let (cause, why) = match refusal {
            Ok(Some((reason, why))) => (Cause::Held(hold_for(&reason)), why),
            Ok(None) => continue,
            Err(error) => (Cause::Transient, error.to_string()),
        };
        let message = format!("{} cannot start: {why}", step.bundle);
        holds.push(Blocker::of_bundle(cause, &step.bundle, message));
    }
    holds
}

fn hold_for(reason: &CsvReason) -> HoldReason {
    match reason {
        CsvReason::OperatorConditionNotUpgradeable => HoldReason::NotUpgradeable,
        CsvReason::RequirementsNotMet => HoldReason::RequirementsNotMet,
        CsvReason::OwnerConflict
        | CsvReason::InterOperatorGroupOwnerConflict
        | CsvReason::CannotModifyStaticOperatorGroupProvidedApis => HoldReason::OwnerConflict,
        CsvReason::InvalidInstallStrategy
        | CsvReason::InvalidWebhookDescription
        | CsvReason::InvalidInstallModes => HoldReason::InvalidClusterServiceVersion,
        _ => HoldReason::UnsupportedOperatorGroup,
    }
}

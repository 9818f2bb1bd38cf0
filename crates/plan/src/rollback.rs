//! Which bundles a Subscription may return to.
//!
//! A rollback ignores the channel, its edges, a pin and manual approval, so it must really lead
//! back, and not to a bundle that has never run here.

use olmfleet_model::{BundleName, InstallPlanPhase, PlanView, SubscriptionView};

use crate::csv::describe;
use crate::inputs::NamespaceInputs;

/// The bundle that a Subscription asks to return to, if it may not.
pub(crate) fn refused(
    inputs: &NamespaceInputs,
    name: &str,
    subscription: &SubscriptionView,
) -> Option<BundleName> {
    // Where a rollout sends a dependency is no annotation that a tenant could have written.
    let target = subscription.rollback_to().filter(|_| inputs.holds.returns_to(name).is_none())?;
    let content = inputs.content(name)?;
    // The solver explains a name that the catalog lacks.
    let package = content.index.as_ref()?.package(subscription.package.as_str())?;
    let version = &package.bundle(target.as_str())?.version;

    let csvs = inputs.operators.csvs_of(name);
    let mut lineage = csvs.installed.into_iter().flat_map(|csv| inputs.operators.lineage(csv));
    let plans = || inputs.view.plans.values().filter(|plan| plan.bundles.contains_key(&target));
    let has_run = inputs.view.csvs.contains_key(&target)
        || csvs.lost == Some(&target)
        || lineage.any(|csv| csv.view.replaces.as_ref() == Some(&target))
        || plans().any(|plan| plan.phase == Some(InstallPlanPhase::Complete));
    // Old plans are deleted. The fleet remembers for longer, and so does a rollback under way.
    let is_vouched_for = inputs.holds.is_held(name)
        || plans().any(|plan: &PlanView| plan.approved && plan.is_open());
    let is_older = csvs.installed.is_none_or(|csv| *version < describe(csv, None).version);
    (!(has_run || (is_vouched_for && is_older))).then_some(target)
}

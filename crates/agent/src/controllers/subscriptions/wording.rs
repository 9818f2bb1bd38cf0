//! Conditions as OLM words them, since scripts compare some messages whole. Where ours says more,
//! it moves to a condition of its own.

use olm_api::{ConditionStatus, InstallPlan, InstallPlanPhase, Subscription, UpdatedCondition};
use olmfleet_lifecycle::labels::{self, annotation};
use olmfleet_model::{CatalogHealth, Condition, ConditionKind as Kind, Reason, annotations};

use crate::state::{LOOKUP_FAILED, LOOKUP_PENDING};

/// The conditions to write for those that were decided. `plan` is the one that the status refers to.
pub fn as_olm(
    decided: Vec<Condition>,
    subscription: &Subscription,
    catalogs: &[CatalogHealth],
    plan: Option<&InstallPlan>,
) -> Vec<Condition> {
    let mut written = Vec::new();
    for ours in decided {
        let kind = Kind::parse(&ours.kind);
        let message = match kind {
            Some(Kind::InstallPlanPending) => of_plan(&ours, plan),
            Some(Kind::CatalogSourcesUnhealthy) => of_catalog(&ours, subscription, catalogs),
            _ => None,
        };
        match message.filter(|message| *message != ours.message).zip(kind.and_then(Kind::detail)) {
            Some((message, detail)) => {
                let detail = Condition::raised(detail, &ours.reason, &ours.message);
                written.extend([Condition { message, ..ours }, detail]);
            }
            None => written.push(ours),
        }
    }
    written.extend(plan.and_then(unpacking));
    written
}

/// `None` for a reason that OLM does not have.
fn of_plan(pending: &Condition, plan: Option<&InstallPlan>) -> Option<String> {
    use Reason::{InstallCheckFailed, Installing, RequiresApproval};
    let mut conditions = plan.into_iter().flat_map(|plan| &plan.status.conditions);
    let installed = conditions.find(|condition| condition.type_ == "Installed");
    matches!(Reason::parse(&pending.reason)?, RequiresApproval | Installing | InstallCheckFailed)
        .then(|| installed.map(|condition| condition.message.clone()).unwrap_or_default())
}

fn of_catalog(
    unhealthy: &Condition,
    Subscription { metadata, spec, .. }: &Subscription,
    catalogs: &[CatalogHealth],
) -> Option<String> {
    let namespace = match spec.source_namespace.as_str() {
        "" => labels::namespace(metadata),
        given => given,
    };
    let mut visible = catalogs.iter().map(|health| &health.catalog);
    let exists = visible.any(|found| found.namespace == namespace && found.name == spec.source);
    let state = if exists { "unhealthy" } else { "missing" };
    unhealthy.holds.then(|| match catalogs {
        [] => "dependency resolution requires at least one catalogsource".to_owned(),
        _ => format!("targeted catalogsource {namespace}/{} {state}", spec.source),
    })
}

/// How fetching the bundles of an unfinished plan of ours goes, unless it is done.
fn unpacking(plan: &InstallPlan) -> Option<Condition> {
    annotation(&plan.metadata, annotations::BUNDLES)
        .filter(|_| plan.status.phase != Some(InstallPlanPhase::Complete))?;
    let raised = |type_: &str| {
        let mut all = plan.status.bundle_lookups.iter().flat_map(|lookup| &lookup.conditions);
        all.find(|found| found.type_ == type_ && found.status == ConditionStatus::True)
    };
    if let Some(UpdatedCondition { reason, message, .. }) = raised(LOOKUP_FAILED) {
        let message = format!("Bundle unpacking failed - {reason}: {message}");
        return Some(Condition::raised(Kind::BundleUnpackFailed, "BundleUnpackFailed", message));
    }
    raised(LOOKUP_PENDING)
        .map(|_| Condition::raised(Kind::BundleUnpacking, "UnpackingInProgress", ""))
}

#[cfg(test)]
mod tests {
    use olmfleet_model::CatalogRef;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::object;

    /// Each written condition, as `type: message`.
    fn written(decided: &[Condition], catalogs: &[&str], status: Value) -> Vec<String> {
        let subscription = object("Subscription", "team/a", json!({"spec": {"source": "main"}}));
        let plan =
            json!({"metadata": {"annotations": {annotations::BUNDLES: "[]"}}, "status": status});
        let health = |name: &&str| CatalogHealth {
            catalog: CatalogRef { namespace: "team".into(), name: (*name).into() },
            healthy: false,
        };
        let conditions = as_olm(
            decided.to_vec(),
            &serde_json::from_value(subscription).unwrap(),
            &Vec::from_iter(catalogs.iter().map(health)),
            Some(&serde_json::from_value(object("InstallPlan", "team/plan", plan)).unwrap()),
        );
        conditions.iter().map(|found| format!("{}: {}", found.kind, found.message)).collect()
    }

    #[test]
    fn a_catalog_has_olms_message_and_ours_beside_it() {
        let decided = [Condition::raised(Kind::CatalogSourcesUnhealthy, "Any", "ours")];
        for (catalogs, message) in [
            (&["main"][..], "targeted catalogsource team/main unhealthy"),
            (&["other"], "targeted catalogsource team/main missing"),
            (&[], "dependency resolution requires at least one catalogsource"),
        ] {
            let olms = format!("CatalogSourcesUnhealthy: {message}");
            assert_eq!(
                written(&decided, catalogs, json!({})),
                [&olms, "CatalogSourceDetail: ours"]
            );
        }
    }

    #[test]
    fn a_pending_plan_has_its_own_message_unless_the_reason_is_ours() {
        let pending = |reason| [Condition::raised(Kind::InstallPlanPending, reason, "ours")];
        let refused =
            json!({"conditions": [{"type": "Installed", "status": "False", "message": "no"}]});
        assert_eq!(
            written(&pending("InstallCheckFailed"), &[], refused),
            ["InstallPlanPending: no", "InstallPlanDetail: ours"]
        );
        assert_eq!(
            written(&pending("CatalogLoading"), &[], json!({})),
            ["InstallPlanPending: ours"]
        );
    }

    #[test]
    fn a_failed_fetch_takes_the_place_of_a_running_one() {
        let lookup = |type_| json!({"conditions": [{"type": type_, "status": "True", "reason": "Why", "message": "no"}]});
        let status = |phase, types: &[&'static str]| json!({"phase": phase, "bundleLookups": Vec::from_iter(types.iter().copied().map(lookup))});
        let both = [LOOKUP_PENDING, LOOKUP_FAILED];
        assert_eq!(written(&[], &[], status("Installing", &both[..1])), ["BundleUnpacking: "]);
        assert_eq!(
            written(&[], &[], status("Installing", &both)),
            ["BundleUnpackFailed: Bundle unpacking failed - Why: no"]
        );
        assert!(written(&[], &[], status("Complete", &both)).is_empty());
    }
}

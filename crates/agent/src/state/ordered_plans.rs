//! Which plans may run.
//!
//! A plan's bundles are an annotation, which anyone who may approve the plan can edit, and CRDs
//! are written with the agent's own rights. So a plan runs only if this process made it, or if its
//! status, which takes a right of its own to write, pins that annotation.

use std::collections::HashMap;

use k8s_openapi::Resource;
use kube_cache::Key;
use olm_api::{InstallPlan, Subscription};
use olmfleet_lifecycle::labels::{self, annotation};
use olmfleet_model::annotations::BUNDLES;
use olmfleet_model::{Digest, PlannedBundle};
use parking_lot::Mutex;

/// The type of the condition, on each bundle lookup, whose message is the annotation's digest.
pub const PINNED: &str = "BundlePinned";
/// The type of the condition on a bundle lookup while its image is being pulled.
pub const LOOKUP_PENDING: &str = "BundleLookupPending";
/// The type of the condition on a bundle lookup while its content cannot be fetched.
pub const LOOKUP_FAILED: &str = "BundleLookupFailed";

/// Who a plan looks to be from. Editing it to look otherwise never changes what it would install.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Author {
    Resolver,
    /// It runs once the resolver, which must want the same bundles, has given it these.
    Olm,
    /// It runs the steps in its status.
    Person,
}

impl Author {
    pub fn of(plan: &InstallPlan) -> Self {
        let InstallPlan { metadata, spec, status } = plan;
        let mut conditions = status.bundle_lookups.iter().flat_map(|lookup| &lookup.conditions);
        let mut owners = metadata.owner_references.iter().flatten();
        if annotation(metadata, BUNDLES).is_some() || conditions.any(|found| found.type_ == PINNED)
        {
            Self::Resolver
        } else if owners.any(|owner| owner.kind == Subscription::KIND)
            && (spec.generation > 0 || labels::name(metadata).starts_with("install-"))
        {
            Self::Olm
        } else {
            Self::Person
        }
    }
}

/// The plans that this process has created, until their status pins them.
#[derive(Default)]
pub struct OrderedPlans(Mutex<HashMap<Key, Digest>>);

#[derive(Debug, PartialEq)]
pub enum Admission {
    /// OLM or a person made it.
    Foreign,
    /// It is to be deleted, for this reason. The resolver then plans again.
    Untrusted(&'static str),
    Admitted {
        bundles: Vec<PlannedBundle>,
        pin: Digest,
    },
}

impl OrderedPlans {
    /// Vouches for a plan that is about to be created.
    pub fn insert(&self, plan: &InstallPlan) {
        let bundles = annotation(&plan.metadata, BUNDLES).unwrap_or_default();
        self.0.lock().insert(Key::of(&plan.metadata), Digest::of(bundles.as_bytes()));
    }

    pub fn pinned(&self, key: &Key) {
        self.0.lock().remove(key);
    }

    pub fn admit(&self, plan: &InstallPlan) -> Admission {
        let mut conditions =
            plan.status.bundle_lookups.iter().flat_map(|lookup| &lookup.conditions);
        let pinned = conditions.find(|condition| condition.type_ == PINNED);
        let annotated = annotation(&plan.metadata, BUNDLES);
        let pin = Digest::of(annotated.unwrap_or_default().as_bytes());
        match (pinned, annotated) {
            (None, None) => return Admission::Foreign,
            (Some(pinned), _) if pinned.message != pin.to_string() => {
                return Admission::Untrusted("its bundles were edited after it was made");
            }
            (None, _) if self.0.lock().get(&Key::of(&plan.metadata)) != Some(&pin) => {
                return Admission::Untrusted("nothing shows that the resolver chose its bundles");
            }
            _ => {}
        }
        match serde_json::from_str(annotated.unwrap_or_default()) {
            Ok(bundles) => Admission::Admitted { bundles, pin },
            Err(_) => Admission::Untrusted("this version cannot read its bundles"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::object;

    #[test]
    fn a_plan_runs_only_with_the_bundles_that_this_process_ordered() {
        let plan = |annotations| {
            let plan = object(
                "InstallPlan",
                "team/plan",
                json!({"metadata": {"annotations": annotations}}),
            );
            serde_json::from_value::<InstallPlan>(plan).unwrap()
        };
        let ordered = OrderedPlans::default();
        let ours = plan(json!({BUNDLES: "[]"}));
        assert_eq!(ordered.admit(&plan(json!({}))), Admission::Foreign);
        assert!(matches!(ordered.admit(&ours), Admission::Untrusted(_)));
        ordered.insert(&ours);
        assert!(matches!(ordered.admit(&ours), Admission::Admitted { .. }));
        assert!(matches!(ordered.admit(&plan(json!({BUNDLES: "[{}]"}))), Admission::Untrusted(_)));
    }
}

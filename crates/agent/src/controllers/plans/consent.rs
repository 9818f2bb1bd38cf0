//! Who has agreed to lose fields to a bundle.
//!
//! A namespace's editors can write its Subscriptions, but not its OperatorGroup. They could also
//! forge the fleet's annotation, so the fleet's word is taken from the resolver itself.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use olmfleet_lifecycle::crd_safety::{Consent, Keeper};
use olmfleet_lifecycle::labels::annotation;
use olmfleet_model::Targets;
use olmfleet_model::annotations::ALLOW_FIELD_LOSS;
use olmfleet_protocol::v1::Directives;

use crate::link::Link;
use crate::state::Caches;

/// The bundle that an object's annotation consents to.
pub fn given_on(metadata: &ObjectMeta) -> Option<&str> {
    annotation(metadata, ALLOW_FIELD_LOSS).map(str::trim)
}

/// The namespace and the bundle of each consent of the fleet.
pub fn given_by_fleet(directives: &Directives) -> Vec<(String, String)> {
    let assignments = directives.assignments.iter();
    let consents = assignments.filter_map(|assignment| {
        Some((assignment.namespace.clone(), assignment.annotations.get(ALLOW_FIELD_LOSS)?.clone()))
    });
    consents.collect()
}

/// What the operators of `namespace` serve, and how much of it may lose fields to `bundle`.
pub fn keeper(caches: &Caches, link: &Link, namespace: &str, bundle: &str) -> Keeper {
    let (groups, subscriptions) =
        (caches.groups.within(namespace), caches.assignments.subscriptions(namespace));
    let agrees = |metadata: &ObjectMeta| given_on(metadata) == Some(bundle);
    let fleet = given_by_fleet(&link.directives().borrow());
    let consent = if groups.iter().any(|group| agrees(&group.metadata))
        || fleet.contains(&(namespace.to_owned(), bundle.to_owned()))
    {
        Consent::Served
    } else if subscriptions.iter().any(|subscription| agrees(&subscription.metadata)) {
        Consent::OwnNamespace
    } else {
        Consent::None
    };
    let targets = groups.first().and_then(|group| Targets::of_group(group));
    Keeper { namespace: namespace.to_owned(), targets, consent }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{caches, object};

    #[test]
    fn a_subscription_consents_for_its_namespace_and_a_group_for_all_that_it_serves() {
        let agreeing = |kind, key| {
            object(kind, key, json!({"metadata": {"annotations": {ALLOW_FIELD_LOSS: "a.v2"}}}))
        };
        let caches = caches([
            agreeing("Subscription", "tenant/a"),
            agreeing("OperatorGroup", "admin/group"),
        ]);
        let consent =
            |namespace, bundle| keeper(&caches, &Link::default(), namespace, bundle).consent;
        assert!(matches!(consent("tenant", "a.v2"), Consent::OwnNamespace));
        assert!(matches!(consent("admin", "a.v2"), Consent::Served));
        assert!(matches!(consent("admin", "a.v3"), Consent::None));
        assert!(matches!(consent("other", "a.v2"), Consent::None));
    }
}

//! What plans made in a namespace, and a decision no longer has a use for.

use std::sync::Arc;

use kube_cache::{Api, ApiError, Key, Path};
use olm_api::{ClusterServiceVersion, InstallPlanPhase, Subscription};
use olmfleet_lifecycle::labels::{self, annotation};
use olmfleet_lifecycle::steps::{APPLYING, GENERATED_BY};
use olmfleet_model::Decision;

use crate::state::Caches;

pub async fn remove(
    caches: &Caches,
    api: &Api,
    namespace: &str,
    subscriptions: &[Arc<Subscription>],
    decision: &Decision,
) -> Result<(), ApiError> {
    for (csv, revision) in unfinished(caches, namespace, decision) {
        api.delete_revision(&Path::of::<ClusterServiceVersion>(&csv), revision).await?;
    }
    for Subscription { metadata, .. } in superseded(subscriptions) {
        api.delete(&Path::of::<Subscription>(&Key::of(metadata)), metadata.uid.as_deref()).await?;
    }
    Ok(())
}

/// The CSVs that a plan began and none will finish, with their revisions. They have never run, and
/// would contest what their fix needs.
fn unfinished(caches: &Caches, namespace: &str, decision: &Decision) -> Vec<(Key, u64)> {
    let mut found = Vec::new();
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
            found.push((Key::of(metadata), revision));
        }
    }
    found
}

/// The generated Subscriptions of dependencies whose operator somebody's own has taken over.
fn superseded(subscriptions: &[Arc<Subscription>]) -> Vec<&Subscription> {
    let is_generated = |found: &Subscription| annotation(&found.metadata, GENERATED_BY).is_some();
    let untouched = subscriptions.iter().filter(|found| {
        is_generated(found) && found.spec.config.is_none() && !found.status.installed_csv.is_empty()
    });
    let is_taken_over = |generated: &&Subscription| {
        let installed = &generated.status.installed_csv;
        subscriptions.iter().any(|own| !is_generated(own) && own.status.installed_csv == *installed)
    };
    untouched.map(Arc::as_ref).filter(is_taken_over).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{caches, object};

    #[test]
    fn only_a_begun_csv_that_no_plan_will_finish_is_left_over() {
        let begun = json!({"metadata": {"annotations": {APPLYING: "true"}}});
        let caches = caches([
            object("ClusterServiceVersion", "team/abandoned", begun.clone()),
            object("ClusterServiceVersion", "team/planned", begun),
            object("ClusterServiceVersion", "team/whole", json!({})),
            object(
                "InstallPlan",
                "team/plan",
                json!({"spec": {"clusterServiceVersionNames": ["planned"]}}),
            ),
        ]);
        assert_eq!(
            unfinished(&caches, "team", &Decision::default()),
            [(Key::new("team", "abandoned"), 7)]
        );
        let wanted =
            serde_json::from_value(json!({"subscriptions": [{"currentCsv": "abandoned"}]}))
                .unwrap();
        assert_eq!(unfinished(&caches, "team", &wanted), []);
    }

    #[test]
    fn a_generated_subscription_goes_only_once_another_has_its_operator() {
        let subscription = |key, annotations, csv| {
            let fields =
                json!({"metadata": {"annotations": annotations}, "status": {"installedCSV": csv}});
            object("Subscription", key, fields)
        };
        let caches = caches([
            subscription("team/needed", json!({GENERATED_BY: "plan"}), "a.v1"),
            subscription("team/taken-over", json!({GENERATED_BY: "plan"}), "b.v1"),
            subscription("team/own", json!({}), "b.v1"),
        ]);
        let all = caches.subscriptions.within("team");
        let names = superseded(&all).into_iter().map(|found| labels::name(&found.metadata));
        assert_eq!(Vec::from_iter(names), ["taken-over"]);
    }
}

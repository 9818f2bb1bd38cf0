//! Whether OLM's plan installs exactly what the resolver has decided.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube_cache::Key;
use olm_api::{CsvPhase, InstallPlan, InstallPlanPhase, Subscription, UpgradeStrategy};
use olmfleet_lifecycle::labels;
use olmfleet_model::{PlannedBundle, Version};

use crate::state::Caches;
use crate::state::assignments::Record;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Wait,
    /// The plan is right, if it also passes the CRD checks.
    Approve(Arc<InstallPlan>),
    /// OLM resolves nothing while a Subscription waits for a plan, even one that is out of date or
    /// gone. If its next plan is no better, this is the refusal.
    Replan(String),
    Refuse(String),
}

/// A namespace in which the fleet is to get the bundles `wanted`.
pub struct Case<'a> {
    pub caches: &'a Caches,
    pub namespace: &'a str,
    pub records: &'a [Record],
    pub wanted: &'a [PlannedBundle],
}

impl Case<'_> {
    pub fn verdict(&self) -> Verdict {
        if let Some(why) = self.wanted.iter().find_map(|bundle| self.beyond_olm(bundle)) {
            return Verdict::Refuse(why);
        }
        let waiting = self.waiting();
        if self.wanted.is_empty() || waiting.is_empty() {
            return Verdict::Wait;
        }
        let plans = waiting.iter().filter_map(|subscription| self.plan_of(subscription));
        let unfinished = plans.filter(|plan| plan.status.phase != Some(InstallPlanPhase::Complete));
        let Some(plan) = unfinished.max_by_key(|plan| plan.spec.generation) else {
            return Verdict::Replan("OLM's plan, or what it installed, keeps being deleted".into());
        };
        let (name, planned) =
            (labels::name(&plan.metadata), &plan.spec.cluster_service_version_names);
        let is_waiting = !plan.spec.approved
            && plan.status.phase == Some(InstallPlanPhase::RequiresApproval)
            && !plan.status.plan.is_empty();
        if !is_waiting && plan.status.phase != Some(InstallPlanPhase::Failed) {
            return Verdict::Wait;
        }
        if self.is_exact(&plan) {
            return if is_waiting { Verdict::Approve(plan) } else { Verdict::Wait };
        }
        if let Some(local) = self.local_in(&plan) {
            return Verdict::Refuse(format!(
                "OLM puts a whole namespace into one plan, and its installplan {name} also has {} \
                 of the local Subscription {}: approve that plan by hand, or use another namespace",
                local.status.current_csv,
                labels::name(&local.metadata)
            ));
        }
        // OLM plans an operator's next upgrade while that starts, and the resolver only afterwards.
        let is_starting = |phase: Option<&CsvPhase>| {
            matches!(
                phase,
                None | Some(CsvPhase::Pending | CsvPhase::InstallReady | CsvPhase::Installing)
            )
        };
        let is_other = |csv: &str| {
            self.wanted.iter().all(|bundle| {
                bundle.removes.iter().chain(&bundle.replaces).all(|old| old.as_str() != csv)
            })
        };
        let csvs = self.caches.csvs.within(self.namespace);
        if csvs.iter().any(|csv| {
            is_starting(csv.status.phase.as_ref()) && is_other(labels::name(&csv.metadata))
        }) {
            return Verdict::Wait;
        }
        let wanted =
            Vec::from_iter(self.wanted.iter().map(|bundle| bundle.name.as_str())).join(", ");
        let planned = planned.join(", ");
        let origin = if planned == wanted { " from another catalog" } else { "" };
        Verdict::Replan(format!(
            "OLM's installplan {name} would install {planned}{origin}, and the release needs \
             {wanted}. OLM follows no pin and no rejection, and upgrades a namespace as a whole"
        ))
    }

    /// Why OLM would never plan a bundle.
    fn beyond_olm(&self, bundle: &PlannedBundle) -> Option<String> {
        let removed = bundle.removes.first()?;
        let version = |text: &str| Version::parse_tolerant(text).ok();
        let csv = self.caches.csvs.get(&Key::new(self.namespace, removed.as_str()))?;
        let groups = self.caches.groups.within(self.namespace);
        let fails_forward =
            groups.iter().any(|group| group.spec.upgrade_strategy == UpgradeStrategy::FailForward);
        if version(&csv.spec.version) > version(&bundle.version) {
            Some(format!(
                "OLM cannot go back from {removed} to {}: release a fix instead",
                bundle.name
            ))
        } else {
            (bundle.replaces.is_some() && !fails_forward).then(|| {
                format!(
                    "OLM does not go on from the failed upgrade to {removed}: set the \
                     OperatorGroup's upgradeStrategy to TechPreviewUnsafeFailForward"
                )
            })
        }
    }

    fn is_fleets(&self, subscription: &Subscription) -> bool {
        let name = labels::name(&subscription.metadata);
        self.records.iter().any(|record| record.name == name || record.has_generated(subscription))
            || self.wanted.iter().any(|bundle| bundle.package == subscription.spec.name.as_str())
    }

    /// The fleet's Subscriptions for which OLM has chosen a CSV that is not there.
    pub fn waiting(&self) -> Vec<Arc<Subscription>> {
        let mut all = self.caches.subscriptions.within(self.namespace);
        all.retain(|subscription| {
            let next = Key::new(self.namespace, &subscription.status.current_csv);
            self.is_fleets(subscription)
                && !next.name.is_empty()
                && self.caches.csvs.get(&next).is_none()
        });
        all
    }

    pub fn plan_key(&self, subscription: &Subscription) -> Option<Key> {
        Some(Key::new(
            self.namespace,
            subscription.status.install_plan_ref.as_ref()?.name.as_ref()?,
        ))
    }

    pub fn plan_of(&self, subscription: &Subscription) -> Option<Arc<InstallPlan>> {
        self.caches.plans.get(&self.plan_key(subscription)?)
    }

    /// A Subscription that is not the fleet's, and for which a plan has a bundle.
    pub fn local_in(&self, plan: &InstallPlan) -> Option<Arc<Subscription>> {
        self.caches.subscriptions.within(self.namespace).into_iter().find(|other| {
            !self.is_fleets(other)
                && plan.spec.cluster_service_version_names.contains(&other.status.current_csv)
        })
    }

    /// OLM runs the steps, whatever the spec names.
    fn is_exact(&self, plan: &InstallPlan) -> bool {
        let wanted: BTreeSet<_> = self.wanted.iter().map(|bundle| bundle.name.as_str()).collect();
        let steps = || plan.status.plan.iter();
        let csvs = steps().filter(|step| step.resource.kind == "ClusterServiceVersion");
        let is_wanted = |step: &olm_api::Step| {
            let source = (&*step.resource.source_namespace, &*step.resource.source_name);
            let mut bundles =
                self.wanted.iter().filter(|bundle| bundle.name == step.resolving.as_str());
            bundles.any(|bundle| self.is_from(bundle, source))
        };
        steps().all(is_wanted) && wanted == csvs.map(|step| step.resource.name.as_str()).collect()
    }

    fn is_from(&self, bundle: &PlannedBundle, (namespace, source): (&str, &str)) -> bool {
        let mut records: Vec<_> =
            self.records.iter().filter(|record| record.catalog() == bundle.catalog).collect();
        if let Some(own) =
            records.iter().find(|own| bundle.package == own.subscription.name.as_str())
        {
            records = vec![*own];
        }
        let is_current =
            |record: &&Record| record.pinned_source().is_some_and(|(name, _)| name == source);
        match records.is_empty() {
            true => (namespace, source) == (&bundle.catalog.namespace, &bundle.catalog.name),
            false => namespace == self.namespace && records.iter().any(is_current),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{caches, object};
    use crate::state::steered::Steered;

    fn record(image: &str) -> Record {
        let steered = Some(Steered { image: image.into(), ..Steered::default() });
        let spec = json!({"name": "shop", "source": "main", "sourceNamespace": "olm"});
        let subscription = serde_json::from_value(spec).unwrap();
        Record {
            namespace: "team".into(),
            name: "shop".into(),
            subscription,
            steered,
            ..<_>::default()
        }
    }

    fn subscription(package: &str, next: &str) -> Value {
        let status = json!({"currentCSV": next, "installPlanRef": {"name": "plan"}});
        let fields = json!({"spec": {"name": package}, "status": status});
        object("Subscription", &format!("team/{package}"), fields)
    }

    fn plan(csvs: &[&str], image: &str) -> Value {
        let source = record(image).pinned_source().unwrap().0;
        let step = |csv: &&str| {
            let resource = json!({"kind": "ClusterServiceVersion", "name": csv, "sourceName": source, "sourceNamespace": "team"});
            json!({"resolving": csv, "resource": resource})
        };
        let status =
            json!({"phase": "RequiresApproval", "plan": Vec::from_iter(csvs.iter().map(step))});
        let fields = json!({"spec": {"clusterServiceVersionNames": csvs}, "status": status});
        object("InstallPlan", "team/plan", fields)
    }

    /// The release has the image `new`, and needs shop.v2.
    fn verdict<const N: usize>(objects: [Value; N], removes: &[&str]) -> Verdict {
        let records = [record("new")];
        let wanted = [PlannedBundle {
            name: "shop.v2".into(),
            package: "shop".into(),
            version: "2.0.0".into(),
            catalog: records[0].catalog(),
            removes: removes.iter().map(|name| (*name).into()).collect(),
            ..PlannedBundle::default()
        }];
        Case { caches: &caches(objects), namespace: "team", records: &records, wanted: &wanted }
            .verdict()
    }

    #[test]
    fn only_the_decided_bundles_from_the_releases_own_image_are_approved() {
        let of =
            |csvs: &[&str], image| verdict([subscription("shop", csvs[0]), plan(csvs, image)], &[]);
        assert!(matches!(of(&["shop.v2"], "new"), Verdict::Approve(_)));
        assert!(matches!(of(&["shop.v2"], "old"), Verdict::Replan(_)));
        assert!(matches!(of(&["shop.v3"], "new"), Verdict::Replan(_)));
        assert!(matches!(of(&["shop.v2", "db.v1"], "new"), Verdict::Replan(_)));
        assert!(matches!(verdict([subscription("shop", "shop.v2")], &[]), Verdict::Replan(_)));
        assert_eq!(
            verdict([subscription("shop", ""), plan(&["shop.v2"], "new")], &[]),
            Verdict::Wait
        );
    }

    #[test]
    fn a_plan_with_a_local_operator_and_a_way_back_are_refused() {
        let shared = plan(&["shop.v2", "till.v5"], "new");
        let both = [subscription("shop", "shop.v2"), subscription("till", "till.v5"), shared];
        assert!(
            matches!(verdict(both, &[]), Verdict::Refuse(why) if why.contains("Subscription till"))
        );
        let later =
            object("ClusterServiceVersion", "team/shop.v3", json!({"spec": {"version": "3.0.0"}}));
        assert!(
            matches!(verdict([later], &["shop.v3"]), Verdict::Refuse(why) if why.contains("go back"))
        );
    }
}

//! What the agent's writes do to a view, for previews and simulated clusters.
//!
//! A plan installs a bundle in steps, and a simulation may stop between any two: it writes the CSV,
//! generates a dependency's Subscription, and then completes the bundle. UIDs, phases and targets
//! are left to the caller, since the API server and other controllers set them.

use std::mem;

use crate::{
    BundleName, CsvPhase, CsvView, NamespaceView, NewPlan, PlanView, PlannedBundle, Properties,
    RecordedProperties, Requirement, SubscriptionStatus, SubscriptionView,
};

impl From<&NewPlan> for PlanView {
    fn from(plan: &NewPlan) -> Self {
        let bundles = plan.bundles.iter().map(|bundle| (bundle.name.clone(), bundle.source()));
        Self {
            generation: plan.generation,
            approved: plan.approved,
            bundles: bundles.collect(),
            ..Self::default()
        }
    }
}

impl CsvView {
    /// A CSV with the APIs that its properties list. They are parsed once, for later readers too.
    pub fn from_properties(version: String, properties: RecordedProperties) -> Self {
        let parsed = properties.parsed();
        let provided = parsed.into_iter().flat_map(Properties::provides).cloned().collect();
        let requirements = parsed.into_iter().flat_map(Properties::requires);
        let required = requirements.filter_map(|requirement| match requirement {
            Requirement::Gvk(api) => Some(api.clone()),
            _ => None,
        });
        Self { version, provided, required: required.collect(), properties, ..Self::default() }
    }
}

impl SubscriptionView {
    /// Takes over a decided status, and returns whether that changed anything.
    pub fn write_status(&mut self, status: &SubscriptionStatus) -> bool {
        let plan = status.plan.as_ref();
        set(&mut self.installed_csv, status.installed_csv.clone())
            | set(&mut self.current_csv, status.current_csv.clone())
            | set(&mut self.plan, plan.map(|plan| plan.name.clone()))
            // The generation outlives the plan, so that the next plan gets a higher one.
            | plan.is_some_and(|plan| set(&mut self.plan_generation, plan.generation))
    }
}

impl NamespaceView {
    /// Writes a bundle's CSV, which is incomplete until [`Self::complete_bundle`].
    pub fn write_csv(&mut self, bundle: &PlannedBundle) -> &mut CsvView {
        let csv = CsvView {
            replaces: bundle.replaces.clone(),
            incomplete: true,
            ..CsvView::from_properties(bundle.version.clone(), bundle.properties.clone().into())
        };
        self.csvs.entry(bundle.name.clone()).insert_entry(csv).into_mut()
    }

    /// Creates the Subscription of a dependency and returns it, unless one has its name already.
    pub fn generate_subscription(
        &mut self,
        bundle: &PlannedBundle,
    ) -> Option<&mut SubscriptionView> {
        let name = bundle.generated_subscription.as_ref()?;
        if self.subscriptions.contains_key(name) {
            return None;
        }
        Some(self.subscriptions.entry(name.clone()).or_insert(SubscriptionView {
            package: bundle.package.clone(),
            catalog: bundle.catalog.clone(),
            channel: Some(bundle.channel.clone()),
            starting_csv: Some(bundle.name.clone()),
            ..SubscriptionView::default()
        }))
    }

    /// Deletes the CSVs that a bundle rolls back or passes over, and lets its own CSV start.
    /// Returns whether that was incomplete. Nothing is deleted for a CSV that is not there.
    pub fn complete_bundle(&mut self, bundle: &PlannedBundle) -> bool {
        let Some(csv) = self.csvs.get_mut(&bundle.name) else { return false };
        let was_incomplete = mem::take(&mut csv.incomplete);
        self.csvs.retain(|name, _| !bundle.removes.contains(name));
        was_incomplete
    }

    /// Deletes the CSVs that one which has succeeded replaces, directly or not.
    pub fn delete_replaced_csvs(&mut self) {
        let succeeded = self.csvs.iter().filter(|(_, csv)| csv.phase == Some(CsvPhase::Succeeded));
        let mut replaced: Vec<BundleName> = succeeded
            .filter_map(|(name, csv)| csv.replaces.clone().filter(|older| older != name))
            .collect();
        while let Some(name) = replaced.pop() {
            replaced.extend(self.csvs.remove(&name).and_then(|csv| csv.replaces));
        }
    }
}

fn set<T: PartialEq>(place: &mut T, new: T) -> bool {
    mem::replace(place, new) != *place
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Gvk, PlanRef, Property};

    fn bundle(name: &str, replaces: Option<&str>) -> PlannedBundle {
        PlannedBundle { name: name.into(), replaces: replaces.map(Into::into), ..<_>::default() }
    }

    fn names(view: &NamespaceView) -> Vec<&str> {
        view.csvs.keys().map(BundleName::as_str).collect()
    }

    #[test]
    fn a_written_csv_has_the_apis_of_its_properties() {
        let api = |kind: &str| Gvk { group: "g".into(), version: "v1".into(), kind: kind.into() };
        let listed = [Property::gvk(&api("App")), Property::required_gvk(&api("Db"))];
        let properties = Properties::new(listed).unwrap().to_annotation();
        let mut view = NamespaceView::default();
        let csv = view.write_csv(&PlannedBundle { properties, ..bundle("v1", None) });
        assert_eq!(csv.provided, [api("App")].into());
        assert_eq!(csv.required, [api("Db")].into());
    }

    #[test]
    fn a_rolled_back_csv_stays_until_the_bundle_is_complete() {
        let rollback = PlannedBundle { removes: vec!["v2".into()], ..bundle("v1", None) };
        let mut view = NamespaceView::default();
        view.write_csv(&bundle("v2", Some("v1")));
        assert!(!view.complete_bundle(&rollback));
        assert!(view.write_csv(&rollback).incomplete);
        assert_eq!(names(&view), ["v1", "v2"]);
        assert!(view.complete_bundle(&rollback));
        assert_eq!(names(&view), ["v1"]);
        assert!(!view.csvs[&rollback.name].incomplete);
    }

    #[test]
    fn a_chain_of_replaced_csvs_goes_once_the_newest_succeeds() {
        let mut view = NamespaceView::default();
        for (name, replaces) in [("v1", None), ("v2", Some("v1")), ("v3", Some("v2"))] {
            view.write_csv(&bundle(name, replaces));
        }
        view.write_csv(&bundle("own", Some("own"))).phase = Some(CsvPhase::Succeeded);
        view.delete_replaced_csvs();
        assert_eq!(names(&view), ["own", "v1", "v2", "v3"]);
        view.write_csv(&bundle("v3", Some("v2"))).phase = Some(CsvPhase::Succeeded);
        view.delete_replaced_csvs();
        assert_eq!(names(&view), ["own", "v3"]);
    }

    #[test]
    fn only_a_dependency_gets_a_subscription_and_only_once() {
        let dependency = |name| PlannedBundle {
            generated_subscription: Some("db".into()),
            ..bundle(name, None)
        };
        let mut view = NamespaceView::default();
        assert!(view.generate_subscription(&bundle("app.v1", None)).is_none());
        assert!(view.generate_subscription(&dependency("db.v1")).is_some());
        assert!(view.generate_subscription(&dependency("db.v2")).is_none());
        assert_eq!(view.subscriptions["db"].starting_csv, Some("db.v1".into()));
    }

    #[test]
    fn a_status_without_a_plan_keeps_the_generation() {
        let plan = Some(PlanRef { name: "install".into(), generation: 3 });
        let status = SubscriptionStatus { plan, ..<_>::default() };
        let mut subscription = SubscriptionView::default();
        assert!(subscription.write_status(&status));
        assert!(!subscription.write_status(&status));
        assert!(subscription.write_status(&SubscriptionStatus::default()));
        assert_eq!((subscription.plan, subscription.plan_generation), (None, 3));
    }
}

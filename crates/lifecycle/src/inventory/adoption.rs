//! Entries for the objects of a bundle that OLM, or an agent without inventories, installed.

use jiff::Timestamp;
use olm_api::{InstallPlan, InstallPlanPhase, StepStatus};
use serde_json::Value;

use super::{
    CREATED, Entry, Fields, Origin,
    claims::is_owned_by_a_csv,
    fields::{self, is_item, parts},
};
use crate::{
    json::text,
    labels,
    steps::{CSV, Kind},
};

/// What a cluster still shows of who made an operator's objects.
pub struct Evidence<'a> {
    /// Where the operator runs.
    pub namespace: &'a str,
    /// The plans of every namespace.
    pub plans: &'a [&'a InstallPlan],
    /// When the oldest Subscription to the package was made.
    pub subscribed: Option<Timestamp>,
}

fn is_complete(plan: &InstallPlan) -> bool {
    plan.status.phase == Some(InstallPlanPhase::Complete)
}

/// The objects that finished plans wrote for a CSV, as entries that say only which is meant.
pub fn listed_in_plans(plans: &[&InstallPlan], namespace: &str, csv: &str) -> Vec<Entry> {
    let plans = plans.iter().filter(|plan| labels::namespace(&plan.metadata) == namespace);
    let steps = plans.filter(|plan| is_complete(plan)).flat_map(|plan| &plan.status.plan);
    let entry = |olm_api::Step { resource, .. }: &olm_api::Step| {
        let kind = Kind::named(&resource.kind).filter(|kind| *kind != CSV)?;
        Some(Entry {
            kind,
            version: kind.version.to_owned(),
            name: resource.name.clone(),
            uid: None,
            origin: Origin::Found,
            generated: false,
            fields: Fields::new(),
            found: Default::default(),
        })
    };
    steps.filter(|step| step.resolving == csv).filter_map(entry).collect()
}

impl Evidence<'_> {
    /// Completes `entry` from its object. If it has no fields, the bundle is not at hand, and those
    /// that an installer wrote last stand in.
    pub fn adopt(&self, mut entry: Entry, live: &Value) -> Entry {
        if entry.fields.is_empty() && entry.kind.is_merged() && !entry.generated {
            entry.fields = fields::written_by_installers(live);
        }
        entry.uid = Some(text(&live["metadata"]["uid"]).to_owned());
        if entry.generated || self.shows_creation(&entry, live) {
            entry.origin = Origin::Created;
        } else {
            entry.origin = Origin::Found;
            // An installer replaced rules and subjects whole. They are the bundle's unless
            // somebody else still has a hand in the object, and may have had them first.
            let is_alone = fields::has_only_installers(live);
            let written = fields::written_by_installers(live);
            let is_its = |path: &str, part: &Value| {
                let is_its_account = part["namespace"] == self.namespace;
                is_item(path) && written.contains_key(path) && (is_alone || is_its_account)
            };
            let mut there = parts(live);
            there.retain(|path, part| entry.fields.contains_key(path) && !is_its(path, part));
            entry.found = there.into_keys().collect();
        }
        entry
    }

    fn shows_creation(&self, entry: &Entry, live: &Value) -> bool {
        let Ok(created) = text(&live["metadata"]["creationTimestamp"]).parse::<Timestamp>() else {
            return false;
        };
        let namespace = text(&live["metadata"]["namespace"]);
        let plan_created_it = self.plans.iter().filter(|plan| is_complete(plan)).any(|plan| {
            let times = plan.status.conditions.iter().flat_map(|entry| &entry.last_transition_time);
            let finished = times.map(|time| time.0).max();
            ["", labels::namespace(&plan.metadata)].contains(&namespace)
                && finished.is_some_and(|finished| created <= finished)
                && plan.status.plan.iter().any(|step| {
                    step.status == StepStatus::Created
                        && step.resource.kind == entry.kind.name
                        && step.resource.name == entry.name
                })
        });
        // An installer also owned, labelled and overwrote what it found, so one sign is not enough.
        let signs = [
            self.subscribed.is_some_and(|subscribed| subscribed <= created),
            fields::has_only_installers(live),
            is_owned_by_a_csv(live),
        ];
        plan_created_it
            || live["metadata"]["annotations"][CREATED].is_string()
            || signs.into_iter().filter(|shown| *shown).count() >= 2
    }
}

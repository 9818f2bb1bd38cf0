//! Entries for the objects of a bundle that OLM, or an agent without inventories, installed.

use jiff::Timestamp;
use olm_api::{InstallPlan, InstallPlanPhase, StepStatus};
use serde_json::Value;

use super::{CREATED, Claims, Entry, Fields, Origin, claims::is_owned_by_a_csv};
use crate::{
    fields::{self, is_item, parts},
    json::text,
    labels,
    steps::{CSV, Kind, Step},
};

/// What a cluster still shows of who made an operator's objects.
pub struct Evidence<'a> {
    /// Where the operator runs.
    pub namespace: &'a str,
    /// The plans of every namespace.
    pub plans: &'a [&'a InstallPlan],
    /// When the oldest Subscription to the package was made.
    pub subscribed: Option<Timestamp>,
    /// The label that installers put on this operator's objects.
    pub operator_label: &'a str,
    /// Whether the CSV is Succeeded.
    pub is_running: bool,
}

/// An object that may belong to an installation.
pub struct Candidate<'a> {
    /// Which object is meant.
    pub entry: Entry,
    proof: ListedBy<'a>,
}

/// What says that an object belongs to an installation.
enum ListedBy<'a> {
    /// Its bundle, from the catalog.
    Bundle,
    /// A finished plan.
    Plan,
    /// Only the CSV, which anybody may have written: it must not gain a right by being repaired.
    Csv(&'a Step),
    /// Only that the next version ships the name.
    Successor,
}

/// The objects to look for: those `generated` from the CSV, and those that its bundle `shipped`.
/// Without the bundle, those that were `planned` and those that its `successor` ships stand in.
pub fn candidates<'a>(
    generated: &'a [Step],
    shipped: &'a [Step],
    planned: Vec<Entry>,
    successor: &[&Step],
) -> Vec<Candidate<'a>> {
    let entry = |step| Claims::default().entry(step, None);
    let mut candidates = Vec::new();
    for step in generated.iter().chain(shipped).filter(|step| step.kind.is_listed()) {
        let proof = if shipped.contains(step) { ListedBy::Bundle } else { ListedBy::Csv(step) };
        candidates.push(Candidate { entry: entry(step), proof });
    }
    if shipped.is_empty() {
        let planned = planned.into_iter().map(|entry| Candidate { entry, proof: ListedBy::Plan });
        let guessed = successor.iter().filter(|step| step.kind.is_listed()).map(|step| Candidate {
            entry: Entry { fields: Fields::new(), ..Claims::default().entry(step, None) },
            proof: ListedBy::Successor,
        });
        candidates.extend(planned.chain(guessed).filter(|Candidate { entry, .. }| {
            !generated.iter().any(|step| step.name == entry.name && step.kind == entry.kind)
        }));
    }
    candidates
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
    /// The entry that a candidate becomes, given its object. `None` if it is not the operator's.
    pub fn judge(&self, candidate: Candidate, live: Option<&Value>) -> Option<Entry> {
        let Candidate { entry, proof } = candidate;
        let Some(live) = live else {
            // What a running operator does without, somebody may have removed on purpose.
            return (matches!(proof, ListedBy::Bundle) && !self.is_running).then_some(entry);
        };
        let belongs = match proof {
            ListedBy::Bundle | ListedBy::Plan => true,
            ListedBy::Csv(step) => !entry.generated || step.grants_as_generated(live),
            ListedBy::Successor => live["metadata"]["labels"][self.operator_label].is_string(),
        };
        belongs.then(|| self.adopt(entry, live))
    }

    /// Completes `entry` from its object. If it has no fields, the bundle is not at hand, and those
    /// that an installer wrote last stand in.
    pub(super) fn adopt(&self, mut entry: Entry, live: &Value) -> Entry {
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

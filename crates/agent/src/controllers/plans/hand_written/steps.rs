//! From the steps of a hand-written plan to work that can be checked and written.

use std::collections::{BTreeSet, HashMap};

use kube_cache::Key;
use olm_api::{InstallPlan, StepStatus};
use olmfleet_lifecycle::json::{set, text};
use olmfleet_lifecycle::labels;
use olmfleet_lifecycle::steps::{CRD, CSV, GENERATED_BY, PROPERTIES, SUBSCRIPTION, Step};
use olmfleet_model::Properties;

use super::super::blocker::{Blocker, Cause};
use super::super::work::{Work, enrol};
use super::manifests::{ReadStep, invalid};
use crate::state::Caches;

/// The steps that are not done yet, each with its place in the plan.
pub fn to_do(
    caches: &Caches,
    plan: &InstallPlan,
    read: Vec<ReadStep>,
) -> Vec<(usize, Result<Work, Blocker>)> {
    let steps = read.iter().flatten().map(|(step, _)| step);
    let csvs = steps.filter(|step| step.kind == CSV).map(|csv| (csv.name.clone(), csv.clone()));
    let csvs: HashMap<_, _> = csvs.collect();
    let is_done = |status: &StepStatus| matches!(status, StepStatus::Created | StepStatus::Present);
    let is_coming = |csv: &str| {
        plan.status.plan.iter().zip(&read).any(|(written, read)| {
            !is_done(&written.status)
                && read.as_ref().is_ok_and(|(step, _)| step.kind == CSV && step.name == csv)
        })
    };
    let coming: BTreeSet<_> = csvs.keys().filter(|csv| is_coming(csv)).collect();
    let work = |written: &olm_api::Step, read: ReadStep| {
        let (mut step, owners) = read?;
        if step.kind == CSV {
            enrol(caches, &mut step.manifest).map_err(|why| invalid(written, why))?;
        } else if step.kind == SUBSCRIPTION {
            let name = labels::name(&plan.metadata);
            set(&mut step.manifest, &["metadata", "annotations", GENERATED_BY], name);
        } else if step.has_owners() {
            name_owners(caches, &mut step, owners, &coming)?;
        }
        let csv = csvs.get(&step.bundle);
        Ok(with_csv(step, csv))
    };
    (plan.status.plan.iter().zip(read).enumerate())
        .filter(|(_, (written, _))| !is_done(&written.status))
        .map(|(place, (written, read))| (place, work(written, read)))
        .collect()
}

/// An owner reference needs a UID. That of the step's own CSV may come later, from the plan itself.
fn name_owners(
    caches: &Caches,
    step: &mut Step,
    named: Vec<String>,
    coming: &BTreeSet<&String>,
) -> Result<(), Blocker> {
    for owner in BTreeSet::from_iter(named.into_iter().chain([step.bundle.clone()])) {
        let csv = caches.csvs.get(&Key::new(&step.namespace, &owner));
        match csv.and_then(|csv| csv.metadata.uid.clone()) {
            Some(uid) => step.name_owner(&owner, &uid),
            None if coming.contains(&owner) => {}
            None => {
                let message =
                    format!("{step}: its owner, clusterserviceversion {owner}, is not found");
                return Err(Blocker::of_plan(Cause::Refused, message));
            }
        }
    }
    Ok(())
}

/// What the checks need to know of a step's bundle comes from its CSV, if the plan holds that.
fn with_csv(step: Step, csv: Option<&Step>) -> Work {
    let work = Work::new(step);
    let Some(csv) = csv else { return work };
    let (spec, annotations) = (&csv.manifest["spec"], &csv.manifest["metadata"]["annotations"]);
    let properties = Properties::from_annotation(text(&annotations[PROPERTIES])).ok();
    Work {
        converted: work.step.kind == CRD && csv.converts(&work.step.name),
        is_upgrade: !text(&spec["replaces"]).is_empty(),
        package: properties.and_then(|found| found.package().cloned()).unwrap_or_default(),
        version: text(&spec["version"]).to_owned(),
        ..work
    }
}

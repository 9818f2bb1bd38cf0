//! CRDs are cluster-wide, so a plan in one namespace may meet those of others.

use std::collections::BTreeSet;

use kube_cache::{Api, Key};
use olm_api::{ClusterServiceVersion, CsvPhase, CsvReason, InstallPlanPhase};
use olmfleet_lifecycle::crd_safety::User;
use olmfleet_lifecycle::csv::has_installed;
use olmfleet_lifecycle::group::Membership;
use olmfleet_lifecycle::json::text;
use olmfleet_lifecycle::labels::{self, label, operator_label};
use olmfleet_lifecycle::steps::{CRD, CSV, Step, alongside};
use olmfleet_model::Version;
use serde_json::Value;

use super::blocker::{Blocker, Cause};
use super::work::Work;
use crate::state::{Caches, tenancy};

/// The client that writes a step. The agent lends its own rights for the CRDs of operators, but not
/// for one that no bundle brought: a tenant could otherwise rewrite the OperatorGroup's schema.
pub fn writer<'a>(own: &'a Api, installer: &'a Api, work: &Work) -> &'a Api {
    let is_an_operators = work.live.as_ref().is_none_or(|live| alongside(live).next().is_some());
    if work.step.kind == CRD && is_an_operators { own } else { installer }
}

/// A newer version of the same operator, in another namespace, whose definition of this CRD must
/// stay: putting back an older schema would drop fields from its objects.
pub fn newer_user(caches: &Caches, work: &Work, live: &Value) -> Option<Key> {
    let ours = Version::parse_tolerant(&work.version).ok()?;
    let elsewhere = alongside(live).filter(|(namespace, _)| *namespace != work.step.namespace);
    elsewhere.map(|(namespace, name)| Key::new(namespace, name)).find(|key| {
        caches.csvs.get(key).is_some_and(|csv| {
            label(&csv.metadata, &operator_label(work.package.as_str(), &key.namespace)).is_some()
                && Version::parse_tolerant(&csv.spec.version).is_ok_and(|theirs| theirs > ours)
        })
    })
}

/// Whether a CSV runs or is about to. One that failed before it ever ran has nothing to lose.
pub fn is_running(csv: &ClusterServiceVersion) -> bool {
    csv.metadata.deletion_timestamp.is_none()
        && (csv.status.phase != Some(CsvPhase::Failed) || has_installed(csv))
}

/// The installations that a plan is not about.
pub struct Others<'a> {
    caches: &'a Caches,
    /// The CSVs that the plan writes, replaces or removes.
    own: BTreeSet<Key>,
}

impl<'a> Others<'a> {
    pub fn of(caches: &'a Caches, work: &[Work]) -> Self {
        let mut own = BTreeSet::new();
        for Work { step, removes, package, .. } in work.iter().filter(|w| w.step.kind == CSV) {
            let key = |name: &str| Key::new(&step.namespace, name);
            let marker = operator_label(package.as_str(), &step.namespace);
            let csvs = caches.csvs.within(&step.namespace);
            let marked = csvs.iter().filter(|csv| label(&csv.metadata, &marker).is_some());
            let replaced = |newer: &Key| Some(key(&caches.csvs.get(newer)?.spec.replaces));
            let nearest = key(text(&step.manifest["spec"]["replaces"]));
            own.extend(std::iter::successors(Some(nearest), replaced).take(csvs.len()));
            own.extend(marked.map(|csv| key(labels::name(&csv.metadata))));
            own.extend(removes.iter().map(|name| key(name.as_str())).chain([key(&step.name)]));
        }
        Self { caches, own }
    }

    /// Those that own or require the CRD of that name.
    pub fn users_of(&self, crd: &str) -> Vec<User> {
        let running =
            self.caches.csvs.select(|key, csv| !self.own.contains(key) && is_running(csv));
        running.iter().filter_map(|(_, csv)| User::of(csv, crd)).collect()
    }

    /// Whether `user` runs `bundle` too, or has an approved plan for it. Otherwise two installations
    /// of one operator would each wait for the other to be upgraded first.
    pub fn moves_to(&self, user: &User, bundle: &str) -> bool {
        let is_awaited = || {
            self.caches.plans.within(&user.namespace).iter().any(|plan| {
                plan.spec.approved
                    && plan.status.phase != Some(InstallPlanPhase::Complete)
                    && plan.spec.cluster_service_version_names.iter().any(|name| name == bundle)
            })
        };
        user.csv == bundle || (user.owns && is_awaited())
    }

    /// Refuses a CSV that would fail over an API that is not its to own, as the rest of its bundle
    /// would by then have been written over what is there.
    pub fn check_ownership(&self, step: &Step) -> Result<(), Blocker> {
        let Ok(csv) = ClusterServiceVersion::from_manifest(step.manifest.clone()) else {
            return Ok(());
        };
        let exists = |name: &str| self.caches.csvs.get(&Key::new(&step.namespace, name)).is_some();
        let owned = || csv.spec.crds.owned.iter().map(|api| &api.name);
        let overwrites =
            exists(&csv.spec.replaces) || owned().any(|crd| self.caches.crds.named(crd).is_some());
        if exists(&step.name) || !overwrites {
            return Ok(());
        }
        let in_namespace = owned().find_map(|crd| {
            let mut users = self.users_of(crd).into_iter();
            let rival = users.find(|user| user.owns && user.namespace == step.namespace)?;
            Some(format!("conflicting CRD owner in namespace: {} owns {crd}", rival.csv))
        });
        let between_groups = || match tenancy::verdict(self.caches, &csv) {
            Membership::Refused {
                reason:
                    CsvReason::InterOperatorGroupOwnerConflict
                    | CsvReason::CannotModifyStaticOperatorGroupProvidedApis,
                message,
                ..
            } => Some(message),
            _ => None,
        };
        let Some(conflict) = in_namespace.or_else(between_groups) else { return Ok(()) };
        let message = format!(
            "{} could not own its APIs: {conflict}. Uninstall the other owner, or change the \
             OperatorGroups; this plan then resumes by itself",
            step.bundle
        );
        Err(Blocker::of_bundle(Cause::InUse, &step.bundle, message))
    }
}

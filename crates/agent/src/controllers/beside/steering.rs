//! Approving OLM's plan for the fleet's Subscriptions, or saying why not.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use kube_cache::{Api, ApiError, Key, Meta, Path, Queue};
use olm_api::{ClusterServiceVersion, InstallPlan, InstallPlanPhase, Subscription, Time};
use olmfleet_model::{BundleName, Decision, PlannedBundle};
use olmfleet_protocol::v1::Departure;
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;

use super::Controller;
use super::health::Health;
use super::judge::{Case, Verdict};
use crate::controllers::plans::review;
use crate::controllers::subscriptions::observe::shortened;
use crate::state::assignments::Record;

/// How often OLM is asked for another plan for the same bundles.
const REPLANS: usize = 3;
/// The objects that fail a CRD check are not watched.
const CHECK_AGAIN_AFTER: Duration = Duration::from_secs(15);

pub struct Steering {
    pub(super) health: Health,
    /// By namespace, while the fleet is to get bundles there.
    attempts: Mutex<HashMap<String, Attempt>>,
}

/// How getting OLM to install some bundles has gone.
#[derive(Clone, Default, PartialEq)]
struct Attempt {
    revisions: Vec<String>,
    bundles: Vec<BundleName>,
    replans: usize,
    refusal: String,
}

fn revisions(records: &[Record]) -> Vec<String> {
    records.iter().filter_map(Record::revision).cloned().collect()
}

impl Steering {
    pub async fn start(api: &Api, tasks: &mut JoinSet<()>) -> Self {
        Self { health: Health::start(api, tasks).await, attempts: Mutex::default() }
    }

    /// Why no plan is approved for these very assignments, or empty.
    pub(super) fn refusal(&self, namespace: &str, records: &[Record]) -> String {
        let attempts = self.attempts.lock();
        let attempt = attempts.get(namespace).filter(|known| known.revisions == revisions(records));
        attempt.map(|attempt| attempt.refusal.clone()).unwrap_or_default()
    }

    pub(super) async fn act(
        &self,
        controller: &Controller,
        queue: &Queue<String>,
        namespace: &str,
        records: &[Record],
        decision: &Decision,
    ) -> Result<(), ApiError> {
        let wanted: Vec<_> = decision.plans.iter().flat_map(|plan| plan.bundles.clone()).collect();
        relink(controller, records, decision).await?;
        if wanted.is_empty() || !is_assigned(controller, records) {
            if self.attempts.lock().remove(namespace).is_some() {
                queue.add(namespace.to_owned());
            }
            return Ok(());
        }
        let bundles = wanted.iter().map(|bundle| bundle.name.clone()).collect();
        let fresh = Attempt { revisions: revisions(records), bundles, ..Attempt::default() };
        let before = self.attempts.lock().get(namespace).cloned().unwrap_or_default();
        let is_same = (&before.revisions, &before.bundles) == (&fresh.revisions, &fresh.bundles);
        let mut attempt = if is_same { before.clone() } else { fresh };
        let case = Case { caches: &controller.caches, namespace, records, wanted: &wanted };
        attempt.refusal = shortened(&match case.verdict() {
            Verdict::Wait => String::new(),
            Verdict::Replan(_) if attempt.replans < REPLANS => {
                attempt.replans += usize::from(replan(&controller.api, &case).await?);
                String::new()
            }
            Verdict::Replan(why) | Verdict::Refuse(why) => why,
            Verdict::Approve(plan) => {
                let refusal = approve(controller, &plan, records, &wanted).await?;
                refusal
                    .inspect(|_| queue.add_after(namespace.to_owned(), CHECK_AGAIN_AFTER))
                    .unwrap_or_default()
            }
        });
        if attempt.refusal != before.refusal {
            queue.add(namespace.to_owned());
        }
        self.attempts.lock().insert(namespace.to_owned(), attempt);
        Ok(())
    }
}

/// Whether the resolver stands behind each record. One that has lost its store, or is behind,
/// decides from the latest catalog content, which has been through no wave.
fn is_assigned(controller: &Controller, records: &[Record]) -> bool {
    let directives = controller.link.directives();
    let assignments = &directives.borrow().assignments;
    let is_told = |record: &Record| {
        assignments.iter().any(|told| {
            Some(&told.revision) == record.revision() && told.departure() == Departure::Unspecified
        })
    };
    !records.is_empty() && records.iter().all(is_told)
}

/// Approves a plan that passes the CRD checks, or else returns why it does not.
async fn approve(
    controller: &Controller,
    plan: &InstallPlan,
    records: &[Record],
    wanted: &[PlannedBundle],
) -> Result<Option<String>, ApiError> {
    let Controller { caches, api, link, catalogs, .. } = controller;
    let key = Key::of(&plan.metadata);
    if let Err(why) = review::crds((caches, api, link), catalogs, &key, wanted).await {
        return Ok(Some(format!("OLM's installplan {} is not approved: {why}", key.name)));
    }
    // The checks can take long enough for the release to be taken back.
    if is_assigned(controller, records) {
        let seen =
            json!({"uid": plan.metadata.uid, "resourceVersion": plan.metadata.resource_version});
        let patch = json!({"metadata": seen, "spec": {"approved": true}});
        api.patch(&Path::of::<InstallPlan>(&key), &patch).await?;
        tracing::info!(plan = %key, "approved OLM's plan");
    }
    Ok(None)
}

/// Takes the fleet's Subscriptions off the plans that they wait for. Returns whether any did.
async fn replan(api: &Api, case: &Case<'_>) -> Result<bool, ApiError> {
    let (mut has_reset, lean) = (false, api.metadata_only());
    for subscription in case.waiting() {
        let (status, plan) = (&subscription.status, case.plan_of(&subscription));
        // The watches of plans and CSVs may be behind that of Subscriptions.
        let next =
            Path::of::<ClusterServiceVersion>(&Key::new(case.namespace, &status.current_csv));
        let unseen = case.plan_key(&subscription).filter(|_| plan.is_none());
        let mut is_behind = lean.get::<Meta>(&next).await?.is_some();
        if let Some(key) = unseen {
            is_behind |= lean.get::<Meta>(&Path::of::<InstallPlan>(&key)).await?.is_some();
        }
        if is_behind {
            continue;
        }
        let installed = case.caches.csvs.get(&Key::new(case.namespace, &status.installed_csv));
        rest_on(api, &subscription, installed.map(|_| status.installed_csv.as_str())).await?;
        has_reset = true;
        let is_over = |plan: &InstallPlan| match plan.status.phase {
            Some(InstallPlanPhase::Failed) => true,
            _ => !plan.spec.approved,
        };
        if let Some(plan) = plan.filter(|plan| is_over(plan) && case.local_in(plan).is_none()) {
            let key = Key::of(&plan.metadata);
            api.delete(&Path::of::<InstallPlan>(&key), plan.metadata.uid.as_deref()).await?;
            tracing::info!(plan = %key, "deleted a plan that the release does not need");
        }
    }
    Ok(has_reset)
}

/// OLM does not link a Subscription that is written again, after a deletion, to its CSV.
async fn relink(
    controller: &Controller,
    records: &[Record],
    decision: &Decision,
) -> Result<(), ApiError> {
    for record in records {
        let Some(live) = controller.caches.subscriptions.get(&record.key()) else { continue };
        let decided = decision
            .subscriptions
            .iter()
            .find(|status| Some(&status.uid) == live.metadata.uid.as_ref());
        let installed = decided.and_then(|status| status.installed_csv.as_ref());
        if let Some(csv) = installed
            .filter(|_| live.status.current_csv.is_empty() && live.status.installed_csv.is_empty())
        {
            rest_on(&controller.api, &live, Some(csv.as_str())).await?;
        }
    }
    Ok(())
}

/// Says in a Subscription's status that it waits for nothing, which has OLM resolve it again. The
/// reference to its plan stays: without one, OLM would send a generated one back to its first CSV.
async fn rest_on(
    api: &Api,
    subscription: &Subscription,
    csv: Option<&str>,
) -> Result<(), ApiError> {
    let status = json!({
        "currentCSV": csv,
        "installedCSV": csv,
        "state": csv.map(|_| "AtLatestKnown"),
        "lastUpdated": Time(Timestamp::now()),
    });
    let path = Path::of::<Subscription>(&Key::of(&subscription.metadata));
    api.patch_status(&path, &subscription.metadata, status).await.map(drop)
}

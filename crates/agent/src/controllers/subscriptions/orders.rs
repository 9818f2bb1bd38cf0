//! Applying a decision: plans first, so that no status refers to one that does not exist.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_cache::{Api, ApiError, Key, Meta, Path};
use olm_api::{Approval, InstallPlan, InstallPlanSpec, Subscription};
use olmfleet_lifecycle::labels;
use olmfleet_model::{Decision, NewPlan, ObjectRef, annotations};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::{Controller, leftovers, status};
use crate::state::Author;

/// A bundle is planned at most this often in a window, in case something undoes each installation.
const REPEATS: usize = 6;
const WINDOW: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Orders {
    /// When each bundle was lately planned, by the UIDs of its plan's owners.
    planned: Mutex<HashMap<String, Vec<Instant>>>,
    /// By namespace: what its Subscriptions asked for when they were last answered.
    answered: Mutex<HashMap<String, Vec<Wish>>>,
}

/// A Subscription's UID, the generation of its spec, and its pin.
type Wish = (Option<String>, Option<i64>, Option<String>);

fn wish(Subscription { metadata, .. }: &Subscription) -> Wish {
    let pin = labels::annotation(metadata, annotations::VERSION).map(str::to_owned);
    (metadata.uid.clone(), metadata.generation, pin)
}

impl Orders {
    /// Whether each has been edited since the last decision or, after a restart, the first call.
    pub fn edited(&self, namespace: &str, subscriptions: &[Arc<Subscription>]) -> Vec<bool> {
        let wishes = || subscriptions.iter().map(|found| wish(found));
        let mut answered = self.answered.lock();
        let known = answered.entry(namespace.to_owned()).or_insert_with(|| wishes().collect());
        wishes().map(|wish| !known.contains(&wish)).collect()
    }

    pub async fn apply(
        &self,
        controller: &Controller,
        namespace: &str,
        subscriptions: &[Arc<Subscription>],
        decision: &Decision,
    ) -> Result<(), ApiError> {
        let wishes = subscriptions.iter().map(|found| wish(found)).collect();
        match subscriptions {
            [] => self.answered.lock().remove(namespace),
            _ => self.answered.lock().insert(namespace.to_owned(), wishes),
        };
        let mut refused = HashMap::new();
        if !decision.plans.is_empty() {
            confirm_owners(&controller.api, namespace, &decision.plans).await?;
        }
        for plan in &decision.plans {
            if let Err(error) = self.create(controller, namespace, plan).await {
                refused.insert(plan.name.as_str(), error);
            }
        }
        // A withdrawn plan may hold an approval that its successor is to inherit.
        for plan in decision.withdrawn_plans.iter().filter(|_| refused.is_empty()) {
            let path = Path::of::<InstallPlan>(&Key::new(namespace, &plan.name));
            controller.api.delete(&path, Some(&plan.uid)).await?;
        }
        leftovers::remove(&controller.caches, &controller.api, namespace, subscriptions, decision)
            .await?;
        let writes = decision.subscriptions.iter().filter_map(|wanted| {
            let uid = Some(&wanted.uid);
            let subscription =
                subscriptions.iter().find(|found| found.metadata.uid.as_ref() == uid)?;
            let refusal = wanted.plan.as_ref().and_then(|plan| refused.get(plan.name.as_str()));
            let status = status::decided(&controller.caches, subscription, wanted, refusal)?;
            Some(status::write(controller, subscription, status))
        });
        match join_all(writes).await.into_iter().collect() {
            // The plans are what this decision was for, and the next one brings the statuses.
            Err(ApiError::Conflict(_)) if !decision.plans.is_empty() => {}
            Ok(()) => {}
            Err(error) => return Err(error),
        }
        refused.into_values().next().map_or(Ok(()), Err)
    }

    async fn create(
        &self,
        Controller { api, caches, ordered_plans, .. }: &Controller,
        namespace: &str,
        plan: &NewPlan,
    ) -> Result<(), ApiError> {
        let names = plan.bundles.iter().map(|bundle| bundle.name.as_str());
        let owners = plan.owners.iter().map(|owner| owner.uid.as_str());
        let subject = names.chain(owners).collect::<Vec<_>>().join(",");
        if self.times_planned(&subject) >= REPEATS {
            let cause = "it was planned several times within a minute, and something removes it";
            return Err(ApiError::Transient(cause.to_owned()));
        }
        let object = manifest(namespace, plan)?;
        ordered_plans.insert(&object);
        let key = Key::new(namespace, &plan.name);
        if let Some(olms) = caches.plans.get(&key).filter(|found| Author::of(found) == Author::Olm)
        {
            return adopt(api, &olms, object).await;
        }
        // Nothing would own it: this was meant for a plan of OLM's, which has changed since.
        if plan.owners.is_empty() {
            return Err(ApiError::Conflict(format!("the InstallPlan {key} has changed")));
        }
        match api.create(&Path::all::<InstallPlan>().within(namespace), &object).await {
            // The answer to an earlier try was lost. The watch will show the plan.
            Err(ApiError::AlreadyExists(message)) => return Err(ApiError::Conflict(message)),
            other => other?,
        };
        self.planned.lock().entry(subject).or_default().push(Instant::now());
        Ok(())
    }

    fn times_planned(&self, subject: &str) -> usize {
        let mut planned = self.planned.lock();
        planned.retain(|_, times| {
            times.retain(|time| time.elapsed() < WINDOW);
            !times.is_empty()
        });
        planned.get(subject).map_or(0, Vec::len)
    }
}

/// Gives a plan of OLM's the bundles of `ours`. Its spec stays, and so its approval is as it was.
async fn adopt(api: &Api, olms: &InstallPlan, ours: InstallPlan) -> Result<(), ApiError> {
    let metadata = json!({
        "resourceVersion": olms.metadata.resource_version,
        "labels": ours.metadata.labels,
        "annotations": ours.metadata.annotations,
    });
    let path = Path::of::<InstallPlan>(&Key::of(&olms.metadata));
    api.patch(&path, &json!({"metadata": metadata})).await.map(drop)
}

/// People uninstall by deleting the Subscription and then the CSV. The two watches may show that
/// in the other order, which would look like a CSV to install again: so ask the API server.
async fn confirm_owners(api: &Api, namespace: &str, plans: &[NewPlan]) -> Result<(), ApiError> {
    let path = Path::all::<Subscription>().within(namespace);
    let live: Vec<Meta> = api.metadata_only().list(&path).await?;
    let exists = |owner: &ObjectRef| {
        live.iter().map(|object| &object.metadata).any(|metadata| {
            metadata.uid.as_ref() == Some(&owner.uid) && metadata.deletion_timestamp.is_none()
        })
    };
    match plans.iter().flat_map(|plan| &plan.owners).find(|owner| !exists(owner)) {
        Some(gone) => Err(ApiError::Conflict(format!("the Subscription {} is gone", gone.name))),
        None => Ok(()),
    }
}

fn manifest(namespace: &str, plan: &NewPlan) -> Result<InstallPlan, ApiError> {
    let owners = plan.owners.iter().cloned().map(|ObjectRef { name, uid }| {
        let owner = ObjectMeta { name: Some(name), uid: Some(uid), ..ObjectMeta::default() };
        labels::owner_reference::<Subscription>(&owner)
    });
    let bundles = (annotations::BUNDLES.to_owned(), serde_json::to_string(&plan.bundles)?);
    let names = plan.bundles.iter().map(|bundle| bundle.name.to_string());
    let operators = (plan.bundles.iter())
        .map(|bundle| (labels::operator_label(bundle.package.as_str(), namespace), String::new()));
    Ok(InstallPlan {
        metadata: ObjectMeta {
            name: Some(plan.name.clone()),
            namespace: Some(namespace.to_owned()),
            labels: Some(operators.collect()),
            annotations: Some([bundles].into()),
            owner_references: Some(owners.collect()),
            ..ObjectMeta::default()
        },
        spec: InstallPlanSpec {
            cluster_service_version_names: names.collect(),
            approval: if plan.manual { Approval::Manual } else { Approval::Automatic },
            approved: plan.approved,
            generation: plan.generation,
            ..InstallPlanSpec::default()
        },
        ..InstallPlan::default()
    })
}

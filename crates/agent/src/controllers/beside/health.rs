//! What the Deployments and pods of the fleet's operators add to the phase that OLM gives a CSV.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use kube_cache::{Api, Cache, Filter, Key, Queue, Source};
use olm_api::{ClusterServiceVersion, CsvPhase, CsvReason};
use olmfleet_lifecycle::csv::{ConfigChange, PodCause, subscription_of, trouble};
use olmfleet_lifecycle::json::{self, text};
use olmfleet_lifecycle::labels;
use olmfleet_model::{CsvView, NamespaceView};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

use super::Controller;
use crate::controllers::csv::pods::{self, PodWatches};
use crate::controllers::subscriptions::observe::shortened;

const RETRY: Duration = Duration::from_secs(5);

pub struct Health {
    pub deployments: Cache<Value>,
    /// By namespace, then by the CSV's name.
    watches: Mutex<HashMap<String, HashMap<String, Watched>>>,
}

#[derive(Default)]
struct Watched {
    pods: PodWatches,
    config: ConfigChange,
}

fn trim(mut deployment: Value) -> Option<Value> {
    json::take(deployment.get_mut("metadata")?, "managedFields");
    Some(deployment)
}

impl Health {
    pub async fn start(api: &Api, tasks: &mut JoinSet<()>) -> Self {
        let owned = Source::all::<Deployment>().filter(Filter::WithLabel(labels::OWNER));
        let deployments = Cache::start_trimmed(api, owned, trim, tasks);
        deployments.synced().await;
        Self { deployments, watches: Mutex::default() }
    }

    /// Lets a CSV beside a fleet's Subscription read Succeeded only if its operator runs.
    pub async fn correct(
        &self,
        controller: &Controller,
        queue: &Queue<String>,
        namespace: &str,
        view: &mut NamespaceView,
    ) {
        let caches = &controller.caches;
        let mut earlier = self.watches.lock().remove(namespace).unwrap_or_default();
        if !caches.assignments.covers(namespace) {
            return;
        }
        let mut kept = HashMap::new();
        for csv in caches.csvs.within(namespace) {
            use CsvPhase::{Failed, Installing, Succeeded};
            let name = labels::name(&csv.metadata);
            let shown = view.csvs.get_mut(name);
            if let Some(shown) =
                shown.filter(|_| matches!(csv.status.phase, Some(Succeeded | Installing | Failed)))
            {
                let mut watches = earlier.remove(name).unwrap_or_default();
                self.judge(controller, queue, &csv, &mut watches, shown).await;
                kept.insert(name.to_owned(), watches);
            }
        }
        self.watches.lock().insert(namespace.to_owned(), kept);
    }

    async fn judge(
        &self,
        Controller { caches, api, .. }: &Controller,
        queue: &Queue<String>,
        csv: &ClusterServiceVersion,
        watches: &mut Watched,
        shown: &mut CsvView,
    ) {
        let (namespace, phase) = (labels::namespace(&csv.metadata), csv.status.phase.as_ref());
        let live =
            |name: &str| Some(Value::clone(&*self.deployments.get(&Key::new(namespace, name))?));
        let described = csv.spec.install.spec.deployments.iter();
        let deployments: Vec<_> = described.filter_map(|described| live(&described.name)).collect();
        let Ok(watched) = watches.pods.follow(api, queue, phase, true, &deployments).await else {
            // Until its pods are read, the view does not say that it has succeeded.
            return queue.add_after(namespace.to_owned(), RETRY);
        };
        let with_pods = |name: &str| {
            let found = deployments.iter().find(|found| found["metadata"]["name"] == name)?;
            let pods = watched.get(text(&found["metadata"]["uid"])).map(|pods| pods.current(found));
            Some((found.clone(), pods.unwrap_or_default()))
        };
        let subscriptions = caches.assignments.subscriptions(namespace);
        let subscription =
            subscription_of(csv, &Vec::from_iter(subscriptions.iter().map(Arc::as_ref)));
        watches.config.follow(subscription.and_then(|own| own.spec.config.as_ref()));
        let now = Timestamp::now();
        (shown.phase, shown.reason) = (csv.status.phase.clone(), csv.status.reason.clone());
        shown.message = shortened(&csv.status.message);
        let Some(trouble) = trouble(csv, &watches.config, with_pods, now) else {
            if phase == Some(&CsvPhase::Succeeded) {
                shown.pod_run = pods::run(&watched, &deployments);
            }
            return;
        };
        if let Some(time) = trouble.revisit {
            queue.add_after(namespace.to_owned(), time.duration_since(now).unsigned_abs());
        }
        shown.pod_cause = trouble.cause.map_or("", PodCause::as_str).to_owned();
        (shown.phase, shown.reason) = match phase {
            _ if trouble.is_failing => {
                (Some(CsvPhase::Failed), Some(CsvReason::ComponentUnhealthy))
            }
            // OLM has a cause of its own.
            Some(CsvPhase::Failed) => return,
            _ => (Some(CsvPhase::Installing), None),
        };
        shown.message = shortened(&trouble.message);
    }
}

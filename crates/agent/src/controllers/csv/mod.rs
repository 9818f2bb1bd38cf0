//! Takes ClusterServiceVersions through their phases, and keeps up what they run with.
//!
//! The unit of work is a namespace, so that two versions of an operator never write at once.

mod apply;
mod discovery;
mod memory;
mod observed;
pub(super) mod pods;
mod reconcile;
mod removal;
mod triggers;

use std::collections::HashMap;
use std::sync::Arc;

use kube_cache::{Api, ApiError, Key, Queue};
use olm_api::{ClusterServiceVersion, CsvPhase, CsvReason};
use olmfleet_lifecycle::csv::{Chain, Edits, Kind, preflight, trials};
use olmfleet_lifecycle::labels::{self, annotation};
use olmfleet_lifecycle::steps::APPLYING;
use olmfleet_model::BundleName;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use self::discovery::Discovery;
use self::memory::Memory;
use self::observed::{Observed, Workloads};
use self::reconcile::Reconcile;
use crate::events::Events;
use crate::state::{AppliedConfigs, Caches, Turn, config_snapshot};

const WORKERS: usize = 8;

pub struct Controller {
    caches: Arc<Caches>,
    api: Api,
    events: Events,
    applied_configs: Arc<AppliedConfigs>,
    workloads: Workloads,
    discovery: Arc<Discovery>,
    queue: Queue<String>,
    /// By namespace, then by the CSV's UID.
    memories: Mutex<HashMap<String, HashMap<String, Memory>>>,
}

impl Controller {
    /// Reads what the controller needs, and keeps that current for as long as `tasks` lives.
    pub async fn start(
        caches: Arc<Caches>,
        api: Api,
        events: Events,
        applied_configs: Arc<AppliedConfigs>,
        tasks: &mut JoinSet<()>,
    ) -> Arc<Self> {
        Arc::new(Self {
            workloads: Workloads::start(&caches, &api, tasks).await,
            discovery: Arc::default(),
            queue: Queue::of_namespaces("clusterserviceversions"),
            memories: Mutex::default(),
            caches,
            api,
            events,
            applied_configs,
        })
    }

    /// Runs the controller for ever.
    pub async fn run(self: Arc<Self>) {
        triggers::subscribe(&self);
        self.queue.run(WORKERS, |namespace| self.reconcile(namespace)).await;
    }

    /// The namespaces that [`Self::run`] would start with.
    pub fn first_round(&self) -> Vec<String> {
        triggers::subscribe(self);
        self.queue.drain()
    }

    /// The manual edits that the last turn of a namespace left in place.
    pub fn edits(&self, namespace: &str) -> Edits {
        let memories = self.memories.lock();
        let here = memories.get(namespace).into_iter().flat_map(HashMap::values);
        here.flat_map(|memory| memory.edits.clone()).collect()
    }

    /// Why an upgrade to `csv` could not start, if it could not. Its plan deletes the CSVs of
    /// `removes`, and writes the CSVs of `planned` and the CRDs that are `shipped`.
    pub async fn preflight(
        &self,
        csv: &ClusterServiceVersion,
        removes: &[BundleName],
        planned: &[ClusterServiceVersion],
        shipped: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<Option<(CsvReason, String)>, ApiError> {
        let cluster = Observed {
            served: discovery::ask(self, csv).await?,
            ..Observed::new(&self.caches, &self.workloads)
        };
        let neighbours = self.caches.csvs.within(labels::namespace(&csv.metadata));
        let whole =
            neighbours.iter().filter(|other| annotation(&other.metadata, APPLYING).is_none());
        let (removed, staying): (Vec<_>, Vec<_>) = whole
            .map(AsRef::as_ref)
            .partition(|other| removes.iter().any(|name| *name == labels::name(&other.metadata)));
        let mut chain = Chain::of(csv, staying.into_iter().chain(planned));
        chain.earlier.extend(removed);
        if let Some(refusal) = preflight(csv, &chain, &cluster, shipped) {
            return Ok(Some(refusal));
        }
        let subscriptions = self.caches.assignments.subscriptions(labels::namespace(&csv.metadata));
        let subscriptions = Vec::from_iter(subscriptions.iter().map(AsRef::as_ref));
        for forms in trials(csv, &subscriptions, &cluster) {
            if let Some(why) = apply::invalid(&self.api, &forms).await {
                return Ok(Some((CsvReason::InvalidInstallStrategy, why)));
            }
        }
        Ok(None)
    }

    /// Calls `listener` with the namespace, or `""` for any, in which a preflight may now pass.
    pub fn on_preflight_change(&self, listener: impl Fn(&str) + Clone + Send + Sync + 'static) {
        let relevant = [Kind::OperatorCondition, Kind::ApiService];
        for (_, cache) in self.workloads.iter().filter(|(kind, _)| relevant.contains(kind)) {
            let listener = listener.clone();
            cache.subscribe(move |key, _, _| listener(&key.namespace));
        }
    }

    /// Gives each CSV its turn, whatever became of those before it.
    pub async fn reconcile(&self, namespace: String) -> Result<(), ApiError> {
        let mut earlier = self.memories.lock().remove(&namespace).unwrap_or_default();
        let mut memories = HashMap::new();
        let mut outcome = Ok(());
        let configs = config_snapshot(&self.caches.assignments.subscriptions(&namespace));
        let mut turns = Vec::new();
        for listed in self.caches.csvs.within(&namespace) {
            let Some(csv) = self.caches.csvs.get(&Key::of(&listed.metadata)) else { continue };
            let uid = csv.metadata.uid.clone().unwrap_or_default();
            let mut memory = earlier.remove(&uid).unwrap_or_default();
            let turn = if csv.metadata.deletion_timestamp.is_some() {
                removal::finalize(self, &csv).await
            } else if self.caches.is_active(&namespace) {
                Reconcile::new(self, csv, &mut memory).run().await
            } else {
                Ok(())
            };
            let after = self.caches.csvs.get(&Key::of(&listed.metadata));
            let has_succeeded =
                after.is_some_and(|csv| csv.status.phase == Some(CsvPhase::Succeeded));
            turns.push(Turn {
                csv: Key::of(&listed.metadata).name,
                is_current: turn.is_ok() && memory.is_settled(),
                cause: memory.cause,
                pod_run: has_succeeded.then(|| memory.pod_run.clone()),
            });
            outcome = outcome.and(turn);
            memories.insert(uid, memory);
        }
        self.applied_configs.record(&namespace, &configs, turns);
        if !memories.is_empty() {
            self.memories.lock().insert(namespace.clone(), memories);
        }
        outcome.and(removal::sweep(self, &namespace).await)
    }
}

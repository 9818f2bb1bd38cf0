//! Brings the copies of each CSV name in line with their originals, a batch at a time.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::{StreamExt, stream};
use kube_cache::{Api, ApiError, Key, Path, Queue, backoff};
use olm_api::ClusterServiceVersion;
use olmfleet_lifecycle::copy;
use olmfleet_lifecycle::group::Problem;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::olm_config::{self, Settings};
use super::operations::Operations;
use super::plan::{self, Original, Place};
use super::write::{Content, Known, Writer};
use crate::events::Events;
use crate::state::{Caches, CopyMeta, Problems, tenancy};

/// How many copies a turn writes before it looks at the original again.
const BATCH: usize = 200;
const WRITES_AT_ONCE: usize = 8;

/// What is remembered of one name between turns, by the namespace of the copy.
#[derive(Default)]
struct Memory {
    known: HashMap<String, Known>,
    failures: BTreeMap<String, Failure>,
}

struct Failure {
    /// The namespace of the original.
    home: String,
    count: u32,
    retry_at: Instant,
    message: String,
}

impl Memory {
    fn is_resting(&self, namespace: &str) -> bool {
        self.failures.get(namespace).is_some_and(|failure| failure.retry_at > Instant::now())
    }

    fn failed(&mut self, namespace: String, home: &str, message: String) {
        let count = self.failures.get(&namespace).map_or(1, |failure| failure.count + 1);
        let retry_at = Instant::now() + backoff(count);
        self.failures
            .insert(namespace, Failure { home: home.to_owned(), count, retry_at, message });
    }
}

struct Spreader {
    caches: Arc<Caches>,
    /// Makes way for every other write.
    api: Api,
    problems: Arc<Problems>,
    operations: Operations,
    names: Queue<String>,
    memories: Mutex<HashMap<String, Memory>>,
}

pub async fn run(
    caches: Arc<Caches>,
    api: Api,
    events: Events,
    problems: Arc<Problems>,
    operations: Operations,
) {
    operations.synced().await;
    let spreader = Spreader {
        caches,
        api: api.in_background(),
        problems,
        operations,
        names: Queue::new("copies"),
        memories: Mutex::default(),
    };
    spreader.subscribe();
    let Spreader { caches, operations, names, .. } = &spreader;
    let config = olm_config::Reporter::start(caches);
    let turn = |name: String| async {
        let outcome = spreader.turn(name).await;
        config.refresh();
        outcome
    };
    tokio::join!(
        operations.run(caches, &api, |name| names.add(name.to_owned())),
        names.run(4, turn),
        config.run(caches, &api, &events, operations),
    );
}

impl Spreader {
    fn subscribe(&self) {
        let names = &self.names;
        let add = names.clone();
        self.caches.csvs.subscribe(move |key, _, _| add.add(key.name.clone()));
        let add = names.clone();
        self.caches.copies.subscribe(move |key, _, _| add.add(key.name.clone()));
        let add = names.clone();
        tenancy::on_verdict_change(&self.caches, move |key| add.add(key.name));
        let add = names.clone();
        self.caches.plans.subscribe(move |_, old, new| {
            let ended =
                old.filter(|old| new.is_none_or(|new| new.status.phase != old.status.phase));
            let csvs = ended.into_iter().flat_map(|plan| &plan.spec.cluster_service_version_names);
            csvs.for_each(|name| add.add(name.clone()));
        });
        let (add, csvs) = (names.clone(), self.caches.csvs.clone());
        let everything = move || csvs.entries().into_iter().for_each(|(key, _)| add.add(key.name));
        let on_config = everything.clone();
        self.caches.olm_configs.subscribe(move |_, _, _| on_config());
        self.caches.namespaces.subscribe(move |_, old, new| {
            let state = |ns: &kube_cache::Meta| {
                (ns.metadata.uid.clone(), ns.metadata.deletion_timestamp.is_some())
            };
            if old.map(state) != new.map(state) {
                everything();
            }
        });
    }

    async fn turn(&self, name: String) -> Result<(), ApiError> {
        let mut memory = self.memories.lock().remove(&name).unwrap_or_default();
        let started = Instant::now();
        let originals = plan::originals(&self.caches, &self.operations, &name);
        let mut outcome = Ok(());
        let mut blockers = Vec::new();
        for original in &originals {
            let (stale, taken) = self.survey(original, &memory);
            outcome = outcome.and(self.write(original, stale, &mut memory).await);
            blockers.extend(taken.into_iter().map(|message| (original.key.clone(), message)));
        }
        self.remove(plan::surplus(&self.caches, &originals, &name), &mut memory).await;
        self.forget_the_gone(&name, started, &mut memory);
        self.report(&name, blockers, &memory);
        if let Some(soonest) = memory.failures.values().map(|failure| failure.retry_at).min() {
            self.names.add_after(name.clone(), soonest.saturating_duration_since(Instant::now()));
        }
        if !(memory.known.is_empty() && memory.failures.is_empty()) {
            self.memories.lock().insert(name, memory);
        }
        outcome
    }

    /// The targets to write, missing copies first, and words for those that another CSV has taken.
    fn survey(
        &self,
        original: &Original,
        memory: &Memory,
    ) -> (Vec<(String, Option<u64>)>, Vec<String>) {
        let (mut stale, mut taken) = (Vec::new(), Vec::new());
        let targets = original.targets(&self.caches);
        if targets.is_empty() {
            return (stale, taken);
        }
        let content = Content::of(&original.csv, Settings::of(&self.caches).detail);
        for namespace in targets.into_iter().filter(|namespace| !memory.is_resting(namespace)) {
            match original.place(&self.caches, &namespace) {
                Place::Free => stale.push((namespace, None)),
                Place::Ours(copy) => {
                    if memory.known.get(&namespace)
                        != Some(&Known { revision: copy.revision, content })
                    {
                        stale.push((namespace, Some(copy.revision)));
                    }
                }
                Place::Taken(by) => {
                    taken.push(format!("cannot copy to {namespace}: {by} has that name"))
                }
                Place::Reserved => {}
            }
        }
        stale.sort_by_key(|(_, revision)| revision.is_some());
        (stale, taken)
    }

    async fn write(
        &self,
        original: &Original,
        mut stale: Vec<(String, Option<u64>)>,
        memory: &mut Memory,
    ) -> Result<(), ApiError> {
        let Original { key, csv, reach, .. } = original;
        let Some(targets) = reach.kept().filter(|_| !stale.is_empty()) else { return Ok(()) };
        if let Some(delay) = copy::delay(csv, targets, jiff::Timestamp::now()) {
            self.names.add_after(key.name.clone(), delay);
            return Ok(());
        }
        let detail = Settings::of(&self.caches).detail;
        let Some(writer) = &Writer::new(&self.api, csv, detail).await? else { return Ok(()) };
        self.limit(&key.name, &mut stale);
        let writes = stream::iter(stale).map(|(namespace, revision)| {
            let known = memory.known.get(&namespace).copied();
            async move { (writer.write(&namespace, revision, known).await, namespace) }
        });
        for (outcome, namespace) in
            writes.buffer_unordered(WRITES_AT_ONCE).collect::<Vec<_>>().await
        {
            match outcome {
                Ok(known) => {
                    memory.failures.remove(&namespace);
                    memory.known.insert(namespace, known);
                }
                Err(error) => {
                    let message = format!("cannot copy to {namespace}: {error}");
                    memory.failed(namespace, &key.namespace, message);
                }
            }
        }
        Ok(())
    }

    async fn remove(&self, mut surplus: Vec<(Key, Arc<CopyMeta>)>, memory: &mut Memory) {
        surplus.retain(|(key, _)| !memory.is_resting(&key.namespace));
        let Some(name) = surplus.first().map(|(key, _)| key.name.clone()) else { return };
        self.limit(&name, &mut surplus);
        let api = &self.api;
        let deletions = surplus.into_iter().map(|(key, copy)| async move {
            // By revision, in case it has just been made an original.
            let path = Path::of::<ClusterServiceVersion>(&key);
            (api.delete_revision(&path, copy.revision).await, key.namespace, copy)
        });
        let deletions = stream::iter(Vec::from_iter(deletions)).buffer_unordered(WRITES_AT_ONCE);
        for (outcome, namespace, copy) in deletions.collect::<Vec<_>>().await {
            match outcome {
                Ok(()) => drop(memory.failures.remove(&namespace)),
                Err(error) => {
                    let message = format!("cannot delete the copy in {namespace}: {error}");
                    memory.failed(namespace, &copy.home, message);
                }
            }
        }
    }

    /// Leaves what exceeds a batch to the next turn.
    fn limit<T>(&self, name: &str, work: &mut Vec<T>) {
        if work.len() > BATCH {
            work.truncate(BATCH);
            self.names.add(name.to_owned());
        }
    }

    fn forget_the_gone(&self, name: &str, started: Instant, memory: &mut Memory) {
        memory
            .known
            .retain(|namespace, _| self.caches.copies.get(&Key::new(namespace, name)).is_some());
        // What was due and has not failed again is no longer being tried.
        memory.failures.retain(|_, failure| failure.retry_at > started);
    }

    fn report(&self, name: &str, blockers: Vec<(Key, String)>, memory: &Memory) {
        // A first failure is mostly a race with another writer.
        let lasting = memory.failures.values().filter(|failure| failure.count > 1);
        let failures =
            lasting.map(|failure| (Key::new(&failure.home, name), failure.message.clone()));
        let reported = self.problems.affected(Problem::Copies).into_iter();
        let mut by_original: BTreeMap<_, _> =
            reported.filter(|key| key.name == name).map(|key| (key, Vec::new())).collect();
        for (key, message) in failures.chain(blockers) {
            by_original.entry(key).or_default().push(message);
        }
        for (key, messages) in by_original {
            self.problems.report(Problem::Copies, &key, &messages);
        }
    }
}

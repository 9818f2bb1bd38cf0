//! A queue of keys to reconcile.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    fmt::Display,
    hash::Hash,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tracing::Instrument;

use crate::{Key, backoff};

/// Keys waiting for work. A key waits at most once and is never worked on twice at a time; one
/// added during its own turn gets another.
pub struct Queue<K>(Arc<Shared<K>>);

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

struct Shared<K> {
    name: &'static str,
    namespace_of: fn(&K) -> Option<&str>,
    state: Mutex<State<K>>,
    wake: Notify,
}

struct State<K> {
    ready: VecDeque<K>,
    /// The ready keys, and the active ones that need another turn.
    wanted: HashSet<K>,
    active: HashSet<K>,
    delayed: HashMap<K, Instant>,
    failures: HashMap<K, u32>,
}

impl<K: Clone + Eq + Hash> State<K> {
    fn add(&mut self, key: K) {
        if self.wanted.insert(key.clone()) && !self.active.contains(&key) {
            self.ready.push_back(key);
        }
    }

    fn release_due(&mut self) -> Option<Instant> {
        let now = Instant::now();
        let due: Vec<_> = self.delayed.extract_if(|_, at| *at <= now).collect();
        due.into_iter().for_each(|(key, _)| self.add(key));
        self.delayed.values().min().copied()
    }

    fn take(&mut self) -> Option<K> {
        let key = self.ready.pop_front()?;
        self.wanted.remove(&key);
        self.active.insert(key.clone());
        Some(key)
    }
}

impl<K: Clone + Eq + Hash + Display> Queue<K> {
    /// `name` stands for the controller in the log.
    pub fn new(name: &'static str) -> Self {
        Self::with_namespaces(name, |_| None)
    }

    fn with_namespaces(name: &'static str, namespace_of: fn(&K) -> Option<&str>) -> Self {
        let state = State {
            ready: VecDeque::new(),
            wanted: HashSet::new(),
            active: HashSet::new(),
            delayed: HashMap::new(),
            failures: HashMap::new(),
        };
        Self(Arc::new(Shared { name, namespace_of, state: Mutex::new(state), wake: Notify::new() }))
    }

    /// Adds the key, unless it is waiting already.
    pub fn add(&self, key: K) {
        self.0.state.lock().add(key);
        self.0.wake.notify_one();
    }

    /// Adds the key later. Of several delays for one key, the earliest counts.
    pub fn add_after(&self, key: K, delay: Duration) {
        let Some(at) = Instant::now().checked_add(delay) else { return };
        let mut state = self.0.state.lock();
        state.delayed.entry(key).and_modify(|known| *known = at.min(*known)).or_insert(at);
        self.0.wake.notify_one();
    }

    /// Takes the keys that wait, for a caller that makes one round instead of [`Self::run`].
    pub fn drain(&self) -> Vec<K> {
        let mut state = self.0.state.lock();
        state.wanted.clear();
        state.ready.drain(..).collect()
    }

    /// Works on up to `workers` keys at a time, for ever. A failure is retried with back-off.
    pub async fn run<F, E>(&self, workers: usize, work: impl Fn(K) -> F)
    where
        F: Future<Output = Result<(), E>>,
        E: Display,
    {
        let mut running = FuturesUnordered::new();
        loop {
            let next_due = self.0.state.lock().release_due();
            while running.len() < workers {
                let Some(key) = self.0.state.lock().take() else { break };
                let namespace = (self.0.namespace_of)(&key);
                let span = tracing::info_span!("reconcile", controller = self.0.name, namespace);
                let turn = span.in_scope(|| work(key.clone())).instrument(span);
                running.push(async move { (key, turn.await.map_err(|error| error.to_string())) });
            }
            let timer = tokio::time::sleep_until(next_due.unwrap_or_else(Instant::now));
            tokio::select! {
                Some((key, outcome)) = running.next() => self.finish(key, outcome),
                () = self.0.wake.notified() => {}
                () = timer, if next_due.is_some() => {}
            }
            // Work that needs no request never waits, and would otherwise keep the thread.
            tokio::task::coop::consume_budget().await;
        }
    }

    fn finish(&self, key: K, outcome: Result<(), String>) {
        let mut state = self.0.state.lock();
        state.active.remove(&key);
        if state.wanted.contains(&key) {
            state.ready.push_back(key.clone());
        }
        let earlier = state.failures.remove(&key).unwrap_or(0);
        let Err(error) = outcome else { return };
        state.failures.insert(key.clone(), earlier + 1);
        drop(state);
        // The first failures are mostly races with another writer.
        if earlier < 2 {
            tracing::debug!(queue = self.0.name, %key, error, "trying again");
        } else {
            tracing::warn!(queue = self.0.name, %key, error, "trying again");
        }
        self.add_after(key, backoff(earlier + 1));
    }
}

impl Queue<Key> {
    /// A queue whose keys name objects.
    pub fn of_objects(name: &'static str) -> Self {
        Self::with_namespaces(name, |key| {
            Some(key.namespace.as_str()).filter(|namespace| !namespace.is_empty())
        })
    }
}

impl Queue<String> {
    /// A queue whose keys name namespaces.
    pub fn of_namespaces(name: &'static str) -> Self {
        Self::with_namespaces(name, |namespace| Some(namespace))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn keys_merge_while_waiting_and_failures_are_retried() {
        let queue = Queue::new("test");
        ["fine", "fine", "flaky"].into_iter().for_each(|key| queue.add(key));
        let turns = Mutex::new(Vec::new());
        let work = |key| {
            turns.lock().push(key);
            std::future::ready(if turns.lock().len() == 2 { Err("no") } else { Ok(()) })
        };
        let _ = tokio::time::timeout(Duration::from_secs(60), queue.run(1, work)).await;
        assert_eq!(*turns.lock(), ["fine", "flaky", "flaky"]);
    }
}

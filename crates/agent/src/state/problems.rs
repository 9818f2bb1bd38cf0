//! Failures of a group's members, which become conditions on the group.

use std::collections::BTreeMap;

use kube_cache::{Cache, Key, Queue};
use olm_api::ClusterServiceVersion;
use olmfleet_lifecycle::group::Problem;
use parking_lot::Mutex;

use crate::events::{Events, reference};

const LONGEST_MESSAGE: usize = 4096;

/// What is failing for which CSV.
pub struct Problems {
    messages: Mutex<BTreeMap<(Problem, Key), String>>,
    /// The namespaces whose groups need a look.
    pub groups: Queue<String>,
    csvs: Cache<ClusterServiceVersion>,
    events: Events,
}

impl Problems {
    pub fn new(csvs: Cache<ClusterServiceVersion>, events: Events) -> Self {
        Self {
            messages: Mutex::default(),
            groups: Queue::of_namespaces("operatorgroups"),
            csvs,
            events,
        }
    }

    /// Replaces what is known to be failing for a CSV, or another part of a group. For a CSV, news
    /// is also an Event.
    pub fn report(&self, problem: Problem, csv: &Key, failures: &[String]) {
        let key = (problem, csv.clone());
        let message = match failures {
            [] => None,
            [only] => Some(only.clone()),
            [first, ..] => Some(format!("{first} (and more)")),
        };
        let old = match &message {
            Some(message) => self.messages.lock().insert(key, message.clone()),
            None => self.messages.lock().remove(&key),
        };
        if old == message {
            return;
        }
        self.groups.add(csv.namespace.clone());
        if let Some((message, object)) = message.zip(self.csvs.get(csv)) {
            let (_, reason) = problem.condition();
            tracing::warn!(%csv, reason, error = message, "part of an operator is not in place");
            self.events.warning(
                &reference::<ClusterServiceVersion>(&object.metadata),
                reason,
                &message,
            );
        }
    }

    /// The CSVs that have this problem.
    pub fn affected(&self, problem: Problem) -> Vec<Key> {
        let messages = self.messages.lock();
        messages.keys().filter(|(known, _)| *known == problem).map(|(_, csv)| csv.clone()).collect()
    }

    /// One message for each problem in a namespace.
    pub fn within(&self, namespace: &str) -> Vec<(Problem, String)> {
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for ((problem, csv), message) in self.messages.lock().iter() {
            if csv.namespace == namespace {
                found.entry(*problem).or_default().push(format!("{}: {message}", csv.name));
            }
        }
        let joined = found.into_iter().map(|(problem, messages)| {
            let mut message = messages.join("; ");
            message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
            (problem, message)
        });
        joined.collect()
    }
}

//! An assignment's health checks. Each is a watch that keeps only the names of failing objects.

use std::collections::HashMap;
use std::time::Duration;

use kube_cache::{Api, Cache, Key, Path, Queue, Source, WatchState};
use olm_api::{ClusterServiceVersion, CsvPhase};
use olmfleet_catalog::{HealthExpression, Unhealthy};
use olmfleet_lifecycle::json::text;
use olmfleet_lifecycle::labels;
use olmfleet_model::Targets;
use olmfleet_protocol::v1::{Assignment, HealthCheck};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::custom_resources;
use crate::state::{Caches, CrdSummary};

/// However often objects change, the resolver hears of it no more often than this.
const GATHER: Duration = Duration::from_millis(250);
const PAGE: usize = 50;

pub enum CheckResult {
    /// The objects are still being read.
    Unknown,
    Pass,
    Fail(String),
}

/// What one check looks at.
#[derive(PartialEq)]
struct Subject {
    check: HealthCheck,
    path: Path,
    namespaces: Targets,
}

/// The watches of one assignment. They begin once its CSV has succeeded.
struct Watches {
    csv_uid: Option<String>,
    subjects: Vec<Subject>,
    failing: Vec<Cache<Unhealthy>>,
    _tasks: JoinSet<()>,
}

pub struct Checks {
    /// Gets the namespace of each assignment whose result may have changed.
    queue: Queue<String>,
    watches: Mutex<HashMap<Key, Watches>>,
}

impl Checks {
    pub fn new(queue: Queue<String>) -> Self {
        Self { queue, watches: Mutex::default() }
    }

    /// Ends the watches of all but these assignments.
    pub fn retain(&self, assignments: &[Assignment]) {
        self.watches.lock().retain(|key, _| {
            assignments.iter().any(|told| told.namespace == key.namespace && told.name == key.name)
        });
    }

    pub fn stop(&self, key: &Key) {
        self.watches.lock().remove(key);
    }

    pub fn result(
        &self,
        caches: &Caches,
        api: &Api,
        key: &Key,
        checks: &[HealthCheck],
    ) -> CheckResult {
        let earlier = self.watches.lock().remove(key);
        match self.follow(caches, api, key, checks, earlier) {
            Ok(watches) => {
                let result = watches.result();
                self.watches.lock().insert(key.clone(), watches);
                result
            }
            Err(why) => CheckResult::Fail(why),
        }
    }

    fn follow(
        &self,
        caches: &Caches,
        api: &Api,
        key: &Key,
        checks: &[HealthCheck],
        earlier: Option<Watches>,
    ) -> Result<Watches, String> {
        let installed = caches.subscriptions.get(key).and_then(|subscription| {
            caches.csvs.get(&Key::new(&key.namespace, &subscription.status.installed_csv))
        });
        let csv = (installed.filter(|csv| csv.status.phase == Some(CsvPhase::Succeeded)))
            .ok_or("its health checks wait for the operator to run")?;
        let subjects = checks.iter().enumerate().map(|(index, check)| {
            subject(check, &csv, &caches.crds).map_err(|why| failure(index, check, &why))
        });
        let subjects = subjects.collect::<Result<Vec<_>, _>>()?;
        let csv_uid = csv.metadata.uid.clone();
        if let Some(same) = earlier.filter(|old| old.csv_uid == csv_uid && old.subjects == subjects)
        {
            return Ok(same);
        }
        let (mut failing, mut tasks) = (Vec::new(), JoinSet::new());
        for (index, subject) in subjects.iter().enumerate() {
            let expression = HealthExpression::compile(&subject.check.expression)
                .map_err(|why| failure(index, &subject.check, &format!("is invalid: {why}")))?;
            let cache = watch(api, subject, expression, &mut tasks);
            self.wake_on_change(&cache, &key.namespace, &mut tasks);
            failing.push(cache);
        }
        Ok(Watches { csv_uid, subjects, failing, _tasks: tasks })
    }

    fn wake_on_change(&self, cache: &Cache<Unhealthy>, namespace: &str, tasks: &mut JoinSet<()>) {
        let (queue, namespace) = (self.queue.clone(), namespace.to_owned());
        let wake = move || queue.add_after(namespace.clone(), GATHER);
        let (mut state, wake_for_state) = (cache.watch_state(), wake.clone());
        tasks.spawn(async move {
            while state.changed().await.is_ok() {
                wake_for_state();
            }
        });
        cache.subscribe(move |_, old, new| {
            if old != new {
                wake();
            }
        });
    }
}

impl Watches {
    fn result(&self) -> CheckResult {
        let mut result = CheckResult::Pass;
        for (index, (subject, failing)) in self.subjects.iter().zip(&self.failing).enumerate() {
            let state = *failing.watch_state().borrow();
            let why = match (state, failing.entries().first()) {
                (WatchState::Failing, _) => "cannot list its objects; see the agent's log".into(),
                (_, Some((object, fault))) => format!("fails for {object}: {fault}"),
                (WatchState::Starting, None) => {
                    result = CheckResult::Unknown;
                    continue;
                }
                (WatchState::Following, None) => continue,
            };
            return CheckResult::Fail(failure(index, &subject.check, &why));
        }
        result
    }
}

fn failure(index: usize, check: &HealthCheck, why: &str) -> String {
    format!("healthChecks[{index}] on {} {why}", check.kind)
}

/// Only the operator's own custom resources: a check must not be a way to read anything else.
fn subject(
    check: &HealthCheck,
    csv: &ClusterServiceVersion,
    crds: &Cache<CrdSummary>,
) -> Result<Subject, String> {
    let (group, version) = check.api_version.split_once('/').unwrap_or_default();
    let mut owned = csv.spec.crds.owned.iter().filter_map(|api| crds.named(&api.name));
    let crd = owned.find(|crd| crd.spec.group == group && crd.spec.names.kind == check.kind);
    let crd = crd.ok_or_else(|| {
        format!(
            "is refused: {} owns no such CRD in {}",
            labels::name(&csv.metadata),
            check.api_version
        )
    })?;
    if !crd.spec.versions.iter().any(|known| known.served && known.name == version) {
        return Err(format!("is refused: {} is not served", check.api_version));
    }
    let namespaces = match crd.spec.scope.as_str() {
        "Cluster" => Targets::All,
        _ => Targets::of_csv(csv).ok_or("waits for the operator's target namespaces")?,
    };
    let all = custom_resources::path(labels::name(&crd.metadata), version);
    let path = match namespaces.names().as_slice() {
        [only] => all.within(only),
        _ => all,
    };
    Ok(Subject { check: check.clone(), path, namespaces })
}

fn watch(
    api: &Api,
    subject: &Subject,
    expression: HealthExpression,
    tasks: &mut JoinSet<()>,
) -> Cache<Unhealthy> {
    let served = subject.namespaces.clone();
    let judge = move |json: &[u8]| {
        let Ok(object) = serde_json::from_slice::<Value>(json) else {
            return Ok(Some(Unhealthy::Error));
        };
        let is_served = served.contains(text(&object["metadata"]["namespace"]));
        Ok(is_served.then(|| expression.test(&object).err()).flatten())
    };
    let source = Source::new(subject.path.clone()).page_size(PAGE).advisory();
    Cache::start_with(api, source, judge, tasks)
}

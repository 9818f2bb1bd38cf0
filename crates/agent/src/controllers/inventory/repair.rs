//! Brings back what a plan wrote and somebody deleted, and undoes edits of generated RBAC. What a
//! plan left out for lack of its API is written in the same way, once that API is there.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kube_cache::{Api, ApiError, Key, Meta, Path, Queue, backoff};
use olm_api::ClusterServiceVersion;
use olmfleet_lifecycle::apply::{StepInputs, StepWrite};
use olmfleet_lifecycle::inventory::{Entry, Inventory, InventorySpec};
use olmfleet_lifecycle::steps::{BUNDLE_KINDS, CRD, Step};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::damage::{self, is_step_of, is_whole};
use super::presence::Presence;
use crate::events::{Events, reference};
use crate::inventory::manifests::{Whole, unpack};
use crate::inventory::{self, Inventories, object_path, steps_of};
use crate::state::Caches;

/// Gathers a burst of deletions, as of a whole namespace, into one turn.
const SETTLE: Duration = Duration::from_millis(200);
/// Repairs that follow each other more closely than this are spaced out.
const CALM: Duration = Duration::from_secs(60);

/// Removal is paused meanwhile. After so many conflicts the queue tries again, with a back-off.
const RECORD_ATTEMPTS: usize = 8;

struct Repairer {
    caches: Arc<Caches>,
    api: Api,
    events: Events,
    inventories: Arc<Inventories>,
    presence: Presence,
    queue: Queue<Key>,
    /// By CSV: how many repairs followed each other, and when the last was.
    streaks: Mutex<HashMap<Key, (u32, Instant)>>,
}

pub async fn run(caches: Arc<Caches>, api: Api, events: Events, inventories: Arc<Inventories>) {
    let queue = Queue::of_objects("repairs");
    let csv_of = |spec: &InventorySpec| Key::new(&spec.namespace, &spec.csv);
    let (cache, changed) = (inventories.cache.clone(), queue.clone());
    let wake = move |kind: &str, key: Option<&Key>| {
        let lists = |spec: &InventorySpec| {
            key.is_none_or(|key| ["", &spec.namespace].contains(&key.namespace.as_str()))
                && (spec.objects.iter()).any(|entry| {
                    key.is_none_or(|key| key.name == entry.name) && entry.kind.name == kind
                })
        };
        for (_, inventory) in cache.select(|_, inventory| lists(&inventory.spec)) {
            changed.add_after(csv_of(&inventory.spec), SETTLE);
        }
    };
    let (csvs, changed) = (caches.csvs.clone(), queue.clone());
    inventories.cache.subscribe(move |_, old, new| match (old, new) {
        (_, Some(Inventory { spec, .. })) => changed.add_after(csv_of(spec), SETTLE),
        // The version that stays is in charge again.
        (Some(Inventory { spec, .. }), None) => {
            for csv in csvs.within(&spec.namespace) {
                changed.add_after(Key::of(&csv.metadata), SETTLE);
            }
        }
        (None, None) => {}
    });
    let changed = queue.clone();
    caches.csvs.subscribe(move |key, old, new| {
        if old.is_none_or(|old| !is_whole(old)) && new.is_some_and(is_whole) {
            changed.add_after(key.clone(), SETTLE);
        }
    });
    let on_new_api = wake.clone();
    caches.crds.subscribe(move |key, _, _| {
        let optional = BUNDLE_KINDS.iter().filter(|kind| kind.is_optional());
        optional
            .filter(|kind| kind.full_name() == key.name)
            .for_each(|kind| on_new_api(kind.name, None));
    });
    let presence = Presence::new(caches.clone(), api.clone(), Arc::new(wake));

    let repairer =
        Repairer { caches, api, events, inventories, presence, queue, streaks: Mutex::default() };
    repairer.queue.run(4, |csv| repairer.reconcile(csv)).await;
}

impl Repairer {
    async fn reconcile(&self, key: Key) -> Result<(), ApiError> {
        let Some(inventory) = self.inventories.get(&key.namespace, &key.name) else {
            return Ok(());
        };
        let spec = &inventory.spec;
        let Some(csv) = self.caches.csvs.get(&key).filter(|csv| is_whole(csv)) else {
            return Ok(());
        };
        // A generated name is a hash of the content, so an edited CSV gives none that is listed.
        let generated = steps_of(spec, vec![json!(&*csv)]);
        let live = |entry: &Entry| self.presence.get(&spec.namespace, entry);
        let damaged = damage::find(&self.caches, &self.inventories.cache, spec, &generated, live);
        if damaged.is_empty() || !self.is_due(&key) {
            return Ok(());
        }
        let repaired = self.repair(&csv, &inventory, &damaged, generated).await;
        repaired.inspect_err(|error| {
            if !matches!(error, ApiError::Conflict(_) | ApiError::AlreadyExists(_)) {
                let object = reference::<ClusterServiceVersion>(&csv.metadata);
                self.events.warning(&object, "RepairFailed", &error.to_string());
            }
        })
    }

    /// Something that keeps deleting an object is not raced.
    fn is_due(&self, csv: &Key) -> bool {
        let mut streaks = self.streaks.lock();
        streaks.retain(|_, (_, last)| last.elapsed() < CALM);
        let (count, last) = streaks.entry(csv.clone()).or_insert((0, Instant::now()));
        let wait = if *count == 0 {
            Duration::ZERO
        } else {
            backoff(*count).saturating_sub(last.elapsed())
        };
        if wait.is_zero() {
            *count = count.saturating_add(1);
            *last = Instant::now();
        } else {
            self.queue.add_after(csv.clone(), wait);
        }
        wait.is_zero()
    }

    async fn repair(
        &self,
        csv: &ClusterServiceVersion,
        inventory: &Inventory,
        damaged: &[&Entry],
        generated: Vec<Step>,
    ) -> Result<(), ApiError> {
        let (api, spec) = (&self.api, &inventory.spec);
        let Some(whole) = self.confirm(csv, spec).await? else { return Ok(()) };
        let mut manifests = whole.manifests.and_then(|packed| unpack(&packed.0));
        if manifests.is_none() && !damaged.iter().all(|entry| entry.generated) {
            manifests = self.inventories.fetch(spec).await;
        }
        let is_complete = manifests.is_some();
        let steps = damage::steps(spec, manifests, generated);

        let _paused = self.inventories.pause_removal().await;
        if self.confirm(csv, spec).await?.is_none() {
            return Ok(());
        }
        let (mut repaired, mut outcome) = (Vec::new(), Ok(()));
        for entry in damaged {
            let path = object_path(&spec.namespace, entry);
            let Some(step) = steps.iter().find(|step| is_step_of(step, entry)) else {
                if !is_complete && api.metadata_only().get::<Meta>(&path).await?.is_none() {
                    let why = format!("{path} is missing, and its bundle is not to be had");
                    outcome = outcome.and(Err(ApiError::Transient(why)));
                }
                continue;
            };
            let converted = steps.first().is_some_and(|csv| csv.converts(&step.name));
            match self.write(csv, spec, step, &path, converted).await {
                Ok(entry) => repaired.extend(entry),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome.and(self.record(spec, &repaired).await)
    }

    /// The whole inventory, if it and its CSV are still as the caches show them. Those may have
    /// shown an uninstall's deletions before the uninstall itself.
    async fn confirm(
        &self,
        csv: &ClusterServiceVersion,
        spec: &InventorySpec,
    ) -> Result<Option<Whole>, ApiError> {
        let (api, path) = (&self.api, Path::of::<ClusterServiceVersion>(&Key::of(&csv.metadata)));
        let live = api.metadata_only().get::<Meta>(&path).await?.unwrap_or_default().metadata;
        let whole = api.get::<Whole>(&inventory::path(&spec.namespace, &spec.csv)).await?;
        let is_current = live.uid == csv.metadata.uid && live.deletion_timestamp.is_none();
        Ok(whole.filter(|whole| is_current && whole.spec == *spec))
    }

    /// Lists the new objects also if an uninstall has begun meanwhile, or it would leave them.
    async fn record(&self, spec: &InventorySpec, repaired: &[Entry]) -> Result<(), ApiError> {
        let path = inventory::path(&spec.namespace, &spec.csv);
        for _ in 0..RECORD_ATTEMPTS {
            let Some(live) = self.api.get::<Inventory>(&path).await? else { return Ok(()) };
            let mut spec = live.spec.clone();
            repaired.iter().for_each(|entry| spec.insert(entry.clone()));
            match self.inventories.write(Some(&live), &spec, None).await {
                Err(ApiError::Conflict(_)) => {}
                written => return written,
            }
        }
        Err(ApiError::Conflict(format!("{path} keeps changing")))
    }

    /// Returns the object's new entry, unless it is still being deleted.
    async fn write(
        &self,
        csv: &ClusterServiceVersion,
        spec: &InventorySpec,
        step: &Step,
        path: &Path,
        converted: bool,
    ) -> Result<Option<Entry>, ApiError> {
        let live = self.api.get::<Value>(path).await?;
        if live.as_ref().is_some_and(|live| !live["metadata"]["deletionTimestamp"].is_null()) {
            return Ok(None);
        }
        let claims = &self.inventories.claims(step, &spec.package);
        let around = StepInputs {
            csv_uid: csv.metadata.uid.as_deref(),
            converted,
            claims,
            csv_exists: &|namespace, name| {
                self.caches.csvs.get(&Key::new(namespace, name)).is_some()
            },
        };
        let mut entry = claims.entry(step, live.as_ref());
        let api = &if step.kind == CRD {
            self.api.clone()
        } else {
            self.caches.installer(&self.api, &spec.namespace)?
        };
        let answer = match step.change(live.as_ref(), around) {
            StepWrite::Create(object) => api.create(path, &object).await?,
            // Only a plan checks what replacing a CRD would do to its objects.
            StepWrite::Update(object) if step.kind != CRD => api.replace(path, &object).await?,
            StepWrite::Recreate(object) if step.is_generated_rbac() => {
                api.delete(path, entry.uid.as_deref()).await?;
                api.create(path, &object).await?
            }
            _ => return Ok(Some(entry)),
        };
        entry.uid = answer.parse::<Meta>()?.metadata.uid;
        tracing::info!(object = %path, csv = %spec, "repaired");
        let object = reference::<ClusterServiceVersion>(&csv.metadata);
        self.events.normal(&object, "Repaired", &format!("{path} was missing or edited"));
        Ok(Some(entry))
    }
}

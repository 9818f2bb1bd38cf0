//! The OLMConfig: what it asks of copies, and telling whether that has taken effect.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use kube_cache::{Api, ApiError, Key, Meta, Optional, Path, Queue};
use olm_api::{ClusterServiceVersion, Condition, OLMConfig, Time};
use olmfleet_lifecycle::copy::Detail;
use olmfleet_lifecycle::{json, labels};
use olmfleet_model::Targets;
use parking_lot::Mutex;
use serde_json::json;

use super::operations::Operations;
use super::plan::{self, Original, Place};
use crate::events::{Events, reference};
use crate::state::Caches;

const NAME: &str = "cluster";
const COPIES: &str = "olmfleet.io/copies";
const DISABLED: &str = "DisabledCopiedCSVs";
/// Copies that are missing for a moment are not worth two writes.
const SETTLING: Duration = Duration::from_secs(1);

pub struct Settings {
    pub disabled: bool,
    pub detail: Detail,
}

impl Settings {
    pub fn of(caches: &Caches) -> Self {
        let config = caches.olm_configs.named(NAME);
        let slim = config
            .as_ref()
            .is_some_and(|config| labels::annotation(&config.metadata, COPIES) == Some("slim"));
        Self {
            disabled: config.is_some_and(|config| config.spec.features.disable_copied_csvs),
            detail: if slim { Detail::Slim } else { Detail::Full },
        }
    }
}

/// Keeps up the OLMConfig's condition, and the Event on each original whose copies are disabled.
pub struct Reporter {
    queue: Queue<&'static str>,
    /// Whether the Event exists, by the UID of the original.
    announced: Mutex<HashMap<Option<String>, bool>>,
}

impl Reporter {
    pub fn start(caches: &Caches) -> Self {
        let queue = Queue::new("olmconfigs");
        let add = queue.clone();
        caches.olm_configs.subscribe(move |_, _, _| add.add_after(NAME, SETTLING));
        Self { queue, announced: Mutex::default() }
    }

    pub fn refresh(&self) {
        self.queue.add_after(NAME, SETTLING);
    }

    pub async fn run(&self, caches: &Caches, api: &Api, events: &Events, operations: &Operations) {
        self.queue.run(1, |_| self.report(caches, api, events, operations)).await;
    }

    async fn report(
        &self,
        caches: &Caches,
        api: &Api,
        events: &Events,
        operations: &Operations,
    ) -> Result<(), ApiError> {
        let config = caches.olm_configs.named(NAME);
        if config.is_none() && self.announced.lock().is_empty() {
            return Ok(());
        }
        let originals: Vec<_> = caches
            .csvs
            .all()
            .into_iter()
            .map(|csv| Original::new(caches, operations, csv))
            .collect();
        self.announced
            .lock()
            .retain(|uid, _| originals.iter().any(|original| original.csv.metadata.uid == *uid));
        let mut outcome = Ok(());
        for original in &originals {
            outcome = outcome.and(self.announce(api, original).await);
        }
        let Some(config) = config else { return outcome };
        if labels::annotation(&config.metadata, COPIES)
            .is_some_and(|value| !["slim", "full"].contains(&value))
        {
            let message = format!("the annotation {COPIES} must be slim or full; copies are full");
            events.warning(
                &reference::<OLMConfig>(&config.metadata),
                "InvalidAnnotation",
                &message,
            );
        }
        outcome.and(write_condition(api, &config, condition(caches, &originals)).await)
    }

    async fn announce(&self, api: &Api, original: &Original) -> Result<(), ApiError> {
        let uid = &original.csv.metadata.uid;
        let announced = self.announced.lock().get(uid).copied();
        if announced == Some(original.disabled) || (announced.is_none() && !is_global(original)) {
            return Ok(());
        }
        let object = reference::<ClusterServiceVersion>(&original.csv.metadata);
        let message = format!("CSV copying disabled for {}", original.key);
        let event = Events::manifest(&object, "Warning", DISABLED, &message);
        let path = Path::of::<Event>(&Key::new(
            &original.key.namespace,
            json::text(&event["metadata"]["name"]),
        ));
        match (api.get::<Meta>(&path).await?, original.disabled) {
            (None, true) => drop(api.create(&path, &event).await?),
            (Some(_), false) => api.delete(&path, None).await?,
            _ => {}
        }
        self.announced.lock().insert(uid.clone(), original.disabled);
        Ok(())
    }
}

fn is_global(original: &Original) -> bool {
    original.reach.kept() == Some(&Targets::All)
}

fn condition(caches: &Caches, originals: &[Original]) -> Condition {
    let mut global = originals.iter().filter(|original| is_global(original));
    let (holds, reason, message) = if Settings::of(caches).disabled {
        let unexpected =
            global.any(|original| !plan::surplus(caches, originals, &original.key.name).is_empty());
        let found = match unexpected {
            true => "at least one unexpected copied CSV was found for an operator",
            false => "no unexpected copied CSVs were found for operators",
        };
        let message =
            format!("Copied CSVs are disabled and {found} installed in AllNamespace mode");
        (!unexpected, "CopiedCSVsDisabled", message)
    } else {
        let is_missing = |original: &Original| {
            original
                .targets(caches)
                .iter()
                .any(|ns| matches!(original.place(caches, ns), Place::Free))
        };
        let state = match global.any(is_missing) {
            true => "at least one copied CSVs is missing",
            false => "present across the cluster",
        };
        (false, "CopiedCSVsEnabled", format!("Copied CSVs are enabled and {state}"))
    };
    Condition {
        type_: DISABLED.to_owned(),
        status: holds.into(),
        reason: reason.to_owned(),
        message,
        ..Condition::default()
    }
}

async fn write_condition(
    api: &Api,
    config: &Arc<OLMConfig>,
    mut new: Condition,
) -> Result<(), ApiError> {
    let (old, mut conditions): (Vec<_>, Vec<_>) =
        config.status.conditions.iter().cloned().partition(|condition| condition.type_ == DISABLED);
    let unchanged = old.iter().find(|old| old.status == new.status);
    if unchanged.is_some_and(|old| (&old.reason, &old.message) == (&new.reason, &new.message)) {
        return Ok(());
    }
    let since = unchanged.and_then(|old| old.last_transition_time.clone());
    new.last_transition_time = since.or_else(|| Some(Time(jiff::Timestamp::now())));
    conditions.push(new);
    let path = Path::all::<OLMConfig>().named(NAME);
    api.patch_status(&path, &config.metadata, json!({"conditions": conditions}))
        .await
        .optional()
        .map(drop)
}

//! What each CSV's status does not say: which `spec.config` it speaks for, and its pods' cause.
//!
//! For a moment after its Subscription's config is edited, a CSV still reads Succeeded. A rollout
//! that believed this would go on to the next cluster before the new config had been tried.

use std::{collections::HashMap, sync::Arc, sync::OnceLock};

use olm_api::{Subscription, SubscriptionConfig};
use olmfleet_lifecycle::{csv::PodCause, labels};
use parking_lot::Mutex;

/// By the Subscription's name.
type Configs = Arc<HashMap<String, Option<SubscriptionConfig>>>;
/// By the CSV's name.
type Applied = HashMap<String, (Configs, Option<PodCause>)>;
type Listener = Box<dyn Fn(&str) + Send + Sync>;

#[derive(Default)]
pub struct AppliedConfigs {
    /// By namespace.
    applied: Mutex<HashMap<String, Applied>>,
    listener: OnceLock<Listener>,
}

/// How a CSV's latest turn ended.
pub struct Turn {
    pub csv: String,
    /// Whether its status is up to date.
    pub is_current: bool,
    pub cause: Option<PodCause>,
}

pub fn snapshot(subscriptions: &[Arc<Subscription>]) -> Configs {
    let config =
        |it: &Arc<Subscription>| (labels::name(&it.metadata).to_owned(), it.spec.config.clone());
    Arc::new(subscriptions.iter().map(config).collect())
}

impl AppliedConfigs {
    /// Names each namespace in which a CSV has caught up.
    pub fn on_change(&self, listener: impl Fn(&str) + Send + Sync + 'static) {
        self.listener.get_or_init(|| Box::new(listener));
    }

    /// Takes every CSV of a namespace, after turns that began with `configs`.
    pub fn record(&self, namespace: &str, configs: &Configs, csvs: Vec<Turn>) {
        let mut all = self.applied.lock();
        let old = all.remove(namespace).unwrap_or_default();
        let entry = |Turn { csv, is_current, cause }| {
            let applied =
                if is_current { (configs.clone(), cause) } else { old.get(&csv)?.clone() };
            Some((csv, applied))
        };
        let new: HashMap<_, _> = csvs.into_iter().filter_map(entry).collect();
        let differs = new != old;
        all.extend((!new.is_empty()).then(|| (namespace.to_owned(), new)));
        drop(all);
        if let Some(listener) = self.listener.get().filter(|_| differs) {
            listener(namespace);
        }
    }

    pub fn pod_cause(&self, namespace: &str, csv: &str) -> Option<PodCause> {
        self.applied.lock().get(namespace)?.get(csv)?.1
    }

    /// The CSVs whose status is from before the last edit of their Subscription's config.
    pub fn lagging<'a>(
        &self,
        namespace: &str,
        subscriptions: &'a [Arc<Subscription>],
    ) -> Vec<&'a str> {
        let all = self.applied.lock();
        let lagging = |it: &'a Arc<Subscription>| {
            let csv = it.status.installed_csv.as_str();
            let applied = all.get(namespace)?.get(csv)?.0.get(labels::name(&it.metadata))?;
            (*applied != it.spec.config).then_some(csv)
        };
        subscriptions.iter().filter_map(lagging).collect()
    }
}

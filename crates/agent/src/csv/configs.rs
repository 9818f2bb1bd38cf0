//! Which `spec.config` each CSV's status speaks for.
//!
//! For a moment after its Subscription's config is edited, a CSV still reads Succeeded. A rollout
//! that believed this would go on to the next cluster before the new config had been tried.

use std::{collections::HashMap, sync::Arc, sync::OnceLock};

use olm_api::{Subscription, SubscriptionConfig};
use olmfleet_lifecycle::labels;
use parking_lot::Mutex;

/// By the Subscription's name.
type Configs = Arc<HashMap<String, Option<SubscriptionConfig>>>;
type Listener = Box<dyn Fn(&str) + Send + Sync>;

#[derive(Default)]
pub struct AppliedConfigs {
    /// By namespace, then by the CSV's name.
    applied: Mutex<HashMap<String, HashMap<String, Configs>>>,
    listener: OnceLock<Listener>,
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

    /// Takes every CSV of a namespace, each with whether its status now speaks for `configs`.
    pub fn record(&self, namespace: &str, configs: &Configs, csvs: Vec<(String, bool)>) {
        let mut all = self.applied.lock();
        let old = all.remove(namespace).unwrap_or_default();
        let entry = |(csv, is_current): (String, bool)| {
            let configs = if is_current { configs } else { old.get(&csv)? };
            Some((csv, configs.clone()))
        };
        let new: HashMap<_, _> = csvs.into_iter().filter_map(entry).collect();
        let differs = new != old;
        all.extend((!new.is_empty()).then(|| (namespace.to_owned(), new)));
        drop(all);
        if let Some(listener) = self.listener.get().filter(|_| differs) {
            listener(namespace);
        }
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
            let applied = all.get(namespace)?.get(csv)?.get(labels::name(&it.metadata))?;
            (*applied != it.spec.config).then_some(csv)
        };
        subscriptions.iter().filter_map(lagging).collect()
    }
}

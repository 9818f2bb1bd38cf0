//! Where the copies of all the CSVs of one name belong. A namespace has room for only one of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube_cache::Key;
use olm_api::{ClusterServiceVersion, InstallPlanPhase};
use olmfleet_lifecycle::group::Reach;
use olmfleet_lifecycle::labels;
use olmfleet_model::Targets;

use super::olm_config::Settings;
use super::operations::{Operations, Order};
use crate::state::{Caches, CopyMeta, tenancy};

/// An original, and where it may be copied. The cluster's own state bounds the resolver's order,
/// so a group narrows even while the resolver is away.
pub struct Original {
    pub key: Key,
    pub csv: Arc<ClusterServiceVersion>,
    pub reach: Reach,
    order: Order,
    /// Whether the OLMConfig confines it to the protected namespaces.
    pub disabled: bool,
    protected: Arc<BTreeSet<String>>,
}

impl Original {
    pub fn new(caches: &Caches, operations: &Operations, csv: Arc<ClusterServiceVersion>) -> Self {
        let reach = tenancy::reach(caches, &csv);
        let disabled = Settings::of(caches).disabled && reach.kept() == Some(&Targets::All);
        Self {
            key: Key::of(&csv.metadata),
            order: operations.order(&csv),
            csv,
            reach,
            disabled,
            protected: operations.protected.clone(),
        }
    }

    /// Whether a copy that exists in the namespace may stay.
    pub fn keeps(&self, namespace: &str) -> bool {
        let ordered = match &self.order {
            Order::Undecided => true,
            Order::Withdrawn => false,
            Order::Copy(targets) => targets.contains(namespace),
        };
        ordered
            && namespace != self.key.namespace
            && self.reach.kept().is_some_and(|targets| targets.contains(namespace))
            && (!self.disabled || self.protected.contains(namespace))
    }

    /// The namespaces in which a copy is to be kept up.
    pub fn targets(&self, caches: &Caches) -> Vec<String> {
        let mut names = match (&self.reach, &self.order) {
            (Reach::Serves(Targets::List(names)), Order::Copy(_)) => {
                names.iter().cloned().collect()
            }
            (Reach::Serves(Targets::All), Order::Copy(_)) => {
                caches.namespaces.entries().into_iter().map(|(key, _)| key.name).collect()
            }
            _ => Vec::new(),
        };
        names.retain(|name| self.keeps(name) && caches.is_active(name));
        names
    }

    /// What a target holds under this original's name.
    pub fn place(&self, caches: &Caches, namespace: &str) -> Place {
        let key = Key::new(namespace, &self.key.name);
        match caches.copies.get(&key) {
            Some(copy) if copy.deleting => Place::Reserved,
            Some(copy) if *copy.home == self.key.namespace => Place::Ours(copy),
            Some(copy) => Place::Taken(format!("a copy from {}", copy.home)),
            None if caches.csvs.get(&key).is_some() => Place::Taken("an original".to_owned()),
            None if is_being_installed(caches, &key) => Place::Reserved,
            None => Place::Free,
        }
    }
}

pub enum Place {
    Free,
    Ours(Arc<CopyMeta>),
    /// By another CSV, as described.
    Taken(String),
    /// It is about to be freed, or taken by an original.
    Reserved,
}

fn is_being_installed(caches: &Caches, csv: &Key) -> bool {
    caches.plans.within(&csv.namespace).iter().any(|plan| {
        plan.spec.approved
            && plan.status.phase != Some(InstallPlanPhase::Complete)
            && plan.spec.cluster_service_version_names.contains(&csv.name)
    })
}

/// The originals of that name.
pub fn originals(caches: &Caches, operations: &Operations, name: &str) -> Vec<Original> {
    let csvs = caches.csvs.select(|key, _| key.name == name).into_iter();
    csvs.map(|(_, csv)| Original::new(caches, operations, csv)).collect()
}

/// The copies of that name that no original accounts for. A terminating namespace sees to its own.
pub fn surplus(caches: &Caches, originals: &[Original], name: &str) -> Vec<(Key, Arc<CopyMeta>)> {
    let mut copies = caches.copies.select(|key, copy| key.name == name && !copy.deleting);
    copies.retain(|(key, copy)| {
        let original = originals
            .iter()
            .find(|original| labels::namespace(&original.csv.metadata) == &*copy.home);
        let kept = match original {
            Some(original) => original.keeps(&key.namespace),
            None => caches.csvs.is_malformed(&Key::new(&copy.home, name)),
        };
        !kept && caches.is_active(&key.namespace)
    });
    copies
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{caches, object};

    #[test]
    fn disabled_copies_stay_only_in_protected_namespaces() {
        let copy = |key| {
            object(
                "ClusterServiceVersion",
                key,
                json!({"metadata": {"labels": {labels::COPIED_FROM: "home"}}}),
            )
        };
        let namespaces =
            ["home", "console", "team"].map(|name| object("Namespace", name, json!({})));
        let csvs = [
            object("ClusterServiceVersion", "home/a", json!({})),
            copy("console/a"),
            copy("team/a"),
        ];
        let caches = caches(namespaces.into_iter().chain(csvs));
        let key = Key::new("home", "a");
        let original = |disabled| Original {
            key: key.clone(),
            csv: caches.csvs.get(&key).unwrap(),
            reach: Reach::Serves(Targets::All),
            order: Order::Undecided,
            disabled,
            protected: Arc::new(["console".to_owned()].into()),
        };
        let going = |originals: &[Original]| {
            Vec::from_iter(
                surplus(&caches, originals, "a").into_iter().map(|(key, _)| key.namespace),
            )
        };
        assert!(going(&[original(false)]).is_empty());
        assert_eq!(going(&[original(true)]), ["team"]);
        assert_eq!(going(&[]), ["console", "team"]);
    }
}

//! Which inventories are in use, going by the objects around them.

use std::{collections::HashSet, sync::Arc};

use olm_api::{ClusterServiceVersion, InstallPlan, InstallPlanPhase, Subscription};

use super::{Holders, Inventory, InventorySpec, Phase, Presence, Unlisted};
use crate::{labels, removal::package_of, steps::APPLYING};

/// The objects of one namespace, or of the whole cluster.
#[derive(Default)]
pub struct Installations {
    /// Their inventories.
    pub inventories: Vec<Arc<Inventory>>,
    /// Their original CSVs.
    pub csvs: Vec<Arc<ClusterServiceVersion>>,
    /// Their Subscriptions.
    pub subscriptions: Vec<Arc<Subscription>>,
    /// Their plans.
    pub plans: Vec<Arc<InstallPlan>>,
}

impl Installations {
    /// What exists around one inventory.
    pub fn situation(&self, inventory: &InventorySpec) -> Presence {
        let is_here = |metadata| labels::namespace(metadata) == inventory.namespace;
        let csv_of = |of: &InventorySpec| {
            let mut csvs = self.csvs.iter().map(|csv| &csv.metadata);
            csvs.find(|csv| is_here(csv) && labels::name(csv) == of.csv)
        };
        let has_taken_over = |other: &InventorySpec| {
            other.is_same_operator(inventory)
                && other.csv != inventory.csv
                && other.phase == Phase::Installed
                && csv_of(other).is_some_and(|csv| {
                    csv.deletion_timestamp.is_none() && labels::annotation(csv, APPLYING).is_none()
                })
        };
        Presence {
            csv: csv_of(inventory).is_some(),
            subscription: self.subscriptions.iter().any(|subscription| {
                is_here(&subscription.metadata) && subscription.spec.name == inventory.package
            }),
            plan: self.plans.iter().any(|plan| {
                is_here(&plan.metadata)
                    && plan.status.phase != Some(InstallPlanPhase::Complete)
                    && plan.spec.cluster_service_version_names.contains(&inventory.csv)
            }),
            successor: self.inventories.iter().any(|other| has_taken_over(&other.spec)),
        }
    }

    /// Who may still need the objects of `leaving`.
    pub fn holders(&self, leaving: &[&InventorySpec]) -> Holders<'_> {
        let is_leaving = |namespace: &str, csv: &str| {
            leaving.iter().any(|gone| gone.namespace == namespace && gone.csv == csv)
        };
        let shares = |other: &InventorySpec| {
            leaving.iter().any(|gone| {
                let mut entries = gone.objects.iter();
                entries.any(|entry| other.entry(entry.kind, &gone.namespace, &entry.name).is_some())
            })
        };
        let all = || self.inventories.iter().map(|inventory| &inventory.spec);
        let inventories = all()
            .filter(|other| !is_leaving(&other.namespace, &other.csv) && shares(other))
            .filter(|other| other.is_in_use(self.situation(other)));
        let listed: HashSet<_> =
            all().filter(|of| !of.partial).map(|of| (&*of.namespace, &*of.csv)).collect();
        let subscriptions = Vec::from_iter(self.subscriptions.iter().map(Arc::as_ref));
        let unlisted = self.csvs.iter().filter_map(|csv| {
            let (namespace, name) = (labels::namespace(&csv.metadata), labels::name(&csv.metadata));
            let is_known = listed.contains(&(namespace, name)) || is_leaving(namespace, name);
            (!is_known).then(|| Unlisted {
                namespace: namespace.to_owned(),
                package: package_of(csv, &subscriptions).unwrap_or_else(|| name.to_owned()),
                csv: name.to_owned(),
            })
        });
        Holders { inventories: inventories.collect(), unlisted: unlisted.collect() }
    }
}

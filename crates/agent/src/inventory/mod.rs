//! Keeps the inventories: what each installed bundle has written, and so what may be removed.
//!
//! The rules are in [`olmfleet_lifecycle::inventory`]. Only the agent deletes what an inventory
//! lists; `olmfleet uninstall` marks the inventory and waits.

mod adoption;
mod disposal;
pub mod manifests;
mod users;

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube_cache::{Api, ApiError, Cache, Path, Source};
use olm_api::{ClusterServiceVersion, InstallPlan, Subscription};
use olmfleet_lifecycle::inventory::{
    self, Claims, Entry, Installations, Inventory, InventorySpec, Phase,
};
use olmfleet_lifecycle::steps::{CRD, Step};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::task::JoinSet;

use crate::catalogs::Catalogs;
use crate::error::Error;
use crate::paths;
use crate::state::{Caches, install_crds};

pub use adoption::steps_of;
pub use disposal::{decide, spare};

/// The cluster's inventories, shared by the plans that write them and the controller that retires
/// them.
pub struct Inventories {
    api: Api,
    catalogs: Arc<Catalogs>,
    pub cache: Cache<Inventory>,
    csvs: Cache<ClusterServiceVersion>,
    subscriptions: Cache<Subscription>,
    plans: Cache<InstallPlan>,
    removal: RwLock<()>,
    sources: adoption::Sources,
}

/// The address of the inventory of a CSV.
pub fn path(namespace: &str, csv: &str) -> Path {
    Path::all::<Inventory>().named(&inventory::name(namespace, csv))
}

/// The address of the object of an entry.
pub fn object_path(namespace: &str, entry: &Entry) -> Path {
    let Entry { kind, version, name, .. } = entry;
    paths::collection(kind, version, namespace).named(name)
}

impl Inventories {
    /// Installs the CRD if it is absent, and reads the inventories.
    pub async fn start(
        api: &Api,
        caches: &Caches,
        catalogs: Arc<Catalogs>,
        tasks: &mut JoinSet<()>,
    ) -> Result<Arc<Self>, Error> {
        install_crds(api, &caches.crds, vec![inventory::crd()]).await?;
        let cache =
            Cache::start_trimmed(api, Source::all::<Inventory>().page_size(25), trim, tasks);
        cache.synced().await;
        Ok(Arc::new(Self {
            api: api.clone(),
            catalogs,
            cache,
            csvs: caches.csvs.clone(),
            subscriptions: caches.subscriptions.clone(),
            plans: caches.plans.clone(),
            removal: RwLock::default(),
            sources: adoption::Sources::default(),
        }))
    }

    pub fn get(&self, namespace: &str, csv: &str) -> Option<Arc<Inventory>> {
        self.cache.named(&inventory::name(namespace, csv))
    }

    pub fn within(&self, namespace: &str) -> Installations {
        let inventories = self.cache.select(|_, inventory| inventory.spec.namespace == namespace);
        Installations {
            inventories: inventories.into_iter().map(|(_, inventory)| inventory).collect(),
            csvs: self.csvs.within(namespace),
            subscriptions: self.subscriptions.within(namespace),
            plans: self.plans.within(namespace),
        }
    }

    pub fn all(&self) -> Installations {
        Installations {
            inventories: self.cache.all(),
            csvs: self.csvs.all(),
            subscriptions: self.subscriptions.all(),
            plans: self.plans.all(),
        }
    }

    /// What the inventories say of the object of a step of `package`.
    pub fn claims(&self, step: &Step, package: &str) -> Claims {
        let mut claims = Claims::default();
        if !step.is_merged() && step.kind != CRD {
            return claims;
        }
        let lists = |inventory: &Inventory| {
            inventory.spec.entry(step.kind, &step.namespace, &step.name).cloned()
        };
        for (_, inventory) in self.cache.select(|_, inventory| lists(inventory).is_some()) {
            let spec = &inventory.spec;
            let is_another = spec.namespace != step.namespace || spec.package != package;
            // Of a CRD only the origin is recorded, and for that it does not matter who runs.
            let is_using = is_another
                && step.kind != CRD
                && spec.is_in_use(self.within(&spec.namespace).situation(spec));
            let side = if is_using { &mut claims.others } else { &mut claims.earlier };
            side.extend(lists(&inventory));
        }
        claims
    }

    /// To be held from a look at who lists an object until that object is deleted.
    pub async fn begin_removal(&self) -> RwLockWriteGuard<'_, ()> {
        self.removal.write().await
    }

    /// Nothing is deleted while this is held, and afterwards nothing that has been listed.
    pub async fn pause_removal(&self) -> RwLockReadGuard<'_, ()> {
        self.removal.read().await
    }

    /// Adds the entries of `update` to its inventory, and sets its phase and its `packed` manifests.
    pub async fn record(
        &self,
        update: InventorySpec,
        packed: Option<&[u8]>,
    ) -> Result<(), ApiError> {
        let known = self.get(&update.namespace, &update.csv);
        let mut spec = update;
        if let Some(known) = &known {
            let added = std::mem::replace(&mut spec.objects, known.spec.objects.clone());
            added.into_iter().for_each(|entry| spec.insert(entry));
            // Only a new installation calls an uninstall off.
            if known.spec.phase == Phase::Uninstalling && spec.phase == Phase::Installed {
                spec.phase = Phase::Uninstalling;
            }
        }
        self.write(known.as_deref(), &spec, packed).await
    }

    /// The manifests that the inventory of a CSV holds, packed.
    pub async fn packed(&self, namespace: &str, csv: &str) -> Result<Option<Vec<u8>>, ApiError> {
        if self.get(namespace, csv).is_none() {
            return Ok(None);
        }
        let whole = self.api.get::<manifests::Whole>(&path(namespace, csv)).await?;
        Ok(whole.and_then(|whole| whole.manifests).map(|packed| packed.0))
    }

    /// Fails if the inventory is no longer `known`. With no `packed`, its manifests stay.
    pub async fn write(
        &self,
        known: Option<&Inventory>,
        spec: &InventorySpec,
        packed: Option<&[u8]>,
    ) -> Result<(), ApiError> {
        let revision = known.and_then(|known| known.metadata.resource_version.as_deref());
        let (path, mut object) = (path(&spec.namespace, &spec.csv), spec.manifest(revision));
        if let Some(packed) = packed {
            let fits = packed.len() <= manifests::LARGEST_PACKED;
            object["manifests"] = fits.then(|| BASE64_STANDARD.encode(packed)).into();
        }
        match known {
            None => self.api.create(&path, &object).await.map(drop),
            Some(known) if known.spec == *spec && packed.is_none() => Ok(()),
            Some(_) => self.api.patch(&path, &object).await.map(drop),
        }
    }
}

fn trim(mut inventory: Inventory) -> Option<Inventory> {
    inventory.metadata.managed_fields = None;
    Some(inventory)
}

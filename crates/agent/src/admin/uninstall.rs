//! Removing an operator, and the dependencies that nothing else needs.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_cache::{Api, ApiError, Cached, Key, Meta, Optional, Path, Source};
use olm_api::{ClusterServiceVersion, InstallPlan, InstallPlanPhase, Subscription};
use olmfleet_lifecycle::inventory::{
    Installations, Inventory, InventorySpec, Origin, Phase, Retained,
};
use olmfleet_lifecycle::labels::{self, COPIED_FROM};
use olmfleet_lifecycle::removal::{self, Operator, Removal};
use olmfleet_lifecycle::steps::CRD;
use olmfleet_model::labels::Selector;
use serde::Serialize;
use serde_json::json;

use super::{Cluster, Error, Follower, components};
use crate::state::assignments::MANAGED_FOR;

/// An object that an uninstall removes or keeps.
#[derive(Clone, Debug, Serialize)]
pub struct Item {
    /// Its kind, in full.
    pub kind: String,
    /// Its namespace, if it has one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Why it is kept, or what goes with it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
    #[serde(skip)]
    path: Path,
    #[serde(skip)]
    uid: Option<String>,
    /// Whether the garbage collector deletes it, in its own time.
    #[serde(skip)]
    is_dependent: bool,
}

impl Item {
    pub(super) fn new(collection: &Path, metadata: &ObjectMeta, note: &str) -> Self {
        let Key { namespace, name } = Key::of(metadata);
        Self {
            kind: collection.to_string(),
            path: collection.clone().within(&namespace).named(&name),
            namespace,
            name,
            note: note.to_owned(),
            uid: metadata.uid.clone(),
            is_dependent: metadata.owner_references.iter().flatten().next().is_some(),
        }
    }
}

/// The objects that the agent and the garbage collector see to, and those that stay.
#[derive(Default)]
pub(super) struct Outcome {
    removed: Vec<Item>,
    kept: Vec<Item>,
}

impl Outcome {
    /// What is first said of an object counts.
    pub fn add(&mut self, item: Item, goes: bool) {
        if !self.removed.iter().chain(&self.kept).any(|known| known.uid == item.uid) {
            if goes { &mut self.removed } else { &mut self.kept }.push(item);
        }
    }
}

/// An uninstall that is worked out and not yet carried out.
pub struct Uninstall {
    api: Api,
    namespace: String,
    /// While their operator still runs, as their objects may have its finalizers.
    crds: Vec<Item>,
    /// Its CRDs that were missing, and that the agent may be about to repair.
    missing_crds: Vec<Path>,
    /// Before the CSVs, which they would heal.
    subscriptions: Vec<Item>,
    plans: Vec<Item>,
    /// In stages, dependents first.
    csvs: Vec<Vec<Item>>,
    /// Marked, for the agent to remove what they list.
    inventories: Vec<Item>,
    outcome: Outcome,
}

impl Cluster {
    /// Works out how to uninstall the Subscription `name`, or if there is none, the package `name`.
    pub async fn uninstall(
        &self,
        namespace: &str,
        name: &str,
        crds: bool,
    ) -> Result<Uninstall, Error> {
        let all = self.installations(namespace).await?;
        let subscriptions = all.subscriptions.iter().map(Arc::as_ref);
        let here = |found: &&Subscription| labels::namespace(&found.metadata) == namespace;
        let subscriptions = Vec::from_iter(subscriptions.filter(here));
        let named = subscriptions.iter().find(|found| labels::name(&found.metadata) == name);
        let package = named.map_or(name, |subscription| &subscription.spec.name);
        for subscription in subscriptions.iter().filter(|found| found.spec.name == package) {
            let metadata = &subscription.metadata;
            if let Some(fleet) = labels::label(metadata, MANAGED_FOR) {
                return Err(Error::Assigned(fleet.to_owned()));
            } else if named.is_some() && labels::name(metadata) != name {
                return Err(Error::Subscribed(labels::name(metadata).to_owned()));
            }
        }
        let csvs = Vec::from_iter(all.csvs.iter().map(Arc::as_ref));
        let removal = removal::removal(namespace, package, &subscriptions, &csvs);
        if !removal.dependents.is_empty() {
            let (package, dependents) = (package.to_owned(), removal.dependents);
            return Err(Error::Needed { package, dependents });
        }
        let mut uninstall = Uninstall::new(&self.api, namespace, &removal, &all);
        if uninstall.removed().next().is_none() {
            let path = Path::of::<Subscription>(&Key::new(namespace, name));
            return Err(Error::NotFound(path.to_string()));
        }
        let operators = &removal.leaving;
        let inventories = inventories_of(namespace, operators, &all).map(|found| &found.spec);
        let inventories = Vec::from_iter(inventories);
        let outcome = &mut uninstall.outcome;
        components::list(&self.api, &all, namespace, operators, &inventories, outcome).await?;
        uninstall.add_crds(operators, &inventories, &all, crds).await?;
        Ok(uninstall)
    }

    /// Those of the whole cluster, with the plans of one namespace.
    async fn installations(&self, namespace: &str) -> Result<Installations, ApiError> {
        let mut csvs = Vec::new();
        let originals = Path::all::<ClusterServiceVersion>().labelled(&format!("!{COPIED_FROM}"));
        let mut keep = |csv: &str| {
            let csv = serde_json::from_str(csv).ok().and_then(crate::state::trim_csv);
            csvs.extend(csv.map(Arc::new));
        };
        self.api.for_each(&originals, 20, &mut keep).await?;
        let inventories = self.api.list(&Path::all::<Inventory>()).await.optional()?;
        Ok(Installations {
            inventories: inventories.unwrap_or_default(),
            csvs,
            subscriptions: self.api.list(&Path::all::<Subscription>()).await?,
            plans: self.api.list(&Path::all::<InstallPlan>().within(namespace)).await?,
        })
    }
}

impl Uninstall {
    pub(crate) fn new(api: &Api, namespace: &str, removal: &Removal, all: &Installations) -> Self {
        let leaving = &removal.leaving;
        let stage = |operators: Vec<&Operator>| {
            operators.iter().flat_map(|operator| csvs_of(operator, "with its copies")).collect()
        };
        let staying = (removal.staying.iter()).flat_map(|(operator, why)| {
            subscriptions_of(operator, why).chain(csvs_of(operator, why))
        });
        // Unfinished plans would install the operators again.
        let plans = all.plans.iter().filter(|plan| {
            let mut subscriptions = leaving.iter().flat_map(|operator| &operator.subscriptions);
            let installs = &plan.spec.cluster_service_version_names;
            plan.status.phase != Some(InstallPlanPhase::Complete)
                && subscriptions.any(|leaving| installs.contains(&leaving.status.current_csv))
        });
        Self {
            api: api.clone(),
            namespace: namespace.to_owned(),
            crds: Vec::new(),
            missing_crds: Vec::new(),
            subscriptions: leaving.iter().flat_map(|of| subscriptions_of(of, "")).collect(),
            plans: plans
                .map(|plan| Item::new(&Path::all::<InstallPlan>(), &plan.metadata, ""))
                .collect(),
            csvs: removal.stages().into_iter().map(stage).collect(),
            inventories: inventories_of(namespace, leaving, all)
                .map(|inventory| Item::new(&Path::all::<Inventory>(), &inventory.metadata, ""))
                .collect(),
            outcome: Outcome { removed: Vec::new(), kept: staying.collect() },
        }
    }

    async fn add_crds(
        &mut self,
        leaving: &[Operator<'_>],
        inventories: &[&InventorySpec],
        all: &Installations,
        delete: bool,
    ) -> Result<(), ApiError> {
        let going = || leaving.iter().flat_map(|operator| &operator.csvs);
        let entries = || inventories.iter().flat_map(|of| &of.objects).filter(|of| of.kind == CRD);
        let owned = going().flat_map(|csv| &csv.spec.crds.owned).map(|crd| &crd.name);
        let names: BTreeSet<_> = owned.chain(entries().map(|entry| &entry.name)).collect();
        let (definitions, holders) =
            (Path::all::<CustomResourceDefinition>(), all.holders(inventories));
        for name in names {
            let path = definitions.clone().named(name);
            let Some(Meta { metadata }) = self.api.metadata_only().get(&path).await? else {
                self.missing_crds.push(path);
                continue;
            };
            let mut staying =
                all.csvs.iter().filter(|csv| !going().any(|gone| gone.metadata == csv.metadata));
            let user = staying.find(|csv| removal::crds_used(csv).contains(name.as_str()));
            let sharer = holders.inventories.iter().find(|of| of.entry(CRD, "", name).is_some());
            let is_ours =
                entries().any(|entry| entry.origin == Origin::Created && entry.uid == metadata.uid);
            let note = match (user, sharer) {
                (Some(user), _) => {
                    Retained::UsedBy(Key::of(&user.metadata).to_string()).to_string()
                }
                (_, Some(sharer)) => Retained::Shared(sharer.to_string()).to_string(),
                _ if delete && !is_ours => Retained::NotCreated.to_string(),
                _ => "with all its objects".to_owned(),
            };
            let goes = delete && is_ours && user.is_none() && sharer.is_none();
            let list = if goes { &mut self.crds } else { &mut self.outcome.kept };
            list.push(Item::new(&definitions, &metadata, &note));
        }
        Ok(())
    }

    /// What is removed, in order.
    pub fn removed(&self) -> impl Iterator<Item = &Item> {
        let first = [&self.crds, &self.subscriptions, &self.plans].into_iter();
        first.chain(&self.csvs).chain([&self.outcome.removed, &self.inventories]).flatten()
    }

    /// What belongs to the operator, or came with it, and stays.
    pub fn kept(&self) -> &[Item] {
        &self.outcome.kept
    }

    /// Removes everything. `waiting` is told of each object that has yet to go.
    pub async fn run(&mut self, mut waiting: impl FnMut(&Item) + Send) -> Result<(), Error> {
        // First, or the agent would repair what is deleted.
        for inventory in &self.inventories {
            let patch = json!({"spec": {"phase": Phase::Uninstalling}});
            self.api.patch(&inventory.path, &patch).await.optional()?;
        }
        // The operator finalizes its objects while it still has its Subscription's config.
        self.delete_and_wait(&self.crds, &mut waiting).await?;
        self.delete(&self.subscriptions).await?;
        self.delete(&self.plans).await?;
        for stage in &self.csvs {
            self.delete_and_wait(stage, &mut waiting).await?;
        }
        for item in &self.inventories {
            waiting(item);
            let source = Source::new(item.path.collection().only(&item.name));
            let is_pending = |found: &Inventory| found.spec.phase == Phase::Uninstalling;
            self.until_none(source, is_pending).await;
        }
        Ok(self.note_survivors().await?)
    }

    /// An object stays after all if another installation has come to list it meanwhile.
    async fn note_survivors(&mut self) -> Result<(), ApiError> {
        for item in std::mem::take(&mut self.outcome.removed) {
            let live = self.api.metadata_only().get::<Meta>(&item.path).await?;
            let stays = live.is_some_and(|Meta { metadata }| {
                metadata.uid == item.uid && metadata.deletion_timestamp.is_none()
            });
            match stays && !item.is_dependent {
                true => {
                    self.outcome.add(Item { note: "in use, or not its own".into(), ..item }, false)
                }
                false => self.outcome.add(item, true),
            }
        }
        for path in &self.missing_crds {
            if let Some(Meta { metadata }) = self.api.metadata_only().get(path).await? {
                let note = "created again while the uninstall began";
                self.outcome.add(Item::new(&path.collection(), &metadata, note), false);
            }
        }
        Ok(())
    }

    /// Waits until the agent has withdrawn the copies of the CSVs.
    pub async fn copies_gone(&self) {
        let Ok(from_here) = Selector::equals(COPIED_FROM, &self.namespace) else { return };
        for csv in self.csvs.iter().flatten() {
            let copies =
                Path::all::<ClusterServiceVersion>().labelled(from_here.as_str()).only(&csv.name);
            self.until_none(Source::new(copies).metadata_only(), |_: &Meta| true).await;
        }
    }

    async fn delete(&self, items: &[Item]) -> Result<(), ApiError> {
        let deletes = items.iter().map(|item| self.api.delete(&item.path, item.uid.as_deref()));
        try_join_all(deletes).await.map(drop)
    }

    async fn delete_and_wait(
        &self,
        items: &[Item],
        waiting: &mut (impl FnMut(&Item) + Send),
    ) -> Result<(), ApiError> {
        self.delete(items).await?;
        for item in items {
            waiting(item);
            let source = Source::new(item.path.collection().only(&item.name)).metadata_only();
            self.until_none(source, |found: &Meta| found.metadata.uid == item.uid).await;
        }
        Ok(())
    }

    async fn until_none<T: Cached>(&self, source: Source, counts: impl Fn(&T) -> bool) {
        let follower = Follower::<T>::start(&self.api, source).await;
        while follower.cache.all().iter().any(|found| counts(found)) {
            follower.changed().await;
        }
    }
}

fn inventories_of<'a>(
    namespace: &str,
    operators: &[Operator],
    all: &'a Installations,
) -> impl Iterator<Item = &'a Arc<Inventory>> {
    all.inventories.iter().filter(move |inventory| {
        let InventorySpec { namespace: home, package, .. } = &inventory.spec;
        home == namespace && operators.iter().any(|operator| operator.package == *package)
    })
}

fn subscriptions_of(operator: &Operator, note: &str) -> impl Iterator<Item = Item> {
    let all = Path::all::<Subscription>();
    operator.subscriptions.iter().map(move |one| Item::new(&all, &one.metadata, note))
}

fn csvs_of(operator: &Operator, note: &str) -> impl Iterator<Item = Item> {
    let all = Path::all::<ClusterServiceVersion>();
    operator.csvs.iter().map(move |one| Item::new(&all, &one.metadata, note))
}

//! Removing an operator, and the dependencies that nothing else needs.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use k8s_openapi::{
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        apps::v1::Deployment,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use olm_api::{ClusterServiceVersion, InstallPlan, InstallPlanPhase, Subscription};
use olmfleet_lifecycle::{
    labels::{self, COPIED_FROM, OPERATOR_PREFIX, OWNER, OWNER_NAMESPACE},
    removal::{self, Operator, Removal},
    steps::{BUNDLE_KINDS, CRD, CSV},
};
use serde::Serialize;
use serde_json::json;

use super::{Cluster, Error, Follower};
use crate::cluster::{Api, ApiError, Key, Meta, Mirrored, Optional, Path, Selector, Source};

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
}

impl Item {
    fn new(collection: &Path, metadata: &ObjectMeta, note: &str) -> Self {
        let Key { namespace, name } = Key::of(metadata);
        let path = collection.clone().within(&namespace).named(&name);
        let (kind, uid) = (collection.to_string(), metadata.uid.clone());
        Self { kind, namespace, name, note: note.to_owned(), path, uid }
    }
}

/// An uninstall that is worked out and not yet carried out.
pub struct Uninstall {
    api: Api,
    namespace: String,
    /// In the order of deletion. Subscriptions are first, or they would heal the rest.
    subscriptions: Vec<Item>,
    plans: Vec<Item>,
    /// While their operator still runs, as their objects may have its finalizers.
    crds: Vec<Item>,
    /// In stages, dependents first.
    csvs: Vec<Vec<Item>>,
    components: Vec<Item>,
    kept: Vec<Item>,
    /// Objects that other operators ship too, each with the label that no longer belongs on it.
    shared: Vec<(Item, String)>,
}

impl Cluster {
    /// Works out how to uninstall the Subscription `name`, or if there is none, the package `name`.
    pub async fn uninstall(
        &self,
        namespace: &str,
        name: &str,
        crds: bool,
    ) -> Result<Uninstall, Error> {
        let path = Path::of::<Subscription>(&Key::new(namespace, name));
        let subscriptions = self.api.list::<Subscription>(&path.collection()).await?;
        let mut csvs = Vec::new();
        let originals = Selector::lacks(COPIED_FROM).map_err(ApiError::from)?;
        let originals = Path::all::<ClusterServiceVersion>().labelled(&originals);
        let mut keep = |csv: &str| {
            csvs.extend(serde_json::from_str(csv).ok().and_then(ClusterServiceVersion::trim))
        };
        self.api.for_each(&originals, 20, &mut keep).await?;
        let named = subscriptions.iter().find(|found| labels::name(&found.metadata) == name);
        let package = named.map_or(name, |subscription| &subscription.spec.name);
        let csvs = Vec::from_iter(&csvs);
        let removal = removal::removal(namespace, package, &Vec::from_iter(&subscriptions), &csvs);
        if !removal.dependents.is_empty() {
            return Err(Error::Needed {
                package: package.to_owned(),
                dependents: removal.dependents,
            });
        }
        let uninstall = Uninstall::survey(&self.api, namespace, &removal, &csvs, crds).await?;
        let found = uninstall.removed().next().is_some();
        if found { Ok(uninstall) } else { Err(Error::NotFound(path.to_string())) }
    }
}

impl Uninstall {
    /// `csvs` are the originals of the whole cluster.
    pub(super) async fn survey(
        api: &Api,
        namespace: &str,
        removal: &Removal<'_>,
        csvs: &[&ClusterServiceVersion],
        delete_crds: bool,
    ) -> Result<Self, ApiError> {
        let mut this = Self {
            api: api.clone(),
            namespace: namespace.to_owned(),
            subscriptions: Vec::new(),
            plans: Vec::new(),
            crds: Vec::new(),
            csvs: Vec::new(),
            components: Vec::new(),
            kept: Vec::new(),
            shared: Vec::new(),
        };
        let leaving = &removal.leaving;
        for operator in leaving {
            this.subscriptions.extend(subscriptions_of(operator, ""));
            this.add_components(operator, leaving).await?;
        }
        for stage in removal.stages() {
            this.csvs.push(stage.iter().flat_map(|of| csvs_of(of, "with its copies")).collect());
        }
        for (operator, why) in &removal.staying {
            this.kept.extend(subscriptions_of(operator, why).chain(csvs_of(operator, why)));
        }
        this.add_plans(leaving).await?;
        this.add_crds(leaving, csvs, delete_crds).await?;
        Ok(this)
    }

    /// Unfinished plans, which would install the operators again.
    async fn add_plans(&mut self, leaving: &[Operator<'_>]) -> Result<(), ApiError> {
        let subscriptions = || leaving.iter().flat_map(|operator| &operator.subscriptions);
        let all = Path::all::<InstallPlan>();
        for plan in self.api.list::<InstallPlan>(&all.clone().within(&self.namespace)).await? {
            let installs = &plan.spec.cluster_service_version_names;
            if plan.status.phase != Some(InstallPlanPhase::Complete)
                && subscriptions()
                    .any(|subscription| installs.contains(&subscription.status.current_csv))
            {
                self.plans.push(Item::new(&all, &plan.metadata, ""));
            }
        }
        Ok(())
    }

    async fn add_crds(
        &mut self,
        leaving: &[Operator<'_>],
        csvs: &[&ClusterServiceVersion],
        delete: bool,
    ) -> Result<(), ApiError> {
        let going = || leaving.iter().flat_map(|operator| &operator.csvs);
        let owned: BTreeSet<_> =
            going().flat_map(|csv| &csv.spec.crds.owned).map(|crd| &crd.name).collect();
        let all = Path::all::<CustomResourceDefinition>();
        for name in owned {
            let Some(crd) = self.api.metadata_only().get::<Meta>(&all.clone().named(name)).await?
            else {
                continue;
            };
            let mut staying =
                csvs.iter().filter(|csv| !going().any(|gone| gone.metadata == csv.metadata));
            let user = staying.find(|csv| removal::crds_used(csv).contains(name.as_str()));
            let item = |note: &str| Item::new(&all, &crd.metadata, note);
            match user {
                Some(user) => self.kept.push(item(&format!("used by {}", Key::of(&user.metadata)))),
                None if delete => self.crds.push(item("with all its objects")),
                None => self.kept.push(item("with all its objects")),
            }
        }
        Ok(())
    }

    /// What its CSVs own, and what its bundles shipped that no CSV owns.
    async fn add_components(
        &mut self,
        operator: &Operator<'_>,
        leaving: &[Operator<'_>],
    ) -> Result<(), ApiError> {
        let namespace = &self.namespace.clone();
        let label_of = |operator: &Operator| labels::operator_label(&operator.package, namespace);
        let label = label_of(operator);
        let mut selectors: Vec<_> = (operator.csvs.iter())
            .filter_map(|csv| {
                let owner = Selector::equals(OWNER, labels::name(&csv.metadata)).ok()?;
                Some(owner.and(Selector::equals(OWNER_NAMESPACE, namespace).ok()?))
            })
            .collect();
        // A label that was cut short may be another operator's too.
        if label.ends_with(&format!("/{}.{namespace}", operator.package)) {
            selectors.extend(Selector::has(&label));
        }
        let api = &self.api.metadata_only();
        let searches = component_kinds(namespace)
            .flat_map(|kind| selectors.iter().map(move |by| (kind.clone(), by)));
        let lists = searches.map(|(kind, selector)| async move {
            match api.list::<Meta>(&kind.clone().labelled(selector)).await {
                // The kind is not served.
                Err(ApiError::NotFound(_)) => Ok((kind, Vec::new())),
                other => other.map(|found| (kind, found)),
            }
        });
        for (kind, found) in try_join_all(lists.collect::<Vec<_>>()).await? {
            for Meta { metadata } in found {
                let mut operators = metadata.labels.iter().flatten().map(|(key, _)| key);
                let other = operators.find(|key| {
                    key.starts_with(OPERATOR_PREFIX)
                        && !leaving.iter().any(|gone| label_of(gone) == **key)
                });
                let item = Item::new(&kind, &metadata, "");
                match other.map(|key| key.trim_start_matches(OPERATOR_PREFIX)) {
                    _ if self
                        .components
                        .iter()
                        .chain(&self.kept)
                        .any(|known| known.path == item.path) => {}
                    Some(other) => {
                        self.kept
                            .push(Item { note: format!("also part of {other}"), ..item.clone() });
                        self.shared.push((item, label.clone()));
                    }
                    // Operators copy their own labels onto what they make for a custom resource.
                    None if is_an_operand(&metadata) => {
                        self.kept.push(Item { note: "owned by another object".into(), ..item });
                    }
                    None => self.components.push(item),
                }
            }
        }
        Ok(())
    }

    /// What is removed, in order.
    pub fn removed(&self) -> impl Iterator<Item = &Item> {
        let first = [&self.crds, &self.subscriptions, &self.plans].into_iter();
        first.chain(&self.csvs).chain([&self.components]).flatten()
    }

    /// What belongs to the operator, or came with it, and stays.
    pub fn kept(&self) -> &[Item] {
        &self.kept
    }

    /// Deletes everything. `waiting` is told of each object that has yet to go.
    pub async fn run(&self, mut waiting: impl FnMut(&Item) + Send) -> Result<(), Error> {
        // The operator finalizes its objects while it still has its Subscription's config.
        self.delete_and_wait(&self.crds, &mut waiting).await?;
        self.delete(&self.subscriptions).await?;
        self.delete(&self.plans).await?;
        for stage in &self.csvs {
            self.delete_and_wait(stage, &mut waiting).await?;
        }
        self.delete(&self.components).await?;
        for (item, label) in &self.shared {
            let patch = json!({"metadata": {"labels": {label: null}}});
            self.api.patch(&item.path, &patch).await.optional()?;
        }
        Ok(())
    }

    /// Waits until the agent has withdrawn the copies of the CSVs.
    pub async fn copies_gone(&self) {
        let Ok(from_here) = Selector::equals(COPIED_FROM, &self.namespace) else { return };
        for csv in self.csvs.iter().flatten() {
            let copies = Path::all::<ClusterServiceVersion>().labelled(&from_here).only(&csv.name);
            self.until_gone(copies, |_| true).await;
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
            let selected = item.path.collection().only(&item.name);
            self.until_gone(selected, |found| found.uid == item.uid).await;
        }
        Ok(())
    }

    async fn until_gone(&self, selected: Path, counts: impl Fn(&ObjectMeta) -> bool) {
        let follower =
            Follower::<Meta>::start(&self.api, Source::new(selected).metadata_only()).await;
        while follower.mirror.all().iter().any(|found| counts(&found.metadata)) {
            follower.changed().await;
        }
    }
}

fn is_an_operand(metadata: &ObjectMeta) -> bool {
    let owners = || metadata.owner_references.iter().flatten();
    let is_ours = |api_version: &str| {
        ["operators.coreos.com/", "apiextensions.k8s.io/", "apiregistration.k8s.io/"]
            .iter()
            .any(|group| api_version.starts_with(group))
    };
    owners().next().is_some() && !owners().any(|owner| is_ours(&owner.api_version))
}

fn subscriptions_of(operator: &Operator, note: &str) -> impl Iterator<Item = Item> {
    let all = Path::all::<Subscription>();
    operator.subscriptions.iter().map(move |one| Item::new(&all, &one.metadata, note))
}

fn csvs_of(operator: &Operator, note: &str) -> impl Iterator<Item = Item> {
    let all = Path::all::<ClusterServiceVersion>();
    operator.csvs.iter().map(move |one| Item::new(&all, &one.metadata, note))
}

fn component_kinds(namespace: &str) -> impl Iterator<Item = Path> {
    let shipped = BUNDLE_KINDS.iter().filter(|kind| ![CSV, CRD].contains(kind)).map(move |kind| {
        Path::new(&kind.api_version(kind.version), kind.plural).within(if kind.namespaced {
            namespace
        } else {
            ""
        })
    });
    let made = [
        Path::all::<ValidatingWebhookConfiguration>(),
        Path::all::<MutatingWebhookConfiguration>(),
        Path::all::<APIService>(),
        Path::all::<Deployment>().within(namespace),
    ];
    made.into_iter().chain(shipped)
}

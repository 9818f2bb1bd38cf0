//! The fleet's catalogs and FleetSubscriptions as they would be.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use olmfleet_fleet::preview::Forecast;
use olmfleet_fleet::{
    Assignment, CatalogSpec, Kind, Member, Object, Release, Spec, SubscriptionSpec,
};
use olmfleet_plan::{CatalogRef, ClusterView, Hold, KnownCatalog};
use olmfleet_protocol::json::from_struct;
use olmfleet_protocol::v1 as pb;

use crate::catalogs::{Index, Served, load_directory};
use crate::error::{Error, Result};
use crate::labels::{Labels, Selector};
use crate::restore::Restored;
use crate::rollouts::{Course, content, stored_specs};
use crate::shared::Shared;

pub struct Proposal {
    offers: BTreeMap<String, Offered>,
    /// Content that also stands in for CatalogSources of that name.
    replaced: BTreeMap<String, Served>,
    subscriptions: BTreeMap<String, Planned>,
}

struct Offered {
    served: Served,
    selector: Selector,
    priority: i64,
}

struct Planned {
    spec: Box<SubscriptionSpec>,
    /// What it would end up spreading; nothing while it stays halted; or why it cannot.
    release: Result<Option<Release>, String>,
    /// Whether it has no release today either, for the same reason.
    is_stuck: bool,
    members: HashMap<String, Member>,
}

/// The catalogs of one cluster, and what keeps them in memory.
#[derive(Default)]
pub struct Sight {
    pub known: Vec<KnownCatalog>,
    indexes: Vec<Arc<Index>>,
}

impl Sight {
    fn add(&mut self, catalog: CatalogRef, priority: i64, served: Served, hold: Option<Hold>) {
        let index = served.index.as_ref().map(|index| index.catalog.clone());
        self.known.push(KnownCatalog { catalog, priority, state: served.state, index, hold });
        self.indexes.extend(served.index);
    }
}

impl Proposal {
    pub async fn read(shared: &Shared, request: &pb::PreviewRequest) -> Result<Self> {
        let mut specs = stored_specs(shared, Kind::FleetSubscription).await?;
        let restored = Restored::read(&shared.store).await?;
        let mut declared = stored_specs(shared, Kind::Catalog).await?;
        declared.retain(|name, _| !restored.awaits(Kind::Catalog, name));
        let mut offers = BTreeMap::new();
        for (name, selector, priority, served) in shared.catalogs.all_offers() {
            offers.insert(name, Offered { served, selector, priority });
        }
        for document in &request.objects {
            let object = Object::parse(&from_struct(document))?;
            match &object.spec {
                Spec::Catalog(_) if declared.get(&object.name) == Some(&object.spec) => {}
                Spec::Catalog(spec) => {
                    let served = load(shared, &object.name, spec).await?;
                    let (selector, priority) = (spec.cluster_selector.clone(), spec.priority);
                    offers.insert(object.name, Offered { served, selector, priority });
                }
                Spec::Subscription(_) => {
                    specs.get(&object.name).map(|old| object.may_replace(old)).transpose()?;
                    specs.insert(object.name, object.spec);
                }
            }
        }
        let mut replaced = BTreeMap::new();
        for (name, source) in &request.catalogs {
            let directory = source.starts_with('/').then(|| PathBuf::from(source));
            let spec = CatalogSpec { image: Some(source.clone()), directory, ..<_>::default() };
            let served = load(shared, name, &spec).await?;
            offers.entry(name.clone()).and_modify(|offer| offer.served = served.clone());
            replaced.insert(name.clone(), served);
        }

        let mut subscriptions = BTreeMap::new();
        for Course { name, rollout, clusters, .. } in Course::read(shared, "", specs.keys()).await?
        {
            let Some(Spec::Subscription(spec)) = specs.remove(&name) else { continue };
            let served = offers.get(&spec.catalog).map(|offer| &offer.served);
            let obstacle = rollout.obstacle.clone();
            let release = rollout.foresee(&spec, content(&spec.catalog, served));
            let is_stuck = release.as_ref().is_err_and(|why| *why == obstacle);
            let members = clusters.into_iter().filter_map(|it| Some((it.name, it.member?)));
            subscriptions
                .insert(name, Planned { spec, release, is_stuck, members: members.collect() });
        }
        Ok(Self { offers, replaced, subscriptions })
    }

    /// The names that were given new content, and that no fleet catalog has.
    pub fn unplaced(&self) -> BTreeSet<String> {
        self.replaced.keys().filter(|name| !self.offers.contains_key(*name)).cloned().collect()
    }

    /// Makes the proposed changes to a cluster on paper, and returns the catalogs it then has.
    pub async fn apply(
        &self,
        shared: &Shared,
        (cluster, labels): (&str, &Labels),
        forecast: &mut Forecast,
    ) -> Result<Sight> {
        let mut sight = self.catalog_sources(shared, forecast.cluster()).await?;
        let assignments = self.assign(cluster, labels, forecast);
        let namespace = &forecast.cluster().global_namespace;
        for (name, offer) in self.offers.iter().filter(|(_, it)| it.selector.matches(labels)) {
            let catalog = CatalogRef { namespace: namespace.clone(), name: name.clone() };
            // A CatalogSource hides an offer of the same name.
            if sight.known.iter().any(|known| known.catalog == catalog) {
                continue;
            }
            for (subscription, told) in assignments.iter().filter(|(_, it)| it.catalog == *name) {
                let held = shared.catalogs.held(told.catalog_digest).await?;
                let hold = Hold {
                    namespace: told.namespace.clone(),
                    subscription: subscription.to_string(),
                };
                sight.add(catalog.clone(), offer.priority, held, Some(hold));
            }
            sight.add(catalog, offer.priority, offer.served.clone(), None);
        }
        Ok(sight)
    }

    async fn catalog_sources(&self, shared: &Shared, view: &ClusterView) -> Result<Sight> {
        let mut sight = Sight::default();
        for (namespace, view) in &view.namespaces {
            for (name, source) in &view.catalog_sources {
                let served = match (self.replaced.get(name), &source.fetch, source.state.index) {
                    (Some(served), ..) => served.clone(),
                    (_, Some(image), _) => shared.images.last_loaded(image).await,
                    (_, _, Some(digest)) => {
                        shared.catalogs.index(digest).await?.map(Served::of).unwrap_or_default()
                    }
                    _ => Served { state: source.state.clone(), index: None },
                };
                let catalog = CatalogRef { namespace: namespace.clone(), name: name.clone() };
                sight.add(catalog, source.priority, served, None);
            }
        }
        Ok(sight)
    }

    /// Returns what the cluster is told in the end, by FleetSubscription.
    fn assign(
        &self,
        cluster: &str,
        labels: &Labels,
        forecast: &mut Forecast,
    ) -> Vec<(&str, Assignment)> {
        let mut assignments = Vec::new();
        for (name, Planned { spec, release, is_stuck, members }) in &self.subscriptions {
            let mut told = members.get(cluster).map(|member| member.assignment.clone());
            match release {
                _ if !spec.cluster_selector.matches(labels) => {
                    told.take().inspect(|it| forecast.dismiss(name, it, spec.deletion_policy));
                }
                Ok(Some(release)) => {
                    let new = release.assignment(labels);
                    told = new.inspect(|new| forecast.assign(name, new, told.as_ref()));
                }
                Ok(None) => {}
                Err(why) => {
                    forecast
                        .refuse(name, &spec.namespace, &spec.package, "NoRelease", why.clone())
                        .exists_already = *is_stuck;
                }
            }
            assignments.extend(told.map(|told| (name.as_str(), told)));
        }
        assignments
    }
}

async fn load(shared: &Shared, name: &str, spec: &CatalogSpec) -> Result<Served> {
    let loaded = match &spec.directory {
        Some(path) => load_directory(&shared.catalogs, path).await,
        None => shared.images.load(spec.image.as_deref().unwrap_or_default()).await,
    };
    let digest = loaded.map_err(|why| Error::Invalid(format!("catalog {name}: {why}")))?;
    let lost = || Error::Internal(format!("the index {digest} is not in the store"));
    Ok(Served::of(shared.catalogs.index(digest).await?.ok_or_else(lost)?))
}

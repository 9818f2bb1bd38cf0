//! The few caches of an agent beside OLM, which may read no more. The others stay empty.

use k8s_openapi::api::core::v1::Namespace;
use kube_cache::{Api, Cache, Filter, Source};
use olm_api::{CatalogSource, ClusterServiceVersion, InstallPlan, OperatorGroup, Subscription};
use olmfleet_lifecycle::labels;
use tokio::task::JoinSet;

use super::assignments::Assignments;
use super::{Caches, CrdSummary, trim, trim_csv};
use crate::error::Error;

impl Caches {
    /// Reads what every cluster has.
    pub async fn of_namespaces(
        api: &Api,
        crds: Cache<CrdSummary>,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let namespaces = Cache::start(api, Source::all::<Namespace>().metadata_only(), tasks);
        namespaces.synced().await;
        Self { crds, namespaces, ..Self::default() }
    }

    /// Reads OLM's objects, and the fleet's records if the agent `steers`.
    pub async fn follow_olm(
        &mut self,
        api: &Api,
        steers: bool,
        tasks: &mut JoinSet<()>,
    ) -> Result<(), Error> {
        let originals = Source::all::<ClusterServiceVersion>()
            .filter(Filter::WithoutLabel(labels::COPIED_FROM));
        self.csvs = Cache::start_trimmed(api, originals.large().sparse(), trim_csv, tasks);
        self.plans =
            Cache::start_trimmed(api, Source::all::<InstallPlan>().large(), trim_plan, tasks);
        self.groups = Cache::start_trimmed(api, Source::all::<OperatorGroup>(), trim, tasks);
        self.catalog_sources =
            Cache::start_trimmed(api, Source::all::<CatalogSource>(), trim, tasks);
        self.subscriptions = Cache::start_trimmed(api, Source::all::<Subscription>(), trim, tasks);
        let subscriptions = self.subscriptions.clone();
        self.assignments = match steers {
            true => Assignments::start_steering(api, &self.crds, subscriptions, tasks).await?,
            false => Assignments::new(Cache::default(), subscriptions),
        };
        tokio::join!(
            self.csvs.synced(),
            self.plans.synced(),
            self.groups.synced(),
            self.catalog_sources.synced(),
            self.subscriptions.synced()
        );
        Ok(())
    }
}

/// OLM may put whole manifests into a plan's steps.
fn trim_plan(mut plan: InstallPlan) -> Option<InstallPlan> {
    plan.status.plan.iter_mut().for_each(|step| step.resource.manifest = String::new());
    trim(plan)
}

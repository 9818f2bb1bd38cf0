//! What every controller shares.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        core::v1::{Namespace, ServiceAccount},
        rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use olm_api::{
    CatalogSource, ClusterServiceVersion, InstallPlan, OLMConfig, OperatorGroup, Subscription,
};
use olmfleet_lifecycle::labels;
use tokio::task::JoinSet;

use crate::{
    Config, Error,
    catalogs::Catalogs,
    cluster::{
        Api, ApiError, CrdSummary, Events, Filter, Key, Meta, Mirror, Mirrored, Source,
        install_crds,
    },
    copies::CopyMeta,
    fleet::Assignments,
    groups::Problems,
};

/// The client, and mirrors of what several controllers read. All are synced before any starts.
pub struct Context {
    pub config: Config,
    pub api: Api,
    pub events: Events,
    pub ordered_plans: crate::plans::Ordered,
    pub applied_configs: crate::csv::AppliedConfigs,
    pub problems: Problems,
    pub link: crate::link::Link,
    pub assignments: Assignments,
    /// As anyone may have edited them. What they ask for is read through `assignments`.
    pub subscriptions: Mirror<Subscription>,
    /// Originals only, without their icon, description and descriptors: patch, never replace.
    pub csvs: Mirror<ClusterServiceVersion>,
    pub copies: Mirror<CopyMeta>,
    pub plans: Mirror<InstallPlan>,
    pub groups: Mirror<OperatorGroup>,
    pub catalog_sources: Mirror<CatalogSource>,
    pub catalogs: Catalogs,
    pub olm_configs: Mirror<OLMConfig>,
    pub crds: Mirror<CrdSummary>,
    pub namespaces: Mirror<Meta>,
    pub service_accounts: Mirror<Meta>,
    pub roles: Mirror<Role>,
    pub role_bindings: Mirror<RoleBinding>,
    pub cluster_roles: Mirror<ClusterRole>,
    pub cluster_role_bindings: Mirror<ClusterRoleBinding>,
}

impl Context {
    /// Installs the CRDs that are absent, and reads the cluster.
    pub async fn start(
        config: Config,
        api: Api,
        tasks: &mut JoinSet<()>,
    ) -> Result<Arc<Self>, Error> {
        let crds = Mirror::start(&api, Source::all::<CustomResourceDefinition>().large(), tasks);
        install_crds(&api, &crds, olm_api::crds()).await?;
        let originals = Source::all::<ClusterServiceVersion>()
            .filter(Filter::WithoutLabel(labels::COPIED_FROM));
        let accounts = Source::all::<ServiceAccount>().metadata_only();
        let catalog_sources = Mirror::start(&api, Source::all::<CatalogSource>(), tasks);
        let subscriptions = Mirror::start(&api, Source::all::<Subscription>(), tasks);
        let ctx = Self {
            link: crate::link::Link::monitored(config.monitor.clone()),
            events: Events::start(&api, tasks),
            ordered_plans: crate::plans::Ordered::default(),
            applied_configs: crate::csv::AppliedConfigs::default(),
            problems: Problems::default(),
            csvs: Mirror::start(&api, originals.large().sparse(), tasks),
            copies: Mirror::start(&api, CopyMeta::source(), tasks),
            plans: Mirror::start(&api, Source::all::<InstallPlan>().large(), tasks),
            groups: Mirror::start(&api, Source::all::<OperatorGroup>(), tasks),
            catalogs: Catalogs::open(&config, catalog_sources.clone())?,
            catalog_sources,
            olm_configs: Mirror::start(&api, Source::all::<OLMConfig>(), tasks),
            namespaces: Mirror::start(&api, Source::all::<Namespace>().metadata_only(), tasks),
            service_accounts: Mirror::start(&api, accounts, tasks),
            roles: Mirror::start(&api, Source::all::<Role>(), tasks),
            role_bindings: Mirror::start(&api, Source::all::<RoleBinding>(), tasks),
            cluster_roles: Mirror::start(&api, Source::all::<ClusterRole>(), tasks),
            cluster_role_bindings: Mirror::start(&api, Source::all::<ClusterRoleBinding>(), tasks),
            assignments: Assignments::start(&api, &crds, subscriptions.clone(), tasks).await?,
            subscriptions,
            crds,
            config,
            api,
        };
        ctx.synced().await;
        Ok(Arc::new(ctx))
    }

    async fn synced(&self) {
        self.subscriptions.synced().await;
        self.csvs.synced().await;
        self.copies.synced().await;
        self.plans.synced().await;
        self.groups.synced().await;
        self.catalog_sources.synced().await;
        self.olm_configs.synced().await;
        self.namespaces.synced().await;
        self.service_accounts.synced().await;
        self.roles.synced().await;
        self.role_bindings.synced().await;
        self.cluster_roles.synced().await;
        self.cluster_role_bindings.synced().await;
    }

    /// Where the agent keeps objects of its own.
    pub fn own_namespace(&self) -> &str {
        self.config.namespace.as_deref().unwrap_or_else(|| self.api.client().default_namespace())
    }

    /// Whether a namespace exists and is not being deleted.
    pub fn is_active(&self, namespace: &str) -> bool {
        self.namespaces.named(namespace).is_some_and(|ns| ns.metadata.deletion_timestamp.is_none())
    }

    /// The client that installs into a namespace: with the rights of its OperatorGroup's
    /// ServiceAccount, if that names one. Refused while it is unclear whose rights apply.
    pub fn installer(&self, namespace: &str) -> Result<Api, ApiError> {
        let groups = self.groups.within(namespace);
        let [group] = groups.as_slice() else {
            let count = groups.len();
            return Err(ApiError::Passing(format!(
                "namespace {namespace} needs exactly one OperatorGroup, and has {count}"
            )));
        };
        match group.spec.service_account_name.as_str() {
            "" => Ok(self.api.clone()),
            name if self.service_accounts.get(&Key::new(namespace, name)).is_some() => {
                Ok(self.api.as_service_account(namespace, name))
            }
            name => Err(ApiError::Forbidden(format!("ServiceAccount {name} not found"))),
        }
    }
}

/// Mirrors kinds whole, but for their managed fields.
macro_rules! mirrored {
    ($($kind:ty),* $(,)?) => {$(
        impl $crate::cluster::Mirrored for $kind {
            fn trim(mut self) -> Option<Self> {
                self.metadata.managed_fields = None;
                Some(self)
            }
        }
    )*};
}

mirrored!(Subscription, InstallPlan, OperatorGroup, CatalogSource, OLMConfig);
mirrored!(Role, RoleBinding, ClusterRole, ClusterRoleBinding);

impl Mirrored for ClusterServiceVersion {
    fn trim(mut self) -> Option<Self> {
        self.metadata.managed_fields = None;
        self.spec.icon = Vec::new();
        self.spec.description = String::new();
        let (crds, services) = (&mut self.spec.crds, &mut self.spec.api_services);
        let lists =
            [&mut crds.owned, &mut crds.required, &mut services.owned, &mut services.required];
        for api in lists.into_iter().flatten() {
            api.resources = Vec::new();
            api.spec_descriptors = Vec::new();
            api.status_descriptors = Vec::new();
            api.action_descriptors = Vec::new();
        }
        (!labels::is_copy(&self)).then_some(self)
    }
}

//! The kinds that can be components of an Operator, behind one interface.

use std::sync::Arc;

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_cache::{Api, Cache, Cached, Filter, Key, Meta, Path, Source};
use olm_api::{
    ClusterServiceVersion, ComponentRef, ConditionStatus, InstallPlan, Subscription,
    UpdatedCondition,
};
use olmfleet_lifecycle::labels;
use olmfleet_lifecycle::steps::{Kind, kinds};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use crate::paths;
use crate::state::{Caches, CrdSummary};

pub struct Component {
    pub path: Path,
    pub metadata: ObjectMeta,
    pub reference: ComponentRef,
}

/// Is given an object's kind and metadata.
type Test<'a> = &'a (dyn Fn(&str, &ObjectMeta) -> bool + Sync);
type Listener = Arc<dyn Fn(&ObjectMeta) + Send + Sync>;

/// Every object that could be a component.
pub struct Candidates(Vec<(&'static Kind, Box<dyn Collection>)>);

impl Candidates {
    pub async fn start(caches: &Caches, api: &Api, watches: &mut JoinSet<()>) -> Self {
        let mut candidates = Self(vec![
            (kinds::SUBSCRIPTION, Box::new(caches.subscriptions.clone())),
            (kinds::INSTALL_PLAN, Box::new(caches.plans.clone())),
            (kinds::CSV, Box::new(caches.csvs.clone())),
            (kinds::CRD, Box::new(caches.crds.clone())),
            (kinds::NAMESPACE, Box::new(caches.namespaces.clone())),
            (kinds::SERVICE_ACCOUNT, Box::new(caches.service_accounts.clone())),
            (kinds::ROLE, Box::new(caches.roles.clone())),
            (kinds::ROLE_BINDING, Box::new(caches.role_bindings.clone())),
            (kinds::CLUSTER_ROLE, Box::new(caches.cluster_roles.clone())),
            (kinds::CLUSTER_ROLE_BINDING, Box::new(caches.cluster_role_bindings.clone())),
        ]);
        let managed =
            |kind: &Kind| Source::new(collection(kind)).filter(Filter::WithLabel(labels::MANAGED));
        let whole = [kinds::DEPLOYMENT, kinds::API_SERVICE].map(|k| (k, managed(k)));
        let names = [kinds::SERVICE, kinds::SECRET, kinds::CONFIG_MAP]
            .map(|kind| (kind, managed(kind).metadata_only()));
        let conditions =
            (kinds::OPERATOR_CONDITION, Source::new(collection(kinds::OPERATOR_CONDITION)));
        for (kind, source) in whole.into_iter().chain(names).chain([conditions]) {
            let cache = Cache::start_trimmed(api, source, Summary::trim, watches);
            cache.synced().await;
            candidates.0.push((kind, Box::new(cache)));
        }
        candidates
    }

    /// Shows `listener` the metadata of each object, and from then on the old and the new.
    pub fn subscribe(&self, listener: impl Fn(&ObjectMeta) + Send + Sync + 'static) {
        let listener: Listener = Arc::new(listener);
        self.0.iter().for_each(|(_, collection)| collection.listen(listener.clone()));
    }

    pub fn select(&self, test: Test) -> Vec<Component> {
        self.0.iter().flat_map(|(kind, collection)| collection.find(kind, test)).collect()
    }
}

fn collection(kind: &Kind) -> Path {
    paths::collection(kind, kind.version, "")
}

fn component(kind: &Kind, key: Key, object: &dyn Member) -> Component {
    Component {
        path: collection(kind).within(&key.namespace).named(&key.name),
        metadata: object.metadata().clone(),
        reference: ComponentRef {
            api_version: kind.api_version(kind.version),
            kind: kind.name.into(),
            namespace: key.namespace,
            name: key.name,
            conditions: object.conditions(),
            ..Default::default()
        },
    }
}

trait Collection: Send + Sync {
    fn listen(&self, listener: Listener);
    fn find(&self, kind: &Kind, test: Test) -> Vec<Component>;
}

impl<T: Cached + Member> Collection for Cache<T> {
    fn listen(&self, listener: Listener) {
        self.subscribe(move |_, old, new| {
            old.into_iter().chain(new).for_each(|object| listener(object.metadata()));
        });
    }

    fn find(&self, kind: &Kind, test: Test) -> Vec<Component> {
        let found = self.select(|_, object| test(kind.name, object.metadata()));
        found.into_iter().map(|(key, object)| component(kind, key, &*object)).collect()
    }
}

/// Any object's metadata and conditions.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Summary {
    metadata: ObjectMeta,
    status: SummaryStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SummaryStatus {
    conditions: Option<Vec<UpdatedCondition>>,
}

impl Summary {
    fn trim(mut self) -> Option<Self> {
        self.metadata.managed_fields = None;
        self.metadata.annotations = None;
        Some(self)
    }
}

trait Member {
    fn metadata(&self) -> &ObjectMeta;
    fn conditions(&self) -> Vec<UpdatedCondition>;
}

macro_rules! members {
    ($($type:ty => $conditions:expr;)*) => {$(
        impl Member for $type {
            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn conditions(&self) -> Vec<UpdatedCondition> {
                let conditions: fn(&Self) -> _ = $conditions;
                conditions(self)
            }
        }
    )*};
}

members! {
    Subscription => |subscription| common_fields(&subscription.status.conditions);
    InstallPlan => |plan| common_fields(&plan.status.conditions);
    ClusterServiceVersion => phase_as_condition;
    CrdSummary => |crd| common_fields(&crd.status.conditions);
    Summary => |object| object.status.conditions.clone().unwrap_or_default();
    Meta => |_| Vec::new();
    Role => |_| Vec::new();
    RoleBinding => |_| Vec::new();
    ClusterRole => |_| Vec::new();
    ClusterRoleBinding => |_| Vec::new();
}

fn common_fields(conditions: &impl Serialize) -> Vec<UpdatedCondition> {
    serde_json::to_value(conditions).and_then(serde_json::from_value).unwrap_or_default()
}

fn phase_as_condition(csv: &ClusterServiceVersion) -> Vec<UpdatedCondition> {
    let status = &csv.status;
    Vec::from_iter(status.phase.as_ref().map(|phase| UpdatedCondition {
        type_: phase.to_string(),
        status: ConditionStatus::True,
        reason: status.reason.as_ref().map(ToString::to_string).unwrap_or_default(),
        message: status.message.clone(),
        last_transition_time: status.last_transition_time.clone(),
        last_update_time: status.last_update_time.clone(),
    }))
}

//! What the decisions need to know about a cluster.

use olm_api::{GroupVersionKind, PolicyRule};
use serde_json::Value;

use super::{Csv, PodSummary};
pub(super) use crate::json::items;
use crate::labels;
use crate::steps::kinds;

/// A kind that is read or written on behalf of a CSV.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs, reason = "each is the Kubernetes kind of its name")]
pub enum Kind {
    ApiService,
    ClusterRole,
    ClusterRoleBinding,
    CustomResourceDefinition,
    Deployment,
    MutatingWebhookConfiguration,
    OperatorCondition,
    Proxy,
    Role,
    RoleBinding,
    Secret,
    Service,
    ServiceAccount,
    ValidatingWebhookConfiguration,
}

impl Kind {
    /// Its row in the table of kinds.
    pub fn resource(self) -> &'static kinds::Kind {
        match self {
            Self::ApiService => kinds::API_SERVICE,
            Self::ClusterRole => kinds::CLUSTER_ROLE,
            Self::ClusterRoleBinding => kinds::CLUSTER_ROLE_BINDING,
            Self::CustomResourceDefinition => kinds::CRD,
            Self::Deployment => kinds::DEPLOYMENT,
            Self::MutatingWebhookConfiguration => kinds::MUTATING_WEBHOOKS,
            Self::OperatorCondition => kinds::OPERATOR_CONDITION,
            Self::Proxy => kinds::PROXY,
            Self::Role => kinds::ROLE,
            Self::RoleBinding => kinds::ROLE_BINDING,
            Self::Secret => kinds::SECRET,
            Self::Service => kinds::SERVICE,
            Self::ServiceAccount => kinds::SERVICE_ACCOUNT,
            Self::ValidatingWebhookConfiguration => kinds::VALIDATING_WEBHOOKS,
        }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.resource().name)
    }
}

/// A CRD without its schemas.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Crd {
    /// Its UID.
    pub uid: String,
    /// The versions that it serves.
    pub served: Vec<String>,
    /// Whether it is established, with its names accepted.
    pub established: bool,
    /// The CSVs it was installed with, each as `namespace/name`.
    pub installed_alongside: Vec<String>,
    /// Its `spec.preserveUnknownFields`.
    pub preserves_unknown_fields: bool,
    /// Its `spec.conversion`.
    pub conversion: Value,
    /// The versions that it defines, in order.
    pub versions: Vec<String>,
    /// The version to store once its conversion webhook runs.
    pub next_storage: Option<String>,
}

/// The rules bound to a service account.
#[derive(Clone, Debug, Default)]
pub struct Grants {
    /// By RoleBindings in its own namespace.
    pub namespaced: Vec<PolicyRule>,
    /// By ClusterRoleBindings.
    pub cluster: Vec<PolicyRule>,
}

/// A cluster as last observed. A cluster-scoped object has the namespace `""`.
pub trait Cluster {
    /// One object.
    fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<Value>;
    /// The objects of a kind whose owner labels name `csv`.
    fn owned(&self, kind: Kind, csv: &Csv) -> Vec<Value>;
    /// The pods of a Deployment's current template. They may be left out while it is rolled out.
    fn current_pods(&self, deployment: &Value) -> Vec<PodSummary>;
    /// One CRD.
    fn crd(&self, name: &str) -> Option<Crd>;
    /// Whether that CSV exists, is no copy, and is not on its way out.
    fn is_active(&self, namespace: &str, csv: &str) -> bool;
    /// What a service account may do.
    fn grants(&self, namespace: &str, account: &str) -> Grants;
    /// Whether discovery lists a kind.
    fn serves(&self, api: &GroupVersionKind) -> bool;
    /// The API server's `gitVersion`.
    fn version(&self) -> &str;
}

/// The string at a JSON pointer, or `""`.
pub(super) fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub(super) fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

/// The entry of `status.conditions` with that type, or null.
pub(super) fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let conditions = items(&object["status"]["conditions"]);
    conditions.iter().find(|entry| entry["type"] == type_).unwrap_or(&Value::Null)
}

pub(super) fn name_of(csv: &Csv) -> &str {
    labels::name(&csv.metadata)
}

pub(super) fn namespace_of(csv: &Csv) -> &str {
    labels::namespace(&csv.metadata)
}

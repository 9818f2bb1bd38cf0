//! The kinds of object that [`Api`](crate::Api) is asked for.

/// A kind of object, at one API version.
#[derive(Clone, Copy, Debug)]
pub struct Kind<'a> {
    /// Such as `apps/v1`.
    pub api_version: &'a str,
    /// Such as `deployments`.
    pub plural: &'a str,
}

impl<'a> Kind<'a> {
    /// A kind that has no constant here.
    pub const fn new(api_version: &'a str, plural: &'a str) -> Self {
        Self { api_version, plural }
    }
}

macro_rules! kinds {
    ($($name:ident = $api_version:literal $plural:literal;)*) => {$(
        #[doc = concat!("`", $plural, "` of `", $api_version, "`.")]
        pub const $name: Kind = Kind::new($api_version, $plural);
    )*};
}

kinds! {
    NAMESPACE = "v1" "namespaces";
    CONFIG_MAP = "v1" "configmaps";
    SECRET = "v1" "secrets";
    SERVICE = "v1" "services";
    SERVICE_ACCOUNT = "v1" "serviceaccounts";
    EVENT = "v1" "events";
    POD = "v1" "pods";
    DEPLOYMENT = "apps/v1" "deployments";
    LEASE = "coordination.k8s.io/v1" "leases";
    CRD = "apiextensions.k8s.io/v1" "customresourcedefinitions";
    API_SERVICE = "apiregistration.k8s.io/v1" "apiservices";
    ROLE = "rbac.authorization.k8s.io/v1" "roles";
    ROLE_BINDING = "rbac.authorization.k8s.io/v1" "rolebindings";
    CLUSTER_ROLE = "rbac.authorization.k8s.io/v1" "clusterroles";
    CLUSTER_ROLE_BINDING = "rbac.authorization.k8s.io/v1" "clusterrolebindings";
    VALIDATING_WEBHOOK = "admissionregistration.k8s.io/v1" "validatingwebhookconfigurations";
    MUTATING_WEBHOOK = "admissionregistration.k8s.io/v1" "mutatingwebhookconfigurations";
    SUBSCRIPTION = "operators.coreos.com/v1alpha1" "subscriptions";
    INSTALL_PLAN = "operators.coreos.com/v1alpha1" "installplans";
    CATALOG_SOURCE = "operators.coreos.com/v1alpha1" "catalogsources";
    CSV = "operators.coreos.com/v1alpha1" "clusterserviceversions";
    OPERATOR_GROUP = "operators.coreos.com/v1" "operatorgroups";
    OLM_CONFIG = "operators.coreos.com/v1" "olmconfigs";
    OPERATOR = "operators.coreos.com/v1" "operators";
    OPERATOR_CONDITION = "operators.coreos.com/v2" "operatorconditions";
}

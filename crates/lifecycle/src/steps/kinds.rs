//! The kinds that a plan may write, and how each is treated.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// How an object is tied to the CSV that it came with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Owned {
    /// It outlives the CSV.
    Never,
    /// Only what is generated from the CSV's permissions goes with it.
    IfGenerated,
    /// It goes with the CSV.
    Always,
}

/// What happens to an object that exists already.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Existing {
    Untouched,
    /// The bundle's values are defaults: one that somebody else has set stays.
    Defaulted,
    /// The fields that the bundle sets are written, and the rest stay.
    Merged,
    Replaced,
}

/// A kind that a plan may write.
#[derive(Debug, PartialEq, Eq)]
pub struct Kind {
    /// As in a manifest's `kind`.
    pub name: &'static str,
    /// Its API group; empty for the core group.
    pub group: &'static str,
    /// Its usual API version.
    pub version: &'static str,
    /// Its name in URLs.
    pub plural: &'static str,
    /// Whether its objects live in a namespace.
    pub namespaced: bool,
    pub(super) owned: Owned,
    pub(crate) existing: Existing,
    /// Whether it is written at `version` whatever the manifest says.
    pub(super) pinned: bool,
}

const RBAC: &str = "rbac.authorization.k8s.io";
const ADMISSION: &str = "admissionregistration.k8s.io";
const MONITORING: &str = "monitoring.coreos.com";
const CONSOLE: &str = "console.openshift.io";

/// `clusterserviceversions.operators.coreos.com`.
pub const CSV: &Kind = &olm("ClusterServiceVersion", "clusterserviceversions");
/// `subscriptions.operators.coreos.com`. Plans generate these; a bundle may not hold one.
pub const SUBSCRIPTION: &Kind = &olm("Subscription", "subscriptions");
/// `customresourcedefinitions.apiextensions.k8s.io`.
pub const CRD: &Kind = &Kind {
    owned: Owned::Never,
    existing: Existing::Replaced,
    ..global("CustomResourceDefinition", "apiextensions.k8s.io", "customresourcedefinitions")
};
/// `secrets`.
pub const SECRET: &Kind = &core("Secret", "secrets");
/// `configmaps`.
pub const CONFIG_MAP: &Kind = &core("ConfigMap", "configmaps");
/// `services`.
pub const SERVICE: &Kind = &Kind { existing: Existing::Merged, ..core("Service", "services") };
/// `serviceaccounts`.
pub const SERVICE_ACCOUNT: &Kind =
    &Kind { owned: Owned::IfGenerated, ..core("ServiceAccount", "serviceaccounts") };
/// `roles.rbac.authorization.k8s.io`.
pub const ROLE: &Kind = &rbac(local("Role", RBAC, "roles"));
/// `rolebindings.rbac.authorization.k8s.io`.
pub const ROLE_BINDING: &Kind = &rbac(local("RoleBinding", RBAC, "rolebindings"));
/// `clusterroles.rbac.authorization.k8s.io`.
pub const CLUSTER_ROLE: &Kind = &rbac(global("ClusterRole", RBAC, "clusterroles"));
/// `clusterrolebindings.rbac.authorization.k8s.io`.
pub const CLUSTER_ROLE_BINDING: &Kind =
    &rbac(global("ClusterRoleBinding", RBAC, "clusterrolebindings"));

// The agent reads or writes these for an operator. No bundle may hold one.

/// `namespaces`.
pub const NAMESPACE: &Kind = &global("Namespace", "", "namespaces");
/// `deployments.apps`.
pub const DEPLOYMENT: &Kind = &local("Deployment", "apps", "deployments");
/// `apiservices.apiregistration.k8s.io`.
pub const API_SERVICE: &Kind = &global("APIService", "apiregistration.k8s.io", "apiservices");
/// `installplans.operators.coreos.com`.
pub const INSTALL_PLAN: &Kind = &olm("InstallPlan", "installplans");
/// `operatorconditions.operators.coreos.com`.
pub const OPERATOR_CONDITION: &Kind =
    &Kind { version: "v2", ..olm("OperatorCondition", "operatorconditions") };
/// `mutatingwebhookconfigurations.admissionregistration.k8s.io`.
pub const MUTATING_WEBHOOKS: &Kind =
    &global("MutatingWebhookConfiguration", ADMISSION, "mutatingwebhookconfigurations");
/// `validatingwebhookconfigurations.admissionregistration.k8s.io`.
pub const VALIDATING_WEBHOOKS: &Kind =
    &global("ValidatingWebhookConfiguration", ADMISSION, "validatingwebhookconfigurations");
/// `proxies.config.openshift.io`.
pub const PROXY: &Kind = &global("Proxy", "config.openshift.io", "proxies");

/// Every kind that a bundle may hold.
pub const BUNDLE_KINDS: &[&Kind] = &[
    CSV,
    CRD,
    SECRET,
    CONFIG_MAP,
    SERVICE,
    SERVICE_ACCOUNT,
    ROLE,
    ROLE_BINDING,
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    &local("PrometheusRule", MONITORING, "prometheusrules"),
    &local("ServiceMonitor", MONITORING, "servicemonitors"),
    &local("PodMonitor", MONITORING, "podmonitors"),
    &local("PodDisruptionBudget", "policy", "poddisruptionbudgets"),
    &global("PriorityClass", "scheduling.k8s.io", "priorityclasses"),
    &local("VerticalPodAutoscaler", "autoscaling.k8s.io", "verticalpodautoscalers"),
    &local("NetworkPolicy", "networking.k8s.io", "networkpolicies"),
    &global("ConsoleYAMLSample", CONSOLE, "consoleyamlsamples"),
    &global("ConsoleQuickStart", CONSOLE, "consolequickstarts"),
    &global("ConsoleCLIDownload", CONSOLE, "consoleclidownloads"),
    &global("ConsoleLink", CONSOLE, "consolelinks"),
    &global("ConsolePlugin", CONSOLE, "consoleplugins"),
];

const fn local(name: &'static str, group: &'static str, plural: &'static str) -> Kind {
    let owned = Owned::Always;
    let existing = Existing::Merged;
    Kind { name, group, version: "v1", plural, namespaced: true, owned, existing, pinned: false }
}

const fn global(name: &'static str, group: &'static str, plural: &'static str) -> Kind {
    Kind { namespaced: false, ..local(name, group, plural) }
}

const fn core(name: &'static str, plural: &'static str) -> Kind {
    Kind { existing: Existing::Defaulted, pinned: true, ..local(name, "", plural) }
}

const fn rbac(kind: Kind) -> Kind {
    Kind { owned: Owned::IfGenerated, pinned: true, ..kind }
}

const fn olm(name: &'static str, plural: &'static str) -> Kind {
    Kind {
        version: "v1alpha1",
        owned: Owned::Never,
        existing: Existing::Untouched,
        pinned: true,
        ..local(name, olm_api::GROUP, plural)
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.name.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for &'static Kind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Kind::named(&name).ok_or_else(|| de::Error::custom(format!("unknown kind {name:?}")))
    }
}

impl Kind {
    /// The kind of this name, if bundles may hold it.
    pub fn named(name: &str) -> Option<&'static Self> {
        BUNDLE_KINDS.iter().copied().find(|kind| kind.name == name)
    }

    /// Whether inventories list its objects.
    pub fn is_listed(&self) -> bool {
        self.existing != Existing::Untouched
    }

    /// Whether an operator runs as well without its objects, where the cluster lacks their API.
    pub fn is_optional(&self) -> bool {
        self.group == MONITORING
    }

    /// Whether its objects are written field by field.
    pub(crate) fn is_merged(&self) -> bool {
        matches!(self.existing, Existing::Defaulted | Existing::Merged)
    }

    /// Whether people are expected to put values of their own into shipped objects.
    pub(crate) fn holds_user_data(&self) -> bool {
        self.existing == Existing::Defaulted
    }

    /// Whether the garbage collector deletes every object that a plan created, with its CSV.
    pub(crate) fn goes_with_csv(&self) -> bool {
        self.namespaced && self.owned == Owned::Always
    }

    /// The kind of a bundle's manifest and the version to write it at, if bundles may hold it.
    pub(super) fn of<'a>(api_version: &'a str, name: &str) -> Option<(&'static Self, &'a str)> {
        let kind = Self::named(name)?;
        if kind.pinned {
            return Some((kind, kind.version));
        }
        let (group, version) = api_version.split_once('/')?;
        let plain = !version.is_empty() && version.bytes().all(|b| b.is_ascii_alphanumeric());
        (group == kind.group && plain).then_some((kind, version))
    }

    /// The `apiVersion` of its objects at `version`.
    pub fn api_version(&self, version: &str) -> String {
        match self.group {
            "" => version.to_owned(),
            group => format!("{group}/{version}"),
        }
    }

    /// Its name in full, such as `roles.rbac.authorization.k8s.io`.
    pub fn full_name(&self) -> String {
        match self.group {
            "" => self.plural.to_owned(),
            group => format!("{}.{group}", self.plural),
        }
    }
}

//! The kinds that a plan may write, and how each is treated.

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
pub(super) enum Existing {
    Untouched,
    /// Top-level fields that the manifest lacks are kept: someone else fills them.
    Overlaid,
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
    pub(super) existing: Existing,
    /// Whether it is written at `version` whatever the manifest says.
    pub(super) pinned: bool,
}

const RBAC: &str = "rbac.authorization.k8s.io";
const MONITORING: &str = "monitoring.coreos.com";
const CONSOLE: &str = "console.openshift.io";

/// `clusterserviceversions.operators.coreos.com`.
pub const CSV: &Kind = &olm("ClusterServiceVersion", "clusterserviceversions");
/// `subscriptions.operators.coreos.com`. Plans generate these; a bundle may not hold one.
pub const SUBSCRIPTION: &Kind = &olm("Subscription", "subscriptions");
/// `customresourcedefinitions.apiextensions.k8s.io`.
pub const CRD: &Kind = &Kind {
    owned: Owned::Never,
    ..global("CustomResourceDefinition", "apiextensions.k8s.io", "customresourcedefinitions")
};

/// Every kind that a bundle may hold.
pub const BUNDLE_KINDS: &[&Kind] = &[
    CSV,
    CRD,
    &core("Secret", "secrets"),
    &core("ConfigMap", "configmaps"),
    &Kind { existing: Existing::Replaced, ..core("Service", "services") },
    &Kind { owned: Owned::IfGenerated, ..core("ServiceAccount", "serviceaccounts") },
    &rbac(local("Role", RBAC, "roles")),
    &rbac(local("RoleBinding", RBAC, "rolebindings")),
    &rbac(global("ClusterRole", RBAC, "clusterroles")),
    &rbac(global("ClusterRoleBinding", RBAC, "clusterrolebindings")),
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
    let (owned, existing) = (Owned::Always, Existing::Replaced);
    Kind { name, group, version: "v1", plural, namespaced: true, owned, existing, pinned: false }
}

const fn global(name: &'static str, group: &'static str, plural: &'static str) -> Kind {
    Kind { namespaced: false, ..local(name, group, plural) }
}

const fn core(name: &'static str, plural: &'static str) -> Kind {
    Kind { existing: Existing::Overlaid, pinned: true, ..local(name, "", plural) }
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

impl Kind {
    /// The kind of a bundle's manifest and the version to write it at, if bundles may hold it.
    pub(super) fn of<'a>(api_version: &'a str, name: &str) -> Option<(&'static Self, &'a str)> {
        let kind = *BUNDLE_KINDS.iter().find(|kind| kind.name == name)?;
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

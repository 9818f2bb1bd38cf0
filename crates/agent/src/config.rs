//! The agent's settings.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use kube_cache::Api;
use olmfleet_model::OlmMode;
use olmfleet_sources::oci::RegistryConfig;

use crate::monitor::Monitor;

/// The agent's settings.
#[derive(Clone, Debug)]
pub struct Config {
    /// Where the resolver is, and who this agent is to it.
    pub resolver: crate::link::Config,
    /// The kubeconfig to use. Without one: `$KUBECONFIG`, `~/.kube/config` or the pod's account.
    pub kubeconfig: Option<PathBuf>,
    /// What the agent is to OLM.
    pub olm: OlmMode,
    /// The namespace whose CatalogSources every namespace may use.
    pub global_catalog_namespace: String,
    /// Where the agent keeps objects of its own. Without one: the Kubernetes client's default.
    pub namespace: Option<String>,
    /// A directory for downloaded catalogs and bundles. Losing it only costs time.
    pub data_dir: PathBuf,
    /// Where to serve PackageManifests: an address of this process that the API server can reach.
    pub packages_address: Option<SocketAddr>,
    /// Where to serve catalogs over gRPC, to anyone who can connect.
    pub catalog_ports: Option<CatalogPorts>,
    /// How catalog and bundle images are pulled.
    pub registries: RegistryConfig,
    /// Namespaces that keep their copied ClusterServiceVersions when the OLMConfig disables them.
    pub protected_copy_namespaces: BTreeSet<String>,
    /// Where the agent reports its readiness and metrics.
    pub monitor: Monitor,
}

/// The addresses at which catalogs are served, one for each.
#[derive(Clone, Debug)]
pub struct CatalogPorts {
    /// An address of this process that pods can reach.
    pub ip: IpAddr,
    /// The ports that may be used.
    pub ports: RangeInclusive<u16>,
}

impl Config {
    /// Where the agent keeps objects of its own.
    pub(crate) fn own_namespace<'a>(&'a self, api: &'a Api) -> &'a str {
        self.namespace.as_deref().unwrap_or_else(|| api.client().default_namespace())
    }

    /// The default settings.
    pub fn new(data_dir: PathBuf) -> Self {
        Self {
            resolver: crate::link::Config::default(),
            kubeconfig: None,
            olm: OlmMode::Replace,
            global_catalog_namespace: "olm".to_owned(),
            namespace: None,
            data_dir,
            packages_address: None,
            catalog_ports: None,
            monitor: Monitor::default(),
            registries: RegistryConfig::default(),
            protected_copy_namespaces: BTreeSet::new(),
        }
    }
}

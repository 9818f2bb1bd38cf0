//! What a bundle needs and a cluster lacks, worked out without asking olmfleet.

use std::collections::BTreeSet;

use olmfleet_catalog::Bundle;
use olmfleet_model::{Requirement, Version};
use olmfleet_testbed::*;

use crate::library::Library;

/// Something that is missing.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gap {
    pub kind: GapKind,
    /// A message about the gap must contain this.
    pub name: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum GapKind {
    Api,
    Dependency,
    Kubernetes,
    Pod,
}

impl GapKind {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Api => "needs an API that the cluster lacks",
            Self::Dependency => "needs a dependency that the catalog lacks",
            Self::Kubernetes => "needs a newer Kubernetes",
            Self::Pod => "needs a running pod behind its APIService",
        }
    }
}

/// The gaps of a package's bundles, and of those that they may depend on.
pub fn gaps(library: &Library, api: &Api, package: &str) -> Result<BTreeSet<Gap>> {
    let mut bundles: Vec<&Bundle> =
        library.catalog.bundles().filter(|b| b.package.as_str() == package).map(|b| &**b).collect();
    let (mut gaps, mut next) = (BTreeSet::new(), 0);
    while let Some(bundle) = bundles.get(next).copied() {
        for requirement in bundle.properties.requires() {
            let providers =
                library.catalog.bundles().filter(|b| requirement.matches(&b.properties));
            let providers: Vec<&Bundle> = providers.map(|bundle| &**bundle).collect();
            if providers.is_empty() {
                gaps.insert(Gap { kind: GapKind::Dependency, name: wanted(requirement) });
            }
            for provider in providers {
                if !bundles.iter().any(|known| known.name == provider.name) {
                    bundles.push(provider);
                }
            }
        }
        gaps.extend(in_manifests(api, library.content(bundle)?.manifests())?);
        next += 1;
    }
    Ok(gaps)
}

/// An operator must install without these where the cluster lacks their API.
pub fn is_monitoring(manifest: &Value) -> bool {
    text(&manifest["apiVersion"]).starts_with("monitoring.coreos.com/")
}

fn wanted(requirement: &Requirement) -> String {
    match requirement {
        Requirement::Package { name, .. } => name.to_string(),
        Requirement::Gvk(gvk) => gvk.kind.to_string(),
        other => other.to_string(),
    }
}

fn in_manifests(api: &Api, manifests: &[Value]) -> Result<Vec<Gap>> {
    let mut gaps = Vec::new();
    let mut used = BTreeSet::new();
    for manifest in manifests {
        if manifest["kind"] != "ClusterServiceVersion" {
            let kind = (text(&manifest["apiVersion"]).to_owned(), text(&manifest["kind"]));
            used.extend((!is_monitoring(manifest)).then_some(kind));
            continue;
        }
        let spec = &manifest["spec"];
        let least = text(&spec["minKubeVersion"]);
        let server = api.call("GET", "/version", &Value::Null)?["gitVersion"].take();
        if Version::parse_tolerant(least).ok() > Some(Version::parse_tolerant(text(&server))?) {
            gaps.push(Gap { kind: GapKind::Kubernetes, name: least.into() });
        }
        for native in items(&spec["nativeAPIs"]) {
            let api_version = format!("{}/{}", text(&native["group"]), text(&native["version"]));
            used.insert((api_version.trim_start_matches('/').to_owned(), text(&native["kind"])));
        }
        let owned = items(&spec["apiservicedefinitions"]["owned"]).iter();
        gaps.extend(
            owned.map(|service| Gap { kind: GapKind::Pod, name: text(&service["group"]).into() }),
        );
    }
    let is_shipped = |api_version: &str, kind: &str| {
        let group = api_version.split('/').next();
        let mut specs = manifests.iter().map(|crd| &crd["spec"]);
        specs.any(|spec| spec["group"].as_str() == group && spec["names"]["kind"] == kind)
    };
    for (api_version, kind) in used {
        if !is_shipped(&api_version, kind) && api.resource(&api_version, kind)?.is_none() {
            gaps.push(Gap { kind: GapKind::Api, name: kind.into() });
        }
    }
    Ok(gaps)
}

//! A bundle, as the index knows it.

use olmfleet_model::{BundleName, Digest, PackageName, Properties, Version};
use serde::{Deserialize, Serialize};

/// One version of an operator.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bundle {
    /// Its name, which is that of its ClusterServiceVersion.
    pub name: BundleName,
    /// Its package.
    pub package: PackageName,
    /// Its version.
    pub version: Version,
    /// What it provides and requires.
    pub properties: Properties,
    /// Where its manifests are.
    pub source: BundleSource,
    /// The author's message, if the bundle is deprecated. This does not affect resolution.
    pub deprecation: Option<String>,
}

/// Where the manifests of a bundle are.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BundleSource {
    /// In the [`crate::BundleContent`] blob with this digest.
    Content(Digest),
    /// In this bundle image.
    Image(String),
}

impl Bundle {
    pub(crate) fn footprint(&self) -> usize {
        size_of::<Self>() + self.properties.footprint()
    }

    pub(crate) fn new(
        package: &PackageName,
        name: &BundleName,
        properties: Properties,
        source: BundleSource,
    ) -> Result<Self, String> {
        let version = match (properties.package(), properties.version()) {
            (Some(claimed), Some(version)) if claimed == package => version.clone(),
            (Some(other), _) => return Err(format!("its olm.package property names {other}")),
            (None, _) => return Err("it has no olm.package property".into()),
        };
        let (package, name) = (package.clone(), name.clone());
        Ok(Self { name, package, version, properties, source, deprecation: None })
    }
}

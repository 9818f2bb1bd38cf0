//! The JSON documents that describe an image.

use std::collections::BTreeMap;

use olmfleet_model::Digest;
use serde::Deserialize;

/// An image manifest or an index of them, in the OCI format or Docker's.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Manifest {
    Image { config: Descriptor, layers: Vec<Descriptor> },
    Index { manifests: Vec<Descriptor> },
}

#[derive(Clone, Deserialize)]
pub(super) struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    platform: Option<Platform>,
}

#[derive(Clone, Deserialize)]
struct Platform {
    os: String,
    architecture: String,
}

#[derive(Default, Deserialize)]
pub(super) struct Configuration {
    config: Option<Settings>,
}

#[derive(Deserialize)]
struct Settings {
    #[serde(rename = "Labels")]
    labels: Option<BTreeMap<String, String>>,
}

impl Configuration {
    pub fn into_labels(self) -> BTreeMap<String, String> {
        self.config.and_then(|settings| settings.labels).unwrap_or_default()
    }
}

/// The images of an index, best first. Nothing is run, so the order ignores our own platform: the
/// whole fleet reads the same files.
pub(super) fn by_preference(manifests: &[Descriptor]) -> Vec<Digest> {
    let rank = |descriptor: &Descriptor| match &descriptor.platform {
        // Attestations are listed as the platform "unknown".
        Some(Platform { os, .. }) if os == "unknown" => None,
        Some(Platform { os, architecture }) => Some((os != "linux", architecture != "amd64")),
        None => Some((false, true)),
    };
    let mut images: Vec<_> = manifests.iter().filter(|image| rank(image).is_some()).collect();
    images.sort_by_key(|image| rank(image));
    images.into_iter().map(|image| image.digest).collect()
}

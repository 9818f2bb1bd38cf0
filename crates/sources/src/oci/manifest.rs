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

/// Nothing is run, so the choice ignores our own platform: the whole fleet reads the same files.
pub(super) fn choose_platform(manifests: &[Descriptor]) -> Option<&Descriptor> {
    let rank = |descriptor: &Descriptor| match &descriptor.platform {
        // Attestations are listed as the platform "unknown".
        Some(Platform { os, .. }) if os == "unknown" => None,
        Some(Platform { os, architecture }) => Some((os != "linux", architecture != "amd64")),
        None => Some((false, true)),
    };
    let ranked = manifests.iter().filter_map(|descriptor| Some((rank(descriptor)?, descriptor)));
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, descriptor)| descriptor)
}

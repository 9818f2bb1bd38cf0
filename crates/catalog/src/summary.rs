//! What people see of a package before they install it.

use std::collections::BTreeSet;

use olmfleet_model::json::items;
use olmfleet_model::{BundleName, ChannelName, PackageName, Version};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::InvalidBlob;
use crate::stored::SUMMARIES;

/// A package, in the shape of a PackageManifest's status.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PackageSummary {
    /// Its name.
    pub name: PackageName,
    /// Its default channel.
    pub default_channel: ChannelName,
    /// Its channels, by name.
    pub channels: Vec<ChannelSummary>,
    /// The author's message, if it is deprecated.
    pub deprecation: Option<String>,
    /// Its icon.
    pub icon: Option<Icon>,
}

/// A channel of a [`PackageSummary`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ChannelSummary {
    /// Its name.
    pub name: ChannelName,
    /// The entry that no other replaces or skips.
    pub head: EntrySummary,
    /// The entries that may be installed, the highest version first.
    pub entries: Vec<EntrySummary>,
    /// The head's display fields, as in a PackageManifest's `currentCSVDesc`.
    pub description: Option<Box<RawValue>>,
    /// The author's message, if it is deprecated.
    pub deprecation: Option<String>,
}

/// An entry of a [`ChannelSummary`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EntrySummary {
    /// The bundle's name.
    pub name: BundleName,
    /// Its version.
    pub version: Version,
    /// The author's message, if it is deprecated.
    pub deprecation: Option<String>,
}

/// A package's icon.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Icon {
    /// The image, in base64.
    pub base64data: String,
    /// Its media type.
    pub mediatype: String,
}

impl PackageSummary {
    /// The packages in the blob that [`crate::Catalog::summaries`] names, by name.
    pub fn read_all(
        blob: &[u8],
    ) -> Result<impl Iterator<Item = Result<Self, InvalidBlob>>, InvalidBlob> {
        SUMMARIES.read(blob)
    }
}

/// Each display field's name in `currentCSVDesc`, in a CSV's spec and in `olm.csv.metadata`.
const FIELDS: [(&str, &str, &str); 13] = [
    ("displayName", "displayName", "displayName"),
    ("description", "description", "description"),
    ("provider", "provider", "provider"),
    ("keywords", "keywords", "keywords"),
    ("links", "links", "links"),
    ("maintainers", "maintainers", "maintainers"),
    ("maturity", "maturity", "maturity"),
    ("installModes", "installModes", "installModes"),
    ("minKubeVersion", "minKubeVersion", "minKubeVersion"),
    ("nativeApis", "nativeAPIs", "nativeAPIs"),
    ("customresourcedefinitions", "customresourcedefinitions", "crdDescriptions"),
    ("apiservicedefinitions", "apiservicedefinitions", "apiServiceDefinitions"),
    ("labels", "", "labels"),
];

/// The display fields of a bundle, from its CSV or else its `olm.csv.metadata`.
pub(crate) fn describe(
    csv: Option<&Value>,
    metadata: Option<&Value>,
    related_images: &[String],
) -> Option<Box<RawValue>> {
    let mut fields = Map::new();
    let mut images: BTreeSet<&str> = related_images.iter().map(String::as_str).collect();
    let object_meta = csv.map(|csv| &csv["metadata"]).or(metadata)?;
    for (name, in_spec, in_metadata) in FIELDS {
        let value = csv.map_or(&object_meta[in_metadata], |csv| &csv["spec"][in_spec]);
        fields.insert(name.into(), value.clone());
    }
    for name in ["labels", "annotations"] {
        fields.insert(name.into(), object_meta[name].clone());
    }
    for name in ["customresourcedefinitions", "apiservicedefinitions"] {
        fields[name] = without_descriptors(&fields[name]);
    }
    images.extend(csv.into_iter().flat_map(images_of));
    fields.insert("relatedImages".into(), json!(images));
    fields.retain(|_, value| !value.is_null() && *value != json!([]));
    serde_json::value::to_raw_value(&fields).ok()
}

/// The items of a JSON list; none if it is anything else.
fn images_of(csv: &Value) -> impl Iterator<Item = &str> {
    let deployments = items(&csv["spec"]["install"]["spec"]["deployments"]).iter();
    let containers = deployments.flat_map(|d| items(&d["spec"]["template"]["spec"]["containers"]));
    containers.chain(items(&csv["spec"]["relatedImages"])).filter_map(|user| user["image"].as_str())
}

/// Form descriptors are most of a CSV's size, and of use only once it is installed.
fn without_descriptors(definitions: &Value) -> Value {
    let brief = |api: &Value| -> Map<String, Value> {
        let kept = ["name", "group", "version", "kind", "displayName", "description"];
        kept.into_iter().filter_map(|key| Some((key.into(), api.get(key)?.clone()))).collect()
    };
    let lists = ["owned", "required"].into_iter().filter_map(|list| {
        Some((list, definitions[list].as_array()?.iter().map(brief).collect::<Value>()))
    });
    lists.collect()
}

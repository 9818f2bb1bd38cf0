//! The files of a `registry+v1` bundle.

use std::collections::BTreeMap;

use olmfleet_model::{ChannelName, PackageName, Property};
use serde::Deserialize;
use serde_json::Value;

use crate::documents::first_document;
use crate::file_based::read;
use crate::tree::TreeBundle;
use crate::{
    AliasBudget, BundleContent, CatalogBuilder, DeclaredBundle, Effect, InvalidBundle, LoadError,
    collect_manifests, csv, documents_within,
};

const ANNOTATIONS: &str = "annotations.yaml";
const PREFIX: &str = "operators.operatorframework.io.bundle.";

/// A bundle's files by name, as read from a directory or an image.
#[derive(Debug, Clone, Default)]
pub struct BundleDirectory {
    /// The files in `metadata/`.
    pub metadata: BTreeMap<String, Vec<u8>>,
    /// The files in [`Self::manifests_directory`].
    pub manifests: BTreeMap<String, Vec<u8>>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    annotations: BTreeMap<String, Option<String>>,
}

impl Annotations {
    fn get(&self, key: &str) -> Option<&str> {
        let value = self.annotations.get(&format!("{PREFIX}{key}"))?.as_deref()?;
        Some(value.trim()).filter(|value| !value.is_empty())
    }

    fn require(&self, key: &str) -> Result<&str, String> {
        self.get(key).ok_or_else(|| format!("metadata/{ANNOTATIONS} lacks {PREFIX}{key}"))
    }
}

#[derive(Default, Deserialize)]
struct Lists {
    dependencies: Option<Vec<Property>>,
    properties: Option<Vec<Property>>,
}

impl Lists {
    fn into_properties(self) -> impl Iterator<Item = Property> {
        let needs = self.dependencies.into_iter().flatten().map(Property::from_dependency);
        needs.chain(self.properties.into_iter().flatten())
    }
}

impl BundleDirectory {
    /// Where the metadata says that the manifests are. The path is not checked.
    pub fn manifests_directory(&self) -> String {
        let annotations = self.annotations().unwrap_or_default();
        annotations.get("manifests.v1").unwrap_or("manifests").trim_matches('/').into()
    }

    /// The manifests. As in OLM, only the first document of a file counts, and a file that holds
    /// no Kubernetes object is left out; `ignored` is told of each, with the cause.
    pub fn content(&self, ignored: &mut Vec<String>) -> Result<BundleContent, InvalidBundle> {
        self.content_within(&AliasBudget::default(), ignored)
    }

    fn content_within(
        &self,
        aliases: &AliasBudget,
        ignored: &mut Vec<String>,
    ) -> Result<BundleContent, InvalidBundle> {
        // Other readers would take such a manifest, so the bundle is not whole without it.
        let mut refusal = None;
        let manifests = self.manifests.iter().filter_map(|(file, bytes)| {
            let mut documents = documents_within(bytes, aliases.clone());
            let mut first = None;
            match documents.next()? {
                Ok(manifest) if manifest["kind"].is_string() => first = Some(manifest),
                Ok(_) => ignored.push(format!("{file} is ignored: it has no kind")),
                Err(error) if error.is_past_limit() => refusal = Some(format!("{file}: {error}")),
                Err(error) => ignored.push(format!("{file} is ignored: {error}")),
            }
            if documents.next().is_some() {
                ignored.push(format!("{file} has several documents; only the first counts"));
            }
            first
        });
        let manifests = collect_manifests(manifests)?;
        match refusal {
            Some(cause) => Err(InvalidBundle::PastLimit(cause)),
            None => BundleContent::new(manifests),
        }
    }

    fn annotations(&self) -> Result<Annotations, String> {
        let file = self.metadata.get(ANNOTATIONS).or_else(|| self.metadata.get("annotations.yml"));
        let bytes = file.ok_or_else(|| format!("metadata/{ANNOTATIONS} is missing"))?;
        first_document(bytes).map_err(|error| format!("metadata/{ANNOTATIONS}: {error}"))
    }

    /// The `dependencies` and `properties` lists. OLM finds them in a file of any name, and passes
    /// over one that it cannot read, which published bundles rely on.
    fn properties(&self, aliases: &AliasBudget, ignored: &mut Vec<String>) -> Vec<Property> {
        let mut properties = Vec::new();
        for (file, bytes) in &self.metadata {
            let document =
                documents_within(bytes, aliases.clone()).next().unwrap_or(Ok(Value::Null));
            match document.map_err(|error| error.to_string()).and_then(read::<Option<Lists>>) {
                Ok(lists) => properties.extend(lists.unwrap_or_default().into_properties()),
                Err(cause) if file.starts_with("dependenc") || file.starts_with("properties") => {
                    ignored.push(format!("metadata/{file} is ignored: {cause}"));
                }
                Err(_) => {}
            }
        }
        properties
    }

    fn declare(
        &self,
        path: &str,
        package: &PackageName,
        annotations: &Annotations,
        aliases: &AliasBudget,
        ignored: &mut Vec<String>,
    ) -> Result<(DeclaredBundle, TreeBundle), String> {
        let channels = annotations.require("channels.v1")?.split(',').map(str::trim);
        let content = self.content_within(aliases, ignored).map_err(|error| error.to_string())?;
        let place = TreeBundle {
            path: path.into(),
            version: csv::version(content.csv())?,
            entry: csv::entry(content.csv()),
            channels: channels.filter(|name| !name.is_empty()).map(ChannelName::from).collect(),
            default_channel: annotations.get("channel.default.v1").map(ChannelName::from),
        };
        let mut bundle = csv::bundle(package, content.into_manifests())?;
        bundle.properties.extend(self.properties(aliases, ignored));
        Ok((bundle, place))
    }
}

impl CatalogBuilder<'_> {
    /// Adds the bundle at `path` below the catalog's root. Its package and channels are derived
    /// from all such bundles together.
    pub fn add_bundle_directory(
        &mut self,
        path: &str,
        files: &BundleDirectory,
    ) -> Result<(), LoadError> {
        self.enter_file(
            path,
            files.metadata.values().chain(files.manifests.values()).map(Vec::len).sum(),
        )?;
        let identified = files.annotations().and_then(|annotations| {
            Ok((PackageName::from(annotations.require("package.v1")?), annotations))
        });
        let (package, annotations) = match identified {
            Ok(identified) => identified,
            Err(cause) => return self.skip_file(path, cause),
        };
        let mut ignored = Vec::new();
        match files.declare(path, &package, &annotations, &self.aliases(), &mut ignored) {
            Ok((bundle, place)) => {
                for cause in ignored {
                    self.report(Effect::Ignored, Some(&package), cause);
                }
                self.tree.entry(package).or_default().push(place);
                self.add_bundle(bundle)
            }
            Err(cause) => {
                ignored.insert(0, cause);
                self.withhold(&package, ignored.join("; "));
                Ok(())
            }
        }
    }
}

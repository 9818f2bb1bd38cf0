//! The documents of a file-based catalog.

use olmfleet_model::json::text;
use olmfleet_model::{BundleName, ChannelName, PackageName, Property};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::builder::also_in;
use crate::{
    CatalogBuilder, DeclaredBundle, DeclaredEntry, Deprecated, Effect, LoadError, documents_within,
};

#[derive(Deserialize)]
struct ChannelDocument {
    name: ChannelName,
    #[serde(default)]
    entries: Vec<DeclaredEntry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BundleDocument {
    name: BundleName,
    #[serde(default)]
    image: String,
    #[serde(default)]
    properties: Vec<Property>,
    #[serde(default)]
    related_images: Vec<Value>,
}

#[derive(Deserialize)]
struct DeprecationsDocument {
    #[serde(default)]
    entries: Vec<Deprecation>,
}

#[derive(Deserialize)]
struct Deprecation {
    reference: Reference,
    message: String,
}

#[derive(Deserialize)]
#[serde(tag = "schema")]
enum Reference {
    #[serde(rename = "olm.package")]
    Package,
    #[serde(rename = "olm.channel")]
    Channel { name: ChannelName },
    #[serde(rename = "olm.bundle")]
    Bundle { name: BundleName },
}

enum Document {
    Package(crate::DeclaredPackage),
    Channel(ChannelDocument),
    Bundle(BundleDocument),
    Deprecations(DeprecationsDocument),
}

impl CatalogBuilder<'_> {
    /// Adds one file of a file-based catalog. `file` is its path below the catalog's root.
    pub fn add_file(&mut self, file: &str, bytes: &[u8]) -> Result<(), LoadError> {
        self.enter_file(file, bytes.len())?;
        for document in documents_within(bytes, self.aliases()) {
            match document {
                Ok(document) => self.add_document(document)?,
                Err(error) => self.report(Effect::Ignored, None, error),
            }
            self.check_limits()?;
        }
        Ok(())
    }

    fn add_document(&mut self, mut document: Value) -> Result<(), LoadError> {
        tidy(&mut document);
        let (schema, owner) = match document["schema"].as_str() {
            Some(schema @ "olm.package") => (schema.to_owned(), "name"),
            Some(schema @ ("olm.channel" | "olm.bundle" | "olm.deprecations")) => {
                (schema.to_owned(), "package")
            }
            Some(_) => return Ok(()),
            None if document["packageName"].is_string() && document["channels"].is_array() => {
                self.add_package_manifest(text(&document["packageName"]).into());
                return Ok(());
            }
            None => {
                let cause = match document {
                    Value::Array(_) => "a document is a list; write its items one after another",
                    _ => "a document has no schema; list other files in .indexignore",
                };
                self.report(Effect::Ignored, None, cause);
                return Ok(());
            }
        };
        let Some(package) = document[owner].as_str().map(PackageName::from) else {
            self.report(Effect::Ignored, None, format!("an {schema} document has no {owner}"));
            return Ok(());
        };
        let name = document.get("name").map(|name| format!(" {name}")).unwrap_or_default();
        let parsed = match schema.as_str() {
            "olm.package" => read(document).map(Document::Package),
            "olm.channel" => read(document).map(Document::Channel),
            "olm.bundle" => read(document).map(Document::Bundle),
            _ => read(document).map(Document::Deprecations),
        };
        match parsed {
            Ok(Document::Package(declared)) => self.add_package(declared),
            Ok(Document::Channel(channel)) => self.add_channel(&package, channel),
            Ok(Document::Bundle(bundle)) => self.add_bundle(bundle.declared(package))?,
            Ok(Document::Deprecations(list)) => self.add_deprecations(&package, list),
            Err(cause) if schema == "olm.deprecations" => {
                self.report(Effect::Ignored, Some(&package), format!("{schema}: {cause}"));
            }
            Err(cause) => self.withhold(&package, format!("{schema}{name}: {cause}")),
        }
        Ok(())
    }

    fn add_channel(&mut self, package: &PackageName, channel: ChannelDocument) {
        let ChannelDocument { name, entries } = channel;
        match self.channel_file(package.as_str(), name.as_str()) {
            None => self.add_entries(package, &name, entries),
            Some(first) => {
                self.withhold(
                    package,
                    format!("channel {name} is declared twice{}", also_in(&first)),
                );
            }
        }
    }

    fn add_deprecations(&mut self, package: &PackageName, document: DeprecationsDocument) {
        for Deprecation { reference, message } in document.entries {
            let part = match reference {
                Reference::Package => Deprecated::Package,
                Reference::Channel { name } => Deprecated::Channel(name),
                Reference::Bundle { name } => Deprecated::Bundle(name),
            };
            self.deprecate(package, part, &message);
        }
    }
}

impl BundleDocument {
    fn declared(self, package: PackageName) -> DeclaredBundle {
        let Self { name, image, properties, related_images } = self;
        let related_images = related_images.iter().filter_map(|related| related["image"].as_str());
        let related_images = related_images.map(String::from).collect();
        DeclaredBundle { package, name, image, properties, related_images, manifests: Vec::new() }
    }
}

pub(crate) fn read<T: DeserializeOwned>(document: Value) -> Result<T, String> {
    serde_json::from_value(document).map_err(|error| match error.to_string() {
        cause if cause.ends_with("expected a string") => cause + "; put the value in quotes",
        cause => cause,
    })
}

/// The keys that OLM matches whatever their case.
const KEYS: &str = "schema name package defaultChannel icon base64data mediatype entries replaces \
    skips skipRange image properties relatedImages type value reference message packageName \
    version versionRange release group kind label data";

/// The property types whose values are read here rather than only carried along.
const KNOWN_TYPES: [&str; 7] = [
    "olm.package",
    "olm.package.required",
    "olm.gvk",
    "olm.gvk.required",
    "olm.label",
    "olm.label.required",
    "olm.bundle.object",
];

/// Spells known keys the usual way and drops nulls, which OLM reads as absent.
fn tidy(value: &mut Value) {
    static SPELLINGS: std::sync::LazyLock<Vec<&str>> =
        std::sync::LazyLock::new(|| KEYS.split_whitespace().collect());
    let usual = |key: &str| {
        SPELLINGS
            .iter()
            .find(|known| known.eq_ignore_ascii_case(key))
            .filter(|known| **known != key)
    };
    match value {
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(fields) => {
            if fields.iter().any(|(key, value)| value.is_null() || usual(key).is_some()) {
                let present = std::mem::take(fields).into_iter().filter(|(_, v)| !v.is_null());
                *fields =
                    present.map(|(key, v)| (usual(&key).map_or(key, |&k| k.into()), v)).collect();
            }
            let kind = fields.get("type").and_then(Value::as_str);
            if kind.is_none_or(|kind| KNOWN_TYPES.contains(&kind)) {
                fields.values_mut().for_each(tidy);
            }
        }
        _ => {}
    }
}

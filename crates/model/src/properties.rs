//! What a bundle is, provides and requires.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use serde::ser::SerializeSeq;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Digest, Gvk, PackageName, Property, Requirement, Version, footprint};

/// The annotation in which an installed ClusterServiceVersion keeps its bundle's properties.
pub const PROPERTIES_ANNOTATION: &str = "operatorframework.io/properties";

/// The properties of a bundle or of an installed operator. Serialized as a list of [`Property`].
/// Clones share them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<Property>")]
pub struct Properties(Arc<Parsed>);

#[derive(Debug, Clone, Default)]
struct Parsed {
    identity: Option<Identity>,
    provides: Vec<Gvk>,
    /// Everything but `olm.package` and `olm.gvk`, as written.
    others: Vec<Property>,
    /// Parsed from `others`.
    requires: Vec<Requirement>,
    digest: OnceLock<Digest>,
}

impl PartialEq for Parsed {
    fn eq(&self, other: &Self) -> bool {
        (&self.identity, &self.provides, &self.others)
            == (&other.identity, &other.provides, &other.others)
    }
}

impl Eq for Parsed {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    package_name: PackageName,
    version: Version,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    release: Option<Box<str>>,
}

/// Properties that cannot be understood.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid {what}: {cause}")]
pub struct InvalidProperty {
    what: String,
    cause: String,
}

#[derive(Serialize, Deserialize)]
struct Annotation<T> {
    #[serde(default)]
    properties: T,
}

impl Parsed {
    fn add(&mut self, property: &Property, seen: &mut HashSet<String>) -> serde_json::Result<()> {
        match property.kind.as_str() {
            "olm.gvk" => self.provides.push(Gvk::deserialize(&property.value)?),
            "olm.package" => {
                let identity = Identity::deserialize(&property.value)?;
                if *self.identity.get_or_insert_with(|| identity.clone()) != identity {
                    return Err(serde::de::Error::custom("there are two, and they differ"));
                }
            }
            _ if seen.insert(serde_json::to_string(property)?) => {
                self.requires.extend(Requirement::stated_by(property));
                self.others.push(property.clone());
            }
            _ => {}
        }
        Ok(())
    }
}

impl Properties {
    /// Reads a list. A requirement that cannot be understood becomes [`Requirement::Invalid`].
    pub fn new(list: impl IntoIterator<Item = Property>) -> Result<Self, InvalidProperty> {
        let mut properties = Parsed::default();
        let mut seen = HashSet::new();
        for property in list {
            properties.add(&property, &mut seen).map_err(|cause| InvalidProperty {
                what: format!("{} property", property.kind),
                cause: cause.to_string(),
            })?;
        }
        properties.provides.sort();
        properties.provides.dedup();
        properties.provides.shrink_to_fit();
        Ok(Self(properties.into()))
    }

    /// Reads the value of [`PROPERTIES_ANNOTATION`].
    pub fn from_annotation(text: &str) -> Result<Self, InvalidProperty> {
        let annotation: Annotation<Option<Vec<Property>>> =
            serde_json::from_str(text).map_err(|error| InvalidProperty {
                what: format!("{PROPERTIES_ANNOTATION} annotation"),
                cause: error.to_string(),
            })?;
        Self::new(annotation.properties.unwrap_or_default())
    }

    /// The value for [`PROPERTIES_ANNOTATION`].
    pub fn to_annotation(&self) -> String {
        json!(Annotation { properties: self }).to_string()
    }

    /// Equal for equal properties. It is worked out once for all clones.
    pub fn digest(&self) -> Digest {
        *self.0.digest.get_or_init(|| Digest::of(self.to_annotation()))
    }

    /// The package, from `olm.package`.
    pub fn package(&self) -> Option<&PackageName> {
        self.0.identity.as_ref().map(|identity| &identity.package_name)
    }

    /// The version, from `olm.package`.
    pub fn version(&self) -> Option<&Version> {
        self.0.identity.as_ref().map(|identity| &identity.version)
    }

    /// The provided APIs, sorted and without repeats.
    pub fn provides(&self) -> &[Gvk] {
        &self.0.provides
    }

    /// The requirements, in the order written and without repeats.
    pub fn requires(&self) -> &[Requirement] {
        &self.0.requires
    }

    /// About how much memory they take.
    pub fn footprint(&self) -> usize {
        let other = |other: &Property| other.kind.len() + footprint::of_value(&other.value);
        size_of_val(&*self.0.provides) + self.0.others.iter().map(other).sum::<usize>()
    }

    /// The values of `olm.label`.
    pub fn labels(&self) -> impl Iterator<Item = &str> {
        let labels = self.0.others.iter().filter(|property| property.kind == "olm.label");
        labels.filter_map(|property| property.value["label"].as_str())
    }

    /// Whether `olm.deprecated` forbids choosing the bundle.
    pub fn is_deprecated(&self) -> bool {
        self.0.others.iter().any(|property| property.kind == "olm.deprecated")
    }

    /// Shares the text of APIs with other bundles, which mostly provide the same ones.
    pub fn intern(&mut self, known: &mut HashSet<Gvk>) {
        for gvk in &mut Arc::make_mut(&mut self.0).provides {
            match known.get(gvk) {
                Some(shared) => *gvk = shared.clone(),
                None => drop(known.insert(gvk.clone())),
            }
        }
    }
}

impl Requirement {
    /// Whether a bundle with these properties passes.
    pub fn matches(&self, properties: &Properties) -> bool {
        let passes = |test: &Self| test.matches(properties);
        match self {
            Self::Package { name, range } => {
                properties.package() == Some(name)
                    && properties.version().is_some_and(|version| range.contains(version))
            }
            Self::Gvk(gvk) => properties.provides().contains(gvk),
            Self::Label(label) => properties.labels().any(|own| own == &**label),
            Self::All(tests) => tests.iter().all(passes),
            Self::Any(tests) => tests.iter().any(passes),
            Self::Not(tests) => !tests.iter().any(passes),
            Self::Cel(rule) => rule.matches(properties),
            Self::Invalid(_) => false,
        }
    }
}

impl TryFrom<Vec<Property>> for Properties {
    type Error = InvalidProperty;

    fn try_from(list: Vec<Property>) -> Result<Self, Self::Error> {
        Self::new(list)
    }
}

impl Serialize for Properties {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Typed<T> {
            r#type: &'static str,
            value: T,
        }
        let length = self.0.provides.len() + self.0.identity.iter().len() + self.0.others.len();
        let mut list = serializer.serialize_seq(Some(length))?;
        for value in &self.0.provides {
            list.serialize_element(&Typed { r#type: "olm.gvk", value })?;
        }
        if let Some(value) = &self.0.identity {
            list.serialize_element(&Typed { r#type: "olm.package", value })?;
        }
        for property in &self.0.others {
            list.serialize_element(property)?;
        }
        list.end()
    }
}

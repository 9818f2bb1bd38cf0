//! A property, and the types that OLM defines.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Gvk, Version};

/// One property, as catalogs write it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Property {
    /// Its type, such as `olm.gvk`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Its value, whose shape depends on the type.
    #[serde(default)]
    pub value: Value,
}

impl Property {
    /// A property of any type.
    pub fn new(kind: &str, value: Value) -> Self {
        Self { kind: kind.into(), value }
    }

    /// `olm.package`: the bundle is this version of this package.
    pub fn package(name: &str, version: &Version) -> Self {
        Self::new("olm.package", json!({"packageName": name, "version": version}))
    }

    /// `olm.gvk`: the bundle provides this API.
    pub fn gvk(gvk: &Gvk) -> Self {
        Self::new("olm.gvk", json!(gvk))
    }

    /// `olm.gvk.required`: the bundle needs this API.
    pub fn required_gvk(gvk: &Gvk) -> Self {
        Self::new("olm.gvk.required", json!(gvk))
    }

    /// `olm.package.required`: the bundle needs this package at a version in `range`.
    pub fn required_package(name: &str, range: &str) -> Self {
        Self::new("olm.package.required", json!({"packageName": name, "versionRange": range}))
    }

    /// The property that an entry of `dependencies.yaml` or of `api.Bundle.dependencies` means.
    pub fn from_dependency(dependency: Self) -> Self {
        let Self { kind, value } = dependency;
        match kind.as_str() {
            "olm.gvk" | "olm.label" => Self { kind: kind + ".required", value },
            "olm.package" => Self::new(
                "olm.package.required",
                json!({"packageName": value["packageName"], "versionRange": value["version"]}),
            ),
            _ => Self { kind, value },
        }
    }
}

//! The metadata of an object of any kind.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Deserializer};

use crate::Key;

/// An object of which only the metadata is kept.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Meta {
    /// Without its managed fields.
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
}

/// For `deserialize_with`. Managed fields are often most of an object, and nothing reads them.
pub fn without_managed_fields<'de, D: Deserializer<'de>>(json: D) -> Result<ObjectMeta, D::Error> {
    Ok(ObjectMeta { managed_fields: None, ..ObjectMeta::deserialize(json)? })
}

/// The fields that identify one revision of an object.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Header {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub deletion_timestamp: Option<String>,
}

impl Header {
    pub fn of(object: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Object {
            metadata: Header,
        }
        serde_json::from_slice(object).map(|object: Object| object.metadata).unwrap_or_default()
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    /// Revisions of one kind are ordered as integers.
    pub fn revision(&self) -> u64 {
        self.resource_version.parse().unwrap_or_default()
    }
}

//! Rewriting custom resources at their CRD's storage version.

use futures::{StreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use olmfleet_lifecycle::{
    crd_safety::{served_version, storage_version},
    json::{items, text},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Cluster, Error};
use crate::cluster::{ApiError, Key, Meta, Optional, Path};

const CONCURRENT_WRITES: usize = 16;
const PAGE: usize = 500;
/// How many objects that could not be rewritten are named.
const NAMED: usize = 10;

/// A finished migration.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Migration {
    /// The version that every object is now stored at.
    pub storage_version: String,
    /// How many objects were rewritten.
    pub objects: usize,
    /// What was taken out of `status.storedVersions`.
    pub removed_versions: Vec<String>,
}

impl Cluster {
    /// Rewrites every object of the CRD `name`, then trims its `status.storedVersions`. As that
    /// comes last, stopping at any point does no harm. `progress` gets how many of how many are done.
    pub async fn migrate_storage(
        &self,
        name: &str,
        progress: impl FnMut(usize, usize),
    ) -> Result<Migration, Error> {
        let path = Path::all::<CustomResourceDefinition>().named(name);
        let read =
            async || self.api.get::<Value>(&path).await?.ok_or(Error::NotFound(path.to_string()));
        let crd = read().await?;
        let storage = storage_version(&crd).unwrap_or_default();
        let stored = items(&crd["status"]["storedVersions"]).iter().map(text);
        let removed_versions: Vec<_> =
            stored.filter(|v| *v != storage).map(str::to_owned).collect();
        let mut done =
            Migration { storage_version: storage.to_owned(), objects: 0, removed_versions };
        if done.removed_versions.is_empty() {
            return Ok(done);
        }
        done.objects = self.rewrite_all(&crd, progress).await?;
        let now = read().await?;
        if ["uid", "generation"].iter().any(|of| now["metadata"][of] != crd["metadata"][of]) {
            return Err(Error::NotMigrated("the CRD changed meanwhile; run this again".to_owned()));
        }
        let seen = serde_json::from_value::<Meta>(now).map_err(ApiError::from)?.metadata;
        self.api.patch_status(&path, &seen, json!({"storedVersions": [storage]})).await?;
        Ok(done)
    }

    async fn rewrite_all(
        &self,
        crd: &Value,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<usize, Error> {
        let unserved = || Error::NotMigrated("the CRD serves no version".to_owned());
        let version = served_version(crd).ok_or_else(unserved)?;
        let (group, plural) = (text(&crd["spec"]["group"]), text(&crd["spec"]["names"]["plural"]));
        let (api, objects) =
            (&self.api.metadata_only(), &Path::new(&format!("{group}/{version}"), plural));
        // Names first: the token of a paged list would expire during a long run of writes.
        let mut keys = Vec::new();
        let mut note =
            |json: &str| keys.push(serde_json::from_str(json).map(|o: Meta| Key::of(&o.metadata)));
        api.for_each(objects, PAGE, &mut note).await?;
        let keys = keys.into_iter().collect::<Result<Vec<_>, _>>().map_err(ApiError::from)?;
        let total = keys.len();
        // The API server stores the result of even an empty patch if its encoding differs.
        let rewrite = async |key: Key| {
            let path = objects.clone().within(&key.namespace).named(&key.name);
            (key, api.patch(&path, &json!({})).await.optional())
        };
        let mut writes =
            stream::iter(keys).map(rewrite).buffer_unordered(CONCURRENT_WRITES).enumerate();
        let (mut failed, mut named) = (0, Vec::new());
        while let Some((i, (key, outcome))) = writes.next().await {
            if let Err(error) = outcome {
                failed += 1;
                named.extend((failed <= NAMED).then(|| format!("\n  {key}: {error}")));
            }
            progress(i + 1, total);
        }
        match failed {
            0 => Ok(total),
            _ => Err(Error::NotMigrated(format!(
                "{failed} of {total} objects could not be rewritten{}",
                named.concat()
            ))),
        }
    }
}

//! Rewriting custom resources at their CRD's storage version.

use futures::{StreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_cache::{ApiError, Key, Meta, Optional, Path};
use olmfleet_catalog::crd::Crd;
use olmfleet_lifecycle::crd_safety::{review_migration, storage_version};
use olmfleet_lifecycle::json::{items, text};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Cluster, Error};
use crate::custom_resources;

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
    /// The fields that were lost: those of `status`, and those that were given up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Cluster {
    /// Rewrites every object of the CRD `name`, then trims its `status.storedVersions`. As that
    /// comes last, stopping at any point does no harm. `progress` gets how many of how many are done.
    /// Unless `allow_field_loss`, nothing is written if an object would lose a field.
    pub async fn migrate_storage(
        &self,
        name: &str,
        allow_field_loss: bool,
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
        let mut done = Migration {
            storage_version: storage.to_owned(),
            objects: 0,
            removed_versions,
            warnings: Vec::new(),
        };
        if done.removed_versions.is_empty() {
            return Ok(done);
        }
        let versions = Crd::of(&crd);
        let unserved = || Error::NotMigrated("the CRD serves no version".to_owned());
        let objects =
            custom_resources::path(name, &versions.preferred().ok_or_else(unserved)?.name);
        let keys = self.keys(&objects).await?;
        if !keys.is_empty() {
            done.warnings = self.check_fields(&versions, allow_field_loss).await?;
        }
        done.objects = self.rewrite_all(&objects, keys, progress).await?;
        let now = read().await?;
        if ["uid", "generation"].iter().any(|of| now["metadata"][of] != crd["metadata"][of]) {
            return Err(Error::NotMigrated("the CRD changed meanwhile; run this again".to_owned()));
        }
        let seen = serde_json::from_value::<Meta>(now).map_err(ApiError::from)?.metadata;
        self.api.patch_status(&path, &seen, json!({"storedVersions": [storage]})).await?;
        Ok(done)
    }

    /// Names first: the token of a paged list would expire during a long run of writes.
    async fn keys(&self, objects: &Path) -> Result<Vec<Key>, ApiError> {
        let mut keys = Vec::new();
        let mut note =
            |json: &str| keys.push(serde_json::from_str(json).map(|o: Meta| Key::of(&o.metadata)));
        self.api.metadata_only().for_each(objects, PAGE, &mut note).await?;
        Ok(keys.into_iter().collect::<Result<_, _>>()?)
    }

    /// Returns warnings.
    async fn check_fields(&self, crd: &Crd, allow_loss: bool) -> Result<Vec<String>, Error> {
        let review = review_migration(crd);
        let mut warnings = match review.unreadable {
            Some(doubt) if !allow_loss => return Err(Error::FieldLoss(doubt)),
            doubt => Vec::from_iter(doubt),
        };
        for scan in review.scans {
            let objects = custom_resources::path(&crd.name, scan.version());
            let report = custom_resources::scan(&self.api, &objects, scan, &|_| allow_loss).await?;
            if !report.lost.is_empty() {
                let loss = format!("rewriting drops fields that objects set: {}", report.lost);
                return Err(Error::FieldLoss(loss));
            }
            warnings.extend(report.warnings);
        }
        Ok(warnings)
    }

    async fn rewrite_all(
        &self,
        objects: &Path,
        keys: Vec<Key>,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<usize, Error> {
        let api = &self.api.metadata_only();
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

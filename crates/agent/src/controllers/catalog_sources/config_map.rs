//! A CatalogSource owns its ConfigMap, so deleting the one deletes the other.
//!
//! OLM owns any ConfigMap that was ever named, so a mistyped name destroys someone's settings.
//! Here only a catalog is owned, and only while it is named.

use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_cache::{Api, ApiError, Key, Meta, Optional, Path};
use olm_api::{CatalogSource, ConfigMapReference};
use serde_json::json;

const PACKAGES: &str = "packages";
const CATALOG_KEYS: [&str; 3] = [PACKAGES, "clusterServiceVersions", "customResourceDefinitions"];

/// Whether the revision that was loaded is the one to report.
#[derive(PartialEq)]
pub enum Revision {
    Current,
    /// The loader is about to read a later one.
    Overtaken,
}

/// The reference by which a CatalogSource owns an object.
pub fn owner(source: &CatalogSource) -> OwnerReference {
    OwnerReference {
        api_version: CatalogSource::API_VERSION.into(),
        kind: CatalogSource::KIND.into(),
        name: source.metadata.name.clone().unwrap_or_default(),
        uid: source.metadata.uid.clone().unwrap_or_default(),
        controller: Some(false),
        block_owner_deletion: Some(false),
    }
}

/// Makes `source` an owner of the ConfigMap that it has `loaded`.
pub async fn own(
    api: &Api,
    source: &CatalogSource,
    loaded: &ConfigMapReference,
) -> Result<Revision, ApiError> {
    let path = path_of(source, &loaded.name);
    let found = api.get::<ConfigMap>(&path).await?;
    let is_loaded = |found: &ConfigMap| {
        found.metadata.resource_version.as_ref() == Some(&loaded.resource_version)
    };
    let Some(config_map) = found.filter(is_loaded) else { return Ok(Revision::Overtaken) };
    let Some(owners) = with_owner(&config_map, owner(source)) else { return Ok(Revision::Current) };

    // The status comes first, as it tells what to release. The write also fails if the source has
    // changed, as by a deletion that is to orphan the ConfigMap.
    let named = json!({"configMapReference": {"name": loaded.name, "namespace": loaded.namespace}});
    let source_path = Path::of::<CatalogSource>(&Key::of(&source.metadata));
    api.patch_status(&source_path, &source.metadata, named).await?;
    let metadata = json!({"resourceVersion": loaded.resource_version, "ownerReferences": owners});
    match api.patch(&path, &json!({"metadata": metadata})).await {
        Ok(_) | Err(ApiError::Conflict(_) | ApiError::NotFound(_)) => Ok(Revision::Overtaken),
        // The catalog works without an owner.
        Err(error) => {
            tracing::warn!(%path, %error, "cannot make a CatalogSource own its ConfigMap");
            Ok(Revision::Current)
        }
    }
}

/// Lets go of a ConfigMap that `source` no longer names.
pub async fn release(api: &Api, source: &CatalogSource, name: &str) -> Result<(), ApiError> {
    let (path, uid) = (path_of(source, name), owner(source).uid);
    let Some(Meta { metadata }) = api.metadata_only().get(&path).await? else { return Ok(()) };
    let mut owners = metadata.owner_references.unwrap_or_default();
    if owners.extract_if(.., |owner| owner.uid == uid).count() == 0 {
        return Ok(());
    }
    let metadata = json!({"resourceVersion": metadata.resource_version, "ownerReferences": owners});
    api.patch(&path, &json!({"metadata": metadata})).await.optional().map(drop)
}

/// Lets go of a ConfigMap that holds more than a catalog: by an edit, or since OLM owned it.
pub async fn release_if_mixed(
    api: &Api,
    source: &CatalogSource,
    name: &str,
) -> Result<(), ApiError> {
    match api.get::<ConfigMap>(&path_of(source, name)).await? {
        Some(found) if !is_only_a_catalog(&found) => release(api, source, name).await,
        _ => Ok(()),
    }
}

fn is_only_a_catalog(config_map: &ConfigMap) -> bool {
    let keys = || config_map.data.iter().flat_map(|data| data.keys());
    keys().any(|key| key == PACKAGES)
        && keys().all(|key| CATALOG_KEYS.contains(&key.as_str()))
        && config_map.binary_data.iter().flatten().next().is_none()
}

fn path_of(source: &CatalogSource, name: &str) -> Path {
    Path::of::<ConfigMap>(&Key::new(&Key::of(&source.metadata).namespace, name))
}

/// The ConfigMap's owners with `new` among them, unless it is already or must not be.
fn with_owner(config_map: &ConfigMap, new: OwnerReference) -> Option<Vec<OwnerReference>> {
    let mut owners = config_map.metadata.owner_references.clone().unwrap_or_default();
    // Another kind of owner decides how long it lives.
    let has_room = owners.iter().all(|owner| owner.kind == new.kind && owner.uid != new.uid);
    owners.push(new);
    (is_only_a_catalog(config_map) && has_room).then_some(owners)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn only_a_catalog_that_nothing_else_manages_is_owned() {
        let owned = |config_map: Value| {
            let new = OwnerReference { uid: "new".into(), ..owner(&CatalogSource::default()) };
            with_owner(&serde_json::from_value(config_map).unwrap(), new).map(|all| all.len())
        };
        let owned_by = |kind, uid| {
            let owner = json!({"apiVersion": "v1", "kind": kind, "name": "a", "uid": uid});
            owned(json!({"metadata": {"ownerReferences": [owner]}, "data": {"packages": ""}}))
        };
        assert_eq!(owned(json!({"data": {"packages": ""}})), Some(1));
        assert_eq!(owned(json!({"data": {}})), None);
        assert_eq!(owned(json!({"data": {"packages": "", "settings": ""}})), None);
        assert_eq!(owned(json!({"data": {"packages": ""}, "binaryData": {"a": "YQ=="}})), None);
        assert_eq!(owned_by("CatalogSource", "other"), Some(2));
        assert_eq!(owned_by("CatalogSource", "new"), None);
        assert_eq!(owned_by("Deployment", "other"), None);
    }
}

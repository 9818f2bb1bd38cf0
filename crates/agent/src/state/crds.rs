//! CustomResourceDefinitions: what is remembered of each, and installing ours.

use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionNames, CustomResourceDefinitionStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_cache::{Api, ApiError, Cache, Path, backoff};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tokio::sync::Notify;

use crate::error::Error;

/// A CRD without its schemas and its large annotations.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CrdSummary {
    #[serde(deserialize_with = "without_large_fields")]
    pub metadata: ObjectMeta,
    pub spec: CrdSpec,
    pub status: CustomResourceDefinitionStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CrdSpec {
    pub group: String,
    pub names: CustomResourceDefinitionNames,
    pub scope: String,
    pub versions: Vec<CrdVersion>,
    pub conversion: Value,
    #[serde(rename = "preserveUnknownFields")]
    pub preserve_unknown_fields: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CrdVersion {
    pub name: String,
    pub served: bool,
    pub storage: bool,
}

impl CrdSummary {
    /// Whether a condition, such as `Established`, is true.
    pub fn is(&self, condition: &str) -> bool {
        let mut conditions = self.status.conditions.iter().flatten();
        conditions.any(|found| found.type_ == condition && found.status == "True")
    }

    /// Whether objects can be created at `version`.
    pub fn serves(&self, version: &str) -> bool {
        self.is("Established")
            && self.metadata.deletion_timestamp.is_none()
            && self.spec.versions.iter().any(|known| known.served && known.name == version)
    }
}

fn without_large_fields<'de, D: Deserializer<'de>>(json: D) -> Result<ObjectMeta, D::Error> {
    let mut metadata = kube_cache::without_managed_fields(json)?;
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    Ok(metadata)
}

/// Creates those of `manifests` that are absent, and waits until all are served.
pub async fn install_crds(
    api: &Api,
    crds: &Cache<CrdSummary>,
    manifests: Vec<Value>,
) -> Result<(), Error> {
    let changed = Arc::new(Notify::new());
    let notify = changed.clone();
    crds.subscribe(move |_, _, _| notify.notify_one());
    crds.synced().await;
    let mut names = Vec::new();
    for manifest in manifests {
        let name = manifest["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        if crds.named(&name).is_none() {
            let created = create(api, &manifest).await;
            created.map_err(|source| Error::InstallCrd { name: name.clone(), source })?;
            tracing::info!(crd = name, "installed");
        }
        names.push(name);
    }
    while !names.iter().all(|name| crds.named(name).is_some_and(|crd| crd.is("Established"))) {
        changed.notified().await;
    }
    Ok(())
}

async fn create(api: &Api, manifest: &Value) -> Result<(), ApiError> {
    let mut failures = 0;
    loop {
        match api.create(&Path::all::<CustomResourceDefinition>(), manifest).await {
            Ok(_) | Err(ApiError::AlreadyExists(_)) => return Ok(()),
            Err(ApiError::Transient(error)) => tracing::warn!(error, "cannot install a CRD yet"),
            Err(error) => return Err(error),
        }
        failures += 1;
        tokio::time::sleep(backoff(failures)).await;
    }
}

//! A bundle's manifests, kept in the cluster from their arrival until the plan is Complete.
//!
//! They are a gzipped JSON list, cut into ConfigMaps that the plan owns. Whoever works in the
//! namespace can edit those, so they are believed only if they have the digest in the plan's status.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::ConfigMap;
use olm_api::InstallPlan;
use olmfleet_catalog::Digest;
use olmfleet_lifecycle::labels::{self, owner_reference};
use olmfleet_plan::PlannedBundle;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::obstacle::{Cause, Obstacle};
use crate::{
    cluster::{ApiError, Key, Path},
    context::Context,
};

/// A ConfigMap holds 1 MiB.
const PART_BYTES: usize = 896 << 10;
const ENTRY: &str = "manifests.json.gz";

/// Where a bundle's manifests are. As JSON, it is the `manifest` of each of the bundle's steps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kept {
    #[serde(skip)]
    pub bundle: String,
    kind: String,
    /// The ConfigMaps are `<name>-0`, `<name>-1` and so on.
    name: String,
    parts: usize,
    digest: Digest,
}

impl Kept {
    fn paths(&self, namespace: &str) -> impl Iterator<Item = Path> {
        let key = move |part| Key::new(namespace, &format!("{}-{part}", self.name));
        (0..self.parts).map(move |part| Path::of::<ConfigMap>(&key(part)))
    }
}

/// The manifests of `bundle`: from the cluster if they are there, or else fetched and put there.
pub async fn load(
    ctx: &Context,
    plan: &InstallPlan,
    bundle: &PlannedBundle,
) -> Result<(Vec<Value>, Kept), Obstacle> {
    let name = bundle.name.as_str();
    let passing = |error: ApiError| {
        Obstacle::of_bundle(Cause::Passing, name, format!("keeping the content of {name}: {error}"))
    };
    let step = plan.status.plan.iter().find(|step| step.resolving == name);
    if let Some(kept) = step.and_then(|step| serde_json::from_str(&step.resource.manifest).ok()) {
        let kept = Kept { bundle: name.to_owned(), ..kept };
        if let Some(manifests) = read(ctx, plan, &kept).await.map_err(passing)? {
            return Ok((manifests, kept));
        }
    }
    let content = crate::catalogs::bundle_content(ctx, bundle).await.map_err(|error| {
        Obstacle::of_bundle(Cause::Content, name, format!("cannot fetch bundle {name}: {error}"))
    })?;
    let manifests = content.into_manifests();
    let packed = pack(&manifests).map_err(|error| passing(ApiError::Passing(error.to_string())))?;
    let digest = Digest::of(&packed);
    let kept = Kept {
        bundle: name.to_owned(),
        kind: "ConfigMap".to_owned(),
        name: format!("{}-{:.10}", labels::name(&plan.metadata), digest.hex()),
        parts: packed.len().div_ceil(PART_BYTES),
        digest,
    };
    match write(ctx, plan, &kept, &packed).await {
        // A quota or a policy on ConfigMaps only means fetching again after an interruption.
        Err(error @ (ApiError::Forbidden(_) | ApiError::Invalid(_))) => {
            tracing::warn!(bundle = name, %error, "cannot keep a bundle in the cluster");
        }
        other => other.map_err(passing)?,
    }
    Ok((manifests, kept))
}

/// Deletes the ConfigMaps of a finished plan. Any that are missed go with the plan.
pub async fn discard(ctx: &Context, namespace: &str, kept: &[Kept]) {
    let paths = kept.iter().flat_map(|kept| kept.paths(namespace));
    join_all(paths.map(|path| async move { ctx.api.delete(&path, None).await })).await;
}

fn pack(manifests: &[Value]) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&serde_json::to_vec(manifests)?)?;
    encoder.finish()
}

async fn read(
    ctx: &Context,
    plan: &InstallPlan,
    kept: &Kept,
) -> Result<Option<Vec<Value>>, ApiError> {
    let mut packed = Vec::new();
    for path in kept.paths(labels::namespace(&plan.metadata)) {
        let Some(map) = ctx.api.get::<ConfigMap>(&path).await? else { return Ok(None) };
        packed
            .extend(map.binary_data.and_then(|mut data| data.remove(ENTRY)).unwrap_or_default().0);
    }
    if Digest::of(&packed) != kept.digest {
        return Ok(None);
    }
    Ok(serde_json::from_reader(std::io::BufReader::new(GzDecoder::new(&packed[..]))).ok())
}

async fn write(
    ctx: &Context,
    plan: &InstallPlan,
    kept: &Kept,
    packed: &[u8],
) -> Result<(), ApiError> {
    let api = &ctx.api.metadata_only();
    let paths = kept.paths(labels::namespace(&plan.metadata));
    let writes = paths.zip(packed.chunks(PART_BYTES)).enumerate().map(|(i, (path, part))| {
        let map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "name": format!("{}-{i}", kept.name),
                "ownerReferences": [owner_reference::<InstallPlan>(&plan.metadata)],
            },
            "binaryData": {ENTRY: BASE64_STANDARD.encode(part)},
        });
        async move {
            match api.create(&path, &map).await {
                Err(ApiError::AlreadyExists(_)) => api.replace(&path, &map).await,
                other => other,
            }
        }
    });
    try_join_all(writes).await.map(drop)
}

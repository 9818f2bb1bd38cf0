//! Makes the writes that were decided on.

use kube_cache::{Api, ApiError, Meta, Path};
use olmfleet_lifecycle::csv::{Change, Kind, Write};
use olmfleet_lifecycle::labels;
use serde_json::json;

use crate::paths;

pub fn collection(kind: Kind) -> Path {
    let kind = kind.resource();
    paths::collection(kind, kind.version, "")
}

/// Makes the writes in order, and stops at the first that fails. Returns the resource versions
/// that they led to.
pub async fn all(api: &Api, changes: &[Change]) -> Result<Vec<String>, ApiError> {
    let mut versions = Vec::new();
    for change in changes {
        versions.extend(one(api, change).await?);
    }
    Ok(versions)
}

/// Why the API server finds each of these creations invalid, if it does. No other refusal counts:
/// it may come from the dead webhook of the version that is to be replaced.
pub async fn invalid(api: &Api, forms: &[Change]) -> Option<String> {
    let mut first = None;
    for Change { kind, namespace, name, write, .. } in forms {
        let Write::Create(object) = write else { return None };
        let path = collection(*kind).within(namespace).named(name).dry_run();
        let Err(ApiError::Invalid(why)) = api.create(&path, object).await else { return None };
        first.get_or_insert(why);
    }
    first
}

async fn one(api: &Api, change: &Change) -> Result<Option<String>, ApiError> {
    let path = collection(change.kind).within(&change.namespace).named(&change.name);
    tracing::debug!(object = %path, cause = ?change.cause, "writing");
    let answer = match &change.write {
        Write::Create(object) => match api.create(&path, object).await {
            Err(exists @ ApiError::AlreadyExists(_)) if is_watched_by_label(change.kind) => {
                // Labelled, it shows in its cache, and the next pass can start from what it holds.
                let label = json!({"metadata": {"labels": {labels::MANAGED: "true"}}});
                api.patch(&path, &label).await?;
                return Err(exists);
            }
            answer => answer?,
        },
        Write::Patch { patch, resource_version } => {
            let mut patch = patch.clone();
            if let Some(version) = resource_version {
                patch["metadata"]["resourceVersion"] = version.as_str().into();
            }
            api.patch(&path, &patch).await?
        }
        Write::Operations(operations) => api.json_patch(&path, operations).await?,
        Write::Recreate { uid, object } => {
            api.delete(&path, Some(uid)).await?;
            api.create(&path, object).await?
        }
        Write::Delete { uid } => return api.delete(&path, Some(uid)).await.map(|()| None),
    };
    Ok(answer.parse::<Meta>()?.metadata.resource_version)
}

/// Whether only the objects of a kind that are labelled as managed are cached.
pub fn is_watched_by_label(kind: Kind) -> bool {
    matches!(kind, Kind::Deployment | Kind::Service | Kind::Secret)
}

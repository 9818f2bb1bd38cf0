//! Bringing the `operators.coreos.com` CRDs of a cluster up to date.
//!
//! The API server silently drops a field that a CRD lacks, and an older OLM's lack many.

mod widen;

use std::collections::BTreeSet;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_cache::{Api, ApiError, Path, backoff};
use olmfleet_lifecycle::json::{items, text};
use serde_json::{Value, json};

use self::widen::widen;
use super::writes::{Action, PlannedWrite};
use crate::error::Error;

fn path(crd: &Value) -> Path {
    Path::all::<CustomResourceDefinition>().named(text(&crd["metadata"]["name"]))
}

/// Adds to each CRD what it lacks. Only for an agent that has the cluster to itself.
pub async fn update_crds(api: &Api) {
    for ours in olm_api::crds() {
        let crd = text(&ours["metadata"]["name"]);
        for failures in 1.. {
            match update(api, &ours).await {
                Ok(added) if added.is_empty() => {}
                Ok(added) => tracing::info!(crd, ?added, "brought up to date"),
                Err(error @ (ApiError::Conflict(_) | ApiError::Transient(_))) if failures < 8 => {
                    tracing::debug!(crd, %error, "cannot update a CRD yet");
                    tokio::time::sleep(backoff(failures)).await;
                    continue;
                }
                // Operators can be kept running all the same.
                Err(error) => {
                    tracing::warn!(crd, %error, "cannot update a CRD, which may drop newer fields");
                }
            }
            break;
        }
    }
}

async fn update(api: &Api, ours: &Value) -> Result<BTreeSet<String>, ApiError> {
    let Some(mut live) = api.get::<Value>(&path(ours)).await? else { return Ok(BTreeSet::new()) };
    let added = widen(&mut live, ours);
    if !added.is_empty() {
        let patch = json!({
            "metadata": {"resourceVersion": live["metadata"]["resourceVersion"]},
            "spec": {"versions": live["spec"]["versions"]},
        });
        api.patch(&path(ours), &patch).await?;
    }
    Ok(added)
}

/// What [`update_crds`] would add. Fails if a dry run could not read some kind.
pub async fn preview(api: &Api) -> Result<Vec<PlannedWrite>, Error> {
    let mut writes = Vec::new();
    for ours in olm_api::crds() {
        let name = text(&ours["metadata"]["name"]);
        let mut live: Value =
            api.get(&path(&ours)).await?.ok_or_else(|| Error::OlmTooOld(name.to_owned()))?;
        let read = text(&ours["spec"]["versions"][0]["name"]);
        if !items(&live["spec"]["versions"])
            .iter()
            .any(|v| v["name"] == read && v["served"] == true)
        {
            return Err(Error::OlmTooOld(format!("{name} at {read}")));
        }
        let added = widen(&mut live, &ours);
        if !added.is_empty() {
            writes.push(PlannedWrite::new(Action::Update, &path(&ours), added));
        }
    }
    Ok(writes)
}

//! What an agent takes back when it stops serving catalogs.

use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube_cache::{Api, ApiError, Optional, Path, backoff};
use olm_api::CatalogSource;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::objects::{self, LABEL, catalog_of};
use crate::config::Config;

/// What PackageManifests leave of a pod's grace.
const WITHDRAW_WITHIN: Duration = Duration::from_secs(5);
const ATTEMPTS: u32 = 5;

/// Removes the endpoints that lead to this pod, whose address another pod may get. The Services
/// keep their addresses for the next agent.
pub async fn withdraw(config: &Config) {
    let Some(ports) = config.catalog_ports.as_ref().filter(|ports| !ports.ip.is_loopback()) else {
        return;
    };
    let Ok(api) = Api::connect(config.kubeconfig.as_deref()).await else { return };
    let removal = async {
        for slice in api.list::<Value>(&Path::all::<EndpointSlice>().labelled(LABEL)).await? {
            let leads_here = slice["endpoints"][0]["addresses"][0] == json!(ports.ip);
            if leads_here && catalog_of(&slice).is_some() {
                objects::delete::<EndpointSlice>(&api, &slice).await?;
            }
        }
        Ok::<_, ApiError>(())
    };
    if !matches!(timeout(WITHDRAW_WITHIN, removal).await, Ok(Ok(()))) {
        tracing::warn!("cannot withdraw the endpoints of catalogs");
    }
}

/// Removes the Services for an OLM that is back, which dials whichever one a status names.
pub async fn hand_back(config: &Config, api: &Api) {
    if config.catalog_ports.is_none() {
        return;
    }
    for attempt in 1..=ATTEMPTS {
        let Err(error) = remove_services(api).await else { return };
        tracing::warn!(%error, "cannot remove the Services of catalogs");
        sleep(backoff(attempt)).await;
    }
}

async fn remove_services(api: &Api) -> Result<(), ApiError> {
    for service in api.list::<Value>(&Path::all::<Service>().labelled(LABEL)).await? {
        let Some(catalog) = catalog_of(&service) else { continue };
        let status = Path::of::<CatalogSource>(&catalog).subresource("status");
        api.patch(&status, &json!({"status": {"registryService": null}})).await.optional()?;
        objects::delete::<Service>(api, &service).await?;
    }
    Ok(())
}

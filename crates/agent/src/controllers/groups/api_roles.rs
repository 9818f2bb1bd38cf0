//! The admin, edit and view roles of each API that a running operator owns.

use futures::future::join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube_cache::{Api, ApiError, Meta, Path};
use olm_api::{ClusterServiceVersion, CsvPhase};
use olmfleet_lifecycle::group::roles::{ApiRoles, Server, api_roles};
use olmfleet_lifecycle::labels::{self, owner_reference};
use olmfleet_lifecycle::steps::ALONGSIDE;

use super::rbac::RbacUpdate;
use crate::state::Caches;

/// Writes the roles, and returns what failed. They belong to the API, and outlive the CSV.
pub async fn ensure(caches: &Caches, api: &Api, csv: &ClusterServiceVersion) -> Vec<String> {
    if csv.status.phase != Some(CsvPhase::Succeeded) {
        return Vec::new();
    }
    let mut failures = Vec::new();
    for owned in api_roles(csv) {
        if let Err(error) = ensure_api(caches, api, labels::namespace(&csv.metadata), owned).await {
            failures.push(format!("cannot write the ClusterRoles of an owned API: {error}"));
        }
    }
    failures
}

async fn ensure_api(
    caches: &Caches,
    api: &Api,
    namespace: &str,
    mut owned: ApiRoles,
) -> Result<(), ApiError> {
    owned.avoid_collisions(|name| {
        caches.cluster_roles.named(name).map(|role| role.metadata.clone())
    });
    // Without its CRD or APIService the CSV is about to fail, and to say why.
    let Some(owner) = owner(caches, api, &owned).await? else { return Ok(()) };
    // The roles open the API to every namespace's admins, so claiming to own it is not enough.
    let writer = &if came_with_a_bundle(caches, &owned) {
        api.clone()
    } else {
        caches.installer(api, namespace)?
    };
    let changes = owned.roles.into_iter().map(|mut role| {
        role.metadata.owner_references = Some(vec![owner.clone()]);
        async move { RbacUpdate::to(caches, &role).make(writer).await }
    });
    join_all(changes).await.into_iter().collect()
}

fn came_with_a_bundle(caches: &Caches, owned: &ApiRoles) -> bool {
    let Server::Crd(name) = &owned.server else { return false };
    let is_marked = |key: &String| key.starts_with(ALONGSIDE);
    caches
        .crds
        .named(name)
        .is_some_and(|crd| crd.metadata.annotations.iter().flatten().any(|(key, _)| is_marked(key)))
}

fn live_owner(caches: &Caches, name: &str) -> Option<OwnerReference> {
    caches.cluster_roles.named(name)?.metadata.owner_references.as_ref()?.first().cloned()
}

async fn owner(
    caches: &Caches,
    api: &Api,
    owned: &ApiRoles,
) -> Result<Option<OwnerReference>, ApiError> {
    let service = match &owned.server {
        Server::ApiService(name) => name,
        Server::Crd(name) => {
            let crd =
                caches.crds.named(name).filter(|crd| crd.metadata.deletion_timestamp.is_none());
            return Ok(crd.map(|crd| owner_reference::<CustomResourceDefinition>(&crd.metadata)));
        }
    };
    // While every role names the APIService it still exists, or they would have gone with it.
    let owners = owned.roles.iter().map(|role| live_owner(caches, labels::name(&role.metadata)));
    let owners: Option<Vec<_>> = owners.map(|owner| owner.filter(|o| o.name == *service)).collect();
    if let Some(owner) = owners.and_then(|mut owners| owners.pop()) {
        return Ok(Some(owner));
    }
    let found: Option<Meta> = api.get(&Path::all::<APIService>().named(service)).await?;
    Ok(found.map(|found| owner_reference::<APIService>(&found.metadata)))
}

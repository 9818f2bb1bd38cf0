//! Writing roles and bindings only where they differ from what is wanted.

use k8s_openapi::Metadata;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_cache::{Api, ApiError, Cache, Cached, Key, Path};
use serde::Serialize;
use serde_json::{Value, json};

use crate::state::Caches;

/// One of the four RBAC kinds.
pub trait Rbac: Cached + Metadata<Ty = ObjectMeta> + Serialize {
    fn cache(caches: &Caches) -> &Cache<Self>;
}

macro_rules! rbac {
    ($($kind:ty: $field:ident),*) => {$(
        impl Rbac for $kind {
            fn cache(caches: &Caches) -> &Cache<Self> {
                &caches.$field
            }
        }
    )*};
}

rbac!(Role: roles, RoleBinding: role_bindings);
rbac!(ClusterRole: cluster_roles, ClusterRoleBinding: cluster_role_bindings);

/// An object as it should be, and as it is.
pub struct RbacUpdate {
    pub path: Path,
    wanted: Value,
    live: Option<Value>,
}

impl RbacUpdate {
    pub fn to<K: Rbac>(caches: &Caches, wanted: &K) -> Self {
        let key = Key::of(wanted.metadata());
        let live = K::cache(caches).get(&key).map(|live| json!(live));
        Self { path: Path::of::<K>(&key), wanted: json!(wanted), live }
    }

    pub fn exists(&self) -> bool {
        self.live.is_some()
    }

    pub fn is_needed(&self) -> bool {
        self.live.as_ref().is_none_or(|live| {
            live["roleRef"] != self.wanted["roleRef"] || repair(live, &self.wanted).is_some()
        })
    }

    /// Creates or repairs the object. Labels that others have added stay.
    pub async fn make(&self, api: &Api) -> Result<(), ApiError> {
        let Some(live) = &self.live else {
            return api.create(&self.path, &self.wanted).await.map(drop);
        };
        if live["roleRef"] != self.wanted["roleRef"] {
            // A binding's role cannot be changed.
            api.delete(&self.path, live["metadata"]["uid"].as_str()).await?;
            return api.create(&self.path, &self.wanted).await.map(drop);
        }
        match repair(live, &self.wanted) {
            Some(patch) => api.patch(&self.path, &patch).await.map(drop),
            None => Ok(()),
        }
    }
}

/// Deletes an object as the cache showed it.
pub async fn delete<K: Rbac>(api: &Api, object: &K) -> Result<(), ApiError> {
    let metadata = object.metadata();
    api.delete(&Path::of::<K>(&Key::of(metadata)), metadata.uid.as_deref()).await
}

/// The merge patch that undoes drift, if there is any.
fn repair(live: &Value, wanted: &Value) -> Option<Value> {
    let is_empty = |value: &Value| value.is_null() || *value == json!([]);
    let differs =
        |live: &Value, wanted: &Value| live != wanted && !(is_empty(live) && is_empty(wanted));
    // Kubernetes writes the rules of an aggregating role.
    let rules = wanted["aggregationRule"].is_null().then_some("rules");
    let mut patch = json!({});
    for field in rules.into_iter().chain(["aggregationRule", "subjects"]) {
        if differs(&live[field], &wanted[field]) {
            patch[field] = wanted[field].clone();
        }
    }
    let (live, wanted) = (&live["metadata"], &wanted["metadata"]);
    if olmfleet_lifecycle::json::entries(&wanted["labels"])
        .any(|(key, value)| live["labels"][key] != *value)
    {
        patch["metadata"]["labels"] = wanted["labels"].clone();
    }
    if owner_uids(live) != owner_uids(wanted) {
        patch["metadata"]["ownerReferences"] = wanted["ownerReferences"].clone();
    }
    (patch != json!({})).then(|| {
        patch["metadata"]["uid"] = live["uid"].clone();
        patch
    })
}

fn owner_uids(metadata: &Value) -> Vec<(&Value, &Value)> {
    let owners = olmfleet_lifecycle::json::items(&metadata["ownerReferences"]).iter();
    owners.map(|owner| (&owner["kind"], &owner["uid"])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aggregated_rules_are_left_to_kubernetes_until_the_last_api_goes() {
        let aggregating = json!({"aggregationRule": {"clusterRoleSelectors": [{}]}});
        let mut live = aggregating.clone();
        live["rules"] = json!([{"verbs": ["*"]}]);
        live["metadata"] = json!({"uid": "1", "labels": {"theirs": "stays"}});
        assert_eq!(repair(&live, &aggregating), None);
        let emptied = json!({"metadata": {"uid": "1"}, "aggregationRule": null, "rules": null});
        assert_eq!(repair(&live, &json!({})), Some(emptied));
    }
}

//! Labels each namespace with the groups that list it.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube_cache::{Api, ApiError, Optional, Path, Queue};
use olm_api::OperatorGroup;
use olmfleet_lifecycle::group::namespace_label_changes;
use serde_json::json;

use crate::state::Caches;

pub async fn run(caches: Arc<Caches>, api: Api) {
    let queue = Queue::of_namespaces("namespaces");
    let add = queue.clone();
    caches.namespaces.subscribe(move |key, _, _| add.add(key.name.clone()));
    let add = queue.clone();
    caches.groups.subscribe(move |_, old, new| {
        let (old, new) = (listed(old), listed(new));
        old.symmetric_difference(&new).for_each(|(_, name)| add.add((*name).clone()));
    });
    queue.run(4, |name| reconcile(&caches, &api, name)).await;
}

fn listed(group: Option<&OperatorGroup>) -> BTreeSet<(&Option<String>, &String)> {
    let groups = group.into_iter();
    groups
        .flat_map(|group| group.status.namespaces.iter().map(|name| (&group.metadata.uid, name)))
        .collect()
}

async fn reconcile(caches: &Caches, api: &Api, name: String) -> Result<(), ApiError> {
    let Some(namespace) = caches.namespaces.named(&name).filter(|_| caches.is_active(&name)) else {
        return Ok(());
    };
    let labels = namespace.metadata.labels.clone().unwrap_or_default();
    let changes =
        namespace_label_changes(&name, &labels, caches.groups.all().iter().map(|group| &**group));
    if changes.is_empty() {
        return Ok(());
    }
    let patch = json!({"metadata": {"uid": namespace.metadata.uid, "labels": changes}});
    api.patch(&Path::all::<Namespace>().named(&name), &patch).await.optional().map(drop)
}

//! Labels each namespace with the groups that list it.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube_cache::{Api, ApiError, Optional, Path, Queue};
use olm_api::OperatorGroup;
use olmfleet_lifecycle::group::namespace_label_changes;
use serde_json::{Value, json};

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
    let Some(patch) = label_patch(caches, &name) else { return Ok(()) };
    api.patch(&Path::all::<Namespace>().named(&name), &patch).await.optional().map(drop)
}

fn label_patch(caches: &Caches, name: &str) -> Option<Value> {
    let namespace = caches.namespaces.named(name).filter(|_| caches.is_active(name))?;
    let labels = namespace.metadata.labels.clone().unwrap_or_default();
    let changes =
        namespace_label_changes(name, &labels, caches.groups.all().iter().map(Arc::as_ref));
    (!changes.is_empty())
        .then(|| json!({"metadata": {"uid": namespace.metadata.uid, "labels": changes}}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{caches, object};

    #[test]
    fn only_a_listed_namespace_that_stays_is_labelled() {
        let caches = caches([
            object(
                "OperatorGroup",
                "team/group",
                json!({"status": {"namespaces": ["listed", "going"]}}),
            ),
            object("Namespace", "listed", json!({})),
            object("Namespace", "other", json!({})),
            object(
                "Namespace",
                "going",
                json!({"metadata": {"deletionTimestamp": "2020-01-01T00:00:00Z"}}),
            ),
        ]);
        let patch = label_patch(&caches, "listed").unwrap();
        assert_eq!(patch["metadata"]["labels"], json!({"olm.operatorgroup.uid/team/group": ""}));
        assert_eq!(label_patch(&caches, "other").or(label_patch(&caches, "going")), None);
    }
}

//! Labels each namespace with the groups that list it.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube_cache::{ApiError, Optional, Path, Queue};
use olm_api::OperatorGroup;
use olmfleet_lifecycle::group::namespace_label_changes;
use serde_json::json;

use crate::context::Context;

pub async fn run(ctx: Arc<Context>) {
    let queue = Queue::of_namespaces("namespaces");
    let add = queue.clone();
    ctx.namespaces.subscribe(move |key, _, _| add.add(key.name.clone()));
    let add = queue.clone();
    ctx.groups.subscribe(move |_, old, new| {
        let (old, new) = (listed(old), listed(new));
        old.symmetric_difference(&new).for_each(|(_, name)| add.add((*name).clone()));
    });
    queue.run(4, |name| reconcile(&ctx, name)).await;
}

fn listed(group: Option<&OperatorGroup>) -> BTreeSet<(&Option<String>, &String)> {
    let groups = group.into_iter();
    groups
        .flat_map(|group| group.status.namespaces.iter().map(|name| (&group.metadata.uid, name)))
        .collect()
}

async fn reconcile(ctx: &Context, name: String) -> Result<(), ApiError> {
    let Some(namespace) = ctx.namespaces.named(&name).filter(|_| ctx.is_active(&name)) else {
        return Ok(());
    };
    let labels = namespace.metadata.labels.clone().unwrap_or_default();
    let changes =
        namespace_label_changes(&name, &labels, ctx.groups.all().iter().map(|group| &**group));
    if changes.is_empty() {
        return Ok(());
    }
    let patch = json!({"metadata": {"uid": namespace.metadata.uid, "labels": changes}});
    ctx.api.patch(&Path::all::<Namespace>().named(&name), &patch).await.optional().map(drop)
}

//! Stands in for kubelets: every Deployment is ready at once, unless an image contains `crash`.

use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

use crate::{items, text};

pub async fn run(client: Client) {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", "Deployment"));
    let all = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let mut changes =
        watcher(all, watcher::Config::default()).default_backoff().applied_objects().boxed();
    while let Some(change) = changes.next().await {
        let Ok(deployment) = change else { continue };
        let generation = deployment.metadata.generation.unwrap_or_default();
        if deployment.data["status"]["observedGeneration"] == generation {
            continue;
        }
        let patch = Patch::Merge(json!({"status": status(generation, &deployment.data["spec"])}));
        let namespace = deployment.namespace().unwrap_or_default();
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &resource);
        // It may have been deleted meanwhile.
        let _ = api.patch_status(&deployment.name_any(), &PatchParams::default(), &patch).await;
    }
}

fn status(generation: i64, spec: &Value) -> Value {
    let containers = items(&spec["template"]["spec"]["containers"]);
    let crashes = containers.iter().any(|container| text(&container["image"]).contains("crash"));
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    let ready = if crashes { 0 } else { replicas };
    json!({
        "observedGeneration": generation,
        "replicas": replicas,
        "updatedReplicas": replicas,
        "readyReplicas": ready,
        "availableReplicas": ready,
        "conditions": [{"type": "Available", "status": if ready == replicas { "True" } else { "False" }}],
    })
}

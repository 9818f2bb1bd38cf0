//! The life of a ClusterServiceVersion. Most are applied by hand, so that no plan is involved.

mod fit;
mod handover;
mod operator;
mod phases;
pub mod serving;

use olmfleet_testbed::*;

/// The stage's operator, asking for no rights, so that it needs only its own manifests.
fn plain(s: &Stage, version: &str, spec: Value) -> Bundle {
    let strategy = json!({"permissions": [], "clusterPermissions": []});
    let account =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": s.name}});
    let spec = merge(json!({"install": {"spec": strategy}}), &spec);
    s.bundle(version).object(account).patch(json!({"spec": spec}))
}

fn apply(s: &Stage, bundle: &Bundle) -> Result {
    bundle.manifests().into_iter().rev().try_for_each(|manifest| s.apply(manifest).map(drop))
}

fn history(csv: &Value) -> Vec<String> {
    let entries = items(&csv["status"]["conditions"]).iter();
    entries.map(|entry| format!("{}/{}", text(&entry["phase"]), text(&entry["reason"]))).collect()
}

fn pod(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]
}

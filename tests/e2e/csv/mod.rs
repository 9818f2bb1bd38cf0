//! The life of a ClusterServiceVersion. Most are applied by hand, so that no plan is involved.

mod operator;
mod phases;
pub mod serving;

use olmfleet_e2e::*;

/// The stage's operator, asking for no rights, so that it needs nothing but its CRDs.
fn plain(s: &Stage, version: &str, spec: Value) -> Bundle {
    let strategy = json!({"permissions": [], "clusterPermissions": []});
    s.bundle(version).patch(json!({"spec": merge(json!({"install": {"spec": strategy}}), &spec)}))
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

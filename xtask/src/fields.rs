//! Whether an installed object holds every field of its manifest.

use olmfleet_testbed::*;

/// The volumes of the issued certificate. As in OLM, they take the place of a bundle's own.
const CERTIFICATES: [(&str, &str); 2] = [
    ("apiservice-cert", "/apiserver.local.config/certificates"),
    ("webhook-cert", "/tmp/k8s-webhook-server/serving-certs"),
];

/// The first field of `wanted` that `found` lacks. Empty values count as absent.
pub fn lost_field(wanted: &Value, found: &Value) -> Option<String> {
    match wanted {
        Value::Object(fields) => fields
            .iter()
            .find_map(|(key, value)| Some(format!(".{key}{}", lost_field(value, &found[key])?))),
        Value::Array(elements) => (elements.iter().enumerate())
            .find_map(|(i, value)| Some(format!("[{i}]{}", lost_field(value, &found[i])?))),
        Value::Null => None,
        value => (found.is_null() && value != "" && value != false).then(String::new),
    }
}

/// Gives `wanted` the fields that only `found` has, at any depth.
pub fn add_absent(wanted: &mut Value, found: &Value) {
    match (wanted, found) {
        (Value::Object(wanted), Value::Object(found)) => {
            for (key, value) in found {
                add_absent(wanted.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(wanted), Value::Array(found)) => {
            wanted.iter_mut().zip(found).for_each(|(wanted, found)| add_absent(wanted, found));
        }
        (absent @ Value::Null, found) => absent.clone_from(found),
        _ => {}
    }
}

/// A Deployment that is valid even if it mounts those volumes without declaring them.
pub fn with_certificates(mut deployment: Value) -> Value {
    let pod = &mut deployment["spec"]["template"]["spec"];
    let own = items(&pod["volumes"]).iter().filter(|volume| !is_certificate(volume)).cloned();
    let issued = CERTIFICATES.map(|(name, _)| json!({"name": name, "emptyDir": {}}));
    pod["volumes"] = own.chain(issued).collect();
    deployment
}

/// An object without those volumes and their mounts, if it has pods.
pub fn without_certificates(mut object: Value) -> Value {
    let strip = |holder: &mut Value, list| {
        if let Some(Value::Array(list)) = holder.get_mut(list) {
            list.retain(|item| !is_certificate(item));
        }
    };
    if let Some(pod) = object.pointer_mut("/spec/template/spec") {
        strip(pod, "volumes");
        let containers = pod["containers"].as_array_mut().into_iter().flatten();
        containers.for_each(|container| strip(container, "volumeMounts"));
    }
    object
}

fn is_certificate(volume_or_mount: &Value) -> bool {
    let (name, path) = (&volume_or_mount["name"], &volume_or_mount["mountPath"]);
    CERTIFICATES.iter().any(|issued| name == issued.0 || path == issued.1)
}

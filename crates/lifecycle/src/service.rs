//! The Service in front of a Deployment that serves webhooks or aggregated APIs.

use olm_api::ClusterServiceVersion as Csv;
use serde_json::{Value, json};

use crate::labels;

/// The longest label value, and the longest name of a Service.
const LONGEST: usize = 63;

/// A Service's name cannot hold dots, although a Deployment's can.
pub(crate) fn service_name(deployment: &str) -> String {
    format!("{}-service", deployment.replace('.', "-"))
}

pub(crate) fn port_or_default(port: i32) -> i32 {
    if port > 0 { port } else { 443 }
}

/// The ports of a Deployment's Service: none if it serves nothing.
pub(crate) fn ports(csv: &Csv, deployment: &str) -> Vec<Value> {
    let apis = csv.spec.api_services.owned.iter();
    let apis = apis.map(|api| (&api.deployment_name, api.container_port, None));
    let hooks = csv.spec.webhooks.iter();
    let hooks =
        hooks.map(|hook| (&hook.deployment_name, hook.container_port, hook.target_port.as_ref()));
    let mut ports: Vec<Value> = Vec::new();
    for (_, port, target) in apis.chain(hooks).filter(|(name, ..)| *name == deployment) {
        let port = port_or_default(port);
        if !ports.iter().any(|there| there["port"] == port) {
            let target = target.map_or(json!(port), |target| json!(target));
            ports.push(json!({"name": port.to_string(), "port": port, "targetPort": target}));
        }
    }
    ports
}

/// A name that would be derived from `csv`, and that Kubernetes would refuse.
pub(crate) fn unusable_name(csv: &Csv) -> Option<String> {
    if labels::name(&csv.metadata).len() > LONGEST {
        return Some(format!(
            "its name is longer than the {LONGEST} characters that a label holds"
        ));
    }
    let deployments = csv.spec.install.spec.deployments.iter();
    let mut serving = deployments.filter(|described| !ports(csv, &described.name).is_empty());
    serving.find_map(|described| {
        let service = service_name(&described.name);
        let is_valid =
            service.len() <= LONGEST && service.starts_with(|c: char| c.is_ascii_lowercase());
        (!is_valid).then(|| {
            format!(
                "deployment {} would need the Service {service}, whose name must start with a \
                 letter and have at most {LONGEST} characters",
                described.name
            )
        })
    })
}

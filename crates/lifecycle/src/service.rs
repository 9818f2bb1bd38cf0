//! The Service in front of a Deployment that serves webhooks or aggregated APIs.

use olm_api::ClusterServiceVersion as Csv;
use serde_json::{Value, json};

use crate::{hash::fnv, labels};

/// The longest label value, and the longest name of a Service.
const LONGEST: usize = 63;

/// Unlike a Deployment's name, a Service's is short, starts with a letter and holds no dot.
pub(crate) fn service_name(deployment: &str) -> String {
    let stem = deployment.replace('.', "-");
    let (usual, has_letter) = (format!("{stem}-service"), stem.starts_with(char::is_alphabetic));
    if has_letter && usual.len() <= LONGEST {
        return usual;
    }
    let stem = if has_letter { stem } else { format!("x{stem}") };
    format!("{stem:.38}-{}-service", fnv(deployment))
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
    (labels::name(&csv.metadata).len() > LONGEST)
        .then(|| format!("its name is longer than the {LONGEST} characters that a label holds"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_deployment_has_a_valid_service_name_of_its_own() {
        let longest = "a".repeat(55);
        assert_eq!(service_name(&longest), format!("{longest}-service"));
        assert_eq!(service_name("web.v1"), "web-v1-service");
        let odd = [format!("{longest}-one"), format!("{longest}-two"), "3scale".to_owned()];
        let names = odd.map(|deployment| service_name(&deployment));
        assert_ne!(names[0], names[1]);
        for name in names {
            assert!(name.len() <= LONGEST && name.starts_with(char::is_alphabetic), "{name}");
        }
    }
}

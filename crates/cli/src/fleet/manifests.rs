//! What `olmfleet cluster add` prints: the agent of `deploy/`, and the Secret that lets it join.

use olmfleet_model::OlmMode;
use olmfleet_protocol::v1::AddClusterResponse;
use serde_json::json;

use crate::client::ResolverUrl;

const AGENT: &str = include_str!("../../../../deploy/agent/agent.yaml");
const OBSERVING: &str = include_str!("../../../../deploy/agent-observe/agent.yaml");
const STEERING: &str = include_str!("../../../../deploy/agent-steer/agent.yaml");
const NAMESPACE: &str = "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: olmfleet\n";
const POD_METADATA: &str = "  template:\n    metadata:\n";
pub const DEFAULT_IMAGE: &str = concat!("olmfleet:", env!("CARGO_PKG_VERSION"));

pub struct Join<'a> {
    pub cluster: &'a str,
    pub resolver: &'a ResolverUrl,
    pub added: &'a AddClusterResponse,
}

/// A JSON string is a YAML scalar, whatever it holds.
fn quoted(text: impl ToString) -> String {
    json!(text.to_string()).to_string()
}

impl Join<'_> {
    pub fn secret(&self) -> String {
        format!(
            "apiVersion: v1\nkind: Secret\nmetadata:\n  name: olmfleet-join\n  namespace: olmfleet\n\
             stringData:\n  cluster: {}\n  resolver: {}\n  token: {}\n  ca.crt: {}\n",
            quoted(self.cluster),
            quoted(self.resolver),
            quoted(&self.added.join_token),
            quoted(&self.added.ca_certificate),
        )
    }

    pub fn everything(&self, image: &str, olm: OlmMode) -> String {
        let base = match olm {
            OlmMode::Replace => AGENT,
            OlmMode::Observe => OBSERVING,
            OlmMode::Steer => STEERING,
        };
        // Pods read the token when they start, so a new token must make new pods.
        let expiry = quoted(self.added.token_expire_time.unwrap_or_default());
        let restart =
            format!("{POD_METADATA}      annotations:\n        olmfleet.io/join-by: {expiry}\n");
        let agent =
            base.replace(POD_METADATA, &restart).replace(&quoted(DEFAULT_IMAGE), &quoted(image));
        let agent = agent.split_once('\n').map_or("", |(_origin_comment, objects)| objects);
        [NAMESPACE, &self.secret(), agent].join("---\n")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn the_deployment_gets_the_image_and_restarts_for_a_new_token() {
        let added = AddClusterResponse { ca_certificate: "a\nb\n".into(), ..Default::default() };
        let join =
            Join { cluster: "no", resolver: &"fleet.example".parse().unwrap(), added: &added };
        let objects: Vec<Value> =
            serde_saphyr::from_multiple(&join.everything("x\n# y", OlmMode::Replace)).unwrap();
        assert!(objects.iter().all(|object| object["apiVersion"].is_string()));
        let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
        let (secret, pod) = (of_kind("Secret"), &of_kind("Deployment")["spec"]["template"]);
        assert_eq!(secret["stringData"]["cluster"], "no");
        assert_eq!(secret["stringData"]["ca.crt"], "a\nb\n");
        assert_eq!(pod["spec"]["containers"][0]["image"], "x\n# y");
        assert!(pod["metadata"]["annotations"]["olmfleet.io/join-by"].is_string());
    }
}

//! How the API server finds and recognises this process, and the objects that tell it so.

use std::io;
use std::net::SocketAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::Resource;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::core::v1::{ConfigMap, Endpoints, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube_cache::Path;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};

use super::GROUP;

/// The name of the Service, and of everything else that is not the APIService.
pub const NAME: &str = "olmfleet-packages";
pub const API_SERVICE: &str = "v1.packages.operators.coreos.com";
/// Marks the objects as the agent's.
pub const LABEL: &str = "olmfleet.io/packages";
pub const PROBE_PATH: &str = "/probe";

/// An object to apply, and where.
pub struct Object {
    pub path: Path,
    pub body: Value,
}

pub struct Exposure {
    namespace: String,
    address: SocketAddr,
    /// Self-signed and never stored: it is trusted for as long as this process is registered.
    pub certificate: CertificateDer<'static>,
    pub key: PrivateKeyDer<'static>,
    pub ca_bundle: String,
}

impl Exposure {
    pub fn new(namespace: &str, address: SocketAddr) -> io::Result<Self> {
        let host = format!("{NAME}.{namespace}.svc");
        let issued = rcgen::generate_simple_self_signed([host]).map_err(io::Error::other)?;
        Ok(Self {
            namespace: namespace.into(),
            address,
            certificate: issued.cert.der().clone(),
            key: PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into()),
            ca_bundle: BASE64_STANDARD.encode(issued.cert.pem()),
        })
    }

    /// A Service that leads to this process alone. A selector would take in standby replicas.
    pub fn service(&self) -> Vec<Object> {
        let (ip, port) = (self.address.ip(), self.address.port());
        let ports = json!([{"name": "https", "protocol": "TCP", "port": port}]);
        let service = |spec| self.namespaced::<Service>(json!({"spec": spec}));
        if ip.is_loopback() {
            // Endpoints cannot be on loopback, but a name can.
            let name = if ip.is_ipv4() { ip.to_string() } else { "localhost".into() };
            return vec![service(
                json!({"type": "ExternalName", "externalName": name, "ports": ports}),
            )];
        }
        let family = if ip.is_ipv4() { "IPv4" } else { "IPv6" };
        // API servers read Endpoints up to Kubernetes 1.33, and EndpointSlices from 1.34.
        let endpoints = json!({
            "metadata": {"labels": {"endpointslice.kubernetes.io/skip-mirror": "true"}},
            "subsets": [{"addresses": [{"ip": ip}], "ports": ports}],
        });
        let slice = json!({
            "metadata": {"labels": {
                "kubernetes.io/service-name": NAME,
                "endpointslice.kubernetes.io/managed-by": "olmfleet.io",
            }},
            "addressType": family,
            "endpoints": [{"addresses": [ip], "conditions": {"ready": true}}],
            "ports": ports,
        });
        vec![
            service(json!({"type": "ClusterIP", "ipFamilies": [family], "ports": ports})),
            self.namespaced::<Endpoints>(endpoints),
            self.namespaced::<EndpointSlice>(slice),
        ]
    }

    pub fn api_service(&self) -> Object {
        let spec = json!({
            "group": GROUP, "version": "v1", "groupPriorityMinimum": 2000, "versionPriority": 15,
            "service": self.reference(), "caBundle": self.ca_bundle,
        });
        object::<APIService>("", API_SERVICE, json!({"spec": spec}))
    }

    /// A webhook that is called for [`Self::probe_subject`] and nothing else.
    pub fn probe(&self) -> Object {
        let mut service = self.reference();
        service["path"] = PROBE_PATH.into();
        let webhook = json!({
            "name": "packages-probe.olmfleet.io",
            "clientConfig": {"service": service, "caBundle": self.ca_bundle},
            "rules": [{
                "operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"],
                "resources": ["configmaps"],
            }],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}},
            "objectSelector": {"matchLabels": {LABEL: "true"}},
            "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 5,
        });
        object::<ValidatingWebhookConfiguration>("", NAME, json!({"webhooks": [webhook]}))
    }

    /// Only ever created in a dry run.
    pub fn probe_subject(&self) -> Object {
        self.namespaced::<ConfigMap>(json!({}))
    }

    fn reference(&self) -> Value {
        json!({"namespace": self.namespace, "name": NAME, "port": self.address.port()})
    }

    fn namespaced<K: Resource>(&self, body: Value) -> Object {
        object::<K>(&self.namespace, NAME, body)
    }
}

fn object<K: Resource>(namespace: &str, name: &str, mut body: Value) -> Object {
    body["apiVersion"] = K::API_VERSION.into();
    body["kind"] = K::KIND.into();
    body["metadata"]["name"] = name.into();
    body["metadata"]["labels"][LABEL] = "true".into();
    Object { path: Path::all::<K>().within(namespace).named(name), body }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_the_only_endpoint_of_a_service_without_a_selector() {
        let exposure = Exposure::new("olmfleet", "[2001:db8::7]:5443".parse().unwrap()).unwrap();
        let bodies: Vec<_> = exposure.service().into_iter().map(|object| object.body).collect();
        let [service, endpoints, slice] = &bodies[..] else { panic!("{bodies:?}") };
        assert!(service["spec"]["selector"].is_null());
        assert_eq!(service["spec"]["ipFamilies"][0], slice["addressType"]);
        assert_eq!(service["spec"]["ports"], slice["ports"]);
        assert_eq!(endpoints["subsets"][0]["addresses"], json!([{"ip": "2001:db8::7"}]));
        assert_eq!(slice["endpoints"][0]["addresses"], json!(["2001:db8::7"]));
    }
}

//! What a Deployment needs to serve webhooks and aggregated APIs: a Service, a certificate, and
//! the right to check its callers.

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use jiff::{SignedDuration, Timestamp};
use olm_api::StrategyDeployment;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    Cause, CertificateError, Change, Cluster, Csv, Kind,
    certificate::{self, Credentials, Validity},
    change::{self, dependent, labelled},
    cluster::{items, namespace_of, text},
    config::{containers, edit_list},
    drift,
    rights::{account, binding},
};
use crate::service::{ports, service_name};

pub(super) const CA_HASH: &str = "olmcahash";
/// Despite its name, the CA's certificate.
const CA: &str = "olmCAKey";
/// The CAs that pods may still be serving under.
const PREVIOUS_CAS: &str = "olmPreviousCAs";
const MAX_PREVIOUS_CAS: usize = 3;
/// How long those stay trusted: ample for pods to roll, and an end to a leaked key.
const OVERLAP: SignedDuration = SignedDuration::from_hours(24);

const DELEGATOR: &str = "system:auth-delegator";
const AUTH_READER: &str = "auth-reader";

fn secret_name(deployment: &str) -> String {
    format!("{}-cert", service_name(deployment))
}

/// Mounts the certificate where the two usual server libraries look for it.
pub(super) fn mount_certificate(pod: &mut Value, deployment: &str) {
    if text(pod, "/serviceAccountName").is_empty() {
        pod["serviceAccountName"] = account_of(pod).to_owned().into();
    }
    for (name, path, stem) in [
        ("apiservice-cert", "/apiserver.local.config/certificates", "apiserver"),
        ("webhook-cert", "/tmp/k8s-webhook-server/serving-certs", "tls"),
    ] {
        let files = ["crt", "key"]
            .map(|part| json!({"key": format!("tls.{part}"), "path": format!("{stem}.{part}")}));
        edit_list(pod, "volumes", |volumes| {
            volumes.retain(|volume| volume["name"] != name);
            let secret = json!({"secretName": secret_name(deployment), "items": files});
            volumes.push(json!({"name": name, "secret": secret}));
        });
        for container in containers(pod) {
            edit_list(container, "volumeMounts", |mounts| {
                if !mounts.iter().any(|mount| mount["name"] == name) {
                    mounts.retain(|mount| mount["mountPath"] != path);
                    mounts.push(json!({"name": name, "mountPath": path}));
                }
            });
        }
    }
}

fn account_of(pod: &Value) -> &str {
    let named = [text(pod, "/serviceAccountName"), text(pod, "/serviceAccount")];
    named.into_iter().find(|name| !name.is_empty()).unwrap_or("default")
}

/// The certificate that a Deployment is to serve with.
pub(super) struct Serving {
    /// As it was read. Read again, one deleted meanwhile would be put back with its old key.
    secret: Option<Value>,
    credentials: Credentials,
    previous_cas: String,
    pub(super) term: Validity,
    /// Whether it was issued just now, and so is in no Secret yet.
    pub(super) is_new: bool,
    /// Whether it follows one that had grown old.
    is_renewal: bool,
}

impl Serving {
    /// Keeps the certificate in the Secret while it is good. `trusted` gives the CA bundle that
    /// callers use now, which is all that is known of the pods' certificate once the Secret is lost.
    pub(super) fn settle(
        csv: &Csv,
        deployment: &str,
        cluster: &dyn Cluster,
        trusted: impl FnOnce() -> Option<String>,
        now: Timestamp,
    ) -> Result<Self, CertificateError> {
        let secret = cluster.get(Kind::Secret, namespace_of(csv), &secret_name(deployment));
        let read = |key: &str| secret.as_ref().and_then(|s| decode(&s["data"][key]));
        let part = |key: &str| read(key).unwrap_or_default();
        let stored =
            Credentials { certificate: part("tls.crt"), key: part("tls.key"), ca: part(CA) };
        let host = format!("{}.{}", service_name(deployment), namespace_of(csv));
        let hosts = ["", ".svc", ".svc.cluster.local"].map(|suffix| format!("{host}{suffix}"));
        let stored_term = stored.term(&hosts);
        if let Some(term) = stored_term.filter(|term| now < term.renew) {
            let overlaps = now.duration_since(term.issued) < OVERLAP;
            let previous_cas = read(PREVIOUS_CAS).filter(|_| overlaps).unwrap_or_default();
            return Ok(Self {
                secret,
                credentials: stored,
                previous_cas,
                term,
                is_new: false,
                is_renewal: false,
            });
        }
        let in_use = match stored_term {
            Some(_) => stored.ca + &part(PREVIOUS_CAS),
            None => trusted().unwrap_or_default(),
        };
        let previous_cas = certificate::first_of(&in_use, MAX_PREVIOUS_CAS);
        let (credentials, term) = Credentials::issue(&hosts, now)?;
        Ok(Self {
            secret,
            credentials,
            previous_cas,
            term,
            is_new: true,
            is_renewal: stored_term.is_some(),
        })
    }

    pub(super) fn ca_hash(&self) -> String {
        hex::encode(Sha256::digest(&self.credentials.ca))
    }

    /// What callers are to trust, in base64.
    pub(super) fn ca_bundle(&self) -> String {
        BASE64.encode(format!("{}{}", self.credentials.ca, self.previous_cas))
    }

    /// Whether pods may be serving under another CA than the current one.
    pub(super) fn overlaps(&self) -> bool {
        !self.previous_cas.is_empty()
    }

    /// When there will next be something to do.
    pub(super) fn next_step(&self) -> Timestamp {
        let end_of_overlap = self.term.issued.checked_add(OVERLAP).ok().filter(|_| self.overlaps());
        end_of_overlap.unwrap_or(self.term.renew).min(self.term.renew)
    }

    /// The writes that the Service, the Secret and their RBAC need.
    pub(super) fn changes(
        &self,
        csv: &Csv,
        deployment: &StrategyDeployment,
        cluster: &dyn Cluster,
    ) -> Vec<Change> {
        let spec = Value::from(deployment.spec.clone());
        let secret = secret_name(&deployment.name);
        let subject = account(namespace_of(csv), account_of(&spec["template"]["spec"]));
        let own = |kind, wanted| {
            Change::ensure_exactly(kind, cluster.get(kind, namespace_of(csv), &secret), wanted)
        };
        let rule = json!({
            "verbs": ["get"], "apiGroups": [""], "resources": ["secrets"], "resourceNames": [secret],
        });
        let service = service_name(&deployment.name);
        let outside = |kind, namespace, suffix, role| {
            let name = format!("{service}-{suffix}");
            shared_binding(csv, cluster, (kind, namespace, &name), role, &subject)
        };
        let reader = "extension-apiserver-authentication-reader";
        let changes = [
            service_change(csv, deployment, &spec["selector"]["matchLabels"], cluster),
            self.secret_change(csv, &secret),
            own(Kind::Role, json!({"metadata": dependent(csv, &secret), "rules": [rule]})),
            own(
                Kind::RoleBinding,
                binding(dependent(csv, &secret), ("Role", &secret), vec![subject.clone()]),
            ),
            outside(Kind::ClusterRoleBinding, "", DELEGATOR, ("ClusterRole", DELEGATOR)),
            outside(Kind::RoleBinding, "kube-system", AUTH_READER, ("Role", reader)),
        ];
        changes.into_iter().flatten().collect()
    }

    fn secret_change(&self, csv: &Csv, name: &str) -> Option<Change> {
        let Credentials { certificate, key, ca } = &self.credentials;
        let parts = [
            ("tls.crt", certificate),
            ("tls.key", key),
            (CA, ca),
            (PREVIOUS_CAS, &self.previous_cas),
        ];
        let data = parts.into_iter().filter(|(_, pem)| !pem.is_empty());
        let data = Value::from_iter(data.map(|(key, pem)| (key, BASE64.encode(pem))));
        let mut metadata = dependent(csv, name);
        metadata["annotations"][CA_HASH] = self.ca_hash().into();
        let wanted = json!({"metadata": metadata, "type": "kubernetes.io/tls", "data": data});
        let change = Change::ensure(Kind::Secret, self.secret.clone(), wanted, |next, wanted| {
            next["data"] = wanted["data"].clone();
        })?;
        let cause = match self {
            Self { is_renewal: true, .. } => Cause::Renewal,
            Self { is_new: true, .. } => Cause::Missing,
            _ => Cause::Housekeeping,
        };
        Some(Change { cause, ..change })
    }
}

pub(super) fn decode(encoded: &Value) -> Option<String> {
    String::from_utf8(BASE64.decode(encoded.as_str()?).ok()?).ok()
}

fn service_change(
    csv: &Csv,
    deployment: &StrategyDeployment,
    selector: &Value,
    cluster: &dyn Cluster,
) -> Option<Change> {
    let name = service_name(&deployment.name);
    let spec = json!({"selector": selector, "ports": ports(csv, &deployment.name)});
    let wanted = json!({"metadata": dependent(csv, &name), "spec": spec});
    let live = cluster.get(Kind::Service, namespace_of(csv), &name);
    Change::ensure(Kind::Service, live, wanted, |next, _| {
        drift::restore("spec", &mut next["spec"], &spec);
        if !selector.is_null() {
            next["spec"]["selector"] = selector.clone();
        }
    })
}

/// Whether [`shared_binding`] could have given this name to a binding of `csv`.
pub(super) fn is_shared_binding(csv: &Csv, name: &str) -> bool {
    let usual = name.strip_suffix(&format!(".{}", namespace_of(csv))).unwrap_or(name);
    csv.spec.install.spec.deployments.iter().any(|deployment| {
        let service = service_name(&deployment.name);
        [DELEGATOR, AUTH_READER].iter().any(|suffix| usual == format!("{service}-{suffix}"))
    })
}

/// A binding outside the operator's namespace. Its usual name says nothing of that namespace, so
/// a second installation of an operator appends it.
fn shared_binding(
    csv: &Csv,
    cluster: &dyn Cluster,
    (kind, namespace, usual): (Kind, &str, &str),
    role: (&str, &str),
    subject: &Value,
) -> Option<Change> {
    let qualified = format!("{usual}.{}", namespace_of(csv));
    let is_foreign = |live: &Value| match change::owner_of(live) {
        Some((owner, _)) => owner != namespace_of(csv),
        None => items(&live["subjects"]).iter().any(|s| s["namespace"] != namespace_of(csv)),
    };
    let is_taken = cluster.get(kind, namespace, &qualified).is_some()
        || cluster.get(kind, namespace, usual).is_some_and(|live| is_foreign(&live));
    let name = if is_taken { &qualified } else { usual };
    let mut metadata = labelled(csv, json!({"name": name}));
    if !namespace.is_empty() {
        metadata["namespace"] = namespace.into();
    }
    let wanted = binding(metadata, role, vec![subject.clone()]);
    Change::ensure_exactly(kind, cluster.get(kind, namespace, name), wanted)
}

//! Delegated authentication and authorization.
//!
//! The API server proves itself with its front-proxy certificate and names the user in headers.
//! Whether that user may do what they ask is the API server's decision too.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::HeaderMap;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_cache::{Api, Cache, Key, Path, Source};
use rustls::RootCertStore;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::GROUP;
use super::status::Refusal;

const NAMESPACE: &str = "kube-system";
const CONFIG_MAP: &str = "extension-apiserver-authentication";

/// How the API server introduces itself and its users, as it publishes in a ConfigMap.
#[derive(Default, Deserialize)]
pub struct FrontProxy {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

/// Who is asking, in the shape of a SubjectAccessReview's spec.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct User {
    user: String,
    uid: Option<String>,
    groups: Vec<String>,
    extra: BTreeMap<String, Vec<String>>,
}

/// What a user asks to do with PackageManifests.
#[derive(Serialize)]
pub struct Action<'a> {
    pub verb: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
}

impl FrontProxy {
    pub fn cache(api: &Api, tasks: &mut JoinSet<()>) -> Cache<Self> {
        let path = Path::all::<ConfigMap>().within(NAMESPACE).only(CONFIG_MAP);
        Cache::start(api, Source::new(path), tasks)
    }

    pub fn current(cache: &Cache<Self>) -> Arc<Self> {
        cache.get(&Key::new(NAMESPACE, CONFIG_MAP)).unwrap_or_default()
    }

    /// Checks a client's certificate, if it shows one. `None` if no front proxy is configured.
    pub fn verifier(&self) -> Option<Arc<dyn ClientCertVerifier>> {
        let pem = self.data.get("requestheader-client-ca-file")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        let provider = aws_lc_rs::default_provider().into();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider)
            .allow_unauthenticated()
            .build()
            .ok()
    }

    /// The user that a client names. `client` is the common name of its verified certificate.
    pub fn user(&self, client: Option<&str>, headers: &HeaderMap) -> Option<User> {
        let (client, allowed) = (client?, self.list("allowed-names")?);
        if !allowed.is_empty() && !allowed.iter().any(|name| name == client) {
            return None;
        }
        let named_in = |setting| {
            let names = self.list(setting).unwrap_or_default();
            names.into_iter().flat_map(|name| values(headers, &name))
        };
        let mut extra = BTreeMap::new();
        for prefix in self.list("extra-headers-prefix")? {
            for name in headers.keys() {
                if let Some(key) = name.as_str().strip_prefix(&prefix.to_lowercase()) {
                    extra.insert(
                        percent_encoding::percent_decode_str(key).decode_utf8_lossy().into_owned(),
                        values(headers, name.as_str()),
                    );
                }
            }
        }
        Some(User {
            user: named_in("username-headers").next()?,
            uid: named_in("uid-headers").next(),
            groups: named_in("group-headers").collect(),
            extra,
        })
    }

    /// An absent setting is an empty list; a malformed one is `None`.
    fn list(&self, setting: &str) -> Option<Vec<String>> {
        match self.data.get(&format!("requestheader-{setting}")).map(String::as_str) {
            None | Some("" | "null") => Some(Vec::new()),
            Some(list) => serde_json::from_str(list).ok(),
        }
    }
}

fn values(headers: &HeaderMap, name: &str) -> Vec<String> {
    let values = headers.get_all(name).iter().filter(|value| !value.is_empty());
    values.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()).collect()
}

pub async fn authorize(api: &Api, user: &User, action: Action<'_>) -> Result<(), Refusal> {
    let mut attributes = json!(action);
    attributes["group"] = GROUP.into();
    attributes["version"] = "v1".into();
    attributes["resource"] = "packagemanifests".into();
    let mut review = json!({"spec": user});
    review["spec"]["resourceAttributes"] = attributes;

    let answer = api.create(&Path::all::<SubjectAccessReview>(), &review).await;
    let answer: Value = (answer.and_then(|answer| answer.parse())).map_err(|error| {
        Refusal::Unavailable(format!("cannot check the user's rights: {error}"))
    })?;
    if answer["status"]["allowed"] == true {
        return Ok(());
    }
    let (user, verb) = (&user.user, action.verb);
    Err(Refusal::Forbidden(format!("User {user:?} cannot {verb} packagemanifests.{GROUP}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_are_believed_only_from_the_front_proxy() {
        let proxy: FrontProxy = serde_json::from_value(json!({"data": {
            "requestheader-allowed-names": r#"["proxy"]"#,
            "requestheader-username-headers": r#"["X-Remote-User"]"#,
            "requestheader-group-headers": r#"["X-Remote-Group"]"#,
            "requestheader-extra-headers-prefix": r#"["X-Remote-Extra-"]"#,
        }}))
        .unwrap();
        let headers: HeaderMap = [
            ("x-remote-user", "ann"),
            ("x-remote-group", "a"),
            ("x-remote-group", "b"),
            ("x-remote-extra-example.com%2fscope", "read"),
        ]
        .into_iter()
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        .collect();

        let extra = json!({"example.com/scope": ["read"]});
        let ann = json!({"user": "ann", "uid": null, "groups": ["a", "b"], "extra": extra});
        assert_eq!(json!(proxy.user(Some("proxy"), &headers)), ann);
        assert_eq!(proxy.user(Some("other"), &headers), None);
        assert_eq!(proxy.user(None, &headers), None);
        assert_eq!(proxy.user(Some("proxy"), &HeaderMap::new()), None);
        assert!(proxy.verifier().is_none());
    }
}

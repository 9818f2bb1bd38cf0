//! Registry passwords, from pull secrets and Docker's configuration file.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use reqwest::header::HeaderValue;
use serde::Deserialize;
use serde_json::Value;

use super::reference::Reference;
use super::scope::Scope;

/// A file that is not a Docker configuration. It never quotes the file.
#[derive(Debug, thiserror::Error)]
#[error("it is not a Docker configuration in JSON")]
pub struct BadCredentials;

/// Passwords by registry. The default is anonymous.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials(Vec<Login>);

#[derive(Clone, PartialEq, Eq)]
struct Login {
    scope: Scope,
    basic: HeaderValue,
}

#[derive(Deserialize)]
struct Entry {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
}

impl Credentials {
    /// Adds the logins of a `config.json`, `.dockerconfigjson` or `.dockercfg`.
    pub fn add_docker_config(&mut self, json: &[u8]) -> Result<(), BadCredentials> {
        let json = json.strip_prefix(b"\xef\xbb\xbf").unwrap_or(json);
        let mut file: BTreeMap<String, Value> =
            serde_json::from_slice(json).map_err(|_| BadCredentials)?;
        if let Some(auths) = file.remove("auths") {
            file = serde_json::from_value(auths).map_err(|_| BadCredentials)?;
        }
        let logins = file
            .into_iter()
            .filter_map(|(key, entry)| Login::new(&key, serde_json::from_value(entry).ok()?));
        self.0.extend(logins);
        Ok(())
    }

    /// The `Authorization` values worth trying for `image`, most specific first.
    pub(super) fn for_image(&self, image: &Reference) -> Vec<HeaderValue> {
        let mut logins: Vec<_> = self.0.iter().filter(|login| login.scope.covers(image)).collect();
        if logins.is_empty() {
            logins.extend(self.0.iter().filter(|login| login.scope.is_fallback_for(image)));
        }
        logins.sort_by_key(|login| Reverse(login.scope.specificity()));
        logins.into_iter().map(|login| login.basic.clone()).collect()
    }
}

impl Login {
    fn new(key: &str, entry: Entry) -> Option<Self> {
        let given = |field: Option<String>| field.filter(|text| !text.trim().is_empty());
        let pair = match given(entry.auth) {
            // `base64` wraps its output, and some programs leave out the padding.
            Some(auth) => STANDARD_NO_PAD.decode(auth.replace(['\r', '\n', ' ', '='], "")).ok()?,
            None => {
                format!("{}:{}", given(entry.username)?, entry.password.unwrap_or_default()).into()
            }
        };
        let mut basic = HeaderValue::try_from(format!("Basic {}", STANDARD.encode(pair))).ok()?;
        basic.set_sensitive(true);
        Some(Self { scope: Scope::parse(key)?, basic })
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|login| &login.scope)).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_go_only_to_their_own_registry_and_path() {
        let mut credentials = Credentials::default();
        let current = br#"{"auths": {
            "reg.example": {"username": "u", "password": "p"},
            "reg.example/team": {"auth": "dGVhbQ=="},
            "helped.example": {}}}"#;
        credentials.add_docker_config(current).unwrap();
        credentials
            .add_docker_config(br#"{"https://index.docker.io/v1/": {"auth": "aHVi"}}"#)
            .unwrap();
        let sent = |image: &str| credentials.for_image(&image.parse().unwrap());
        assert_eq!(sent("reg.example/team/a"), ["Basic dGVhbQ==", "Basic dTpw"]);
        assert_eq!(sent("reg.example/teams/a"), ["Basic dTpw"]);
        assert_eq!(sent("catalog"), ["Basic aHVi"]);
        assert!(sent("reg.example:5000/a").is_empty() && sent("helped.example/a").is_empty());
        assert!(!format!("{credentials:?}").contains("dTpw"));
    }

    #[test]
    fn a_wildcard_is_one_label() {
        let mut credentials = Credentials::default();
        credentials.add_docker_config(br#"{"*.example.com": {"auth": "dTpw"}}"#).unwrap();
        let sent = |image: &str| credentials.for_image(&image.parse().unwrap());
        assert_eq!(sent("a.example.com/a"), ["Basic dTpw"]);
        assert!(sent("tenant.a.example.com/a").is_empty());
    }

    #[test]
    fn an_entry_is_read_as_the_kubelet_reads_it() {
        for entry in [
            r#"{"auth": "dTpw\r\ndw==\n"}"#,
            r#"{"auth": "dTpwdw"}"#,
            r#"{"auth": null, "username": "u", "password": "pw", "email": null}"#,
        ] {
            let mut credentials = Credentials::default();
            credentials
                .add_docker_config(format!(r#"{{"r.example": {entry}}}"#).as_bytes())
                .unwrap();
            assert_eq!(credentials.for_image(&"r.example/a".parse().unwrap()), ["Basic dTpwdw=="]);
        }
    }
}

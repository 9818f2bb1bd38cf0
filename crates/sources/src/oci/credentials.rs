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

/// Why an entry of a Docker configuration gives no password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnusableLogin {
    /// A field has the wrong type or encoding.
    #[error("it needs `auth` in base64, or `username` and `password` as text")]
    Malformed,
    /// It leaves the password to something else.
    #[error("it has no password; credential helpers and identity tokens are not supported")]
    NoPassword,
}

/// Passwords by registry. The default is anonymous.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials(Vec<Login>);

#[derive(Clone, PartialEq, Eq)]
struct Login {
    scope: Scope,
    basic: Result<HeaderValue, UnusableLogin>,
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
            let auths: Option<_> = serde_json::from_value(auths).map_err(|_| BadCredentials)?;
            file = auths.unwrap_or_default();
        }
        let logins = file.into_iter().filter_map(|(key, entry)| {
            Some(Login { scope: Scope::parse(&key)?, basic: basic(entry) })
        });
        self.0.extend(logins);
        Ok(())
    }

    /// The `Authorization` values worth trying for `image`, most specific first.
    pub(super) fn for_image(&self, image: &Reference) -> Vec<HeaderValue> {
        let usable = || self.0.iter().filter(|login| login.basic.is_ok());
        let mut logins: Vec<_> = usable().filter(|login| login.scope.covers(image)).collect();
        if logins.is_empty() {
            logins.extend(usable().filter(|login| login.scope.is_fallback_for(image)));
        }
        logins.sort_by_key(|login| Reverse(login.scope.specificity()));
        logins.into_iter().filter_map(|login| login.basic.clone().ok()).collect()
    }

    /// What is wrong with an entry that was meant for `image`.
    pub(super) fn unusable_for(&self, image: &Reference) -> Option<UnusableLogin> {
        let is_meant =
            |login: &&Login| login.scope.covers(image) || login.scope.is_fallback_for(image);
        self.0.iter().filter(is_meant).find_map(|login| login.basic.as_ref().err().copied())
    }
}

fn basic(entry: Value) -> Result<HeaderValue, UnusableLogin> {
    let entry: Entry = serde_json::from_value(entry).map_err(|_| UnusableLogin::Malformed)?;
    let given = |field: Option<String>| field.filter(|text| !text.trim().is_empty());
    let pair = match (given(entry.auth), given(entry.username)) {
        // `base64` wraps its output, and some programs leave out the padding.
        (Some(auth), _) => STANDARD_NO_PAD
            .decode(auth.replace(['\r', '\n', ' ', '='], ""))
            .map_err(|_| UnusableLogin::Malformed)?,
        (None, Some(user)) => format!("{user}:{}", entry.password.unwrap_or_default()).into(),
        (None, None) => return Err(UnusableLogin::NoPassword),
    };
    let basic = HeaderValue::try_from(format!("Basic {}", STANDARD.encode(pair)));
    let mut basic = basic.map_err(|_| UnusableLogin::Malformed)?;
    basic.set_sensitive(true);
    Ok(basic)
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

//! Registry passwords, from pull secrets and Docker's configuration file.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::HeaderValue;
use serde::Deserialize;
use serde_json::Value;

use super::config::{HostPattern, below};
use super::reference::Reference;

/// A file that is not a Docker configuration. It never quotes the file.
#[derive(Debug, thiserror::Error)]
#[error("it is not a Docker configuration in JSON")]
pub struct BadCredentials;

/// Passwords by registry. The default is anonymous.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials(Vec<Login>);

#[derive(Clone, PartialEq, Eq)]
struct Login {
    host: HostPattern,
    /// Limits the login to repositories under this path, unless it is empty.
    path: String,
    basic: HeaderValue,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    username: String,
    password: String,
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
            .filter_map(|(key, entry)| Login::new(&key, &serde_json::from_value(entry).ok()?));
        self.0.extend(logins);
        Ok(())
    }

    /// The `Authorization` values worth trying for `image`, most specific first.
    pub(super) fn for_image(&self, image: &Reference) -> Vec<HeaderValue> {
        let mut logins: Vec<_> = self.0.iter().filter(|login| login.covers(image)).collect();
        logins.sort_by_key(|login| Reverse(login.path.len()));
        logins.into_iter().map(|login| login.basic.clone()).collect()
    }
}

impl Login {
    fn new(key: &str, entry: &Entry) -> Option<Self> {
        let key = key.split_once("://").map_or(key, |(_, rest)| rest).trim_end_matches('/');
        let (host, path) = key.split_once('/').unwrap_or((key, ""));
        let path = if matches!(path, "v1" | "v2") { "" } else { path };
        let encoded = match (entry.auth.trim(), entry.username.as_str()) {
            ("", "") => return None,
            ("", user) => STANDARD.encode(format!("{user}:{}", entry.password)),
            (auth, _) => auth.to_owned(),
        };
        let mut basic = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
        basic.set_sensitive(true);
        Some(Self { host: host.parse().ok()?, path: path.to_owned(), basic })
    }

    fn covers(&self, image: &Reference) -> bool {
        self.host.matches(&image.registry)
            && (self.path.is_empty() || below(&image.repository, &self.path).is_some())
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|login| &login.host)).finish()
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
}

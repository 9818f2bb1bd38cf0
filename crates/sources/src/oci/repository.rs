//! Authenticated requests to one repository of one registry.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Method, Response, StatusCode, Url};
use serde::Deserialize;

use super::config::{api_host, host_of, is_loopback};
use super::credentials::Credentials;
use super::error::PullError;
use super::http::{Http, document};
use super::reference::Reference;

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

pub(super) struct Repository {
    http: Arc<Http>,
    image: Reference,
    logins: Vec<HeaderValue>,
    /// What the registry last accepted.
    authorization: Mutex<Option<HeaderValue>>,
}

impl Repository {
    pub fn new(http: Arc<Http>, image: Reference, credentials: &Credentials) -> Self {
        let logins = credentials.for_image(&image);
        Self { http, image, logins, authorization: Mutex::new(None) }
    }

    /// Requests `path` below the repository, logging in if the registry asks for it.
    pub async fn request(&self, method: Method, path: &str) -> Result<Response, PullError> {
        let mut url = self.url(path)?;
        let known = self.authorization.lock().clone();
        let mut response = self.send(&method, &url, known.clone()).await?;
        // Loopback registries are plain unless they object, as a TLS server does.
        if response.status() == StatusCode::BAD_REQUEST && is_loopback(&url) {
            let _ = url.set_scheme("https");
            response = self.send(&method, &url, known).await?;
        }
        // A challenge from where we were redirected to must not be given our password.
        let from_registry = response.url().origin() == url.origin();
        if response.status() == StatusCode::UNAUTHORIZED && from_registry {
            response = self.log_in(&method, &url, &Challenge::of(&response)).await?;
        }
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::NOT_FOUND => Err(PullError::NotFound(self.image.registry.clone())),
            status => Err(PullError::Refused { host: host_of(response.url()), status }),
        }
    }

    fn url(&self, path: &str) -> Result<Url, PullError> {
        let (host, repository) = (api_host(&self.image.registry), &self.image.repository);
        let url = |scheme| {
            Url::parse(&format!("{scheme}://{host}/v2/{repository}/{path}"))
                .map_err(|error| PullError::Invalid(format!("{}: {error}", self.image)))
        };
        let plain = url("http")?;
        if self.http.config.allows_plain_http(&plain) { Ok(plain) } else { url("https") }
    }

    async fn send(
        &self,
        method: &Method,
        url: &Url,
        authorization: Option<HeaderValue>,
    ) -> Result<Response, PullError> {
        let mut headers = HeaderMap::new();
        if url.path().contains("/manifests/") {
            headers.insert(ACCEPT, HeaderValue::from_static(MANIFEST_TYPES));
        }
        headers.extend(authorization.map(|value| (AUTHORIZATION, value)));
        self.http.send(method.clone(), url.clone(), headers).await
    }

    /// Repeats a request with each login in turn, and last with none.
    async fn log_in(
        &self,
        method: &Method,
        url: &Url,
        challenge: &Challenge,
    ) -> Result<Response, PullError> {
        for login in self.logins.iter().cloned().map(Some).chain([None]) {
            let authorization = match challenge {
                Challenge::Basic => login,
                Challenge::Bearer(parameters) => self.token(parameters, login).await?,
            };
            if authorization.is_none() {
                continue;
            }
            let response = self.send(method, url, authorization.clone()).await?;
            if !is_denial(&response) {
                *self.authorization.lock() = authorization;
                return Ok(response);
            }
        }
        let registry = self.image.registry.clone();
        Err(match self.logins.is_empty() {
            true => PullError::NeedsCredentials(registry),
            false => PullError::BadCredentials(registry),
        })
    }

    /// A token to pull with, or `None` if the token server refuses this login.
    async fn token(
        &self,
        parameters: &BTreeMap<String, String>,
        login: Option<HeaderValue>,
    ) -> Result<Option<HeaderValue>, PullError> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let invalid = |what| PullError::Invalid(format!("{} {what}", self.image.registry));
        let realm = parameters.get("realm").and_then(|realm| Url::parse(realm).ok());
        let mut url = realm.ok_or_else(|| invalid("names no token server"))?;
        url.query_pairs_mut()
            .extend_pairs(parameters.get_key_value("service"))
            .append_pair("scope", &format!("repository:{}:pull", self.image.repository));
        let response = self.send(&Method::GET, &url, login).await?;
        if is_denial(&response) {
            return Ok(None);
        }
        if !response.status().is_success() {
            return Err(PullError::Refused { host: host_of(&url), status: response.status() });
        }
        let mut bearer = serde_json::from_slice::<Grant>(&document(response).await?)
            .ok()
            .and_then(|grant| grant.token.or(grant.access_token))
            .and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok())
            .ok_or_else(|| invalid("has a token server that sent no token"))?;
        bearer.set_sensitive(true);
        Ok(Some(bearer))
    }
}

fn is_denial(response: &Response) -> bool {
    matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

#[derive(Debug, PartialEq)]
enum Challenge {
    Basic,
    Bearer(BTreeMap<String, String>),
}

impl Challenge {
    fn of(response: &Response) -> Self {
        let offered = response.headers().get_all(WWW_AUTHENTICATE).into_iter();
        offered.filter_map(|value| Self::bearer(value.to_str().ok()?)).next().unwrap_or(Self::Basic)
    }

    fn bearer(header: &str) -> Option<Self> {
        let (_, mut rest) =
            header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
        let mut parameters = BTreeMap::new();
        while let Some((key, after)) = rest.split_once('=') {
            let (value, after) = match after.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"')?,
                None => after.split_once(',').unwrap_or((after, "")),
            };
            parameters.insert(key.trim_matches([',', ' ']).to_ascii_lowercase(), value.to_owned());
            rest = after;
        }
        Some(Self::Bearer(parameters))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_may_hold_commas_and_unquoted_values() {
        let header =
            r#"bearer scope="repository:a:pull,push", Realm="https://t.example/?a=b",service=s"#;
        let expected = [
            ("realm", "https://t.example/?a=b"),
            ("scope", "repository:a:pull,push"),
            ("service", "s"),
        ];
        let expected = expected.map(|(key, value)| (key.to_owned(), value.to_owned()));
        assert_eq!(Challenge::bearer(header), Some(Challenge::Bearer(expected.into())));
        assert_eq!(Challenge::bearer(r#"Basic realm="x""#), None);
    }
}

//! Requests to the API server.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Response, StatusCode, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::epoch::Epochs;
use crate::pacing::{Lane, Pacing};
use crate::watch::Sink;
use crate::{ApiError, Optional, Path, backoff};

const FIELD_MANAGER: &str = "olmfleet";
const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(40);
const THROTTLED_ATTEMPTS: u32 = 6;

/// An answer, not yet parsed.
#[derive(Clone, Debug)]
pub struct Json(Bytes, Vec<String>);

impl Json {
    /// Reads it as a `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        Ok(serde_json::from_slice(&self.0)?)
    }

    /// What the API server warned of, such as a deprecated version or an unknown field.
    pub fn warnings(&self) -> &[String] {
        &self.1
    }
}

/// There is no usable way to reach the cluster.
#[derive(Debug, thiserror::Error)]
#[error("cannot configure the Kubernetes client")]
pub struct ConnectError(#[source] Box<dyn std::error::Error + Send + Sync>);

/// Is told what the writes of a dry run would have done.
pub trait DryRunObserver: Send + Sync {
    /// `before` is null if the write creates the object, and `after` if it deletes it.
    fn note(&self, path: &Path, before: &Value, after: &Value);
}

/// One page of a list.
#[derive(Deserialize)]
pub(crate) struct Page<'a> {
    pub metadata: PageMeta,
    #[serde(borrow)]
    pub items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PageMeta {
    pub resource_version: String,
    #[serde(rename = "continue")]
    pub next: String,
}

/// A client with timeouts and bounded concurrency, which waits when the server says to. The
/// outcome of each write is in the caches by the time the call returns.
#[derive(Clone)]
pub struct Api {
    shared: Arc<Shared>,
    impersonate: Option<Arc<str>>,
    metadata_only: bool,
    lane: Lane,
    dry_run: Option<Arc<dyn DryRunObserver>>,
}

struct Shared {
    client: kube::Client,
    pacing: Pacing,
    requests: AtomicU64,
    warnings: AtomicU64,
    caches: RwLock<Vec<Weak<dyn Sink>>>,
    epochs: Epochs,
}

impl Api {
    /// Makes a client. No request is sent yet.
    pub async fn connect(kubeconfig: Option<&std::path::Path>) -> Result<Self, ConnectError> {
        let mut config = client_config(kubeconfig).await.map_err(ConnectError)?;
        config.default_retry = false;
        let client = kube::Client::try_from(config).map_err(|error| ConnectError(error.into()))?;
        Ok(Self::new(client))
    }

    /// Wraps a client that does not retry by itself.
    pub fn new(client: kube::Client) -> Self {
        let shared = Shared {
            client,
            pacing: Pacing::new(),
            requests: AtomicU64::new(0),
            warnings: AtomicU64::new(0),
            caches: RwLock::default(),
            epochs: Epochs::default(),
        };
        Self {
            shared: Arc::new(shared),
            impersonate: None,
            metadata_only: false,
            lane: Lane::Normal,
            dry_run: None,
        }
    }

    /// The underlying client, for requests that have no [`Path`].
    pub fn client(&self) -> &kube::Client {
        &self.shared.client
    }

    /// A client with the rights of a ServiceAccount, and no others.
    pub fn as_service_account(&self, namespace: &str, name: &str) -> Self {
        let user = format!("system:serviceaccount:{namespace}:{name}");
        Self { impersonate: Some(user.into()), ..self.clone() }
    }

    /// A client that is answered with metadata only. Not for writes to kinds cached whole.
    pub fn metadata_only(&self) -> Self {
        Self { metadata_only: true, ..self.clone() }
    }

    /// A client that changes nothing, and tells `recorder` what its writes would have done.
    pub fn dry_run(self, recorder: Arc<dyn DryRunObserver>) -> Self {
        Self { dry_run: Some(recorder), ..self }
    }

    /// Whether this client was made by [`Self::dry_run`].
    pub fn is_dry_run(&self) -> bool {
        self.dry_run.is_some()
    }

    /// How many requests have been answered, watches aside.
    pub fn requests(&self) -> u64 {
        self.shared.requests.load(Relaxed)
    }

    /// How many warnings, as of deprecated APIs, the answers to writes have carried.
    pub fn warnings(&self) -> u64 {
        self.shared.warnings.load(Relaxed)
    }

    /// Whether no request is under way, watches aside.
    pub fn is_idle(&self) -> bool {
        self.shared.pacing.is_idle()
    }

    /// How long some cache has been unable to follow the cluster, if one is.
    pub fn outdated_for(&self) -> Option<Duration> {
        self.epochs().mixed_since().map(|since| since.elapsed())
    }

    /// A client for bulk work, which makes way for every other.
    pub fn in_background(&self) -> Self {
        Self { lane: Lane::Background, ..self.clone() }
    }

    /// Reads an object, if it exists.
    pub async fn get<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>, ApiError> {
        let answer = self.request(Method::GET, path, JSON, Bytes::new()).await.optional()?;
        answer.map(|json| json.parse()).transpose()
    }

    /// Reads a whole collection. For a large one, see [`Self::for_each`].
    pub async fn list<T: DeserializeOwned + Send>(&self, path: &Path) -> Result<Vec<T>, ApiError> {
        let mut items = Vec::new();
        self.for_each(path, 100, &mut |item| items.push(serde_json::from_str(item))).await?;
        items.into_iter().map(|item| Ok(item?)).collect()
    }

    /// Shows `visit` the JSON of each object, holding one page at a time. Returns the revision.
    pub async fn for_each(
        &self,
        path: &Path,
        page_size: usize,
        visit: &mut (dyn FnMut(&str) + Send),
    ) -> Result<String, ApiError> {
        self.for_each_at(None, path, page_size, visit).await
    }

    /// Like [`Self::for_each`], but of the collection as it was at `revision`, if one is given.
    pub(crate) async fn for_each_at(
        &self,
        revision: Option<&str>,
        path: &Path,
        page_size: usize,
        visit: &mut (dyn FnMut(&str) + Send),
    ) -> Result<String, ApiError> {
        let first = path.clone().param("limit", &page_size.to_string());
        let mut path = first.clone();
        if let Some(revision) = revision {
            path = path.param("resourceVersion", revision).param("resourceVersionMatch", "Exact");
        }
        loop {
            let answer = self.request(Method::GET, &path, JSON, Bytes::new()).await?;
            let page: Page = serde_json::from_slice(&answer.0)?;
            page.items.iter().flatten().for_each(|item| visit(item.get()));
            if page.metadata.next.is_empty() {
                return Ok(page.metadata.resource_version);
            }
            path = first.clone().param("continue", &page.metadata.next);
        }
    }

    /// The revision that a collection is at now.
    pub(crate) async fn revision(&self, path: &Path) -> Result<String, ApiError> {
        let (api, path) = (self.metadata_only(), path.clone().param("limit", "1"));
        let answer = api.request(Method::GET, &path, JSON, Bytes::new()).await?;
        Ok(serde_json::from_slice::<Page>(&answer.0)?.metadata.resource_version)
    }

    /// Creates an object. `path` names its collection, or the object itself.
    pub async fn create(&self, path: &Path, object: &impl Serialize) -> Result<Json, ApiError> {
        self.write(Method::POST, path.collection(), JSON, serde_json::to_vec(object)?).await
    }

    /// Replaces an object, which must have been read as JSON so that no field is dropped.
    pub async fn replace(&self, path: &Path, object: &impl Serialize) -> Result<Json, ApiError> {
        self.write(Method::PUT, path.clone(), JSON, serde_json::to_vec(object)?).await
    }

    /// Applies a JSON merge patch. A `metadata.uid` or `metadata.resourceVersion` in it is a
    /// precondition.
    pub async fn patch(&self, path: &Path, patch: &Value) -> Result<Json, ApiError> {
        self.write(Method::PATCH, path.clone(), MERGE_PATCH, serde_json::to_vec(patch)?).await
    }

    /// Applies a JSON patch: a list of operations.
    pub async fn json_patch(&self, path: &Path, operations: &Value) -> Result<Json, ApiError> {
        let body = serde_json::to_vec(operations)?;
        self.write(Method::PATCH, path.clone(), "application/json-patch+json", body).await
    }

    /// Applies a manifest on the server's side, taking over fields that others have set.
    pub async fn apply(&self, path: &Path, object: &Value) -> Result<Json, ApiError> {
        let (path, body) = (path.clone().param("force", "true"), serde_json::to_vec(object)?);
        self.write(Method::PATCH, path, "application/apply-patch+yaml", body).await
    }

    /// Merges `status` into the status of the object, if it is still at the revision `seen`.
    /// A UID alone would not do: the status subresource ignores it.
    pub async fn patch_status(
        &self,
        path: &Path,
        seen: &ObjectMeta,
        status: Value,
    ) -> Result<Json, ApiError> {
        let metadata = json!({"uid": seen.uid, "resourceVersion": seen.resource_version});
        let patch = json!({"metadata": metadata, "status": status});
        self.patch(&path.clone().subresource("status"), &patch).await
    }

    /// Deletes an object, if it still has that UID. One that is already gone is no error.
    pub async fn delete(&self, path: &Path, uid: Option<&str>) -> Result<(), ApiError> {
        self.delete_if(path, json!({"uid": uid})).await
    }

    /// Deletes an object, unless it has changed since that revision.
    pub async fn delete_revision(&self, path: &Path, revision: u64) -> Result<(), ApiError> {
        self.delete_if(path, json!({"resourceVersion": revision.to_string()})).await
    }

    async fn delete_if(&self, path: &Path, preconditions: Value) -> Result<(), ApiError> {
        let key = path.key().ok_or_else(|| ApiError::Invalid(format!("no name in {path}")))?;
        if let Some(recorder) = &self.dry_run {
            recorder.note(path, &self.get(path).await?.unwrap_or_default(), &Value::Null);
            return Ok(());
        }
        let options = json!({"propagationPolicy": "Background", "preconditions": preconditions});
        let body = serde_json::to_vec(&options)?.into();
        let answer = match self.request(Method::DELETE, path, JSON, body).await {
            Err(ApiError::NotFound(_) | ApiError::Conflict(_)) => return Ok(()),
            other => other?,
        };
        self.caches_of(path).iter().for_each(|cache| cache.deleted_by_us(&key, &answer.0));
        Ok(())
    }

    async fn write(
        &self,
        method: Method,
        path: Path,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<Json, ApiError> {
        let path = path.param("fieldManager", FIELD_MANAGER);
        if let Some(recorder) = &self.dry_run {
            let before = if path.key().is_some() { self.get(&path).await? } else { None };
            let dry_run = path.clone().dry_run();
            let answer = self.request(method, &dry_run, content_type, body.into()).await?;
            recorder.note(&path, &before.unwrap_or_default(), &answer.parse()?);
            return Ok(answer);
        }
        let answer = self.request(method, &path, content_type, body.into()).await?;
        self.caches_of(&path).iter().for_each(|cache| cache.written_by_us(&answer.0));
        Ok(answer)
    }

    pub(crate) fn show_writes_to(&self, cache: Weak<dyn Sink>) {
        let mut caches = self.shared.caches.write();
        caches.retain(|cache| cache.strong_count() > 0);
        caches.push(cache);
    }

    pub(crate) fn epochs(&self) -> &Epochs {
        &self.shared.epochs
    }

    fn caches_of(&self, path: &Path) -> Vec<Arc<dyn Sink>> {
        let caches = self.shared.caches.read();
        let live = caches.iter().filter_map(Weak::upgrade);
        live.filter(|cache| path.writes_to(&cache.source().path)).collect()
    }

    async fn request(
        &self,
        method: Method,
        path: &Path,
        content_type: &str,
        body: Bytes,
    ) -> Result<Json, ApiError> {
        let mut attempt = 0;
        loop {
            // Refused rather than delayed: it was decided on what the caches showed.
            if method != Method::GET && self.epochs().are_mixed() {
                let why = "the cluster is being read again, after losing track of the API server";
                return Err(ApiError::Transient(why.into()));
            }
            let _slot = self.shared.pacing.admit(self.lane, method != Method::GET).await;
            let exchange = async {
                let (head, body) =
                    self.send(method.clone(), path, content_type, body.clone()).await?.into_parts();
                let body = body.collect_bytes().await.map_err(|e| ApiError::unreachable(&e))?;
                Ok::<_, ApiError>((head, body))
            };
            let (head, answer) = (tokio::time::timeout(REQUEST_TIMEOUT, exchange).await)
                .map_err(|elapsed| ApiError::unreachable(&elapsed))??;
            tracing::debug!(%method, %path, status = head.status.as_u16(), "request");
            self.shared.requests.fetch_add(1, Relaxed);
            if method != Method::GET {
                let warnings = head.headers.get_all(header::WARNING).iter().count();
                self.shared.warnings.fetch_add(warnings as u64, Relaxed);
            }
            attempt += 1;
            if head.status.is_success() {
                let warnings = head.headers.get_all(header::WARNING).into_iter();
                let texts = warnings.filter_map(|line| line.to_str().ok()?.strip_prefix("299 - "));
                let texts = texts.filter_map(|quoted| serde_json::from_str(quoted).ok());
                return Ok(Json(answer, texts.collect()));
            } else if head.status != StatusCode::TOO_MANY_REQUESTS || attempt == THROTTLED_ATTEMPTS
            {
                return Err(ApiError::from_status(head.status.as_u16(), &answer));
            }
            self.throttle(&head.headers, attempt);
        }
    }

    fn throttle(&self, headers: &header::HeaderMap, attempt: u32) {
        let asked = headers.get(header::RETRY_AFTER).and_then(|v| v.to_str().ok()?.parse().ok());
        let pause = Duration::from_secs(asked.unwrap_or(0)).max(backoff(attempt));
        self.shared.pacing.throttle(pause);
    }

    pub(crate) async fn send(
        &self,
        method: Method,
        path: &Path,
        content_type: &str,
        body: Bytes,
    ) -> Result<Response<Body>, ApiError> {
        let url = path.url()?;
        let accept = match (self.metadata_only, path.is_page()) {
            (false, _) => JSON,
            (true, false) => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
            (true, true) => "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
        };
        let mut request = (http::Request::builder().method(method).uri(url))
            .header(header::USER_AGENT, concat!("olmfleet/", env!("CARGO_PKG_VERSION")))
            .header(header::ACCEPT, accept)
            .header(header::CONTENT_TYPE, content_type);
        if let Some(user) = &self.impersonate {
            request = request.header("impersonate-user", &**user);
        }
        let request = request.body(body.into()).map_err(|e| ApiError::Invalid(e.to_string()))?;
        self.shared.client.send(request).await.map_err(|error| ApiError::unreachable(&error))
    }
}

async fn client_config(
    kubeconfig: Option<&std::path::Path>,
) -> Result<kube::Config, Box<dyn std::error::Error + Send + Sync>> {
    let Some(path) = kubeconfig else { return Ok(kube::Config::infer().await?) };
    let options = KubeConfigOptions::default();
    Ok(kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use parking_lot::Mutex;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_refusal_for_load_pauses_every_request() {
        let (start, arrivals) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
        let seen = arrivals.clone();
        let server = tower::service_fn(move |_| {
            seen.lock().push(start.elapsed().as_secs());
            let status = if seen.lock().len() == 1 { 429 } else { 200 };
            let answer = Response::builder().status(status).header("retry-after", "3");
            std::future::ready(Ok::<_, Infallible>(
                answer.body(Body::from(b"{}".to_vec())).unwrap(),
            ))
        });
        let (api, path) = (Api::new(kube::Client::new(server, "default")), Path::new("v1", "pods"));
        let later = async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            api.in_background().get::<Value>(&path).await
        };
        let (first, second) = tokio::join!(api.get::<Value>(&path), later);
        assert!(first.is_ok() && second.is_ok());
        assert_eq!(*arrivals.lock(), [0, 3, 3]);
    }
}

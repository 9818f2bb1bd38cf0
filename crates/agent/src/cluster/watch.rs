//! Lists a collection, then follows its changes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use super::{Api, ApiError, Key, Path};
use crate::queue::backoff;

/// The server ends each watch after one to two times this.
const WATCH_SECONDS: u64 = 300;
/// Bookmarks come about once a minute. A watch that is silent for longer may be half open, and
/// resuming it costs one request.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);

/// Which objects of a collection to follow.
#[derive(Clone, Copy, Debug)]
pub enum Filter {
    All,
    WithLabel(&'static str),
    WithoutLabel(&'static str),
}

impl Filter {
    pub(super) fn admits(self, object: &[u8]) -> bool {
        #[derive(Deserialize)]
        struct Labelled {
            metadata: Labels,
        }
        #[derive(Deserialize)]
        struct Labels {
            #[serde(default)]
            labels: BTreeMap<String, serde::de::IgnoredAny>,
        }
        let has = |label| {
            serde_json::from_slice(object)
                .is_ok_and(|object: Labelled| object.metadata.labels.contains_key(label))
        };
        match self {
            Self::All => true,
            Self::WithLabel(label) => has(label),
            Self::WithoutLabel(label) => !has(label),
        }
    }
}

/// What a mirror follows.
#[derive(Clone, Debug)]
pub struct Source {
    pub(super) path: Path,
    pub(super) filter: Filter,
    metadata_only: bool,
    page_size: usize,
}

impl Source {
    pub fn new(path: Path) -> Self {
        Self { path, filter: Filter::All, metadata_only: false, page_size: 100 }
    }

    /// All objects of the kind `K`.
    pub fn all<K: k8s_openapi::Resource>() -> Self {
        Self::new(Path::all::<K>())
    }

    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// Lists in small pages, to bound memory when objects can be large.
    pub fn large(self) -> Self {
        self.page_size(8)
    }

    pub fn page_size(self, page_size: usize) -> Self {
        Self { page_size, ..self }
    }

    fn selected(&self) -> Path {
        let path = self.path.clone();
        match self.filter {
            Filter::All => path,
            Filter::WithLabel(label) => path.param("labelSelector", label),
            Filter::WithoutLabel(label) => path.param("labelSelector", &format!("!{label}")),
        }
    }
}

/// Receives a collection's objects, as JSON.
pub(super) trait Sink: Send + Sync {
    fn source(&self) -> &Source;
    fn list_started(&self);
    fn listed(&self, object: &[u8]);
    fn list_ended(&self, revision: u64);
    fn changed(&self, object: &[u8]);
    fn deleted(&self, object: &[u8]);
    fn written_by_us(&self, object: &[u8]);
    fn deleted_by_us(&self, key: &Key, answer: &[u8]);
}

/// The fields that identify one revision of an object.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Header {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub deletion_timestamp: Option<String>,
}

impl Header {
    pub fn of(object: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Object {
            metadata: Header,
        }
        serde_json::from_slice(object).map(|object: Object| object.metadata).unwrap_or_default()
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    /// Revisions of one kind are ordered as integers.
    pub fn revision(&self) -> u64 {
        self.resource_version.parse().unwrap_or_default()
    }
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    type_: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// Keeps `sink` current, for ever.
pub(super) async fn follow(api: Api, sink: Arc<dyn Sink>) {
    let api = if sink.source().metadata_only { api.metadata_only() } else { api };
    let mut revision = None;
    let mut failures = 0;
    loop {
        let started = Instant::now();
        let outcome = match &mut revision {
            None => list(&api, &*sink).await.map(|listed| revision = Some(listed)),
            Some(revision) => watch(&api, &*sink, revision).await,
        };
        if started.elapsed() > Duration::from_secs(10) {
            failures = 0;
        }
        let kind = &sink.source().path;
        match outcome {
            Ok(()) if failures == 0 => {}
            Ok(()) => sleep(backoff(failures).min(Duration::from_secs(1))).await,
            Err(error) => {
                // Every mirror fails at once, so an outage is mentioned less and less often.
                if !matches!(error, ApiError::Expired(_)) && u32::is_power_of_two(failures + 1) {
                    tracing::warn!(%kind, %error, "cannot watch; trying again");
                }
                if !matches!(&error, ApiError::Passing(why) if !why.contains("resource version")) {
                    revision = None;
                }
                sleep(backoff(failures).min(Duration::from_secs(5))).await;
            }
        }
        // Ending early counts even without an error, so that no server can cause a busy loop.
        failures += 1;
    }
}

async fn list(api: &Api, sink: &dyn Sink) -> Result<String, ApiError> {
    let source = sink.source();
    sink.list_started();
    let mut visit = |object: &str| sink.listed(object.as_bytes());
    let revision = api.for_each(&source.selected(), source.page_size, &mut visit).await?;
    sink.list_ended(revision.parse().unwrap_or_default());
    Ok(revision)
}

async fn watch(api: &Api, sink: &dyn Sink, revision: &mut String) -> Result<(), ApiError> {
    let seconds = fastrand::u64(WATCH_SECONDS..2 * WATCH_SECONDS);
    let path = (sink.source().selected().param("watch", "true"))
        .param("allowWatchBookmarks", "true")
        .param("resourceVersion", revision)
        .param("timeoutSeconds", &seconds.to_string());
    let opening = api.send(http::Method::GET, &path, "application/json", Bytes::new());
    let response = timeout(LONGEST_SILENCE, opening).await;
    let (head, mut body) = response.map_err(|late| ApiError::unreachable(&late))??.into_parts();
    if !head.status.is_success() {
        let answer = timeout(LONGEST_SILENCE, body.collect_bytes()).await.ok().and_then(Result::ok);
        return Err(ApiError::from_status(head.status.as_u16(), &answer.unwrap_or_default()));
    }
    let mut line = Vec::new();
    while let Ok(Some(frame)) = timeout(LONGEST_SILENCE, body.frame()).await {
        let frame = frame.map_err(|error| ApiError::unreachable(&error))?;
        for part in frame.into_data().unwrap_or_default().split_inclusive(|&b| b == b'\n') {
            line.extend_from_slice(part);
            if line.ends_with(b"\n") {
                *revision = deliver(sink, &std::mem::take(&mut line))?;
            }
        }
    }
    Ok(())
}

/// Hands one event to `sink`, and returns the revision to resume from.
fn deliver(sink: &dyn Sink, line: &[u8]) -> Result<String, ApiError> {
    let event: Event = serde_json::from_slice(line)?;
    let object = event.object.get().as_bytes();
    match event.type_ {
        "ADDED" | "MODIFIED" => sink.changed(object),
        "DELETED" => sink.deleted(object),
        "BOOKMARK" => {}
        _ => return Err(ApiError::from_status(500, object)),
    }
    Ok(Header::of(object).resource_version)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use http_body_util::StreamBody;
    use parking_lot::Mutex;
    use tokio::task::JoinSet;

    use super::super::{Meta, Mirror};
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_watch_is_resumed_without_a_list() {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        let server = tower::service_fn(move |request: http::Request<_>| {
            let is_watch = request.uri().to_string().contains("resourceVersion=7");
            seen.lock().push(if is_watch { "watch" } else { "list" });
            let page = Bytes::from(r#"{"metadata": {"resourceVersion": "7"}}"#);
            let mut page = Some(Ok::<_, Infallible>(hyper::body::Frame::data(page)));
            let frames = futures::stream::poll_fn(move |_| match is_watch {
                true => std::task::Poll::Pending,
                false => page.take().into(),
            });
            std::future::ready(Ok::<_, Infallible>(http::Response::new(StreamBody::new(frames))))
        });
        let (api, mut tasks) = (Api::new(kube::Client::new(server, "default")), JoinSet::new());
        let _mirror = Mirror::<Meta>::start(&api, Source::new(Path::new("v1", "pods")), &mut tasks);
        sleep(LONGEST_SILENCE + Duration::from_secs(5)).await;
        assert_eq!(*requests.lock(), ["list", "watch", "watch"]);
    }
}

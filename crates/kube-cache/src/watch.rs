//! Lists a collection, then follows its changes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use crate::epoch::Epoch;
use crate::meta::Header;
use crate::{Api, ApiError, Key, Source, backoff};

/// The server ends each watch after one to two times this.
const WATCH_SECONDS: u64 = 300;
/// Bookmarks come about once a minute. A watch that is silent for longer may be half open, and
/// resuming it costs one request.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);
/// A watch that ends more than this before its time was cut.
const EARLY_END: Duration = Duration::from_secs(5);

/// Whether a cache shows its collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchState {
    /// The first list is under way.
    Starting,
    /// The collection has been listed, and its changes are watched.
    Following,
    /// The collection cannot be listed, so what the cache shows may be old.
    Failing,
}

/// Receives a collection's objects, as JSON.
pub(crate) trait Sink: Send + Sync {
    fn source(&self) -> &Source;
    fn set_state(&self, state: WatchState);
    fn list_started(&self);
    fn listed(&self, object: &[u8]);
    fn list_ended(&self, revision: u64);
    fn changed(&self, object: &[u8]);
    fn deleted(&self, object: &[u8]);
    fn written_by_us(&self, object: &[u8]);
    fn deleted_by_us(&self, key: &Key, answer: &[u8]);
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    type_: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// What a cache's task does next.
#[derive(Clone, Copy)]
enum Step {
    List,
    Watch,
    /// Asks for the cluster's revision. A watch from one that lies ahead would only stay silent.
    Verify,
}

/// Keeps `sink` current, for ever.
pub(crate) async fn follow(api: Api, sink: Arc<dyn Sink>) {
    let api = if sink.source().metadata_only { api.metadata_only() } else { api };
    let mut follower = Follower { api, sink, revision: String::new(), epoch: Epoch::default() };
    let (mut step, mut failures) = (Step::List, 0);
    loop {
        let started = Instant::now();
        let outcome = follower.take(step).await;
        // A watch that breaks is followed by a list, which tells whether that matters.
        if !matches!(step, Step::Watch) {
            let state = if outcome.is_ok() { WatchState::Following } else { WatchState::Failing };
            follower.sink.set_state(state);
        }
        if started.elapsed() > Duration::from_secs(10) {
            failures = 0;
        }
        step = match outcome {
            Ok(next) if failures == 0 => next,
            Ok(next) => {
                sleep(backoff(failures).min(Duration::from_secs(1))).await;
                next
            }
            Err(error) => {
                // Every cache fails at once, so an outage is mentioned less and less often.
                if !matches!(error, ApiError::Expired(_)) && u32::is_power_of_two(failures + 1) {
                    let kind = &follower.sink.source().path;
                    tracing::warn!(%kind, %error, "cannot watch; trying again");
                }
                let next = follower.recover(step, &error);
                sleep(backoff(failures).min(Duration::from_secs(5))).await;
                next
            }
        };
        // Ending early counts even without an error, so that no server can cause a busy loop.
        failures += 1;
    }
}

struct Follower {
    api: Api,
    sink: Arc<dyn Sink>,
    /// Where a watch resumes.
    revision: String,
    /// The one in which the last whole list began.
    epoch: Epoch,
}

impl Follower {
    async fn take(&mut self, step: Step) -> Result<Step, ApiError> {
        let epoch = self.epoch.detached();
        match step {
            Step::List => self.list().await,
            Step::Verify => self.verify().await,
            Step::Watch => tokio::select! {
                biased;
                () = epoch.ended() => Ok(Step::List),
                next = self.watch() => next,
            },
        }
    }

    fn recover(&mut self, failed: Step, error: &ApiError) -> Step {
        match (failed, error) {
            (Step::Watch, ApiError::Transient(_)) => return Step::Verify,
            // No list will come of a kind that is gone.
            (_, ApiError::NotFound(_)) => self.epoch = self.epoch.detached(),
            (Step::Watch, ApiError::Expired(_)) | (Step::Verify, _) => self.end_epoch(error),
            _ => {}
        }
        Step::List
    }

    fn end_epoch(&self, cause: &dyn std::fmt::Display) {
        if self.api.epochs().end(&self.epoch) {
            tracing::info!(%cause, "reading the cluster again before the next write");
        }
    }

    async fn list(&mut self) -> Result<Step, ApiError> {
        let (sink, source) = (&self.sink, self.sink.source());
        let epoch = match source.is_advisory {
            true => self.api.epochs().current().detached(),
            false => self.api.epochs().current(),
        };
        sink.list_started();
        let mut visit = |object: &str| sink.listed(object.as_bytes());
        self.revision = source.list(&self.api, &mut visit).await?;
        sink.list_ended(self.revision.parse().unwrap_or_default());
        self.epoch = epoch;
        Ok(Step::Watch)
    }

    async fn verify(&self) -> Result<Step, ApiError> {
        let (ours, now) = (&self.revision, self.api.revision(&self.sink.source().path).await?);
        if now.parse::<u64>().unwrap_or_default() >= ours.parse().unwrap_or_default() {
            return Ok(Step::Watch);
        }
        self.end_epoch(&format!("its revision went back from {ours} to {now}"));
        Ok(Step::List)
    }

    async fn watch(&mut self) -> Result<Step, ApiError> {
        let seconds = fastrand::u64(WATCH_SECONDS..2 * WATCH_SECONDS);
        let due = Instant::now() + Duration::from_secs(seconds) - EARLY_END;
        let path = (self.sink.source().selected().param("watch", "true"))
            .param("allowWatchBookmarks", "true")
            .param("resourceVersion", &self.revision)
            .param("timeoutSeconds", &seconds.to_string());
        let opening = self.api.send(http::Method::GET, &path, "application/json", Bytes::new());
        let response = timeout(LONGEST_SILENCE, opening).await;
        let (head, mut body) = response.map_err(|late| ApiError::unreachable(&late))??.into_parts();
        if !head.status.is_success() {
            let answer = timeout(LONGEST_SILENCE, body.collect_bytes()).await;
            let answer = answer.ok().and_then(Result::ok).unwrap_or_default();
            return Err(ApiError::from_status(head.status.as_u16(), &answer));
        }
        let (mut line, mut bookmarks) = (Vec::new(), 0);
        loop {
            let frame = match timeout(LONGEST_SILENCE, body.frame()).await {
                Ok(Some(frame)) => frame.map_err(|error| ApiError::unreachable(&error))?,
                Ok(None) if Instant::now() < due => return Ok(Step::Verify),
                // Where bookmarks do not keep coming, silence is how an idle watch sounds.
                Err(_) if bookmarks > 1 => return Ok(Step::Verify),
                Ok(None) | Err(_) => return Ok(Step::Watch),
            };
            for part in frame.into_data().unwrap_or_default().split_inclusive(|&b| b == b'\n') {
                line.extend_from_slice(part);
                if line.ends_with(b"\n") {
                    let whole = std::mem::take(&mut line);
                    let event: Event = serde_json::from_slice(&whole)?;
                    bookmarks += u32::from(event.type_ == "BOOKMARK");
                    self.revision = deliver(&*self.sink, &event)?;
                }
            }
        }
    }
}

/// Hands one event to `sink`, and returns the revision to resume from.
fn deliver(sink: &dyn Sink, event: &Event) -> Result<String, ApiError> {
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
    use std::{collections::HashMap, convert::Infallible};

    use http_body_util::StreamBody;
    use hyper::body::Frame;
    use parking_lot::Mutex;
    use serde_json::{Value, json};
    use tokio::{sync::mpsc, task::JoinSet};
    use tokio_stream::{StreamExt, wrappers::UnboundedReceiverStream};

    use super::*;
    use crate::{Cache, Meta, Path};

    /// Serves empty collections. Like the real one, it takes a watch from any revision.
    #[derive(Default)]
    struct Server {
        revision: u64,
        /// By collection, the status that its requests are refused with.
        refusals: HashMap<&'static str, u16>,
        watches: HashMap<String, mpsc::UnboundedSender<Value>>,
        requests: Vec<String>,
    }

    impl Server {
        fn answer(&mut self, uri: &http::Uri) -> (u16, mpsc::UnboundedReceiver<Value>) {
            let kind = uri.path().trim_start_matches("/api/v1/");
            let (events, body) = mpsc::unbounded_channel();
            let verb = match uri.query().unwrap_or_default() {
                "limit=100" => "list",
                "limit=1" => "verify",
                query if query.starts_with("watch") => "watch",
                _ => "write",
            };
            self.requests.push(format!("{verb} {kind}"));
            let refusal = self.refusals.get(kind).copied();
            if verb == "watch" && refusal.is_none() {
                self.watches.insert(kind.into(), events);
            } else {
                events.send(self.position()).unwrap();
            }
            (refusal.unwrap_or(200), body)
        }

        fn position(&self) -> Value {
            json!({"metadata": {"resourceVersion": self.revision.to_string()}})
        }
    }

    struct Rig {
        api: Api,
        server: Arc<Mutex<Server>>,
        _tasks: JoinSet<()>,
    }

    impl Rig {
        /// Caches of pods and of nodes, at revision 7.
        async fn start(nodes: impl FnOnce(Source) -> Source) -> Self {
            let server = Arc::new(Mutex::new(Server { revision: 7, ..Server::default() }));
            let state = server.clone();
            let service = tower::service_fn(move |request: http::Request<_>| {
                let (status, events) = state.lock().answer(request.uri());
                let line =
                    |event| Ok::<_, Infallible>(Frame::data(Bytes::from(format!("{event}\n"))));
                let body = StreamBody::new(UnboundedReceiverStream::new(events).map(line));
                std::future::ready(http::Response::builder().status(status).body(body))
            });
            let (api, mut tasks) =
                (Api::new(kube::Client::new(service, "default")), JoinSet::new());
            let source = |plural| Source::new(Path::new("v1", plural));
            Cache::<Meta>::start(&api, source("pods"), &mut tasks);
            Cache::<Meta>::start(&api, nodes(source("nodes")), &mut tasks);
            let rig = Self { api, server, _tasks: tasks };
            assert_eq!(rig.requests(1).await, "list nodes, list pods, watch nodes, watch pods");
            rig
        }

        /// What is asked in the next seconds, sorted.
        async fn requests(&self, seconds: u64) -> String {
            sleep(Duration::from_secs(seconds)).await;
            let mut requests = std::mem::take(&mut self.server.lock().requests);
            requests.sort();
            requests.join(", ")
        }

        fn send(&self, type_: &str, object: Value) {
            self.server.lock().watches["pods"]
                .send(json!({"type": type_, "object": object}))
                .unwrap();
        }

        async fn may_write(&self) -> bool {
            self.api.create(&Path::new("v1", "secrets"), &json!({})).await.is_ok()
        }
    }

    const RESTORED: &str = "list nodes, list pods, verify pods, watch nodes, watch pods";

    #[tokio::test(start_paused = true)]
    async fn a_silent_watch_is_resumed_without_a_list() {
        let rig = Rig::start(|source| source).await;
        assert_eq!(rig.requests(95).await, "watch nodes, watch pods");
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_is_cut_is_resumed_unless_the_revision_went_back() {
        for (revision, expected) in [(7, "verify pods, watch pods"), (6, RESTORED)] {
            let rig = Rig::start(|source| source).await;
            rig.server.lock().revision = revision;
            rig.server.lock().watches.remove("pods");
            assert_eq!(rig.requests(5).await, expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_restore_is_noticed_when_bookmarks_stop() {
        let rig = Rig::start(|source| source).await;
        let position = rig.server.lock().position();
        rig.send("BOOKMARK", position.clone());
        rig.requests(60).await;
        rig.send("BOOKMARK", position);
        rig.server.lock().revision = 6;
        assert_eq!(rig.requests(85).await, "watch nodes");
        assert_eq!(rig.requests(10).await, RESTORED);
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_is_written_until_every_cache_that_counts_has_listed_again() {
        for (status, is_advisory, holds) in
            [(503, false, true), (404, false, false), (503, true, false)]
        {
            let rig =
                Rig::start(|source| if is_advisory { source.advisory() } else { source }).await;
            rig.server.lock().refusals.insert("nodes", status);
            rig.send("ERROR", json!({"code": 410}));
            assert!(rig.requests(30).await.contains("watch pods"));
            assert_eq!(rig.may_write().await, !holds);
            assert_eq!(rig.api.outdated_for().map(|time| time.as_secs()), holds.then_some(30));
            rig.server.lock().refusals.clear();
            assert!(rig.requests(10).await.contains("watch nodes"));
            assert!(rig.may_write().await);
        }
    }
}

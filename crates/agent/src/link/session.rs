//! One stream, from Hello until it breaks.

use std::collections::HashMap;
use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use olmfleet_model::{Digest, NamespaceView};
use olmfleet_protocol::v1;
use olmfleet_protocol::v1::agent_client::AgentClient;
use olmfleet_protocol::v1::agent_message::Kind as Up;
use olmfleet_protocol::v1::resolver_message::Kind as Down;
use olmfleet_protocol::{MAX_MESSAGE_BYTES, Malformed, blobs};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::{Answer, DialError, FetchError, Link, Peer};

const MESSAGES_IN_FLIGHT: usize = 8;
/// The resolver asks for one at a time, and asks again for one that does not come.
const WAITING_UPLOADS: usize = 64;
pub(super) const OPEN_TIMEOUT: Duration = Duration::from_secs(40);

/// Why a stream ended, or never began.
#[derive(Debug, thiserror::Error)]
pub(super) enum Broken {
    #[error("cannot connect: {}", root_cause(&**.0))]
    Dial(DialError),
    #[error("{}: {}", .0.code().description().to_lowercase(), .0.message())]
    Status(#[from] tonic::Status),
    #[error("the resolver did not answer")]
    Silent,
    #[error("the resolver closed the stream")]
    Closed,
    #[error("{}", super::OUT_OF_TOUCH)]
    OutOfTouch,
    #[error("the resolver sent a malformed message: {0}")]
    Malformed(#[from] Malformed),
}

impl Broken {
    pub fn is_twin(&self) -> bool {
        matches!(self, Self::Status(status) if status.code() == tonic::Code::AlreadyExists)
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.last().unwrap_or(error).to_string()
}

struct Session<'a> {
    link: &'a Link,
    up: mpsc::Sender<v1::AgentMessage>,
    is_welcome: Notify,
    /// What the resolver holds of each namespace, and its digest.
    sent: Mutex<HashMap<String, (Arc<NamespaceView>, String)>>,
}

pub(super) async fn run(link: &Link, peer: &impl Peer) -> Broken {
    let (up, outgoing) = mpsc::channel(MESSAGES_IN_FLIGHT);
    let session = Session { link, up, is_welcome: Notify::new(), sent: Mutex::default() };
    let open = async {
        session.send(Up::Hello(peer.hello())).await;
        let channel = peer.dial().await.map_err(Broken::Dial)?;
        let mut client = AgentClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(client.sync(ReceiverStream::new(outgoing)).await?.into_inner())
    };
    let down = match tokio::time::timeout(OPEN_TIMEOUT, open).await.unwrap_or(Err(Broken::Silent)) {
        Ok(down) => down,
        Err(broken) => return broken,
    };
    // Reading never waits for writing, so two ends with full buffers cannot block each other.
    let (wanted, requests) = mpsc::channel(WAITING_UPLOADS);
    let Err(broken) = tokio::select! {
        ended = session.read(down, wanted) => ended,
        never = session.write() => Ok(never),
        never = session.upload(requests, peer) => Ok(never),
    };
    broken
}

impl Session<'_> {
    /// A message for a closed stream is dropped: the reader finds out why it closed.
    async fn send(&self, kind: Up) {
        let _ = self.up.send(v1::AgentMessage { kind: Some(kind) }).await;
    }

    async fn write(&self) -> Infallible {
        // A resolver that a whole fleet has dialled at once says when it is ready for the snapshot.
        self.is_welcome.notified().await;
        {
            let state = &mut *self.link.state.lock();
            state.unsent = state.namespaces.keys().cloned().collect();
            state.namespaces.values_mut().for_each(|namespace| namespace.acknowledged = None);
        }
        self.send_views().await;
        self.send(Up::SnapshotEnd(v1::SnapshotEnd {})).await;
        loop {
            let outbox = std::mem::take(&mut self.link.state.lock().outbox);
            for message in outbox {
                self.send(message).await;
            }
            self.send_views().await;
            self.link.has_news.notified().await;
        }
    }

    /// One pass, so that a namespace that never stops changing holds up no other.
    async fn send_views(&self) {
        let unsent = std::mem::take(&mut self.link.state.lock().unsent);
        for name in unsent {
            let latest = self.link.state.lock().namespaces.get(&name).map(|ns| ns.view.clone());
            let Some(view) = latest else { continue };
            let before = self.sent.lock().get(&name).map(|(view, _)| view.clone());
            let event = v1::NamespaceEvent::between(&name, &before.unwrap_or_default(), &view);
            self.sent.lock().insert(name, (view, event.view_digest.clone()));
            self.send(Up::Event(event)).await;
        }
    }

    async fn upload(&self, mut requests: mpsc::Receiver<Digest>, peer: &impl Peer) -> Infallible {
        while let Some(digest) = requests.recv().await {
            let Some(content) = peer.blob(digest).await else {
                let (digest, message) = (digest.to_string(), "the agent does not hold it".into());
                self.send(Up::BlobMissing(v1::BlobMissing { digest, message })).await;
                continue;
            };
            for chunk in blobs::chunks(digest, content) {
                self.send(Up::BlobChunk(chunk)).await;
            }
        }
        std::future::pending().await
    }

    async fn read(
        &self,
        mut down: Streaming<v1::ResolverMessage>,
        wanted: mpsc::Sender<Digest>,
    ) -> Result<Infallible, Broken> {
        let digest = |text: &str| text.parse::<Digest>().map_err(Malformed::from);
        loop {
            match down.message().await?.ok_or(Broken::Closed)?.kind {
                Some(Down::Welcome(welcome)) => self.welcomed(welcome),
                Some(Down::Decision(decision)) => self.decided(decision)?,
                Some(Down::Catalogs(statuses)) => self.catalogs_changed(statuses)?,
                Some(Down::Directives(all)) => drop(self.link.directives.send_replace(all)),
                Some(Down::BlobRequest(request)) => drop(wanted.try_send(digest(&request.digest)?)),
                Some(Down::BlobChunk(chunk)) => {
                    self.link.state.lock().downloads.add(digest(&chunk.digest)?, &chunk);
                }
                Some(Down::BlobMissing(missing)) => {
                    let error = Err(FetchError::Missing(missing.message));
                    self.link.state.lock().downloads.finish(digest(&missing.digest)?, &error);
                }
                None => tracing::debug!("ignoring a message from a newer resolver"),
            }
        }
    }

    fn welcomed(&self, welcome: v1::Welcome) {
        tracing::info!(version = welcome.resolver_version, "connected to the resolver");
        let mut state = self.link.state.lock();
        (state.connected, state.last_failure) = (true, None);
        drop(state);
        self.is_welcome.notify_one();
        publish(&self.link.allowed_registries, Some(welcome.allowed_registries));
    }

    fn decided(&self, message: v1::NamespaceDecision) -> Result<(), Malformed> {
        let v1::NamespaceDecision { id, namespace, view_digest, orders } = message;
        let mut sent = self.sent.lock();
        let Some((view, _)) = sent.get(&namespace).filter(|(_, digest)| *digest == view_digest)
        else {
            return Ok(());
        };
        let view = view.clone();
        if view.is_empty() {
            sent.remove(&namespace);
        }
        drop(sent);
        let decision = orders.unwrap_or_default().try_into()?;
        self.link.answered(&namespace, &view, Answer { id, decision });
        Ok(())
    }

    fn catalogs_changed(&self, statuses: v1::CatalogStatuses) -> Result<(), Malformed> {
        let states = statuses.catalogs.into_iter().map(|status| {
            let catalog = status.catalog.unwrap_or_default().into();
            Ok((catalog, status.state.unwrap_or_default().try_into()?))
        });
        publish(&self.link.catalogs, states.collect::<Result<_, Malformed>>()?);
        Ok(())
    }
}

/// Wakes the receivers only for a real change.
fn publish<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    channel.send_if_modified(|known| {
        let old = std::mem::replace(known, value);
        old != *known
    });
}

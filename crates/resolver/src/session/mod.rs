//! One agent's stream, from its greeting to its end.
//!
//! Three things run side by side in one task: the [`Conversation`], which takes in events and
//! answers them; the sending of blobs; and the [`Lease`], which ends the other two the moment the
//! agent may no longer speak for its cluster. Every queue is bounded, so an agent that sends too
//! fast or reads too slowly holds up only itself.

mod blobs;
mod catalogs;
mod conversation;
mod directives;
mod lease;
mod ledger;
mod record;
mod standings;
mod uploads;
mod views;

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt};
use olmfleet_protocol::v1::{self as pb, agent_message, agent_server, resolver_message};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use self::conversation::Conversation;
pub use self::directives::{DirectiveAlerts, follow_directives};
use self::lease::Lease;
pub use self::lease::{LiveSessions, follow_store};
use crate::error::{Error, Result};
use crate::identity::Pass;
use crate::limits::{GREETING_TIMEOUT, MAX_BLOB_REQUESTS, MAX_REPORT_CHARS, STALL_TIMEOUT};
use crate::shared::Shared;

/// How many messages may wait for an agent to read them.
const OUTBOX: usize = 8;

type Inbox = Streaming<pb::AgentMessage>;

pub struct AgentService(pub Arc<Shared>);

#[tonic::async_trait]
impl agent_server::Agent for AgentService {
    type SyncStream = BoxStream<'static, Result<pb::ResolverMessage, Status>>;

    async fn sync(&self, request: Request<Inbox>) -> Result<Response<Self::SyncStream>, Status> {
        let (pass, inbox) = Pass::take(request)?;
        let (outbox, messages) = mpsc::channel(OUTBOX);
        let session = tokio::spawn(run(self.0.clone(), pass, inbox, Outbox(outbox)));
        let ending = stream::once(session).filter_map(|ended| async {
            let ended = ended.unwrap_or_else(|panic| Err(Error::Internal(panic.to_string())));
            ended.err().map(|error| Err(error.into()))
        });
        Ok(Response::new(ReceiverStream::new(messages).map(|m| Ok(*m)).chain(ending).boxed()))
    }
}

async fn run(shared: Arc<Shared>, pass: Pass, mut inbox: Inbox, outbox: Outbox) -> Result<()> {
    let hello = match timeout(GREETING_TIMEOUT, inbox.message()).await {
        Ok(Ok(Some(pb::AgentMessage { kind: Some(agent_message::Kind::Hello(hello)) }))) => hello,
        _ => return Err(Error::Invalid("the stream must start with Hello".into())),
    };
    let lease = Lease::take(&shared, pass, &hello).await.inspect_err(|error| {
        tracing::warn!(cluster = brief(&hello.cluster), %error, "refused an agent");
    })?;
    let cluster = lease.fence.cluster.as_str();
    tracing::info!(cluster, version = brief(&hello.agent_version), "an agent connected");
    let (blob_requests, wanted) = mpsc::channel(MAX_BLOB_REQUESTS);
    let talk = async {
        let conversation = Conversation::open(&shared, &lease.fence, hello, &outbox, blob_requests);
        conversation.await?.run(&mut inbox).await
    };
    let ended = tokio::select! {
        biased;
        lost = lease.lost() => Err(lost),
        sent = blobs::send(&shared, cluster, wanted, &outbox) => sent,
        talked = talk => talked,
    };
    match &ended {
        Ok(()) | Err(Error::ShuttingDown) => tracing::info!(cluster, "an agent disconnected"),
        Err(error) => tracing::warn!(cluster, %error, "ended an agent's stream"),
    }
    lease.release().await;
    ended
}

/// Messages are boxed because the channel allocates room for dozens, for each of many sessions.
struct Outbox(mpsc::Sender<Box<pb::ResolverMessage>>);

impl Outbox {
    async fn send(&self, kind: resolver_message::Kind) -> Result<()> {
        let message = Box::new(pb::ResolverMessage { kind: Some(kind) });
        let sent = self.0.send_timeout(message, STALL_TIMEOUT).await;
        sent.map_err(|_| Error::Aborted("the agent has stopped reading".into()))
    }
}

/// An agent's text, cut to what is worth keeping.
fn brief(text: &str) -> String {
    text.chars().take(MAX_REPORT_CHARS).collect()
}

//! gRPC's framing of `Agent.Sync`.
//!
//! tonic would keep a buffer in each direction, as large as the largest burst, for as long as a
//! stream is open. Over a fleet that is more memory than the views take. These keep none.

use std::convert::Infallible;
use std::error::Error as _;

use bytes::{BufMut, Bytes, BytesMut};
use futures::stream::{self, StreamExt};
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use olmfleet_protocol::MAX_MESSAGE_BYTES;
use olmfleet_protocol::v1::resolver_message::Kind;
use olmfleet_protocol::v1::{self as pb};
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tonic::body::Body;

use super::framing::{BadFrame, HEADER, take_message};
use crate::error::{Error, Result};
use crate::limits::{MAX_GREETING_BYTES, STALL_TIMEOUT};

/// How many sendings may wait for an agent to read them.
const OUTBOX: usize = 2;

pub struct Inbox {
    body: Body,
    unread: BytesMut,
}

impl Inbox {
    pub fn new(body: Body) -> Self {
        Self { body, unread: BytesMut::new() }
    }

    /// The next message, unless the agent has hung up. Dropping the future loses none.
    pub async fn message(&mut self) -> Result<Option<pb::AgentMessage>> {
        self.message_within(MAX_MESSAGE_BYTES).await
    }

    /// The first message. It is small, since a cluster may have any number of streams until then.
    pub async fn greeting(&mut self) -> Result<Option<pb::AgentMessage>> {
        self.message_within(MAX_GREETING_BYTES).await
    }

    async fn message_within(&mut self, limit: usize) -> Result<Option<pb::AgentMessage>> {
        loop {
            if let Some(message) = self.whole_message(limit)? {
                return Ok(Some(message));
            }
            let frame = match self.body.frame().await {
                Some(Ok(frame)) => frame,
                Some(Err(status)) => return Err(broken(&status)),
                None if self.unread.is_empty() => return Ok(None),
                None => return Err(Error::Aborted("the stream ended within a message".into())),
            };
            self.unread.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }

    fn whole_message(&mut self, limit: usize) -> Result<Option<pb::AgentMessage>> {
        let message = take_message(&mut self.unread, limit).map_err(|error| match error {
            BadFrame::Compressed => Error::Invalid(error.to_string()),
            BadFrame::TooLarge { .. } => Error::OverLimit(error.to_string()),
        })?;
        let Some(message) = message.map(pb::AgentMessage::decode) else { return Ok(None) };
        message.map(Some).map_err(|error| Error::Invalid(error.to_string()))
    }
}

/// Only the innermost cause says what happened.
fn broken(status: &Status) -> Error {
    let causes = std::iter::successors(status.source(), |&cause| cause.source());
    let cause = causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string);
    Error::Aborted(format!("the connection broke: {cause}"))
}

pub struct Outbox(mpsc::Sender<Bytes>);

impl Outbox {
    pub async fn send(&self, message: Kind) -> Result<()> {
        self.send_all(vec![message]).await
    }

    /// Sends messages with one write.
    pub async fn send_all(&self, messages: Vec<Kind>) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let sent = self.0.send_timeout(frame(messages), STALL_TIMEOUT).await;
        sent.map_err(|_| Error::Aborted("the agent has stopped reading".into()))
    }
}

/// A `ResolverMessage` is nothing but its kind, and is encoded the same.
fn frame(messages: Vec<Kind>) -> Bytes {
    let lengths: Vec<_> = messages.iter().map(Kind::encoded_len).collect();
    let mut framed = Vec::with_capacity(lengths.iter().map(|length| HEADER + length).sum());
    for (message, length) in messages.iter().zip(lengths) {
        framed.put_u8(0);
        framed.put_u32(length as u32);
        message.encode(&mut framed);
    }
    framed.into()
}

/// A response of all that goes into an outbox, and then the status that its holder ends with.
pub fn respond<F>(start: impl FnOnce(Outbox) -> F) -> http::Response<Body>
where
    F: Future<Output = Status> + Send + 'static,
{
    let (outbox, sent) = mpsc::channel(OUTBOX);
    let trailers = stream::once(start(Outbox(outbox))).map(|status| {
        let mut trailers = HeaderMap::new();
        // Only metadata can be refused, and there is none.
        let _ = status.add_header(&mut trailers);
        Frame::trailers(trailers)
    });
    let frames = ReceiverStream::new(sent).map(Frame::data).chain(trailers);
    let body = Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>)));
    let mut response = http::Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

#[cfg(test)]
mod tests {
    use pb::agent_message::Kind as Up;

    use super::*;

    fn inbox(bytes: &[u8], piece: usize) -> Inbox {
        let frames = bytes.chunks(piece).map(|it| Frame::data(Bytes::copy_from_slice(it)));
        let frames: Vec<_> = frames.map(Ok::<_, Infallible>).collect();
        Inbox::new(Body::new(StreamBody::new(stream::iter(frames))))
    }

    #[tokio::test]
    async fn messages_are_read_wherever_frames_are_cut() {
        let kinds = [Some(Up::Hello(pb::Hello { cluster: "east".into(), ..<_>::default() })), None];
        let messages = kinds.map(|kind| pb::AgentMessage { kind });
        let framed =
            |it: &pb::AgentMessage| [vec![0, 0, 0, 0], it.encode_length_delimited_to_vec()];
        let bytes = messages.iter().flat_map(framed).collect::<Vec<_>>().concat();
        for piece in 1..=bytes.len() {
            let mut inbox = inbox(&bytes, piece);
            for message in &messages {
                assert_eq!(inbox.message().await.unwrap().as_ref(), Some(message));
            }
            assert_eq!((inbox.message().await.unwrap(), inbox.unread.capacity()), (None, 0));
        }
    }

    #[tokio::test]
    async fn a_broken_connection_is_no_hanging_up() {
        let reset = Err::<Frame<Bytes>, _>(std::io::Error::other("reset by peer"));
        let mut inbox = Inbox::new(Body::new(StreamBody::new(stream::iter([reset]))));
        let error = inbox.message().await.unwrap_err();
        assert_eq!(error.to_string(), "the connection broke: reset by peer");
    }

    #[tokio::test]
    async fn what_is_no_message_is_refused() {
        for (bytes, why) in [
            (&[1, 0, 0, 0, 0][..], "compressed"),
            (&[0, 0, 0x40, 0, 1], "the limit is"),
            (&[0, 0, 0, 0, 2, 0], "ended within a message"),
            (&[0, 0, 0, 0, 1, 0xff], "failed to decode"),
        ] {
            let error = inbox(bytes, 8).message().await.unwrap_err();
            assert!(error.to_string().contains(why), "{error}");
        }
    }
}

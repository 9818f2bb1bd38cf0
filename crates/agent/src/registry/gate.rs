//! Bounds what callers, who may be any pod, can make the agent spend. `docs/limits.md` lists it.

use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use http_body_util::BodyExt;
use kube_cache::Key;
use olmfleet_model::Digest;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use crate::catalogs::Catalogs;

const CONNECTIONS: usize = 128;
const CONNECTIONS_OF_PEER: usize = 32;
/// Lists of bundles have turns of their own, since clients make other calls while they read one.
const LISTS: usize = 2;
const OTHER_CALLS: usize = 4;
const LONGEST_WAIT: Duration = Duration::from_secs(30);
pub const LONGEST_CALL: Duration = Duration::from_secs(120);

pub struct Gate {
    catalogs: Arc<Catalogs>,
    peers: Peers,
    lists: Arc<Semaphore>,
    other_calls: Arc<Semaphore>,
}

/// What a request's connection is for.
#[derive(Clone)]
pub struct Connection {
    pub catalog: Key,
    pub uid: String,
    pub hang_up: CancellationToken,
}

/// An admitted call. Its turn lasts for as long as any clone.
#[derive(Clone)]
pub struct Call {
    /// The content that it is answered from.
    pub index: Digest,
    _turn: Arc<Turn>,
}

struct Turn {
    _permit: OwnedSemaphorePermit,
    _deadline: AbortOnDropHandle<()>,
}

/// Part of an answer, which keeps the turn until it is sent: unread answers cannot pile up.
struct Unsent {
    bytes: Bytes,
    _call: Call,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// The address of each open connection.
#[derive(Default)]
struct Peers(Mutex<Vec<Weak<IpAddr>>>);

impl Peers {
    fn admit(&self, peer: IpAddr) -> Option<Arc<IpAddr>> {
        let mut open = self.0.lock();
        open.retain(|place| place.strong_count() > 0);
        let own = open.iter().filter_map(Weak::upgrade).filter(|other| **other == peer).count();
        let has_room = open.len() < CONNECTIONS && own < CONNECTIONS_OF_PEER;
        has_room.then(|| Arc::new(peer)).inspect(|place| open.push(Arc::downgrade(place)))
    }
}

impl Gate {
    pub fn new(catalogs: Arc<Catalogs>) -> Self {
        Self {
            catalogs,
            peers: Peers::default(),
            lists: Arc::new(Semaphore::new(LISTS)),
            other_calls: Arc::new(Semaphore::new(OTHER_CALLS)),
        }
    }

    /// A place for a connection, which is held until it is dropped.
    pub fn place_for(&self, peer: IpAddr) -> Option<Arc<IpAddr>> {
        self.peers.admit(peer)
    }

    fn index(&self, connection: &Connection) -> Result<Digest, Status> {
        let index = self.catalogs.index_to_serve(&connection.catalog, &connection.uid);
        index.ok_or_else(|| Status::unavailable("the catalog is not loaded; see its CatalogSource"))
    }

    async fn pass(
        &self,
        connection: &Connection,
        mut request: Request,
        next: Next,
    ) -> Result<Response, Status> {
        let turns = match request.uri().path() {
            "/api.Registry/ListBundles" => &self.lists,
            path if path.starts_with("/api.Registry/") => &self.other_calls,
            path if path.starts_with("/grpc.reflection.") => return Ok(next.run(request).await),
            _ => {
                self.index(connection)?;
                return Ok(next.run(request).await);
            }
        };
        let turn = Turn::take(turns, connection.hang_up.clone()).await?;
        let call = Call { index: self.index(connection)?, _turn: Arc::new(turn) };
        request.extensions_mut().insert(call.clone());
        // In a task, so that a caller who cancels leaves no work behind that has no turn.
        let answer = tokio::spawn(async move { holding(next.run(request).await, call) });
        answer.await.map_err(|_| Status::internal("the call failed"))
    }
}

impl Turn {
    async fn take(turns: &Arc<Semaphore>, hang_up: CancellationToken) -> Result<Self, Status> {
        let Ok(Ok(_permit)) = timeout(LONGEST_WAIT, turns.clone().acquire_owned()).await else {
            return Err(Status::resource_exhausted("too many calls are under way; try again"));
        };
        let deadline = tokio::spawn(async move {
            sleep(LONGEST_CALL).await;
            hang_up.cancel();
        });
        Ok(Self { _permit, _deadline: AbortOnDropHandle::new(deadline) })
    }
}

fn holding(response: Response, call: Call) -> Response {
    response.map(|body| {
        Body::new(body.map_frame(move |frame| {
            frame.map_data(|bytes| Bytes::from_owner(Unsent { bytes, _call: call.clone() }))
        }))
    })
}

pub async fn admit(
    State(gate): State<Arc<Gate>>,
    Extension(connection): Extension<Connection>,
    request: Request,
    next: Next,
) -> Response {
    gate.pass(&connection, request, next).await.unwrap_or_else(Status::into_http)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_peer_cannot_take_every_place() {
        let peers = Peers::default();
        let all_for = |last| {
            Vec::from_iter(std::iter::from_fn(|| peers.admit(IpAddr::from([127, 0, 0, last]))))
        };
        let mut places = Vec::from_iter((1..=5).map(all_for));
        assert_eq!(Vec::from_iter(places.iter().map(Vec::len)), [32, 32, 32, 32, 0]);
        places[0].pop();
        assert_eq!(all_for(5).len(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn an_unsent_answer_keeps_its_turn_until_its_connection_is_ended() {
        let (turns, hang_up) = (Arc::new(Semaphore::new(1)), CancellationToken::new());
        let turn = Turn::take(&turns, hang_up.clone()).await.unwrap();
        let call = Call { index: Digest::of(b""), _turn: Arc::new(turn) };
        let unsent = holding(Response::new("answer".into()), call).into_body().frame().await;

        let refusal = Turn::take(&turns, CancellationToken::new()).await.err().unwrap();
        assert_eq!(refusal.code(), tonic::Code::ResourceExhausted);
        timeout(LONGEST_CALL, hang_up.cancelled()).await.expect("the connection is ended");
        drop(unsent);
        assert_eq!(turns.available_permits(), 1);
    }
}

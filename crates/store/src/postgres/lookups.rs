//! Reads of single records. Those that arrive while others are under way share a query.

use std::collections::HashMap;

use futures::stream::{self, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::database::Connections;
use super::entries;
use crate::backend::BATCH;
use crate::{Entry, Error, Result};

const GET: &str = "SELECT key, revision, value FROM olmfleet.records WHERE key = ANY ($1)";
const QUERIES_AT_ONCE: usize = 3;

type Request = (String, oneshot::Sender<Result<Option<Entry>>>);

pub struct Lookups {
    requests: mpsc::Sender<Request>,
    _task: AbortOnDropHandle<()>,
}

impl Lookups {
    pub fn start(connections: Connections) -> Self {
        let (requests, mut queue) = mpsc::channel(BATCH * QUERIES_AT_ONCE);
        let batches = stream::poll_fn(move |cx| queue.poll_recv(cx)).ready_chunks(BATCH);
        let serve = move |batch| answer(connections.clone(), batch);
        let task = tokio::spawn(batches.for_each_concurrent(QUERIES_AT_ONCE, serve));
        Self { requests, _task: AbortOnDropHandle::new(task) }
    }

    pub async fn get(&self, key: &str) -> Result<Option<Entry>> {
        let stopped = || Error::Stopped("its reader has ended".into());
        let (reply, answer) = oneshot::channel();
        self.requests.send((key.to_owned(), reply)).await.map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }
}

async fn answer(connections: Connections, batch: Vec<Request>) {
    let keys: Vec<_> = batch.iter().map(|(key, _)| key.as_bytes()).collect();
    let found = connections.query(GET, &[&keys]).await.and_then(entries);
    let found: Result<HashMap<_, _>> =
        found.map(|entries| entries.into_iter().map(|it| (it.key.clone(), it)).collect());
    for (key, reply) in batch {
        let _ = reply.send(found.as_ref().map(|it| it.get(&key).cloned()).map_err(Error::clone));
    }
}

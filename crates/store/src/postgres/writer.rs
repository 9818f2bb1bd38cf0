//! The one task that writes. Transactions that arrive during a commit share the next one.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::database::Connections;
use super::schema;
use crate::{Error, Result, Revision, Transaction};

/// How many transactions may wait, and how many share a commit.
const QUEUE: usize = 512;
/// A group that has reached this size takes no more, so that other replicas get their turn.
const GROUP_BYTES: usize = 4 << 20;

type Reply = oneshot::Sender<Result<Revision>>;

pub struct Writer {
    requests: mpsc::Sender<(Transaction, Reply)>,
    _task: AbortOnDropHandle<()>,
}

impl Writer {
    pub fn start(connection: Connections) -> Self {
        let (requests, queue) = mpsc::channel(QUEUE);
        Self { requests, _task: AbortOnDropHandle::new(tokio::spawn(run(connection, queue))) }
    }

    pub async fn commit(&self, transaction: Transaction) -> Result<Revision> {
        let stopped = || Error::Stopped("its writer has ended".into());
        let (reply, answer) = oneshot::channel();
        self.requests.send((transaction, reply)).await.map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }
}

async fn run(connection: Connections, mut queue: mpsc::Receiver<(Transaction, Reply)>) {
    let mut next = queue.recv().await;
    while next.is_some() {
        let mut group = Group::default();
        while let Some((transaction, reply)) = next.take_if(|(it, _)| group.has_room_for(it)) {
            group.add(transaction, reply);
            next = queue.try_recv().ok();
        }
        let committed = group.commit(&connection).await;
        for (number, reply) in (1..).zip(group.replies) {
            let outcome = committed.as_ref().map_err(Error::clone);
            let _ = reply.send(outcome.and_then(|outcome| outcome.of(number)));
        }
        if next.is_none() {
            next = queue.recv().await;
        }
    }
}

/// Transactions, numbered from 1, whose guards can all be checked before any of their writes.
#[derive(Default)]
struct Group {
    replies: Vec<Reply>,
    guards: Vec<(i32, String, Option<Revision>)>,
    writes: BTreeMap<String, (i32, Option<Bytes>)>,
    bytes: usize,
}

struct Outcome {
    base: i64,
    conflicts: HashMap<i32, Vec<u8>>,
}

impl Outcome {
    fn of(&self, number: i32) -> Result<Revision> {
        match self.conflicts.get(&number) {
            Some(key) => Err(Error::Conflict { key: String::from_utf8_lossy(key).into_owned() }),
            None => Ok(Revision((self.base + i64::from(number)).cast_unsigned())),
        }
    }
}

impl Group {
    fn has_room_for(&self, transaction: &Transaction) -> bool {
        let guarded = transaction.guards.iter().map(|(key, _)| key);
        let mut keys = guarded.chain(transaction.writes.iter().map(|(key, _)| key));
        self.replies.len() < QUEUE
            && self.bytes < GROUP_BYTES
            && !keys.any(|key| self.writes.contains_key(key))
    }

    fn add(&mut self, transaction: Transaction, reply: Reply) {
        self.replies.push(reply);
        let number = self.replies.len() as i32;
        self.guards.extend(transaction.guards.into_iter().map(|(key, at)| (number, key, at)));
        for (key, value) in transaction.writes {
            self.bytes += key.len() + value.as_ref().map_or(0, Bytes::len);
            self.writes.insert(key, (number, value));
        }
    }

    async fn commit(&self, connection: &Connections) -> Result<Outcome> {
        let guards = self.guards.iter().map(|(number, key, at)| {
            (*number, key.as_bytes(), at.map(|revision| revision.0.cast_signed()))
        });
        let writes = self.writes.iter();
        let writes =
            writes.map(|(key, (number, value))| (*number, key.as_bytes(), value.as_deref()));
        let guards: (Vec<_>, Vec<_>, Vec<_>) = guards.collect();
        let writes: (Vec<_>, Vec<_>, Vec<_>) = writes.collect();
        let count = self.replies.len() as i32;
        let rows = connection
            .query(
                "SELECT * FROM olmfleet.commit_group($1, $2, $3, $4, $5, $6, $7, $8)",
                &[
                    &schema::FORMAT,
                    &count,
                    &guards.0,
                    &guards.1,
                    &guards.2,
                    &writes.0,
                    &writes.1,
                    &writes.2,
                ],
            )
            .await?;
        let row = rows.first().ok_or_else(|| Error::Damaged("a commit has no outcome".into()))?;
        let format = row.try_get("stored_format")?;
        if format != schema::FORMAT {
            return Err(Error::Stopped(schema::newer(format).to_string()));
        }
        let (refused, keys): (Vec<i32>, Vec<Vec<u8>>) =
            (row.try_get("refused")?, row.try_get("conflicts")?);
        Ok(Outcome {
            base: row.try_get("base")?,
            conflicts: refused.into_iter().zip(keys).collect(),
        })
    }
}

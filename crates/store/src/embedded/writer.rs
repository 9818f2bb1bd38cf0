//! The one thread that writes. Transactions that arrive during a sync share the next one.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use tokio::sync::{broadcast, mpsc, oneshot};

use super::journal::Journal;
use super::records::{Records, Staged};
use crate::{Changes, Error, Result, Revision, Transaction};

/// How many transactions may wait, and so how many can share a sync.
const QUEUE: usize = 512;
/// How many groups a watcher may fall behind.
const FEED: usize = 1024;

type Request = (Transaction, oneshot::Sender<Result<Revision>>);

pub struct Writer {
    // Before the thread, which ends when this is dropped.
    requests: mpsc::Sender<Request>,
    changes: broadcast::Sender<Changes>,
    _thread: JoinOnDrop,
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

impl Writer {
    pub fn start(records: Arc<Records>, journal: Journal) -> Result<Self> {
        let (requests, queue) = mpsc::channel(QUEUE);
        let changes = broadcast::Sender::new(FEED);
        let last = records.last_revision()?;
        let committer =
            Committer { records, journal, last, changes: changes.clone(), failure: None };
        let thread = thread::Builder::new().name("store".into()).spawn(|| committer.run(queue))?;
        Ok(Self { requests, changes, _thread: JoinOnDrop(Some(thread)) })
    }

    pub async fn commit(&self, transaction: Transaction) -> Result<Revision> {
        let stopped = || Error::Stopped("its writer has ended".into());
        let (reply, answer) = oneshot::channel();
        self.requests.send((transaction, reply)).await.map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }

    pub fn changes(&self) -> broadcast::Receiver<Changes> {
        self.changes.subscribe()
    }
}

struct Committer {
    records: Arc<Records>,
    journal: Journal,
    last: Revision,
    changes: broadcast::Sender<Changes>,
    /// After a failed write nobody knows what the disk holds, until the store is opened again.
    failure: Option<Error>,
}

impl Committer {
    fn run(mut self, mut queue: mpsc::Receiver<Request>) {
        let mut group = Vec::new();
        while queue.blocking_recv_many(&mut group, QUEUE) > 0 {
            let mut staged = Staged::new();
            let answers: Vec<_> = group
                .drain(..)
                .map(|(transaction, reply)| (self.stage(transaction, &mut staged), reply))
                .collect();
            let written = self.write(staged);
            for (answer, reply) in answers {
                let _ = reply.send(written.clone().and(answer));
            }
        }
    }

    fn stage(&mut self, transaction: Transaction, staged: &mut Staged) -> Result<Revision> {
        for (key, expected) in transaction.guards {
            let actual = match staged.get(&key) {
                Some(write) => write.as_ref().map(|(revision, _)| *revision),
                None => self.records.revision(&key)?,
            };
            if actual != expected {
                return Err(Error::Conflict { key });
            }
        }
        self.last.0 += 1;
        let writes = transaction.writes.into_iter();
        staged.extend(writes.map(|(key, value)| (key, value.map(|value| (self.last, value)))));
        Ok(self.last)
    }

    fn write(&mut self, staged: Staged) -> Result<()> {
        if self.failure.is_none() && !staged.is_empty() {
            match self.journal.write(&self.records, &staged, self.last) {
                Ok(()) => drop(self.changes.send(Changes::Keys(staged.into_keys().collect()))),
                Err(Error::Unavailable(cause)) => {
                    self.failure = Some(Error::Stopped(cause.to_string()))
                }
                Err(error) => self.failure = Some(Error::Stopped(error.to_string())),
            }
        }
        self.failure.clone().map_or(Ok(()), Err)
    }
}

//! Work that one replica does for all: driving rollouts, polling a catalog, retention.

use std::collections::HashSet;
use std::time::Duration;

use olmfleet_store::{Error::Conflict, Revision, Store, Transaction};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::sleep;

use super::changed_elsewhere;
use crate::error::Result;
use crate::records::{DUTIES, DutyRecord};

const RETRY: Duration = Duration::from_secs(1);

/// Hands out each duty to one holder at a time. Clones share what this process holds.
#[derive(Clone)]
pub struct Duties {
    store: Store,
    replica: u64,
    held: watch::Sender<HashSet<String>>,
}

/// Held until it is dropped, or until this replica is struck off.
pub struct Duty {
    duties: Duties,
    name: String,
    /// `None` on a store that no other process can open.
    epoch: Option<Revision>,
}

/// Who is in the way.
enum Holder {
    ThisProcess,
    /// The duty's record is at this revision.
    Another(Revision),
}

impl Duties {
    pub fn new(store: Store, replica: u64) -> Self {
        Self { store, replica, held: watch::Sender::default() }
    }

    pub fn is_held_here(&self, name: &str) -> bool {
        self.held.borrow().contains(name)
    }

    /// Takes a duty unless someone has it.
    pub async fn try_take(&self, name: &str) -> Result<Option<Duty>> {
        Ok(self.claim(name).await?.ok())
    }

    /// Takes a duty as soon as nobody has it.
    pub async fn take(&self, name: &str) -> Duty {
        loop {
            match self.claim(name).await {
                Ok(Ok(duty)) => return duty,
                Ok(Err(Holder::ThisProcess)) => {
                    let _ = self.held.subscribe().wait_for(|held| !held.contains(name)).await;
                }
                Ok(Err(Holder::Another(at))) => {
                    changed_elsewhere(&self.store, &DUTIES, name, Some(at)).await;
                }
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    async fn claim(&self, name: &str) -> Result<Result<Duty, Holder>> {
        if !self.held.send_if_modified(|held| held.insert(name.to_owned())) {
            return Ok(Err(Holder::ThisProcess));
        }
        let mut duty = Duty { duties: self.clone(), name: name.to_owned(), epoch: None };
        while duty.epoch.is_none() && self.store.backend().is_shared() {
            let last = self.store.get(&DUTIES, name).await?;
            if let Some(last) = last.as_ref().filter(|last| last.value.replica != self.replica) {
                return Ok(Err(Holder::Another(last.revision)));
            }
            let mut claim = Transaction::default();
            claim.expect(&DUTIES, name, last.map(|last| last.revision));
            claim.put(&DUTIES, name, &DutyRecord { replica: self.replica });
            duty.epoch = match self.store.commit(claim).await {
                Err(Conflict { .. }) => continue,
                committed => Some(committed?),
            };
            tracing::info!(duty = name, "this replica takes on a duty");
        }
        Ok(Ok(duty))
    }
}

impl Duty {
    /// Makes a transaction fail if the duty has passed to another.
    pub fn guard(&self, mut transaction: Transaction) -> Transaction {
        if self.epoch.is_some() {
            transaction.expect(&DUTIES, &self.name, self.epoch);
        }
        transaction
    }

    /// Does the work, and drops it when the duty is lost.
    pub async fn perform(&self, work: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            _ = changed_elsewhere(&self.duties.store, &DUTIES, &self.name, self.epoch) => {
                tracing::warn!(duty = self.name, "this replica has lost a duty");
            }
            () = work => {}
        }
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        self.duties.held.send_if_modified(|held| held.remove(&self.name));
        if let (Some(_), Ok(runtime)) = (self.epoch, Handle::try_current()) {
            let (store, mut release) = (self.duties.store.clone(), self.guard(<_>::default()));
            release.delete(&DUTIES, &self.name);
            // If this fails, the record is found later as an orphan.
            runtime.spawn(async move { store.commit(release).await });
        }
    }
}

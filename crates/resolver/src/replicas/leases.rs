//! Work that one replica does for all: driving rollouts, polling a catalog, retention.

use std::collections::HashSet;
use std::time::Duration;

use olmfleet_store::Error::Conflict;
use olmfleet_store::{Revision, Store, Transaction};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::error::Result;
use crate::records::{LEASES, LeaseRecord, changed_elsewhere};

const RETRY: Duration = Duration::from_secs(1);

/// Hands out each lease to one holder at a time. Clones share what this process holds.
#[derive(Clone)]
pub struct SingletonLeases {
    store: Store,
    replica: u64,
    held: watch::Sender<HashSet<String>>,
}

/// Held until it is dropped, or until this replica is struck off.
pub struct SingletonLease {
    leases: SingletonLeases,
    name: String,
    /// `None` on a store that no other process can open.
    epoch: Option<Revision>,
}

/// Who is in the way.
enum Holder {
    ThisProcess,
    /// The lease's record is at this revision.
    Another(Revision),
}

impl SingletonLeases {
    pub fn new(store: Store, replica: u64) -> Self {
        Self { store, replica, held: watch::Sender::default() }
    }

    pub fn is_held_here(&self, name: &str) -> bool {
        self.held.borrow().contains(name)
    }

    /// Takes a lease unless someone has it.
    pub async fn try_take(&self, name: &str) -> Result<Option<SingletonLease>> {
        Ok(self.claim(name).await?.ok())
    }

    /// Takes a lease as soon as nobody has it.
    pub async fn take(&self, name: &str) -> SingletonLease {
        loop {
            match self.claim(name).await {
                Ok(Ok(lease)) => return lease,
                Ok(Err(Holder::ThisProcess)) => {
                    let _ = self.held.subscribe().wait_for(|held| !held.contains(name)).await;
                }
                Ok(Err(Holder::Another(at))) => {
                    changed_elsewhere(&self.store, &LEASES, name, Some(at)).await;
                }
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    async fn claim(&self, name: &str) -> Result<Result<SingletonLease, Holder>> {
        if !self.held.send_if_modified(|held| held.insert(name.to_owned())) {
            return Ok(Err(Holder::ThisProcess));
        }
        let mut lease = SingletonLease { leases: self.clone(), name: name.to_owned(), epoch: None };
        while lease.epoch.is_none() && self.store.backend().is_shared() {
            let last = self.store.get(&LEASES, name).await?;
            if let Some(last) = last.as_ref().filter(|last| last.value.replica != self.replica) {
                return Ok(Err(Holder::Another(last.revision)));
            }
            let mut claim = Transaction::default();
            claim.expect(&LEASES, name, last.map(|last| last.revision));
            claim.put(&LEASES, name, &LeaseRecord { replica: self.replica });
            lease.epoch = match self.store.commit(claim).await {
                Err(Conflict { .. }) => continue,
                committed => Some(committed?),
            };
            tracing::info!(duty = name, "this replica takes on a duty");
        }
        Ok(Ok(lease))
    }
}

impl SingletonLease {
    /// Makes a transaction fail if the lease has passed to another.
    pub fn guard(&self, mut transaction: Transaction) -> Transaction {
        if self.epoch.is_some() {
            transaction.expect(&LEASES, &self.name, self.epoch);
        }
        transaction
    }

    /// Does the work, and drops it when the lease is lost.
    pub async fn perform(&self, work: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            _ = changed_elsewhere(&self.leases.store, &LEASES, &self.name, self.epoch) => {
                tracing::warn!(duty = self.name, "this replica has lost a duty");
            }
            () = work => {}
        }
    }
}

impl Drop for SingletonLease {
    fn drop(&mut self) {
        self.leases.held.send_if_modified(|held| held.remove(&self.name));
        if let (Some(_), Ok(runtime)) = (self.epoch, Handle::try_current()) {
            let (store, mut release) = (self.leases.store.clone(), self.guard(<_>::default()));
            release.delete(&LEASES, &self.name);
            // If this fails, the record is found later as an orphan.
            runtime.spawn(async move { store.commit(release).await });
        }
    }
}

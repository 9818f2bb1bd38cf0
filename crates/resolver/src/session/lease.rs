//! The right to speak for a cluster. One stream holds it at a time, and writes under its epoch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use futures::future::OptionFuture;
use olmfleet_protocol::v1 as pb;
use olmfleet_store::{Changed, Revision, Transaction};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::brief;
use crate::clock::now;
use crate::error::{Error, Result};
use crate::identity::{Caller, Pass};
use crate::labels::check_name;
use crate::records::{CLUSTERS, ClusterRecord, SESSIONS, SessionRecord};
use crate::shared::Shared;

/// The streams that this process holds, by cluster and epoch.
#[derive(Default)]
pub struct LiveSessions(Mutex<BTreeMap<(String, Revision), Arc<Notify>>>);

impl LiveSessions {
    fn of(&self, cluster: &str) -> Vec<Arc<Notify>> {
        let epochs = (cluster.to_owned(), Revision(0))..=(cluster.to_owned(), Revision(u64::MAX));
        self.0.lock().range(epochs).map(|(_, alert)| alert.clone()).collect()
    }

    pub fn contains(&self, cluster: &str) -> bool {
        !self.of(cluster).is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

/// Has a session check its lease whenever the records that it rests on change.
pub fn follow_store(shared: Arc<Shared>) -> impl Future<Output = ()> {
    let (mut clusters, mut sessions) =
        (shared.store.watch(&CLUSTERS), shared.store.watch(&SESSIONS));
    async move {
        loop {
            let changed = tokio::select! {
                changed = clusters.next() => changed,
                changed = sessions.next() => changed,
            };
            let alerts = match changed {
                Changed::Key(cluster) => shared.sessions.of(&cluster),
                Changed::Unknown => shared.sessions.0.lock().values().cloned().collect(),
            };
            alerts.iter().for_each(|alert| alert.notify_one());
        }
    }
}

pub struct Fence {
    pub cluster: String,
    epoch: Revision,
}

impl Fence {
    /// A transaction that fails if another stream has taken over.
    pub fn transaction(&self) -> Transaction {
        let mut transaction = Transaction::default();
        transaction.expect(&SESSIONS, &self.cluster, Some(self.epoch));
        transaction
    }
}

pub struct Lease<'a> {
    pub fence: Fence,
    shared: &'a Shared,
    pass: Pass,
    record: SessionRecord,
    alert: Arc<Notify>,
}

fn revoked(cluster: &str) -> Error {
    Error::Unauthenticated(format!(
        "cluster {cluster} was revoked; `olmfleet cluster add {cluster} --rejoin` lets it back in"
    ))
}

/// An agent stands by on `Exists`, so one that is alone in its cluster must get another answer.
fn taken(cluster: &str, by_same_cluster: bool) -> Error {
    match by_same_cluster {
        true => Error::Exists(format!("another agent of cluster {cluster} is connected")),
        false => Error::Denied(format!(
            "another cluster is connected as {cluster}; give each cluster a name of its own"
        )),
    }
}

/// The cluster that a caller speaks for. Its own word counts only where nobody is authenticated.
fn cluster_of(caller: &Caller, claimed: &str) -> Result<String> {
    match caller {
        Caller::Agent(name) if claimed.is_empty() || claimed == name => Ok(name.clone()),
        Caller::Unchecked => check_name(claimed, "cluster name").map(|()| claimed.to_owned()),
        _ => Err(Error::Denied(format!("{caller} may not speak for cluster {:?}", brief(claimed)))),
    }
}

impl<'a> Lease<'a> {
    pub async fn take(shared: &'a Shared, pass: Pass, hello: &pb::Hello) -> Result<Self> {
        let cluster = cluster_of(&pass.caller, &hello.cluster)?;
        // The greeting may have come long after the access layer let the stream in.
        pass.check_again(shared).await?;
        let record = SessionRecord {
            replica: shared.replica,
            since: now(),
            agent_version: brief(&hello.agent_version),
            instance: brief(&hello.instance),
            kubernetes_version: brief(&hello.kubernetes_version),
            global_namespace: brief(&hello.global_namespace),
            cluster_uid: brief(&hello.cluster_uid),
        };
        let mut claim = Transaction::default();
        match shared.store.get(&CLUSTERS, &cluster).await? {
            Some(known) if known.value.revoked => return Err(revoked(&cluster)),
            Some(_) => {}
            None => {
                let new = ClusterRecord { created: now(), ..Default::default() };
                claim.expect(&CLUSTERS, &cluster, None).put(&CLUSTERS, &cluster, &new);
            }
        }
        let last = shared.store.get(&SESSIONS, &cluster).await?;
        // If the newcomer won, two agents would take turns for ever.
        if let Some(last) = &last
            && last.value.instance != record.instance
            && shared.is_connected(&cluster, &last.value)
        {
            return Err(taken(&cluster, last.value.cluster_uid == record.cluster_uid));
        }
        claim.expect(&SESSIONS, &cluster, last.map(|last| last.revision));
        claim.put(&SESSIONS, &cluster, &record);
        let epoch = shared.store.commit(claim).await?;
        let alert = Arc::new(Notify::new());
        shared.sessions.0.lock().insert((cluster.clone(), epoch), alert.clone());
        shared.metrics.connected_clusters.inc();
        Ok(Self { fence: Fence { cluster, epoch }, shared, pass, record, alert })
    }

    /// Waits until the stream must end, and says why.
    pub async fn lost(&self) -> Error {
        loop {
            if let Err(reason) = self.check().await {
                return reason;
            }
            let left = |end: SystemTime| end.duration_since(SystemTime::now()).unwrap_or_default();
            let expiry = self.pass.proof.expires().map(left).map(tokio::time::sleep);
            tokio::select! {
                () = self.alert.notified() => {}
                Some(()) = OptionFuture::from(expiry) => {}
                () = self.shared.shutdown.cancelled() => return Error::ShuttingDown,
            }
        }
    }

    async fn check(&self) -> Result<()> {
        let (store, cluster) = (&self.shared.store, &self.fence.cluster);
        if store.get(&CLUSTERS, cluster).await?.is_none_or(|record| record.value.revoked) {
            return Err(revoked(cluster));
        }
        let epoch = store.get(&SESSIONS, cluster).await?.map(|record| record.revision);
        if epoch != Some(self.fence.epoch) {
            return Err(Error::Aborted(format!("a newer stream speaks for cluster {cluster}")));
        }
        self.pass.check_again(self.shared).await
    }

    /// Notes when the cluster went offline, unless another stream has taken over.
    pub async fn release(self) {
        let ended = SessionRecord { replica: 0, since: now(), ..self.record.clone() };
        let mut note = self.fence.transaction();
        note.put(&SESSIONS, &self.fence.cluster, &ended);
        if let Err(error) = self.shared.store.commit(note).await {
            tracing::debug!(cluster = self.fence.cluster, %error, "the disconnection is not noted");
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.shared.sessions.0.lock().remove(&(self.fence.cluster.clone(), self.fence.epoch));
        self.shared.metrics.connected_clusters.dec();
    }
}

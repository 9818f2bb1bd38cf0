//! The clusters that rollouts may select.

use std::collections::HashMap;

use futures::TryStreamExt;
use jiff::Timestamp;
use olmfleet_fleet::Cluster;
use olmfleet_store::{Revision, Scan};

use crate::census::Roll;
use crate::clock::instant;
use crate::error::Result;
use crate::labels::Labels;
use crate::records::{CLUSTERS, SESSIONS, SessionRecord};
use crate::shared::Shared;

/// Every cluster that is not revoked, by name.
#[derive(Default)]
pub struct Roster {
    pub clusters: Vec<Cluster>,
    /// That of the newest of their records.
    pub revision: Option<Revision>,
}

impl Roster {
    /// From the store, for whoever acts on it.
    pub async fn read(shared: &Shared) -> Result<Self> {
        let sessions = shared.store.scan(&SESSIONS, Scan::default());
        let sessions: HashMap<_, _> =
            sessions.map_ok(|record| (record.key, record.value)).try_collect().await?;
        let mut records = shared.store.scan(&CLUSTERS, Scan::default());
        let mut roster = Self::default();
        while let Some(record) = records.try_next().await? {
            if !record.value.revoked {
                roster.add(shared, &record.key, record.value.labels, sessions.get(&record.key));
                roster.revision = roster.revision.max(Some(record.revision));
            }
        }
        Ok(roster)
    }

    /// From memory, for whoever only shows it.
    pub fn of(shared: &Shared, roll: &Roll) -> Self {
        let mut roster = Self::default();
        for (name, cluster) in roll.clusters.iter().filter(|(_, cluster)| !cluster.revoked) {
            roster.add(shared, name, cluster.labels.clone(), cluster.session.as_ref());
            roster.revision = roster.revision.max(cluster.revision);
        }
        roster
    }

    fn add(
        &mut self,
        shared: &Shared,
        name: &str,
        labels: Labels,
        session: Option<&SessionRecord>,
    ) {
        let session = session.filter(|session| shared.is_connected(name, session));
        let connected =
            session.map(|session| Timestamp::try_from(instant(session.since)).unwrap_or_default());
        let uid = session.map(|session| session.cluster_uid.clone()).unwrap_or_default();
        let name = name.to_owned();
        self.clusters.push(Cluster { name, uid, labels, connected, ..Cluster::default() });
    }
}

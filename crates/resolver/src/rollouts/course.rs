//! One rollout with its clusters, as read from the store and written back.

use std::collections::{BTreeMap, HashMap};

use futures::future::try_join_all;
use futures::{TryFutureExt, TryStreamExt};
use jiff::Timestamp;
use olmfleet_fleet::{Cluster, Kind, Member, Rollout, Spec, SubscriptionSpec};
use olmfleet_store::{Revision, Scan, Transaction};

use super::seen;
use crate::clock::instant;
use crate::error::Result;
use crate::fleet::Clearance;
use crate::records::{
    AUTHORS, CLUSTERS, JsonRecord, MEMBERS, OBJECTS, RESULTS, ROLLOUTS, SESSIONS,
};
use crate::shared::Shared;

/// On a database across a network, reads that are made together share a round trip.
const READS_AT_ONCE: usize = 128;

#[derive(Default)]
pub struct Course {
    pub name: String,
    /// `None` if the FleetSubscription is deleted.
    pub spec: Option<Box<SubscriptionSpec>>,
    /// Who applied or deleted it.
    pub author: String,
    pub rollout: Rollout,
    /// Every cluster that is not revoked, by name.
    pub clusters: Vec<Cluster>,
    /// Why it may not advance, if it came from a backup.
    pub paused_by_restore: Option<&'static str>,
    spec_revision: Option<Revision>,
    stored: Option<(Revision, Rollout)>,
    /// By cluster, revoked ones too.
    stored_members: HashMap<String, Member>,
}

pub fn object_key(name: &str) -> String {
    format!("{}/{name}", Kind::FleetSubscription)
}

impl Course {
    /// Those with a FleetSubscription or a rollout that are `wanted`, by name.
    pub async fn read(shared: &Shared, wanted: impl Fn(&str) -> bool) -> Result<Vec<Self>> {
        let (store, prefix) = (&shared.store, object_key(""));
        let mut courses = BTreeMap::<String, Self>::new();
        let mut records = store.scan(&OBJECTS, Scan::prefix(&prefix));
        while let Some(record) = records.try_next().await? {
            let name = &record.key[prefix.len()..];
            if wanted(name)
                && let Spec::Subscription(spec) =
                    Spec::parse(Kind::FleetSubscription, &record.value.read()?)?
            {
                let course = courses.entry(name.to_owned()).or_default();
                (course.spec, course.spec_revision) = (Some(spec), Some(record.revision));
            }
        }
        // Rollouts before members: a member that changes later then fails the guard.
        let mut records = store.scan(&ROLLOUTS, Scan::default());
        while let Some(record) = records.try_next().await? {
            if wanted(&record.key) {
                let course = courses.entry(record.key).or_default();
                course.rollout = record.value.parse(Rollout::from_json)?;
                course.stored = Some((record.revision, course.rollout.clone()));
            }
        }
        if courses.is_empty() {
            return Ok(Vec::new());
        }
        let mut records = store.scan(&AUTHORS, Scan::prefix(&prefix));
        while let Some(record) = records.try_next().await? {
            if let Some(course) = courses.get_mut(&record.key[prefix.len()..]) {
                course.author = record.value;
            }
        }
        let mut records = store.scan(&MEMBERS, Scan::default());
        while let Some(record) = records.try_next().await? {
            let (cluster, name) = record.key.split_once('/').unwrap_or_default();
            if let Some(course) = courses.get_mut(name) {
                course
                    .stored_members
                    .insert(cluster.to_owned(), record.value.parse(Member::from_json)?);
            }
        }
        let roster = roster(shared).await?;
        let complete = |(name, course): (String, Self)| {
            let member = |cluster: &Cluster| course.stored_members.get(&cluster.name).cloned();
            let clusters =
                roster.iter().map(|cluster| Cluster { member: member(cluster), ..cluster.clone() });
            Self { name, clusters: clusters.collect(), ..course }
        };
        Ok(courses.into_iter().map(complete).collect())
    }

    /// Reads what clusters have reported: `all` members, and those that the rollout heeds.
    pub async fn observe(
        &mut self,
        shared: &Shared,
        clearance: Clearance,
        all: bool,
    ) -> Result<()> {
        let Self { name, rollout, clusters, .. } = self;
        for clusters in clusters.chunks_mut(READS_AT_ONCE) {
            let mut reads = Vec::new();
            for cluster in clusters {
                let is_due = (all && cluster.member.is_some()) || rollout.heeds(cluster);
                let Cluster { name: cluster, labels, member, seen, .. } = cluster;
                let wanted = member.as_ref().map(|member| member.assignment.clone());
                let wanted = wanted.or_else(|| rollout.latest()?.assignment(labels));
                if let Some(wanted) = wanted.filter(|_| is_due && seen.is_none()) {
                    let (names, member) = ((cluster.as_str(), name.as_str()), member.as_ref());
                    let read =
                        async move { seen::read(shared, clearance, names, &wanted, member).await };
                    reads.push(read.map_ok(|report| *seen = report));
                }
            }
            try_join_all(reads).await?;
        }
        Ok(())
    }

    /// What has changed since it was read. The rollout of a deleted object goes with its last member.
    pub fn changes(&self) -> Option<Transaction> {
        let mut transaction = Transaction::default();
        let is_over = self.spec.is_none()
            && self.paused_by_restore.is_none()
            && self.clusters.iter().all(|cluster| cluster.member.is_none());
        let key = |cluster: &str| format!("{cluster}/{}", self.name);
        let left = self.clusters.iter().filter(|cluster| cluster.member.is_none());
        let forgotten: Vec<_> = match is_over {
            true => self.stored_members.keys().collect(),
            false => left
                .map(|cluster| &cluster.name)
                .filter(|name| self.stored_members.contains_key(*name))
                .collect(),
        };
        for cluster in forgotten {
            transaction.delete(&MEMBERS, &key(cluster)).delete(&RESULTS, &key(cluster));
        }
        for Cluster { name, member, .. } in &self.clusters {
            if let Some(member) =
                member.as_ref().filter(|member| self.stored_members.get(name) != Some(member))
            {
                transaction.put(&MEMBERS, &key(name), &JsonRecord::of(member));
            }
        }

        let stored = self.stored.as_ref().map(|(_, rollout)| rollout);
        if is_over {
            transaction.delete(&ROLLOUTS, &self.name).delete(&AUTHORS, &object_key(&self.name));
        } else if !transaction.writes.is_empty() || stored != Some(&self.rollout) {
            transaction.put(&ROLLOUTS, &self.name, &JsonRecord::of(&self.rollout));
        }
        self.guard(&mut transaction);
        Some(transaction).filter(|transaction| !transaction.writes.is_empty())
    }

    /// Has `transaction` fail if the spec, the rollout or any member has changed since it was read.
    pub fn guard(&self, transaction: &mut Transaction) {
        transaction.expect(
            &ROLLOUTS,
            &self.name,
            self.stored.as_ref().map(|(revision, _)| *revision),
        );
        transaction.expect(&OBJECTS, &object_key(&self.name), self.spec_revision);
    }
}

/// Every cluster that is not revoked, by name.
pub async fn roster(shared: &Shared) -> Result<Vec<Cluster>> {
    let sessions = shared.store.scan(&SESSIONS, Scan::default());
    let sessions: HashMap<_, _> =
        sessions.map_ok(|record| (record.key, record.value)).try_collect().await?;
    let (mut records, mut clusters) = (shared.store.scan(&CLUSTERS, Scan::default()), Vec::new());
    while let Some(record) = records.try_next().await? {
        if !record.value.revoked {
            let session = sessions
                .get(&record.key)
                .filter(|session| shared.is_connected(&record.key, session));
            let connected = session
                .map(|session| Timestamp::try_from(instant(session.since)).unwrap_or_default());
            let (name, labels) = (record.key, record.value.labels);
            let uid = session.map(|session| session.cluster_uid.clone()).unwrap_or_default();
            clusters.push(Cluster { name, uid, labels, connected, ..Cluster::default() });
        }
    }
    Ok(clusters)
}

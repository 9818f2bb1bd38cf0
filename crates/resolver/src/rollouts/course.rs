//! One rollout with its clusters, as read from the store and written back.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::future::try_join_all;
use futures::{TryFutureExt, TryStreamExt};
use jiff::Timestamp;
use olmfleet_fleet::{Cluster, Health, Member, Phase, Rollout, Stage};
use olmfleet_store::{Revision, Scan, Transaction};

use super::seen;
use crate::error::Result;
use crate::fleet::Clearance;
use crate::records::{CLUSTERS, JsonRecord, MEMBERS, RESULTS, ROLLOUTS, SESSIONS};
use crate::shared::Shared;

/// On a database across a network, reads that are made together share a round trip.
const READS_AT_ONCE: usize = 128;

#[derive(Default)]
pub struct Course {
    pub name: String,
    pub rollout: Rollout,
    /// Every cluster that is not revoked, by name.
    pub clusters: Vec<Cluster>,
    /// Why it may not advance, if it came from a backup.
    pub paused_by_restore: Option<&'static str>,
    stored: Option<(Revision, Rollout)>,
    /// By cluster, revoked ones too.
    stored_members: HashMap<String, Member>,
}

impl Course {
    /// The stored rollouts, or the one named `only`, and new ones for the names in `expected`.
    pub async fn read(
        shared: &Shared,
        only: &str,
        expected: impl Iterator<Item = &String>,
    ) -> Result<Vec<Self>> {
        let mut courses: BTreeMap<_, _> =
            expected.map(|name| (name.clone(), Self::default())).collect();
        // Rollouts before members: a member that changes later then fails the guard.
        let mut records = shared.store.scan(&ROLLOUTS, Scan::prefix(only));
        while let Some(record) = records.try_next().await? {
            let rollout: Rollout = record.value.read()?;
            let stored = Some((record.revision, rollout.clone()));
            courses.insert(record.key, Self { rollout, stored, ..Self::default() });
        }
        courses.retain(|name, _| only.is_empty() || name == only);
        if courses.is_empty() {
            return Ok(Vec::new());
        }

        let mut records = shared.store.scan(&MEMBERS, Scan::default());
        while let Some(record) = records.try_next().await? {
            let (cluster, name) = record.key.split_once('/').unwrap_or_default();
            if let Some(course) = courses.get_mut(name) {
                course.stored_members.insert(cluster.to_owned(), record.value.read()?);
            }
        }
        let roster = roster(shared).await?;
        let complete = |(name, course): (String, Self)| {
            let member = |cluster: &Cluster| course.stored_members.get(&cluster.name).cloned();
            let clusters = roster.iter().map(|it| Cluster { member: member(it), ..it.clone() });
            Self { name, clusters: clusters.collect(), ..course }
        };
        Ok(courses.into_iter().map(complete).collect())
    }

    /// Reads what the members have reported: of `all`, or of those that the rollout still heeds.
    pub async fn observe(
        &mut self,
        shared: &Shared,
        clearance: Clearance,
        all: bool,
    ) -> Result<()> {
        let heeds_all = all || self.rollout.phase != Phase::Complete;
        for clusters in self.clusters.chunks_mut(READS_AT_ONCE) {
            let mut reads = Vec::new();
            for Cluster { name, connected, member, seen, .. } in clusters {
                let is_heeded =
                    |it: &&Member| heeds_all || it.reached.is_none() || it.leaving.is_some();
                if let Some(member) = member.as_ref().filter(is_heeded) {
                    let read =
                        seen::read(shared, clearance, (name, *connected), &self.name, member);
                    reads.push(read.map_ok(|report| *seen = report));
                }
            }
            try_join_all(reads).await?;
        }
        Ok(())
    }

    /// What has changed since it was read. A rollout that `is_deleted` goes with its last member.
    pub fn changes(&self, is_deleted: bool) -> Option<Transaction> {
        let mut transaction = Transaction::default();
        let is_over = is_deleted && self.clusters.iter().all(|cluster| cluster.member.is_none());
        let key = |cluster: &str| format!("{cluster}/{}", self.name);
        let left = self.clusters.iter().filter(|it| it.member.is_none()).map(|it| &it.name);
        let forgotten: Vec<_> = match is_over {
            true => self.stored_members.keys().collect(),
            false => left.filter(|it| self.stored_members.contains_key(*it)).collect(),
        };
        for cluster in forgotten {
            transaction.delete(&MEMBERS, &key(cluster)).delete(&RESULTS, &key(cluster));
        }
        for Cluster { name, member, .. } in &self.clusters {
            if let Some(member) =
                member.as_ref().filter(|it| self.stored_members.get(name) != Some(it))
            {
                transaction.put(&MEMBERS, &key(name), &JsonRecord::of(member));
            }
        }

        let (revision, stored) = self.stored.as_ref().map(|(at, rollout)| (*at, rollout)).unzip();
        if is_over {
            transaction.delete(&ROLLOUTS, &self.name);
        } else if !transaction.writes.is_empty() || stored != Some(&self.rollout) {
            transaction.put(&ROLLOUTS, &self.name, &JsonRecord::of(&self.rollout));
        }
        transaction.expect(&ROLLOUTS, &self.name, revision);
        Some(transaction).filter(|transaction| !transaction.writes.is_empty())
    }

    /// How soon to look again for a deadline or the end of a soak, or else for a window.
    pub fn tick(&self, now: Timestamp) -> Option<Duration> {
        let places = self.rollout.release.as_ref()?.places(&self.clusters, now);
        let any = |stage: Stage| places.iter().any(|place| place.stage == stage);
        let soak = self.rollout.soak_until.map(|end| end.duration_since(now).unsigned_abs());
        let deadline = any(Stage::Told(Health::Updating)).then_some(Duration::from_secs(1));
        let has_windows = self.rollout.release.iter().any(|it| !it.spec.rollout.windows.is_empty());
        let window = has_windows.then_some(Duration::from_secs(20));
        [soak, deadline, window].into_iter().flatten().min()
    }
}

/// Every cluster that is not revoked, by name.
pub async fn roster(shared: &Shared) -> Result<Vec<Cluster>> {
    let sessions = shared.store.scan(&SESSIONS, Scan::default());
    let sessions: HashMap<_, _> = sessions.map_ok(|it| (it.key, it.value)).try_collect().await?;
    let (mut records, mut clusters) = (shared.store.scan(&CLUSTERS, Scan::default()), Vec::new());
    while let Some(record) = records.try_next().await? {
        if !record.value.revoked {
            let connected =
                sessions.get(&record.key).is_some_and(|it| shared.is_connected(&record.key, it));
            let (name, labels) = (record.key, record.value.labels);
            clusters.push(Cluster { name, labels, connected, ..Cluster::default() });
        }
    }
    Ok(clusters)
}

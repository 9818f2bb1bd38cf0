//! One rollout with its clusters, as read from the store and written back.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures::future::try_join_all;
use futures::{TryFutureExt, TryStreamExt};
use olmfleet_fleet::{Assignment, Cluster, Kind, Rollout, Spec, SubscriptionSpec};
use olmfleet_store::{Revision, Scan, Transaction};

use super::members::{Members, Version};
use super::{Roster, seen, stored_specs};
use crate::census::Roll;
use crate::error::Result;
use crate::fleet::Clearance;
use crate::records::{AUTHORS, JsonRecord, LEGACIES, MEMBERS, OBJECTS, RESULTS, ROLLOUTS};
use crate::replicas::Duty;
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
    stored_members: Arc<Members>,
}

pub fn object_key(name: &str) -> String {
    format!("{}/{name}", Kind::FleetSubscription)
}

impl Course {
    /// Those with a FleetSubscription or a rollout that are `wanted`, by name.
    pub async fn read(shared: &Shared, wanted: impl Fn(&str) -> bool) -> Result<Vec<Self>> {
        let mut courses = Self::read_without_clusters(shared, wanted).await?;
        if !courses.is_empty() {
            Self::add_clusters(shared, &mut courses, &Roster::read(shared).await?).await?;
        }
        Ok(courses)
    }

    /// Rollouts are read before members: a member that changes later then fails the guard.
    pub async fn read_without_clusters(
        shared: &Shared,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Self>> {
        let store = &shared.store;
        let mut courses = BTreeMap::<String, Self>::new();
        for (name, (revision, spec)) in stored_specs(store, Kind::FleetSubscription).await? {
            if let (true, Spec::Subscription(spec)) = (wanted(&name), spec) {
                let course = courses.entry(name).or_default();
                (course.spec, course.spec_revision) = (Some(spec), Some(revision));
            }
        }
        let mut existing = HashSet::new();
        let mut records = store.scan(&ROLLOUTS, Scan::default());
        while let Some(record) = records.try_next().await? {
            if wanted(&record.key) {
                let course = courses.entry(record.key.clone()).or_default();
                course.rollout = record.value.parse(Rollout::from_json)?;
                course.stored = Some((record.revision, course.rollout.clone()));
            }
            existing.insert(record.key);
        }
        shared.members.retain(|name| existing.contains(name));
        let complete = async |(name, mut course): (String, Self)| {
            let author = store.get(&AUTHORS, &object_key(&name)).await?;
            course.author = author.map(|record| record.value).unwrap_or_default();
            if course.stored.is_none()
                && let Some(legacy) = store.get(&LEGACIES, &name).await?
            {
                course.rollout = legacy.value.read()?;
            }
            Ok(Self { name, ..course })
        };
        try_join_all(courses.into_iter().map(complete)).await
    }

    /// `courses` are in the order of their names.
    pub async fn add_clusters(
        shared: &Shared,
        courses: &mut [Self],
        roster: &Roster,
    ) -> Result<()> {
        let version =
            |course: &Self| Version { rollout: course.revision(), clusters: roster.revision };
        let wanted = courses.iter().map(|course| (course.name.as_str(), version(course))).collect();
        let members = shared.members.get(&shared.store, &wanted).await?;
        for (course, members) in courses.iter_mut().zip(members) {
            let with_member = |cluster: &Cluster| Cluster {
                member: members.by_cluster.get(&cluster.name).cloned(),
                ..cluster.clone()
            };
            course.clusters = roster.clusters.iter().map(with_member).collect();
            course.stored_members = members;
        }
        Ok(())
    }

    fn revision(&self) -> Option<Revision> {
        self.stored.as_ref().map(|(revision, _)| *revision)
    }

    /// The clusters that have not been observed yet, each with what it was or is to be told: `all`
    /// members, and those that the rollout heeds.
    fn unobserved(&mut self, all: bool) -> impl Iterator<Item = (&mut Cluster, Assignment)> {
        let rollout = &self.rollout;
        self.clusters.iter_mut().filter_map(move |cluster| {
            let is_due = (all && cluster.member.is_some()) || rollout.heeds(cluster);
            if !is_due || cluster.seen.is_some() {
                return None;
            }
            let told = cluster.member.as_ref().map(|member| member.assignment.clone());
            let wanted = told.or_else(|| rollout.latest()?.assignment(&cluster.labels))?;
            Some((cluster, wanted))
        })
    }

    /// Reads from the store what clusters have reported.
    pub async fn observe(&mut self, shared: &Shared, all: bool) -> Result<()> {
        let name = &self.name.clone();
        let mut unobserved: Vec<_> = self.unobserved(all).collect();
        for chunk in unobserved.chunks_mut(READS_AT_ONCE) {
            let reads = chunk.iter_mut().map(|(cluster, wanted)| {
                let Cluster { name: cluster, member, seen, .. } = cluster;
                seen::read(&shared.store, (cluster, name), wanted, member.as_ref())
                    .map_ok(|report| *seen = report)
            });
            try_join_all(Vec::from_iter(reads)).await?;
        }
        Ok(())
    }

    /// Takes from memory what clusters have reported, to be shown.
    pub fn observe_in(&mut self, roll: &Roll, clearance: Clearance) {
        let name = &self.name.clone();
        for (cluster, wanted) in self.unobserved(true) {
            cluster.seen = roll.clusters.get(&cluster.name).and_then(|reports| {
                seen::recall(reports, clearance, name, &wanted, cluster.member.as_ref())
            });
        }
    }

    /// Stores what has changed, unless someone else has got in between.
    pub async fn commit(self, shared: &Shared, duty: &Duty) -> Result<()> {
        let Some(transaction) = self.changes() else { return Ok(()) };
        let Self { name, clusters, stored_members, .. } = self;
        let commit = async {
            let rollout = Some(shared.store.commit(duty.guard(transaction)).await?);
            let is_revoked = |name: &String| {
                clusters.binary_search_by(|cluster| cluster.name.cmp(name)).is_err()
            };
            let revoked = stored_members.by_cluster.iter().filter(|(name, _)| is_revoked(name));
            let mut by_cluster: HashMap<_, _> =
                revoked.map(|(name, member)| (name.clone(), member.clone())).collect();
            let members = clusters.into_iter().filter_map(|told| Some((told.name, told.member?)));
            by_cluster.extend(members);
            Ok(Members { by_cluster, version: Version { rollout, ..stored_members.version } })
        };
        match shared.members.write_through(&name, commit).await {
            // That has woken the next pass.
            Err(olmfleet_store::Error::Conflict { .. }) => Ok(()),
            other => Ok(other?),
        }
    }

    /// What has changed since it was read. The rollout of a deleted object goes with its last member.
    pub fn changes(&self) -> Option<Transaction> {
        let mut transaction = Transaction::default();
        let is_over = self.spec.is_none()
            && self.paused_by_restore.is_none()
            && self.clusters.iter().all(|cluster| cluster.member.is_none());
        let stored_members = &self.stored_members.by_cluster;
        let key = |cluster: &str| format!("{cluster}/{}", self.name);
        let left = self.clusters.iter().filter(|cluster| cluster.member.is_none());
        let forgotten: Vec<_> = match is_over {
            true => stored_members.keys().collect(),
            false => left
                .map(|cluster| &cluster.name)
                .filter(|name| stored_members.contains_key(*name))
                .collect(),
        };
        for cluster in forgotten {
            transaction.delete(&MEMBERS, &key(cluster)).delete(&RESULTS, &key(cluster));
        }
        for Cluster { name, member, .. } in &self.clusters {
            if let Some(member) =
                member.as_ref().filter(|member| stored_members.get(name) != Some(member))
            {
                transaction.put(&MEMBERS, &key(name), &JsonRecord::of(member));
            }
        }

        let stored = self.stored.as_ref().map(|(_, rollout)| rollout);
        if is_over {
            transaction.delete(&ROLLOUTS, &self.name).delete(&AUTHORS, &object_key(&self.name));
            match self.rollout.legacy() {
                Some(legacy) => transaction.put(&LEGACIES, &self.name, &JsonRecord::of(&legacy)),
                None => transaction.delete(&LEGACIES, &self.name),
            };
        } else if !transaction.writes.is_empty() || stored != Some(&self.rollout) {
            transaction.put(&ROLLOUTS, &self.name, &JsonRecord::of(&self.rollout));
        }
        self.guard(&mut transaction);
        Some(transaction).filter(|transaction| !transaction.writes.is_empty())
    }

    /// Has `transaction` fail if the spec, the rollout or any member has changed since it was read.
    pub fn guard(&self, transaction: &mut Transaction) {
        transaction.expect(&ROLLOUTS, &self.name, self.revision());
        transaction.expect(&OBJECTS, &object_key(&self.name), self.spec_revision);
    }
}

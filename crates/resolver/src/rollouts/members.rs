//! Each rollout's members, parsed, for as long as the store is known to hold the same.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::TryStreamExt;
use olmfleet_fleet::Member;
use olmfleet_store::{Revision, Scan, Store};
use parking_lot::Mutex;

use crate::error::Result;
use crate::records::MEMBERS;

/// How recent a copy of a rollout's members is.
#[derive(Clone, Copy, Default)]
pub struct Version {
    /// Of the rollout's record, which every write of a member rewrites.
    pub rollout: Option<Revision>,
    /// Of the newest cluster record. Only a revoked cluster loses its members in any other way,
    /// and its record is written again before they could count.
    pub clusters: Option<Revision>,
}

/// The members of one rollout by cluster, revoked ones too.
#[derive(Default)]
pub struct Members {
    pub by_cluster: HashMap<String, Arc<Member>>,
    pub version: Version,
}

/// A cluster, and its new member or none.
pub type MemberWrite = (String, Option<Arc<Member>>);

impl Members {
    /// These once `writes` are committed together with the rollout's record, at `revision`.
    pub fn with(&self, writes: &[MemberWrite], revision: Revision) -> Self {
        let mut by_cluster = self.by_cluster.clone();
        for (cluster, member) in writes.iter().cloned() {
            match member {
                Some(member) => by_cluster.insert(cluster, member),
                None => by_cluster.remove(&cluster),
            };
        }
        Self { by_cluster, version: Version { rollout: Some(revision), ..self.version } }
    }
}

#[derive(Default)]
pub struct MemberCache {
    by_rollout: Mutex<HashMap<String, Arc<Members>>>,
    /// Held by whoever is about to put newer members in, so that the others need not scan too.
    filling: tokio::sync::Mutex<()>,
}

impl MemberCache {
    /// The members of each rollout, at the version that is wanted or a later one.
    pub async fn get(
        &self,
        store: &Store,
        wanted: &BTreeMap<&str, Version>,
    ) -> Result<Vec<Arc<Members>>> {
        let cached = || wanted.iter().map(|(name, version)| self.cached(name, *version));
        if let Some(all) = cached().collect() {
            return Ok(all);
        }
        let _filling = self.filling.lock().await;
        let found: Vec<_> = cached().collect();
        let lacking = wanted.keys().zip(&found).filter(|(_, found)| found.is_none());
        let mut scanned = scan(store, lacking.map(|(name, _)| *name)).await?;
        let fill = |((name, version), found): ((&&str, &Version), Option<_>)| {
            found.unwrap_or_else(|| {
                let by_cluster = scanned.remove(*name).unwrap_or_default();
                self.insert(name, Members { by_cluster, version: *version })
            })
        };
        Ok(wanted.iter().zip(found).map(fill).collect())
    }

    /// Runs a commit that yields a rollout's new members, and keeps those.
    pub async fn write_through<E>(
        &self,
        name: &str,
        commit: impl Future<Output = Result<Members, E>>,
    ) -> Result<Arc<Members>, E> {
        let _filling = self.filling.lock().await;
        Ok(self.insert(name, commit.await?))
    }

    pub fn retain(&self, exists: impl Fn(&str) -> bool) {
        self.by_rollout.lock().retain(|name, _| exists(name));
    }

    fn cached(&self, name: &str, wanted: Version) -> Option<Arc<Members>> {
        // A member is never stored without its rollout.
        if wanted.rollout.is_none() {
            return Some(Arc::default());
        }
        self.by_rollout.lock().get(name).cloned().filter(|members| {
            members.version.rollout >= wanted.rollout && members.version.clusters >= wanted.clusters
        })
    }

    fn insert(&self, name: &str, members: Members) -> Arc<Members> {
        let members = Arc::new(members);
        let _old = self.by_rollout.lock().insert(name.to_owned(), members.clone());
        members
    }
}

async fn scan<'a>(
    store: &Store,
    rollouts: impl Iterator<Item = &'a str>,
) -> Result<HashMap<&'a str, HashMap<String, Arc<Member>>>> {
    let mut found: HashMap<_, _> = rollouts.map(|name| (name, HashMap::new())).collect();
    let mut records = store.scan(&MEMBERS, Scan::default());
    while !found.is_empty()
        && let Some(record) = records.try_next().await?
    {
        let (cluster, name) = record.key.split_once('/').unwrap_or_default();
        if let Some(members) = found.get_mut(name) {
            members.insert(cluster.to_owned(), record.value.parse(Member::from_json)?.into());
        }
    }
    Ok(found)
}

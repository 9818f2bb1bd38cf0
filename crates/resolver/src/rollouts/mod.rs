//! Drives every rollout: read the store, advance in `olmfleet_fleet`, write the difference.
//!
//! Only copies of records are kept between passes, so a restart loses nothing. Each write is guarded by the
//! rollout's revision: two writers cannot both admit clusters against the same count.

mod course;
mod members;
mod reported;
mod roster;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{OptionFuture, select_all};
use futures::{FutureExt, TryStreamExt};
use jiff::Timestamp;
use olmfleet_catalog::Catalog;
use olmfleet_fleet::{Blocker, BlockerReason, Declared, Kind, Spec};
use olmfleet_model::Digest;
use olmfleet_store::{Revision, Scan, Store, Watch};
use tokio::sync::watch;
use tokio::time::sleep;

pub use self::course::{Course, object_key};
pub use self::members::MemberCache;
pub use self::roster::Roster;
use crate::catalogs::Served;
use crate::error::Result;
use crate::records::{
    CLUSTERS, NAMESPACES, OBJECTS, RESTORE, RESULTS, ROLLOUTS, SESSIONS, UNAPPLIED,
};
use crate::replicas::Duty;
use crate::restore::Restored;
use crate::shared::Shared;

/// A pass over a large fleet is followed by a rest this many times as long.
const REST_PER_PASS: u32 = 3;
const LEAST_REST: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(1);

/// The stored objects of one kind, by name.
pub async fn stored_specs(store: &Store, kind: Kind) -> Result<BTreeMap<String, (Revision, Spec)>> {
    let prefix = format!("{kind}/");
    let mut records = store.scan(&OBJECTS, Scan::prefix(&prefix));
    let mut specs = BTreeMap::new();
    while let Some(record) = records.try_next().await? {
        let spec = Spec::parse(kind, &record.value.read()?)?;
        specs.insert(record.key[prefix.len()..].to_owned(), (record.revision, spec));
    }
    Ok(specs)
}

/// One replica at a time does, so that the others spend nothing on it.
pub async fn drive(shared: Arc<Shared>) {
    loop {
        let duty = shared.duties.take("rollouts").await;
        duty.perform(drive_alone(&shared, &duty)).await;
    }
}

/// All that a rollout depends on, but the time.
pub struct Inputs {
    catalogs: watch::Receiver<()>,
    /// The objects first.
    tables: Vec<Watch>,
}

impl Inputs {
    pub fn watch(shared: &Shared) -> Self {
        let store = &shared.store;
        let tables = vec![
            store.watch(&OBJECTS),
            store.watch(&ROLLOUTS),
            store.watch(&CLUSTERS),
            store.watch(&SESSIONS),
            store.watch(&NAMESPACES),
            store.watch(&RESULTS),
            store.watch(&RESTORE),
            store.watch(&UNAPPLIED),
        ];
        Self { catalogs: shared.catalogs.subscribe(), tables }
    }

    pub async fn changed(&mut self) {
        let tables = select_all(self.tables.iter_mut().map(|watch| watch.next().boxed()));
        tokio::select! {
            _ = tables => {}
            _ = self.catalogs.changed() => {}
        }
    }
}

async fn drive_alone(shared: &Shared, duty: &Duty) {
    loop {
        let (mut inputs, started) = (Inputs::watch(shared), Instant::now());
        let ticks = pass(shared, duty).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot advance the rollouts; trying again");
            vec![Some(RETRY)]
        });
        // The feed keeps all that a watch has yet to read.
        if ticks.is_empty() {
            inputs.tables.truncate(1);
        }
        sleep(LEAST_REST.max(started.elapsed() * REST_PER_PASS)).await;
        let tick = OptionFuture::from(ticks.iter().flatten().min().copied().map(sleep));
        tokio::select! {
            () = inputs.changed() => {}
            Some(()) = tick => {}
        }
    }
}

/// Returns, for each rollout, how soon the mere passing of time can move it.
async fn pass(shared: &Shared, duty: &Duty) -> Result<Vec<Option<Duration>>> {
    let restored = Restored::read(&shared.store).await?;
    let mut courses = Course::read(shared, |_| true).await?;
    let specs = courses.iter().filter_map(|course| course.spec.as_ref());
    let depended_on: BTreeSet<_> = specs.flat_map(|spec| spec.depends_on.clone()).collect();
    let phases: Vec<_> = courses.iter().map(|course| course.rollout.phase()).collect();
    for course in &mut courses {
        follow(shared, &restored, course, Timestamp::now());
        course.observe(shared, depended_on.contains(&course.name)).await?;
    }
    note_dependencies(&mut courses);

    let mut ticks = Vec::new();
    for (mut course, before) in courses.into_iter().zip(phases) {
        let (now, is_paused) = (Timestamp::now(), course.paused_by_restore.is_some());
        if !is_paused {
            course.rollout.advance(&mut course.clusters, now);
        }
        let tick = course.rollout.next_tick(&course.clusters, now).filter(|_| !is_paused);
        ticks.push(tick.map(|tick| tick.unsigned_abs()));
        let (rollout, phase) = (course.name.clone(), course.rollout.phase());
        let detail = course.rollout.wait.as_ref().map(ToString::to_string);
        course.commit(shared, duty).await?;
        if phase != before {
            tracing::info!(rollout, ?phase, detail, "a rollout changed phase");
        }
    }
    Ok(ticks)
}

/// The rollout named `only` with those that it depends on, or all if that is empty. They lack
/// their clusters.
pub async fn read_with_dependencies(shared: &Shared, only: &str) -> Result<Vec<Course>> {
    let mut courses = Course::read_without_clusters(shared, |_| true).await?;
    let spec =
        courses.iter().find(|course| course.name == only).and_then(|named| named.spec.as_ref());
    let depends_on = spec.map(|spec| spec.depends_on.clone()).unwrap_or_default();
    courses
        .retain(|Course { name, .. }| only.is_empty() || name == only || depends_on.contains(name));
    Ok(courses)
}

/// Says for each cluster which FleetSubscription of `dependsOn` is not done there.
pub fn note_dependencies(courses: &mut [Course]) {
    for index in 0..courses.len() {
        let names = courses[index].spec.as_ref().map(|spec| spec.depends_on.clone());
        for name in names.unwrap_or_default() {
            let other = courses
                .iter()
                .find(|other| other.name == name && other.paused_by_restore.is_none());
            // All courses have the same clusters in the same order.
            let done: Vec<_> = (other.into_iter())
                .flat_map(|other| {
                    other.clusters.iter().map(|cluster| other.rollout.is_done_on(cluster))
                })
                .collect();
            for (position, cluster) in courses[index].clusters.iter_mut().enumerate() {
                if done.get(position) != Some(&true) {
                    cluster.awaited.get_or_insert_with(|| name.clone());
                }
            }
        }
    }
}

/// Shows a rollout the latest spec and catalog, unless that spec came from a backup.
pub fn follow(shared: &Shared, restored: &Restored, course: &mut Course, now: Timestamp) {
    course.paused_by_restore = restored.pause(&course.name);
    let (author, epoch) = (course.author.as_str(), restored.epoch);
    match &course.spec {
        _ if course.paused_by_restore.is_some() => {}
        None => course.rollout.remove(author, epoch, now),
        Some(spec) => {
            let served = shared.catalogs.offered(&spec.catalog);
            let catalog = content(&spec.catalog, served.as_ref());
            course.rollout.follow(
                &Declared { spec, author, catalog, epoch },
                &course.clusters,
                now,
            );
            if !course.rollout.is_in(epoch) {
                course.paused_by_restore =
                    Some("restored from a backup, and waits for its catalog");
            }
        }
    }
}

/// What the fleet catalog `name` serves, or why there is nothing.
pub fn content<'a>(
    name: &str,
    served: Option<&'a Served>,
) -> Result<(Digest, &'a Catalog), Blocker> {
    let unavailable = |message| Blocker { reason: BlockerReason::CatalogUnavailable, message };
    let missing =
        || unavailable(format!("there is no fleet catalog {name}: apply a Catalog of that name"));
    let Served { state, index } = served.ok_or_else(missing)?;
    match (index, &state.failure) {
        (Some(index), _) => Ok((index.digest, &index.catalog)),
        (None, Some(failure)) => {
            Err(unavailable(format!("catalog {name} cannot be loaded: {}", failure.message)))
        }
        (None, None) => Err(Blocker {
            reason: BlockerReason::CatalogLoading,
            message: format!("catalog {name} is being loaded"),
        }),
    }
}

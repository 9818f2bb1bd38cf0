//! Drives every rollout: read the store, advance in `olmfleet_fleet`, write the difference.
//!
//! Nothing is kept between passes, so a restart loses nothing. Each write is guarded by the
//! rollout's revision: two writers cannot both admit clusters against the same count.

mod course;
mod seen;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{OptionFuture, select_all};
use futures::{FutureExt, TryStreamExt};
use jiff::Timestamp;
use olmfleet_catalog::{Catalog, Digest};
use olmfleet_fleet::{Kind, Spec, SubscriptionSpec};
use olmfleet_store::Scan;
use tokio::time::sleep;

pub use self::course::{Course, roster};
use crate::catalogs::Served;
use crate::error::Result;
use crate::fleet::Clearance;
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
pub async fn stored_specs(shared: &Shared, kind: Kind) -> Result<BTreeMap<String, Spec>> {
    let prefix = format!("{kind}/");
    let (mut records, mut specs) =
        (shared.store.scan(&OBJECTS, Scan::prefix(&prefix)), BTreeMap::new());
    while let Some(record) = records.try_next().await? {
        specs.insert(
            record.key[prefix.len()..].to_owned(),
            Spec::parse(kind, &record.value.read()?)?,
        );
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

async fn drive_alone(shared: &Shared, duty: &Duty) {
    let store = &shared.store;
    let mut catalogs = shared.catalogs.subscribe();
    let mut objects = store.watch(&OBJECTS);
    let mut was_absent = true;
    loop {
        let mut fleet = vec![
            store.watch(&ROLLOUTS),
            store.watch(&CLUSTERS),
            store.watch(&SESSIONS),
            store.watch(&NAMESPACES),
            store.watch(&RESULTS),
            store.watch(&RESTORE),
            store.watch(&UNAPPLIED),
        ];
        let started = Instant::now();
        let ticks = pass(shared, duty, was_absent).await;
        was_absent = ticks.is_err();
        let ticks = ticks.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot advance the rollouts; trying again");
            vec![Some(RETRY)]
        });
        // The feed keeps all that a watch has yet to read.
        fleet.retain(|_| !ticks.is_empty());
        sleep(LEAST_REST.max(started.elapsed() * REST_PER_PASS)).await;
        let tick = OptionFuture::from(ticks.iter().flatten().min().copied().map(sleep));
        let changes = fleet.iter_mut().map(|watch| watch.next().boxed());
        tokio::select! {
            _ = objects.next() => {}
            _ = async { select_all(changes).await }, if !ticks.is_empty() => {}
            _ = catalogs.changed() => {}
            Some(()) = tick => {}
        }
    }
}

/// Returns, for each rollout, how soon the mere passing of time can move it.
async fn pass(shared: &Shared, duty: &Duty, was_absent: bool) -> Result<Vec<Option<Duration>>> {
    let restored = Restored::read(&shared.store).await?;
    let specs = stored_specs(shared, Kind::FleetSubscription).await?;
    let mut ticks = Vec::new();
    for mut course in Course::read(shared, "", specs.keys()).await? {
        let spec = match specs.get(&course.name) {
            Some(Spec::Subscription(spec)) => Some(&**spec),
            _ => None,
        };
        let before = course.rollout.phase;
        follow(shared, &restored, &mut course, spec);
        let (now, is_paused) = (Timestamp::now(), course.paused_by_restore.is_some());
        if !is_paused {
            course.observe(shared, Clearance::Full, false).await?;
            if was_absent {
                course.rollout.allow_for_absence(&mut course.clusters, now);
            }
            match spec {
                Some(_) => course.rollout.advance(&mut course.clusters, now),
                None => course.rollout.dissolve_in(restored.epoch, &mut course.clusters, now),
            }
        }
        if let Some(transaction) = course.changes(spec.is_none()) {
            match shared.store.commit(duty.guard(transaction)).await {
                // Whoever got in between has woken the next pass.
                Err(olmfleet_store::Error::Conflict { .. }) => {}
                other => drop(other?),
            }
        }
        if course.rollout.phase != before {
            let (phase, message) = (course.rollout.phase, &course.rollout.message);
            tracing::info!(
                rollout = course.name,
                ?phase,
                detail = message,
                "a rollout changed phase"
            );
        }
        ticks.push(course.tick(now).filter(|_| !is_paused));
    }
    Ok(ticks)
}

/// Shows a rollout the latest spec and catalog, unless that spec came from a backup.
pub fn follow(
    shared: &Shared,
    restored: &Restored,
    course: &mut Course,
    spec: Option<&SubscriptionSpec>,
) {
    course.paused_by_restore = restored.pause(&course.name);
    let Some(spec) = spec.filter(|_| course.paused_by_restore.is_none()) else { return };
    let served = shared.catalogs.offered(&spec.catalog);
    let catalog = content(&spec.catalog, served.as_ref());
    course.rollout.follow_in(restored.epoch, spec, catalog, &mut course.clusters);
    if !course.rollout.is_in(restored.epoch) {
        course.paused_by_restore = Some("restored from a backup, and waits for its catalog");
    }
}

/// What the fleet catalog `name` serves, or why there is nothing.
pub fn content<'a>(
    name: &str,
    served: Option<&'a Served>,
) -> Result<(Digest, &'a Catalog), String> {
    let missing = || format!("there is no fleet catalog {name}: apply a Catalog of that name");
    let Served { state, index } = served.ok_or_else(missing)?;
    match (index, &state.failure) {
        (Some(index), _) => Ok((index.digest, &index.catalog)),
        (None, Some(failure)) => {
            Err(format!("catalog {name} cannot be loaded: {}", failure.message))
        }
        (None, None) => Err(format!("catalog {name} is being loaded")),
    }
}

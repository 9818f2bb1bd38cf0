//! Showing rollouts, and doing what admins ask of them.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use jiff::Timestamp;
use olmfleet_fleet::{Action, Outcome};
use olmfleet_protocol::v1::{self as pb, RolloutAction};
use tonic::Status;

use super::page::Page;
use super::{Clearance, admits, rollout_report as report};
use crate::audit::{Change, retrying};
use crate::error::{Error, Result};
use crate::identity::{Caller, Pass};
use crate::limits::MAX_WATCHES;
use crate::restore::Restored;
use crate::rollouts::{self, Course, Inputs, Roster};
use crate::shared::Shared;

/// A watch rests at least this long between two answers, and this many times as long as one took.
const LEAST_REST: Duration = Duration::from_millis(200);
const REST_PER_ANSWER: u32 = 5;

/// Rollouts as the next pass will find them: an edit that was just applied never reads as Complete.
/// What clusters report comes from memory, so that a busy store does not hold up the answer.
async fn current(shared: &Shared, clearance: Clearance, only: &str) -> Result<Vec<Course>> {
    let stored = async {
        let restored = Restored::read(&shared.store).await?;
        Ok((restored, rollouts::read_with_dependencies(shared, only).await?))
    };
    let ((restored, mut courses), ()) = tokio::try_join!(stored, shared.census.catch_up())?;
    let roster = Roster::of(shared, &*shared.census.read_again().await);
    Course::add_clusters(shared, &mut courses, &roster).await?;
    let roll = shared.census.read_again().await;
    for course in &mut courses {
        rollouts::follow(shared, &restored, course, Timestamp::now());
        course.observe_in(&roll, clearance);
    }
    drop(roll);
    rollouts::note_dependencies(&mut courses);
    courses.retain(|course| admits(only, &course.name));
    for course in &mut courses {
        course.rollout = clearance.show(mem::take(&mut course.rollout));
        for cluster in &mut course.clusters {
            cluster.member = cluster.member.take().map(|member| clearance.show(member));
        }
    }
    Ok(courses)
}

/// Like [`current`], all from the store, for a command to act on.
async fn latest(shared: &Shared, name: &str) -> Result<Course> {
    let restored = Restored::read(&shared.store).await?;
    let mut courses = rollouts::read_with_dependencies(shared, name).await?;
    Course::add_clusters(shared, &mut courses, &Roster::read(shared).await?).await?;
    for course in &mut courses {
        rollouts::follow(shared, &restored, course, Timestamp::now());
        course.observe(shared, true).await?;
    }
    rollouts::note_dependencies(&mut courses);
    courses.into_iter().find(|course| course.name == name).ok_or_else(|| unknown(name))
}

fn unknown(name: &str) -> Error {
    match name {
        "" => Error::Invalid("name a FleetSubscription".into()),
        _ => Error::NotFound(format!(
            "there is no FleetSubscription {name:?}; `olmfleet get` lists those that there are"
        )),
    }
}

async fn named(shared: &Shared, clearance: Clearance, name: &str) -> Result<Course> {
    let course = current(shared, clearance, name).await?.pop().filter(|_| !name.is_empty());
    course.ok_or_else(|| unknown(name))
}

async fn describe(shared: &Shared, clearance: Clearance, only: &str) -> Result<Vec<pb::Rollout>> {
    let courses = current(shared, clearance, only).await?;
    Ok(courses.iter().map(|course| report::rollout(course, Timestamp::now())).collect())
}

pub async fn list(
    shared: &Shared,
    clearance: Clearance,
    request: pb::ListRolloutsRequest,
) -> Result<pb::ListRolloutsResponse> {
    let rollouts = describe(shared, clearance, &request.name).await?;
    if rollouts.is_empty() && !request.name.is_empty() {
        return Err(unknown(&request.name));
    }
    Ok(pb::ListRolloutsResponse { rollouts })
}

pub async fn watch(
    shared: Arc<Shared>,
    pass: Pass,
    request: pb::WatchRolloutsRequest,
) -> Result<BoxStream<'static, Result<pb::WatchRolloutsResponse, Status>>> {
    let full = |_| Error::OverLimit(format!("the resolver serves at most {MAX_WATCHES} watches"));
    let place = shared.watches.clone().try_acquire_owned().map_err(full)?;
    let (inputs, reports) = (Inputs::watch(&shared), shared.census.subscribe());
    let (clearance, name) = (Clearance::of(&pass.caller), request.name);
    let first =
        list(&shared, clearance, pb::ListRolloutsRequest { name: name.clone() }).await?.rollouts;
    let watcher =
        Watcher { shared, pass, name, inputs, reports, shown: first.clone(), rest: LEAST_REST };
    let later = stream::try_unfold((watcher, place), |(mut watcher, place)| async {
        let shutdown = watcher.shared.shutdown.clone();
        let rollouts =
            shutdown.run_until_cancelled(watcher.next()).await.ok_or(Error::ShuttingDown)??;
        Ok(Some((pb::WatchRolloutsResponse { rollouts }, (watcher, place))))
    });
    Ok(stream::iter([Ok(pb::WatchRolloutsResponse { rollouts: first })]).chain(later).boxed())
}

struct Watcher {
    shared: Arc<Shared>,
    pass: Pass,
    name: String,
    inputs: Inputs,
    /// The census may take in a change only after the answer that the change has caused.
    reports: tokio::sync::watch::Receiver<()>,
    shown: Vec<pb::Rollout>,
    rest: Duration,
}

impl Watcher {
    async fn next(&mut self) -> Result<Vec<pb::Rollout>> {
        loop {
            tokio::time::sleep(self.rest).await;
            tokio::select! {
                () = self.inputs.changed() => {}
                Ok(()) = self.reports.changed() => {}
            }
            self.pass.check_again(&self.shared).await?;
            self.inputs = Inputs::watch(&self.shared);
            let started = Instant::now();
            let rollouts =
                describe(&self.shared, Clearance::of(&self.pass.caller), &self.name).await?;
            self.rest = LEAST_REST.max(started.elapsed() * REST_PER_ANSWER);
            if mem::replace(&mut self.shown, rollouts.clone()) != rollouts {
                return Ok(rollouts);
            }
        }
    }
}

pub async fn releases(
    shared: &Shared,
    clearance: Clearance,
    request: pb::ListReleasesRequest,
) -> Result<pb::ListReleasesResponse> {
    let releases = named(shared, clearance, &request.name).await?.rollout.releases;
    Ok(pb::ListReleasesResponse { releases: releases.iter().rev().map(report::release).collect() })
}

pub async fn clusters(
    shared: &Shared,
    clearance: Clearance,
    request: pb::ListRolloutClustersRequest,
) -> Result<pb::ListRolloutClustersResponse> {
    let Course { rollout, clusters, .. } = &named(shared, clearance, &request.name).await?;
    let Some(latest) = rollout.latest() else { return Ok(<_>::default()) };
    let (mut page, now) = (Page::new(request.page_size), Timestamp::now());
    for place in rollout.places(clusters, now) {
        let cluster = &clusters[place.cluster];
        let is_wanted = admits(&request.stage, report::stage_name(place.stage))
            && admits(&request.wave, &latest.spec.rollout.wave_name(place.wave));
        if page.is_open() && cluster.name > request.page_token && is_wanted {
            page.offer(
                cluster.name.clone(),
                report::cluster(rollout, latest, &place, cluster, now),
            );
        }
    }
    Ok(pb::ListRolloutClustersResponse { clusters: page.items, next_page_token: page.next_token })
}

fn action(request: &pb::ControlRolloutRequest) -> Result<Action> {
    let pb::ControlRolloutRequest { selector, to_release, wave, bundles, .. } = request;
    for (is_given, field, owner) in [
        (!selector.is_empty(), "a selector", RolloutAction::RollBack),
        (*to_release != 0, "a release", RolloutAction::RollBack),
        (!wave.is_empty(), "a wave", RolloutAction::Promote),
        (!bundles.is_empty(), "bundles", RolloutAction::Retry),
    ] {
        if is_given && request.action() != owner {
            return Err(Error::Invalid(format!(
                "only the action {} takes {field}",
                owner.as_str_name()
            )));
        }
    }
    Ok(match request.action() {
        RolloutAction::Unspecified => return Err(Error::Invalid("name an action".into())),
        RolloutAction::Pause => Action::Pause,
        RolloutAction::Resume => Action::Resume,
        RolloutAction::Abort => Action::Abort,
        RolloutAction::Promote => {
            Action::Promote(Some(wave.clone()).filter(|wave| !wave.is_empty()))
        }
        RolloutAction::Retry => {
            Action::Retry(bundles.iter().map(|name| name.as_str().into()).collect())
        }
        RolloutAction::RollBack => Action::RollBack {
            selector: selector.parse()?,
            to_release: Some(*to_release).filter(|number| *number != 0),
        },
    })
}

pub async fn control(
    shared: &Shared,
    by: &Caller,
    request: pb::ControlRolloutRequest,
) -> Result<pb::ControlRolloutResponse> {
    let action = &action(&request)?;
    let pb::ControlRolloutRequest { name, selector, to_release, wave, bundles, dry_run, .. } =
        &request;
    let release = if *to_release == 0 { String::new() } else { format!("to release {to_release}") };
    let verb = format!("{:?}", request.action());
    let words = [&verb, selector, &release, wave].into_iter().chain(bundles);
    let detail =
        Vec::from_iter(words.map(String::as_str).filter(|word| !word.is_empty())).join(" ");
    let change = &Change { by, action: "ControlRollout", kind: "rollout", name, detail };
    retrying(|| async move {
        let (mut course, now) = (latest(shared, name).await?, Timestamp::now());
        match (course.paused_by_restore, action) {
            (None, _) | (_, Action::Pause) => {}
            // It is about to start over, so it can be stopped like one under way.
            (Some(_), Action::Abort) => {
                let latest =
                    course.rollout.releases.last_mut().filter(|latest| !latest.is_stopped());
                latest.into_iter().for_each(|latest| latest.outcome = Outcome::UnderWay);
            }
            (Some(why), _) => {
                return Err(Error::Invalid(format!("the rollout of {name} was {why}")));
            }
        }
        let undone = course.rollout.act(action, &by.to_string(), &mut course.clusters, now)?;
        rollouts::follow(shared, &Restored::read(&shared.store).await?, &mut course, now);
        if course.paused_by_restore.is_none() {
            course.rollout.advance(&mut course.clusters, now);
        }
        if !dry_run {
            change.commit(shared, course.changes().unwrap_or_default()).await?;
        }
        Ok(report::control(&course, undone, now))
    })
    .await
}

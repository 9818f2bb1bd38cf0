//! Showing rollouts, and doing what admins ask of them.

use std::mem;

use jiff::Timestamp;
use olmfleet_fleet::{Action, Health, Kind, Phase, Place, Spec, Stage};
use olmfleet_protocol::v1::{self as pb, RolloutAction};

use super::page::Page;
use super::{Clearance, admits};
use crate::audit::Change;
use crate::error::{Error, Result};
use crate::identity::Caller;
use crate::restore::Restored;
use crate::rollouts::{Course, follow, stored_specs};
use crate::shared::Shared;

/// How often an action is tried again when the rollout moved on meanwhile.
const ATTEMPTS: usize = 8;

/// Rollouts as the next pass will find them: an edit that was just applied never reads as Complete.
async fn current(shared: &Shared, clearance: Clearance, only: &str) -> Result<Vec<Course>> {
    let restored = Restored::read(&shared.store).await?;
    let specs = stored_specs(shared, Kind::FleetSubscription).await?;
    let mut courses = Course::read(shared, only, specs.keys()).await?;
    for course in &mut courses {
        let spec = match specs.get(&course.name) {
            Some(Spec::Subscription(spec)) => Some(&**spec),
            _ => None,
        };
        follow(shared, &restored, course, spec);
        course.rollout = clearance.show(mem::take(&mut course.rollout));
        course.observe(shared, clearance, true).await?;
    }
    if courses.is_empty() && !only.is_empty() {
        let hint = "`olmfleet get` lists those that there are";
        return Err(Error::NotFound(format!("there is no FleetSubscription {only:?}; {hint}")));
    }
    Ok(courses)
}

async fn named(shared: &Shared, clearance: Clearance, name: &str) -> Result<Course> {
    let course = current(shared, clearance, name).await?.pop().filter(|_| !name.is_empty());
    course.ok_or_else(|| Error::Invalid("name a FleetSubscription".into()))
}

fn describe(course: &Course) -> pb::Rollout {
    let rollout = &course.rollout;
    let mut described = pb::Rollout {
        name: course.name.clone(),
        phase: format!("{:?}", rollout.phase),
        message: rollout.message.clone(),
        obstacle: rollout.obstacle.clone(),
        ..pb::Rollout::default()
    };
    if let Some(why) = course.paused_by_restore {
        described.phase = format!("{:?}", Phase::Paused);
        described.message = format!("{why} (it was {:?})", rollout.phase);
    }
    let Some(release) = &rollout.release else { return described };
    let policy = &release.spec.rollout;
    let wave = |index| pb::RolloutWave { name: policy.wave_name(index), ..<_>::default() };
    described.waves = (0..=policy.waves.len()).map(wave).collect();
    for place in release.places(&course.clusters, Timestamp::now()) {
        let wave = &mut described.waves[place.wave];
        *match place.stage {
            Stage::Waiting => &mut wave.waiting,
            Stage::Offline => &mut wave.offline,
            Stage::Told(Health::Updating) => &mut wave.updating,
            Stage::Told(Health::Done) => &mut wave.done,
            Stage::Told(Health::Failed(_)) => &mut wave.failed,
        } += 1;
    }
    described.waves.pop_if(|rest| *rest == wave(policy.waves.len()) && !policy.waves.is_empty());
    pb::Rollout {
        release: release.number,
        catalog_digest: release.catalog_digest.to_string(),
        targets: release.targets.iter().map(ToString::to_string).collect(),
        ..described
    }
}

pub async fn list(
    shared: &Shared,
    clearance: Clearance,
    request: pb::ListRolloutsRequest,
) -> Result<pb::ListRolloutsResponse> {
    let rollouts = current(shared, clearance, &request.name).await?.iter().map(describe).collect();
    Ok(pb::ListRolloutsResponse { rollouts })
}

pub async fn clusters(
    shared: &Shared,
    clearance: Clearance,
    request: pb::ListRolloutClustersRequest,
) -> Result<pb::ListRolloutClustersResponse> {
    let course = named(shared, clearance, &request.name).await?;
    let Some(release) = &course.rollout.release else { return Ok(<_>::default()) };
    let mut page = Page::new(request.page_size);
    for Place { cluster, wave, stage, wanted } in release.places(&course.clusters, Timestamp::now())
    {
        let cluster = &course.clusters[cluster];
        let told = cluster.member.as_ref().filter(|_| matches!(stage, Stage::Told(_)));
        let (stage, message) = match stage {
            Stage::Waiting => ("Waiting", String::new()),
            Stage::Offline => ("Offline", String::new()),
            Stage::Told(Health::Updating) => ("Updating", cluster.seen.progress.clone()),
            Stage::Told(Health::Done) => ("Done", String::new()),
            Stage::Told(Health::Failed(why)) => ("Failed", why),
        };
        if page.is_open() && cluster.name > request.page_token && admits(&request.stage, stage) {
            let row = pb::RolloutCluster {
                cluster: cluster.name.clone(),
                wave: release.spec.rollout.wave_name(wave),
                stage: stage.to_owned(),
                installed_csv: cluster.seen.installed.clone().unwrap_or_default().to_string(),
                target: told.map_or(&wanted, |member| &member.assignment).target.to_string(),
                message,
            };
            page.offer(cluster.name.clone(), row);
        }
    }
    Ok(pb::ListRolloutClustersResponse { clusters: page.items, next_page_token: page.next_token })
}

pub async fn control(
    shared: &Shared,
    by: &Caller,
    request: pb::ControlRolloutRequest,
) -> Result<pb::ControlRolloutResponse> {
    let action = match request.action() {
        RolloutAction::Unspecified => return Err(Error::Invalid("name an action".into())),
        RolloutAction::RollBack => Action::RollBack(request.selector.parse()?),
        _ if !request.selector.is_empty() => {
            return Err(Error::Invalid("only a rollback takes a selector".into()));
        }
        RolloutAction::Pause => Action::Pause,
        RolloutAction::Resume => Action::Resume,
        RolloutAction::Abort => Action::Abort,
    };
    let detail = format!("{:?} {}", request.action(), request.selector).trim_end().to_owned();
    let change =
        Change { by, action: "ControlRollout", kind: "rollout", name: &request.name, detail };
    let mut attempts = 1..ATTEMPTS;
    loop {
        let mut course = named(shared, Clearance::Full, &request.name).await?;
        match (course.paused_by_restore, &action) {
            (Some(why), Action::Resume | Action::RollBack(_)) => {
                return Err(Error::Invalid(format!("the rollout of {} was {why}", course.name)));
            }
            // It is about to start over, so it can be stopped like one under way.
            (Some(_), _) if course.rollout.phase == Phase::Complete => {
                course.rollout.phase = Phase::Progressing;
            }
            _ => {}
        }
        let left_out = course.rollout.act(&action, &mut course.clusters, Timestamp::now())?;
        match change.commit(shared, course.changes(false).unwrap_or_default()).await {
            Err(Error::Store(olmfleet_store::Error::Conflict { .. }))
                if attempts.next().is_some() => {}
            committed => {
                let rollout = Some(describe(&course));
                return committed.map(|()| pb::ControlRolloutResponse { rollout, left_out });
            }
        }
    }
}

//! The course of a rollout: starting it, admitting clusters, halting, and what people may do.

use std::collections::BTreeSet;

use jiff::Timestamp;
use olmfleet_catalog::{Catalog, Digest};
use serde::{Deserialize, Serialize};

use crate::{
    Cluster, Health, Invalid, Member, Offline, Place, Release, Stage, SubscriptionSpec,
    labels::Selector,
};

/// How a rollout stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// It waits for its catalog.
    #[default]
    Pending,
    /// It admits clusters, wave by wave.
    Progressing,
    /// A person has stopped it for now.
    Paused,
    /// More clusters have failed than it allows.
    Halted,
    /// A person has stopped it for good.
    Aborted,
    /// A person has sent its clusters back.
    RolledBack,
    /// Every wave has ended. Clusters that come later are still admitted.
    Complete,
}

/// What a person may do to a rollout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Admit no more clusters for now.
    Pause,
    /// Go on after a pause, or after a halt: the clusters that have failed then no longer count.
    Resume,
    /// Admit no more clusters to this release.
    Abort,
    /// Abort, and send the admitted clusters that match back to their last good bundle.
    RollBack(Selector),
}

/// The state of one FleetSubscription.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    /// How it stands.
    pub phase: Phase,
    /// Why, for people.
    pub message: String,
    /// Why the latest spec has no release yet, or empty.
    pub obstacle: String,
    /// What it spreads.
    pub release: Option<Release>,
    /// The last release that completed before it, for new clusters whose wave has not come.
    pub baseline: Option<Release>,
    /// The wave under way.
    pub wave: usize,
    /// When that wave's soak ends, once it has begun.
    pub soak_until: Option<Timestamp>,
    /// Clusters whose failure a person has accepted.
    pub forgiven: BTreeSet<String>,
}

impl Rollout {
    /// Takes in the latest spec and catalog content, and starts a new release if they call for one.
    pub fn follow(&mut self, spec: &SubscriptionSpec, catalog: Result<(Digest, &Catalog), String>) {
        let same = self.release.as_mut().filter(|old| old.spec.assigns_like(spec));
        let old = same.map(|old| {
            old.spec = spec.clone();
            &*old
        });
        let candidate =
            catalog.and_then(|(digest, it)| Release::new(spec, digest, it).map_err(|e| e.0));
        let is_due = match (&candidate, old, self.phase) {
            (Err(_), ..) => false,
            (Ok(_), None, _) => true,
            (Ok(new), Some(old), Phase::Complete) => new.catalog_digest != old.catalog_digest,
            // Other changes to the catalog are no reason to try a failed version again.
            (Ok(new), Some(old), Phase::Halted | Phase::Aborted | Phase::RolledBack) => {
                new.targets != old.targets
            }
            (Ok(_), Some(_), _) => false,
        };
        self.obstacle = candidate.as_ref().err().cloned().unwrap_or_default();
        if let Some(new) = candidate.ok().filter(|_| is_due) {
            self.start(new);
        }
    }

    /// The release that would reach every cluster in the end, if none failed. There is none while
    /// the rollout stays stopped.
    pub fn foresee(
        mut self,
        spec: &SubscriptionSpec,
        catalog: Result<(Digest, &Catalog), String>,
    ) -> Result<Option<Release>, String> {
        if matches!(self.phase, Phase::Progressing | Phase::Paused) {
            self.phase = Phase::Complete;
        }
        self.follow(spec, catalog);
        let goes_on = matches!(self.phase, Phase::Progressing | Phase::Complete);
        if self.obstacle.is_empty() {
            Ok(self.release.filter(|_| goes_on))
        } else {
            Err(self.obstacle)
        }
    }

    fn start(&mut self, mut new: Release) {
        let mut baseline = self.baseline.take();
        if let Some(old) = self.release.take() {
            new.number = old.number + 1;
            new.pass_over.clone_from(&old.pass_over);
            match self.phase {
                Phase::Complete => baseline = Some(old),
                Phase::Halted | Phase::Aborted | Phase::RolledBack => {
                    new.pass_over.extend(old.targets)
                }
                _ => {}
            }
        }
        let good = baseline.iter().flat_map(|it| &it.targets).chain(&new.targets);
        for bundle in good {
            new.pass_over.remove(bundle);
        }
        // A pause is a person's word, and outlasts an edit.
        let phase = if self.phase == Phase::Paused { Phase::Paused } else { Phase::Progressing };
        *self = Self { phase, release: Some(new), baseline, ..Self::default() };
    }

    /// Lets go of every cluster, because the FleetSubscription is gone.
    pub fn dissolve(&mut self, clusters: &mut [Cluster], now: Timestamp) {
        let policy = self.release.as_ref().map(|it| it.spec.deletion_policy).unwrap_or_default();
        for member in clusters.iter_mut().filter_map(|cluster| cluster.member.as_mut()) {
            member.leave(policy, now);
        }
        forget_those_that_left(clusters);
        // Numbers go on, so that a successor of the same name takes no member for its own.
        let message = "its FleetSubscription is deleted".to_owned();
        (self.phase, self.message, self.baseline) = (Phase::Complete, message, None);
    }

    /// Takes the rollout as far as it can go now. `clusters` are in the order of their names.
    pub fn advance(&mut self, clusters: &mut [Cluster], now: Timestamp) {
        let Some(release) = self.release.clone() else { return };
        for cluster in clusters.iter_mut() {
            note_progress(&release, cluster, now);
        }
        forget_those_that_left(clusters);
        let places = release.places(clusters, now);
        if matches!(self.phase, Phase::Progressing | Phase::Complete) {
            self.check_budget(&release, &places, clusters);
        }
        if self.phase == Phase::Progressing {
            self.end_waves(&release, &places, clusters, now);
        }
        self.admit(&release, places, clusters, now);
    }

    fn check_budget(&mut self, release: &Release, places: &[Place], clusters: &[Cluster]) {
        // Once it is complete, an operator that breaks later is not the rollout's doing.
        let counts = |cluster: &Cluster| {
            let had_succeeded = cluster.member.as_ref().is_some_and(|it| it.reached.is_some());
            let broke_later = had_succeeded && self.phase == Phase::Complete;
            !broke_later && !self.forgiven.contains(&cluster.name)
        };
        let failed: Vec<_> =
            failures(places, clusters).filter(|(cluster, _)| counts(cluster)).collect();
        let allowed = release.spec.rollout.max_failures;
        if let Some((cluster, why)) = failed.first().filter(|_| failed.len() > allowed) {
            let (count, name) = (failed.len(), &cluster.name);
            self.message = format!("{count} failed and maxFailures is {allowed}; {name}: {why}");
            (self.phase, self.soak_until) = (Phase::Halted, None);
        }
    }

    fn end_waves(
        &mut self,
        release: &Release,
        places: &[Place],
        clusters: &[Cluster],
        now: Timestamp,
    ) {
        let policy = &release.spec.rollout;
        while self.wave <= policy.waves.len() {
            let name = policy.wave_name(self.wave);
            let wave = || places.iter().filter(|place| place.wave == self.wave);
            let is_pending = |place: &Place| match place.stage {
                Stage::Waiting | Stage::Told(Health::Updating) => true,
                Stage::Offline => policy.offline == Offline::Wait,
                Stage::Told(_) => false,
            };
            let vouches = |place: &Place| {
                place.stage == Stage::Told(Health::Done)
                    || self.forgiven.contains(&clusters[place.cluster].name)
            };
            let is_empty = wave().next().is_none();
            if wave().any(is_pending) || !(is_empty || wave().any(vouches)) {
                self.message = match wave()
                    .any(|place| place.stage == Stage::Told(Health::Updating))
                {
                    true => format!("wave {name} is under way"),
                    false if !wave().any(|place| place.stage == Stage::Waiting) => {
                        format!("wave {name} waits for clusters that are offline or have failed")
                    }
                    false if policy.is_open(now) => format!("wave {name} is under way"),
                    false => format!("wave {name} waits for a maintenance window"),
                };
                self.soak_until = None;
                return;
            }
            if !is_empty && places.iter().any(|place| place.wave > self.wave) {
                let until =
                    *self.soak_until.get_or_insert(now.saturating_add(policy.soak).unwrap_or(now));
                if now < until {
                    self.message = format!("wave {name} soaks until {until:.0}");
                    return;
                }
            }
            (self.wave, self.soak_until) = (self.wave + 1, None);
        }
        (self.phase, self.message) = (Phase::Complete, String::new());
    }

    fn admit(
        &self,
        release: &Release,
        places: Vec<Place>,
        clusters: &mut [Cluster],
        now: Timestamp,
    ) {
        let policy = &release.spec.rollout;
        let is_busy = |cluster: &Cluster| {
            let member = cluster.member.as_ref().filter(|member| member.leaving.is_none());
            member.is_some_and(|it| {
                it.health(&cluster.seen, policy.progress_deadline, now) == Health::Updating
            })
        };
        let busy = clusters.iter().filter(|cluster| is_busy(cluster)).count();
        let mut room = policy.max_concurrent.unwrap_or(usize::MAX).saturating_sub(busy);
        let is_open = policy.is_open(now);
        let mut waiting: Vec<_> =
            places.into_iter().filter(|it| it.stage == Stage::Waiting).collect();
        waiting.sort_by_key(|place| place.wave);
        for Place { cluster, wave, wanted, .. } in waiting {
            let cluster = &mut clusters[cluster];
            let is_due = self.phase == Phase::Complete
                || (self.phase == Phase::Progressing && wave <= self.wave);
            let baseline = self
                .baseline
                .as_ref()
                .and_then(|it| Some((it.number, it.assignment(&cluster.labels)?)));
            let (number, assignment) = match (&cluster.member, baseline) {
                (Some(member), _) if member.leaving.is_some() || !is_open => continue,
                _ if is_due => (release.number, wanted),
                (None, Some(baseline)) => baseline,
                _ => continue,
            };
            let was_busy = is_busy(cluster);
            if let Some(left) = room.checked_sub(usize::from(!was_busy)) {
                room = left;
                let has_failed = !was_busy && !cluster.seen.ready;
                let abandoned = cluster.seen.installed.clone().filter(|_| has_failed);
                let last_good = cluster.member.as_ref().and_then(|old| old.way_back(&assignment));
                cluster.member = Some(Member {
                    assignment,
                    release: number,
                    wave,
                    since: now,
                    reached: None,
                    last_good,
                    abandoned,
                    leaving: None,
                });
            }
        }
    }

    /// Does what a person asks, and returns a line for each cluster that it could not be done to.
    pub fn act(
        &mut self,
        action: &Action,
        clusters: &mut [Cluster],
        now: Timestamp,
    ) -> Result<Vec<String>, Invalid> {
        use Phase::*;
        let refusal =
            |phase| Invalid(format!("that cannot be done to a rollout that is {phase:?}"));
        let release = self.release.clone().ok_or_else(|| refusal(Pending))?;
        let mut left_out = Vec::new();
        (self.phase, self.message) = match (action, self.phase) {
            (Action::Pause, Progressing | Complete | Paused) => (Paused, "paused by hand".into()),
            (Action::Resume, Paused | Progressing) => (Progressing, String::new()),
            (Action::Resume, Halted) => {
                let places = release.places(clusters, now);
                self.forgiven
                    .extend(failures(&places, clusters).map(|(cluster, _)| cluster.name.clone()));
                (Progressing, String::new())
            }
            (Action::Abort, Progressing | Paused | Halted | Aborted) => {
                (Aborted, "aborted by hand".into())
            }
            (Action::RollBack(selector), _) => {
                left_out = roll_back(&release, selector, clusters, now)?;
                (RolledBack, "rolled back by hand".into())
            }
            (_, phase) => return Err(refusal(phase)),
        };
        self.soak_until = None;
        Ok(left_out)
    }
}

fn failures<'a>(
    places: &'a [Place],
    clusters: &'a [Cluster],
) -> impl Iterator<Item = (&'a Cluster, &'a String)> {
    places.iter().filter_map(|place| match &place.stage {
        Stage::Told(Health::Failed(why)) => Some((&clusters[place.cluster], why)),
        _ => None,
    })
}

/// Records a first success, and whether the FleetSubscription still applies.
fn note_progress(release: &Release, cluster: &mut Cluster, now: Timestamp) {
    let Some(member) = &mut cluster.member else { return };
    let (spec, told) = (&release.spec, &member.assignment);
    let is_same_operator = (&told.namespace, &told.package) == (&spec.namespace, &spec.package);
    if !(is_same_operator && spec.cluster_selector.matches(&cluster.labels)) {
        member.leave(spec.deletion_policy, now);
    } else if member.leaving.take().is_some() {
        (member.since, member.reached) = (now, None);
    } else if member.reached.is_none()
        && member.health(&cluster.seen, spec.rollout.progress_deadline, now) == Health::Done
    {
        member.reached.clone_from(&cluster.seen.installed);
    }
}

fn forget_those_that_left(clusters: &mut [Cluster]) {
    for Cluster { member, seen, .. } in clusters {
        member.take_if(|it| {
            it.leaving.is_some() && seen.revision == it.revision() && seen.fault.is_none()
        });
    }
}

/// A rollback is an emergency: it waits for no window and for no other cluster.
fn roll_back(
    release: &Release,
    selector: &Selector,
    clusters: &mut [Cluster],
    now: Timestamp,
) -> Result<Vec<String>, Invalid> {
    let (mut sent_back, mut left_out) = (0, Vec::new());
    for cluster in clusters.iter_mut().filter(|cluster| selector.matches(&cluster.labels)) {
        let is_admitted = |it: &&mut Member| it.release == release.number && it.leaving.is_none();
        let Some(member) = cluster.member.as_mut().filter(is_admitted) else { continue };
        match member.last_good.clone() {
            Some(good) if *good == member.assignment => sent_back += 1,
            Some(good) => {
                (member.assignment, member.since, member.reached) = (*good, now, None);
                sent_back += 1;
            }
            None => left_out.push(format!("{}: no earlier version succeeded there", cluster.name)),
        }
    }
    match left_out.first() {
        _ if sent_back > 0 => Ok(left_out),
        Some(first) => Err(Invalid(format!("nothing to roll back to; {first}"))),
        None => {
            Err(Invalid("nothing to roll back: this rollout has changed no such cluster".into()))
        }
    }
}

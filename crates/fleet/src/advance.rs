//! Admitting clusters to a release, wave by wave, and halting when too many fail.

use jiff::{SignedDuration, Timestamp};

use crate::{
    Cluster, DeletionPolicy, Health, Member, Offline, Phase, Place, Release, Rollout, Stage,
};

/// How long clusters get to report again when nobody has been listening.
const GRACE: SignedDuration = SignedDuration::from_mins(2);

impl Rollout {
    /// Keeps deadlines from running out on clusters that could not report, as after a restart.
    pub fn allow_for_absence(&self, clusters: &mut [Cluster], now: Timestamp) {
        let Some(release) = self.release.as_ref().filter(|_| self.phase == Phase::Progressing)
        else {
            return;
        };
        let used = (release.spec.rollout.progress_deadline - GRACE).max(SignedDuration::ZERO);
        let members = clusters.iter_mut().filter_map(|cluster| cluster.member.as_mut());
        for member in members.filter(|it| it.reached.is_none()) {
            member.since = member.since.max(now.saturating_sub(used).unwrap_or(now));
        }
    }

    /// Takes the rollout as far as it can go now. `clusters` are in the order of their names.
    pub fn advance(&mut self, clusters: &mut [Cluster], now: Timestamp) {
        let Some(release) = self.release.clone() else { return forget_those_that_left(clusters) };
        self.release_unselected(&release, clusters, now);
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
        for member in clusters.iter_mut().filter_map(|cluster| cluster.member.as_mut()) {
            member.allow_field_loss.clone_from(&release.spec.allow_field_loss);
        }
    }

    /// Lets go of the clusters that it no longer applies to. Uninstalling is a change like any other.
    fn release_unselected(&self, release: &Release, clusters: &mut [Cluster], now: Timestamp) {
        let (policy, deletion) = (&release.spec.rollout, release.spec.deletion_policy);
        let is_uninstalling = |it: &&Cluster| {
            let member = it.member.as_ref().filter(|_| it.connected);
            member.is_some_and(|member| member.leaving == Some(DeletionPolicy::Uninstall))
        };
        let busy = clusters.iter().filter(is_uninstalling).count();
        let mut room = match self.phase != Phase::Paused && policy.is_open(now) {
            true => policy.max_concurrent.unwrap_or(usize::MAX).saturating_sub(busy),
            false => 0,
        };
        for cluster in clusters.iter_mut().filter(|it| !applies(release, it)) {
            let Some(member) = &mut cluster.member else { continue };
            if deletion == DeletionPolicy::Keep || member.leaving.is_some() {
                // One that a predecessor has let go of is not uninstalled after all.
                member.leave(member.leaving.unwrap_or(deletion).min(deletion), now);
                member.epoch = release.epoch;
            } else if cluster.connected && room > 0 {
                room -= 1;
                member.leave(deletion, now);
                member.epoch = release.epoch;
            }
        }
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
            // What a cluster said before it went offline proves nothing about now.
            let is_heard = |place: &Place| clusters[place.cluster].connected;
            let is_pending = |place: &Place| match place.stage {
                Stage::Waiting | Stage::Told(Health::Updating) => true,
                Stage::Told(Health::Failed(_)) => false,
                _ => !is_heard(place) && policy.offline == Offline::Wait,
            };
            let vouches = |place: &Place| {
                (place.stage == Stage::Told(Health::Done) && is_heard(place))
                    || self.forgiven.contains(&clusters[place.cluster].name)
            };
            let has = |stage: Stage| wave().any(|place| place.stage == stage);
            let (is_empty, is_vouched_for) = (wave().next().is_none(), wave().any(vouches));
            if wave().any(is_pending) || !(is_empty || is_vouched_for) {
                let failure = wave().find_map(|place| failure(place, clusters));
                self.message = match failure {
                    _ if has(Stage::Told(Health::Updating)) => format!("wave {name} is under way"),
                    _ if has(Stage::Waiting) && policy.is_open(now) => {
                        format!("wave {name} is under way")
                    }
                    _ if has(Stage::Waiting) => {
                        format!("wave {name} waits for a maintenance window")
                    }
                    Some((cluster, why)) if !is_vouched_for && !has(Stage::Told(Health::Done)) => {
                        self.phase = Phase::Halted;
                        format!("no cluster of wave {name} has succeeded; {}: {why}", cluster.name)
                    }
                    _ => format!("wave {name} waits for clusters that are offline"),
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
        self.baseline = Some(release.clone());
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
            let is_told =
                |member: &&Member| member.leaving.is_none() && member.epoch == release.epoch;
            let member = cluster.member.as_ref().filter(is_told);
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
            let baseline = self.baseline.as_ref().filter(|it| it.number != release.number);
            let baseline = baseline.and_then(|it| Some((it, it.assignment(&cluster.labels)?)));
            let (source, assignment) = match (&cluster.member, baseline) {
                (Some(member), _) if member.leaving.is_some() || !is_open => continue,
                _ if is_due => (release, wanted),
                (None, Some(baseline)) => baseline,
                _ => continue,
            };
            let was_busy = is_busy(cluster);
            if let Some(left) = room.checked_sub(usize::from(!was_busy)) {
                room = left;
                let has_failed = !was_busy && !cluster.seen.ready;
                let abandoned = cluster.seen.installed.clone().filter(|_| has_failed);
                let last_good = cluster
                    .member
                    .as_ref()
                    .and_then(|old| old.way_back(&assignment, source.change));
                let same =
                    cluster.member.as_ref().filter(|old| old.assignment.runs_like(&assignment));
                let change = same.map_or(source.change, |old| old.change);
                cluster.member = Some(Member {
                    assignment,
                    release: source.number,
                    change,
                    wave,
                    since: now,
                    reached: None,
                    last_good,
                    abandoned,
                    allow_field_loss: None,
                    leaving: None,
                    epoch: release.epoch,
                    told_in: release.epoch,
                });
            }
        }
    }
}

pub(crate) fn failures<'a>(
    places: &'a [Place],
    clusters: &'a [Cluster],
) -> impl Iterator<Item = (&'a Cluster, &'a String)> {
    places.iter().filter_map(|place| failure(place, clusters))
}

fn failure<'a>(place: &'a Place, clusters: &'a [Cluster]) -> Option<(&'a Cluster, &'a String)> {
    match &place.stage {
        Stage::Told(Health::Failed(why)) => Some((&clusters[place.cluster], why)),
        _ => None,
    }
}

/// Whether the FleetSubscription still wants what the cluster has been told to run.
pub(crate) fn applies(release: &Release, cluster: &Cluster) -> bool {
    let (spec, told) = (&release.spec, cluster.member.as_ref().map(|it| &it.assignment));
    told.is_some_and(|it| (&it.namespace, &it.package) == (&spec.namespace, &spec.package))
        && spec.cluster_selector.matches(&cluster.labels)
}

/// Records a first success, or that a cluster which was leaving is to stay.
fn note_progress(release: &Release, cluster: &mut Cluster, now: Timestamp) {
    let (spec, applies) = (&release.spec, applies(release, cluster));
    let Some(member) = cluster.member.as_mut().filter(|_| applies) else { return };
    if member.leaving.take().is_some() {
        (member.since, member.reached) = (now, None);
    } else if member.reached.is_none()
        && member.epoch == release.epoch
        && member.health(&cluster.seen, spec.rollout.progress_deadline, now) == Health::Done
    {
        member.reached.clone_from(&cluster.seen.installed);
    }
}

pub(crate) fn forget_those_that_left(clusters: &mut [Cluster]) {
    for Cluster { member, seen, .. } in clusters {
        member.take_if(|it| {
            it.leaving.is_some() && seen.revision == it.revision() && seen.fault.is_none()
        });
    }
}

//! Who is told what, and when: promises 1, 2, 7 and 8.

use std::collections::BTreeSet;

use olmfleet_model::labels::Selector;

use super::super::catalog::APP;
use super::super::story::Event;
use super::record::{Comparison, Origin, Record, Told};
use super::undoing::Return;
use super::{Checker, Moment, Verdict, promise};
use crate::{
    Action, Approval, Assignment, DeletionPolicy, Member, Offline, Outcome, Phase, Release, Stage,
    Wave,
};

/// How far the latest release has come.
#[derive(Default)]
pub struct Passage {
    release: u64,
    division: Vec<(Selector, Option<usize>, Option<usize>)>,
    passed: usize,
    promoted: BTreeSet<usize>,
    /// Whether a person has resumed it, which accepts failures.
    is_resumed: bool,
}

fn is_limited(wave: &Wave) -> bool {
    wave.count.or(wave.percent).is_some()
}

/// What a cluster is to run. `None` is an uninstall.
fn orders(assignment: &Assignment, leaving: Option<DeletionPolicy>) -> Option<&Assignment> {
    Some(assignment).filter(|_| leaving != Some(DeletionPolicy::Uninstall))
}

impl Checker {
    /// Consent covers the loss that it was given for, and no later one.
    pub(super) fn note_consent(&mut self, moment: &Moment) {
        for (index, record) in self.records.iter_mut().enumerate() {
            let is_given = match moment.event {
                Some(Event::Edit { allows_uninstall, .. }) => *allows_uninstall,
                Some(Event::Label { cluster, allows_uninstall, .. }) => {
                    *allows_uninstall && *cluster == index
                }
                _ => false,
            };
            let is_selected = moment.wish.selects(&moment.clusters[index].labels);
            record.has_consent = (record.has_consent || is_given) && !is_selected;
        }
    }

    pub(super) fn judge_waves(&mut self, moment: &Moment, latest: &Release) -> Verdict {
        let (rollout, waves) = (moment.rollout, &latest.spec.rollout.waves);
        let shape = |wave: &Wave| (wave.cluster_selector.clone(), wave.count, wave.percent);
        let division: Vec<_> = waves.iter().map(shape).collect();
        if self.passage.release != latest.number {
            self.passage = Passage { release: latest.number, ..Passage::default() };
        }
        if self.passage.division != division {
            (self.passage.division, self.passage.passed) = (division, 0);
            self.passage.promoted.clear();
        }
        match moment.action() {
            Some(Action::Resume) => self.passage.is_resumed = true,
            Some(Action::Promote(_)) => {
                self.passage
                    .promoted
                    .extend((0..waves.len()).filter(|wave| rollout.is_promoted(*wave)));
            }
            _ => {}
        }
        let was_over =
            self.outcomes.get(&latest.number).is_some_and(|was| *was != Outcome::UnderWay);
        while rollout.has_passed(self.passage.passed) {
            if !was_over {
                self.judge_passing(moment, latest, self.passage.passed)?;
            }
            self.passage.passed += 1;
        }
        let has_passed_all = self.passage.passed > waves.len();
        promise!(
            has_passed_all || latest.outcome != Outcome::Completed,
            "1, order: it is complete too soon"
        );
        Ok(())
    }

    fn judge_passing(&self, moment: &Moment, latest: &Release, index: usize) -> Verdict {
        let policy = &latest.spec.rollout;
        let labels = |cluster: usize| &moment.clusters[cluster].labels;
        let would_change = |cluster: usize| {
            let told = self.records[cluster].told.as_ref();
            told.and_then(|told| orders(&told.assignment, told.leaving))
                != latest.assignment(labels(cluster)).as_ref()
        };
        // Catching up on the release before needs no wave.
        let before = moment.completed().find(|release| release.number < latest.number);
        let is_new = |cluster: usize| {
            before.is_none_or(|old| {
                old.assignment(labels(cluster)) != latest.assignment(labels(cluster))
            })
        };
        // Clusters that have been uninstalled show in no wave once the release is complete.
        let is_forgotten = |(record, cluster): (&Record, &crate::Cluster)| {
            record.told.is_some() && cluster.member.is_none()
        };
        let mut behind =
            moment.places.iter().filter(|place| place.wave > index).map(|place| place.cluster);
        // Neither does calling off an uninstall.
        let stays = |cluster: usize| {
            let told = self.records[cluster].told.as_ref();
            told.is_some_and(|told| {
                Some(&told.assignment) == latest.assignment(labels(cluster)).as_ref()
            })
        };
        let protects = behind
            .any(|cluster| would_change(cluster) && is_new(cluster) && !stays(cluster))
            && !self.records.iter().zip(moment.clusters).any(is_forgotten);
        let own: Vec<_> = moment.places.iter().filter(|place| place.wave == index).collect();
        if let Some(wave) = policy.waves.get(index).filter(|_| own.is_empty() && protects) {
            let has_match = moment
                .places
                .iter()
                .any(|place| wave.cluster_selector.matches(labels(place.cluster)));
            let may_pass = has_match || wave.optional || self.passage.promoted.contains(&index);
            promise!(may_pass, "2, empty waves: wave {index} has passed with no cluster");
        }

        let (mut witnesses, mut failed) = (0, 0);
        for place in &own {
            let (cluster, timers) = (place.cluster, &self.records[place.cluster].timers);
            if !moment.is_connected(cluster) {
                promise!(
                    policy.offline == Offline::Skip,
                    "1, order: wave {index} has not waited for c{cluster}"
                );
                continue;
            }
            promise!(
                !would_change(cluster),
                "1, order: wave {index} has passed before c{cluster} was told"
            );
            if place.stage == Stage::Failed || timers.has_failed {
                failed += usize::from(timers.first_done.is_none());
                continue;
            }
            let truth = Comparison::new(moment, cluster);
            let is_well = place.variant.is_none() || truth.is_some_and(|truth| truth.is_well());
            promise!(
                timers.is_done && is_well,
                "1, order: wave {index} has passed while c{cluster} is not well"
            );
            let soaked = timers.first_done.map(|done| moment.elapsed - done);
            let has_soaked = soaked >= Some(policy.soak.as_secs()) || (latest.removes && !protects);
            promise!(has_soaked, "1, order: c{cluster} has soaked for {soaked:?}s");
            witnesses +=
                usize::from(place.variant.is_some() || own.iter().all(|own| own.variant.is_none()));
        }
        if !self.passage.is_resumed {
            let is_vouched_for = witnesses > 0 || own.is_empty() || !protects;
            promise!(is_vouched_for, "1, order: wave {index} has passed, and none of it runs well");
            let is_in_budget = failed == 0 || policy.max_failures != crate::Amount::Count(0);
            promise!(
                is_in_budget && failed <= 1,
                "1, order: wave {index} has passed with {failed} failed"
            );
        }
        Ok(())
    }

    pub(super) fn judge_tellings(
        &mut self,
        moment: &Moment,
        latest: &Release,
        mut returns: Vec<Return>,
    ) -> Verdict {
        for (cluster, member) in moment.clusters.iter().map(|cluster| &cluster.member).enumerate() {
            let record = &mut self.records[cluster];
            let Some(member) = member else {
                *record = Record { has_consent: record.has_consent, ..Record::default() };
                continue;
            };
            let rejected = member.hold(APP).rejected;
            if let Some(told) = record.told.as_mut().filter(|told| told.revision == member.revision)
            {
                let is_same =
                    (&told.assignment, told.leaving) == (&member.assignment, member.leaving);
                promise!(
                    is_same && told.rejected.is_subset(&rejected),
                    "8, counters: c{cluster} has changed untold"
                );
                told.rejected = rejected;
                continue;
            }
            let mut returns_to = None;
            if let Some(Told { order, leaving, .. }) = &record.told {
                let is_later =
                    order.series == member.order.series && order.count < member.order.count;
                promise!(
                    is_later,
                    "8, counters: c{cluster} has had {order:?}, and gets {:?}",
                    member.order
                );
                if leaving.is_some() && record.timers.is_done {
                    *record = Record { has_consent: record.has_consent, ..Record::default() };
                }
            }
            let by = match returns.extract_if(.., |one| one.cluster == cluster).next() {
                Some(back) => {
                    returns_to = back.state;
                    latest.number..=latest.number
                }
                None => self.judge_telling(moment, latest, cluster, member)?,
            };
            let Member { assignment, leaving, revision, order, .. } = member.clone();
            self.reached
                .extend((leaving == Some(DeletionPolicy::Uninstall)).then(|| "Uninstalled".into()));
            let told = Told { assignment, leaving, rejected, revision, order, by, returns_to };
            self.records[cluster].note_telling(moment, cluster, told);
        }
        Ok(())
    }

    /// Returns the release that it comes from.
    fn judge_telling(
        &self,
        moment: &Moment,
        latest: &Release,
        cluster: usize,
        member: &Member,
    ) -> Result<Origin, String> {
        let (record, labels) = (&self.records[cluster], &moment.clusters[cluster].labels);
        let new = orders(&member.assignment, member.leaving);
        // Handing over, calling off a departure, and telling the same again bring nothing new.
        if let Some(told) = &record.told
            && told.assignment == member.assignment
            && told.rejected.is_subset(&member.hold(APP).rejected)
            && (new.is_some() || told.leaving == member.leaving)
        {
            return Ok(*told.by.start()..=latest.number);
        }
        if new.is_none() {
            let has_consent = record.has_consent || latest.removes;
            promise!(
                has_consent && moment.wish.uninstalls,
                "7, consent: c{cluster} loses its operator"
            );
        }
        promise!(
            moment.rollout.phase() != Phase::Paused || record.told.is_none(),
            "1, order: c{cluster} changes in a pause"
        );
        let comes_from = |release: &&Release| release.assignment(labels).as_ref() == new;
        let completed = moment.completed().next().filter(comes_from).map(|release| release.number);
        let due = Some(latest).filter(comes_from).map(|_| self.judge_turn(moment, latest, cluster));
        match (completed, due) {
            (Some(completed), Some(Ok(()))) => Ok(completed..=latest.number),
            (Some(completed), _) => Ok(completed..=completed),
            (None, Some(due)) => due.map(|()| latest.number..=latest.number),
            (None, None) => Err(format!("1, order: no release has for c{cluster} {new:?}")),
        }
    }

    /// Whether the latest release may come to a cluster now.
    fn judge_turn(&self, moment: &Moment, latest: &Release, cluster: usize) -> Verdict {
        let waves = &latest.spec.rollout.waves;
        promise!(!latest.is_stopped(), "1, order: c{cluster} gets a release that is stopped");
        let Some(index) = moment.place(cluster).map(|place| place.wave) else {
            return Err(format!("1, order: c{cluster} is told, and in no wave"));
        };
        let takes_it =
            |wave: &Wave| wave.cluster_selector.matches(&moment.clusters[cluster].labels);
        let is_its_wave = waves.get(index).is_none_or(takes_it)
            && !waves[..index].iter().any(|wave| takes_it(wave) && !is_limited(wave));
        promise!(is_its_wave, "1, order: c{cluster} does not belong in wave {index}");
        promise!(
            index <= self.passage.passed,
            "1, order: c{cluster} is told ahead of its wave {index}"
        );
        let is_gated = waves.get(index).is_some_and(|wave| wave.approval == Approval::Manual);
        promise!(
            !is_gated || self.passage.promoted.contains(&index),
            "1, order: c{cluster} slips past a gate"
        );
        let runs = moment.sites[cluster].pods.contains_key(APP);
        promise!(
            !runs || super::waits::is_open(moment, latest),
            "1, order: c{cluster} changes outside its window"
        );
        Ok(())
    }
}

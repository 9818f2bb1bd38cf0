//! Rollbacks and rejections: promises 5 and 6.

use olmfleet_model::BundleName;

use super::super::catalog::{APP, bundle, major};
use super::super::story::{Event, config_of};
use super::record::{Origin, Record, State};
use super::{Checker, Moment, Verdict, promise};
use crate::{Action, Outcome, Release};

/// How many states a cluster remembers.
const REMEMBERED: usize = 5;

/// A cluster that a rollback has sent back.
pub struct Return {
    pub cluster: usize,
    /// What it must come back to, if that is certain.
    pub state: Option<State>,
}

/// Whether something comes from the release `first` or a later one, if that is certain.
fn is_since(origin: &Origin, first: u64) -> Option<bool> {
    Some(*origin.start() >= first).filter(|is| *is == (*origin.end() >= first))
}

impl Checker {
    /// No pod starts that has not been released to its cluster, or that is rejected or excluded.
    pub(super) fn judge_starts(&self, moment: &Moment) -> Verdict {
        for (cluster, (site, record)) in moment.sites.iter().zip(&self.records).enumerate() {
            for start in site.starts.iter().filter(|_| record.told.is_some()) {
                let (name, version) = (&start.bundle, major(&start.bundle));
                let is_app = *name == bundle(APP, version);
                let given = if is_app { record.given.0 } else { record.given.1 };
                let has_run = record
                    .successes
                    .iter()
                    .any(|(_, state)| state.bundles().any(|ran| ran == *name));
                promise!(
                    version <= given || has_run,
                    "1, order: c{cluster} starts {name}, which it was not given"
                );
                let is_rejected =
                    self.rejected.get(name).is_some_and(|since| *since <= start.planned);
                // A way back that has begun is not left half way.
                promise!(
                    !is_rejected || record.ways_back.contains(name),
                    "6, rejection: c{cluster} starts {name}"
                );
                let is_excluded = record.excluded.is_some_and(|(excluded, since)| {
                    is_app && excluded == version && since <= start.planned
                });
                promise!(!is_excluded, "6, rejection: c{cluster} starts {name}, which is excluded");
            }
        }
        Ok(())
    }

    pub(super) fn judge_rejections(&mut self, moment: &Moment) -> Verdict {
        let is_listed = |name: &BundleName| moment.rollout.rejected().any(|listed| listed == name);
        for name in self.rejected.keys().filter(|name| !is_listed(name)) {
            let exactly = Some(format!("{}.0.0", major(name)));
            let is_named = *name == bundle(APP, major(name))
                && (moment.wish.version == exactly || moment.wish.exception == exactly);
            let is_asked_for = match moment.event {
                Some(Event::Act(Action::Retry(named))) => named.is_empty() || named.contains(name),
                // Undoing a step back asks for what that had left.
                Some(Event::Act(Action::RollBack { .. } | Action::Abort)) => true,
                // An edit may have had to wait for its catalog.
                _ => {
                    is_named
                        && moment
                            .rollout
                            .latest()
                            .is_some_and(|new| !self.outcomes.contains_key(&new.number))
                }
            };
            promise!(is_asked_for, "6, rejection: {name} is no longer rejected");
        }
        self.rejected.retain(|name, _| is_listed(name));
        for name in moment.rollout.rejected() {
            self.rejected.entry(name.clone()).or_insert(moment.pass);
            self.reached.insert("Rejected".into());
        }
        match self.newly_stopped(moment) {
            Some(first) => self.judge_what_was_brought(moment, first),
            None => Ok(()),
        }
    }

    fn newly_stopped(&self, moment: &Moment) -> Option<u64> {
        let has_stopped = |release: &Release| {
            release.is_stopped() && self.outcomes.get(&release.number) != Some(&release.outcome)
        };
        // One that was rolled back on some clusters may be undone again, on the others.
        let latest = moment.rollout.latest().filter(|latest| has_stopped(latest));
        let is_new = |release: &&Release| {
            has_stopped(release)
                || latest.is_some_and(|latest| release.undone_with == latest.number)
        };
        moment.rollout.releases.iter().find(is_new).map(|release| release.number)
    }

    /// What the stopped releases have put on clusters, and is newer than all before, is rejected.
    fn judge_what_was_brought(&self, moment: &Moment, first: u64) -> Verdict {
        let successes = self.records.iter().flat_map(|record| &record.successes);
        let earlier = successes.filter(|(by, _)| *by.start() < first).map(|(_, state)| state);
        let targets = moment.completed().flat_map(Release::targets).map(major);
        let app = earlier.clone().map(|state| state.app).chain(targets).max();
        let db = earlier.filter_map(|state| state.db).max();
        for (cluster, record) in self.records.iter().enumerate() {
            let is_reached = record
                .told
                .as_ref()
                .is_some_and(|told| told.leaving.is_none() && *told.by.start() >= first);
            let state = State::of(&moment.sites[cluster], moment.content);
            let is_reported = moment.is_connected(cluster) && !record.timers.is_done
                || record.successes.last().map(|last| last.1) == state;
            let Some(state) = state.filter(|_| is_reached && is_reported) else { continue };
            for (name, newest) in state.bundles().zip([app, db]) {
                let is_new = newest.is_some_and(|newest| major(&name) > newest);
                promise!(
                    !is_new || self.rejected.contains_key(&name),
                    "6, rejection: {name} on c{cluster} is not rejected"
                );
            }
        }
        Ok(())
    }

    pub(super) fn judge_rollback(
        &mut self,
        moment: &Moment,
        latest: &Release,
    ) -> Result<Vec<Return>, String> {
        let Some(Action::RollBack { selector, to_release }) = moment.action() else {
            return Ok(Vec::new());
        };
        let was = self.outcomes.get(&latest.number).copied();
        let first = match (to_release, self.newly_stopped(moment)) {
            (Some(number), _) => Some(number + 1),
            (None, Some(first)) if was != Some(Outcome::Completed) => {
                promise!(first == latest.number, "5, rollback: it undoes release {first}");
                Some(first)
            }
            (None, first) => first,
        };
        // Passing over all that the history lists, it may go on to a release that is listed no more.
        let is_listed = |number| moment.rollout.releases.iter().any(|old| old.number == number);
        let is_certain = |first: &u64| {
            to_release.is_some()
                || was != Some(Outcome::Completed)
                || *first == 1
                || is_listed(first - 1)
        };
        let (first_at_most, first) = (first, first.filter(is_certain));
        let mut returns = Vec::new();
        for (cluster, record) in self.records.iter_mut().enumerate() {
            let Some((told, member)) =
                record.told.as_ref().zip(moment.clusters[cluster].member.as_ref())
            else {
                continue;
            };
            if told.leaving.is_some() || !selector.matches(&moment.clusters[cluster].labels) {
                continue;
            }
            let is_bad =
                |state: &State| state.bundles().any(|name| self.rejected.contains_key(&name));
            let (is_told, is_reached) = (
                told.revision != member.revision,
                first.and_then(|first| is_since(&told.by, first)),
            );
            let target = (major(&member.assignment.target), config_of(&member.assignment));
            let is_target = |state: &State| {
                state.app == target.0
                    && (state.config == target.1 || member.assignment.adopted_config)
            };

            if let Some((first, changed)) =
                first_at_most.zip(changed_by(record)).filter(|_| to_release.is_none())
            {
                promise!(
                    changed <= first,
                    "5, rollback: it passes over release {changed}, which changed c{cluster}"
                );
            }
            let is_sound = record.timers.is_done
                && !record.successes.last().is_some_and(|(_, state)| is_bad(state));
            if is_reached == Some(false) && is_sound {
                let stays = member.assignment == told.assignment || is_catching_up(moment, cluster);
                promise!(
                    stays || record.successes.last().is_some_and(|last| is_target(&last.1)),
                    "5, rollback: it changes c{cluster}, which it had not reached"
                );
            }
            let before = first.and_then(|first| {
                let recent = record.successes.iter().enumerate().rev().take(REMEMBERED - 1);
                let mut good = recent
                    .filter(|(_, (by, state))| is_since(by, first) != Some(true) && !is_bad(state));
                good.next().filter(|(_, (by, _))| is_since(by, first).is_some())
            });
            let before = before.map(|(index, (_, state))| (index, *state));
            if let Some((_, state)) = before.filter(|_| is_reached == Some(true)) {
                promise!(
                    is_target(&state),
                    "5, rollback: c{cluster} ran {state:?}, and is sent to {target:?}"
                );
            }
            if is_told
                && record.successes.iter().any(|(_, state)| is_target(state))
                && !is_catching_up(moment, cluster)
            {
                let before = before.filter(|(_, state)| is_target(state));
                match before {
                    Some((index, _)) => record.successes.truncate(index + 1),
                    None => record.successes.iter_mut().for_each(|(by, _)| *by = 0..=u64::MAX),
                }
                returns.push(Return { cluster, state: before.map(|(_, state)| state) });
            }
        }
        Ok(returns)
    }
}

/// The last release that has certainly changed what a cluster had succeeded with.
fn changed_by(record: &Record) -> Option<u64> {
    let [.., (before, _), (by, _)] = &record.successes[..] else { return None };
    (*before.end() < u64::MAX).then_some(*by.start())
}

/// Whether it has been given the last release that completed, instead of a state of its own.
fn is_catching_up(moment: &Moment, cluster: usize) -> bool {
    moment.place(cluster).is_some_and(|place| !place.is_admitted)
}

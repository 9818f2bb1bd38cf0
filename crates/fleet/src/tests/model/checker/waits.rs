//! What holds a rollout up: promises 3, 4 and 9.

use jiff::tz::TimeZone;

use super::{
    super::catalog::{APP, bundle},
    Checker, Moment, Verdict, promise,
};
use crate::{Approval, Offline, Outcome, Phase, Reason, Release, Stage};

/// The one window of the stories is from noon to six.
pub fn is_open(moment: &Moment, latest: &Release) -> bool {
    latest.spec.rollout.windows.is_empty()
        || (12..18).contains(&TimeZone::UTC.to_datetime(moment.now).hour())
}

impl Checker {
    /// The clusters that have failed for real, with what the latest release has for them.
    pub(super) fn failed(&self, moment: &Moment, latest: &Release) -> Vec<usize> {
        let has_failed = |cluster: &usize| {
            let record = &self.records[*cluster];
            let wanted = latest.assignment(&moment.clusters[*cluster].labels);
            let is_about_it = record
                .told
                .as_ref()
                .is_some_and(|told| wanted.is_none_or(|wanted| wanted == told.assignment));
            is_about_it && record.timers.has_failed
        };
        (0..self.records.len()).filter(has_failed).collect()
    }

    pub(super) fn judge_halt(&self, moment: &Moment, latest: &Release) -> Verdict {
        let is_real =
            moment.rollout.phase() != Phase::Halted || !self.failed(moment, latest).is_empty();
        promise!(
            is_real,
            "3, real failure: it is halted: {}",
            moment.rollout.wait.as_ref().unwrap()
        );
        Ok(())
    }

    pub(super) fn judge_absence(&mut self, moment: &Moment, latest: &Release) -> Verdict {
        let rollout = moment.rollout;
        let is_blocked = rollout.wait.as_ref().is_some_and(|wait| wait.reason == Reason::Offline)
            && latest.spec.rollout.offline == Offline::Skip;
        let is_later = |wave: usize| wave > 0 && !rollout.has_passed(wave - 1);
        let has_others_behind = moment.places.iter().any(|place| is_later(place.wave));
        promise!(
            !is_blocked || has_others_behind,
            "4, absence: the last wave waits for an offline cluster"
        );
        // The pass that finds it blocked has taken in the catalog already.
        self.queued_for =
            if is_blocked && rollout.queued.is_some() { self.queued_for + 1 } else { 0 };
        promise!(self.queued_for < 2, "4, absence: newer content waits for an offline cluster");
        Ok(())
    }

    pub(super) fn judge_reasons(&self, moment: &Moment, latest: &Release) -> Verdict {
        let (rollout, policy) = (moment.rollout, &latest.spec.rollout);
        let is_true = |reason, until: Option<jiff::Timestamp>| match reason {
            Reason::Window => !is_open(moment, latest) && until > Some(moment.now),
            Reason::Soaking => !policy.soak.is_zero() && until > Some(moment.now),
            Reason::Approval => policy.waves.iter().any(|wave| wave.approval == Approval::Manual),
            Reason::Offline => moment.clusters.iter().any(|cluster| cluster.connected.is_none()),
            Reason::Concurrency => policy.max_concurrent.is_some(),
            Reason::Stopped => latest.is_stopped() || rollout.phase() == Phase::Paused,
            Reason::EarlierWave => latest.outcome != Outcome::Completed,
            _ => true,
        };
        let is_shown = rollout
            .wait
            .as_ref()
            .map(|wait| !wait.message.is_empty() && is_true(wait.reason, wait.until));
        promise!(
            is_shown.unwrap_or(rollout.phase() == Phase::Complete),
            "9, reasons: it shows {:?}",
            rollout.wait
        );
        for place in moment
            .places
            .iter()
            .filter(|place| !matches!(place.stage, Stage::Done | Stage::RolledBack))
        {
            let wait = rollout.explain(place, &moment.clusters[place.cluster], moment.now);
            let is_shown = wait
                .as_ref()
                .is_some_and(|wait| !wait.message.is_empty() && is_true(wait.reason, wait.until));
            promise!(
                is_shown,
                "9, reasons: c{} is {:?}, and shows {wait:?}",
                place.cluster,
                place.stage
            );
        }

        let Some(spec) = moment.spec.filter(|_| rollout.obstacle.is_none()) else { return Ok(()) };
        promise!(latest.spec == *spec, "9, reasons: an edit has no release, and nothing says why");
        let head = bundle(APP, moment.content.app);
        let is_behind = spec.version.is_none() && latest.variants[0].target != head;
        let is_shown = rollout.queued.is_some() || rollout.deviation.is_some();
        promise!(
            is_shown || !(is_behind || latest.is_stopped()),
            "9, reasons: the fleet differs from the spec, and nothing says why"
        );
        Ok(())
    }
}

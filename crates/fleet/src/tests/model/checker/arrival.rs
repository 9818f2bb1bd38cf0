//! Once faults stop, every cluster gets to where it should be.

use super::{
    super::story::config_of,
    Checker, Moment, Verdict, promise,
    record::{Comparison, State},
};
use crate::{Phase, Reason, Stage};

/// Why nothing changes any more.
#[derive(Clone, Copy, PartialEq)]
pub enum Rest {
    /// Pods run. Clusters may be offline, and the spec may ask for what cannot be had.
    Healed,
    /// Everything is connected, and the spec asks for versions that are newer than all before.
    Final,
}

impl Checker {
    pub fn judge_rest(&self, moment: &Moment, rest: Rest) -> Verdict {
        let (rollout, phase) = (moment.rollout, moment.rollout.phase());
        let Some(latest) = rollout.latest() else {
            promise!(rest != Rest::Final, "arrival: it has no release");
            return Ok(());
        };
        let is_excused = |cluster: usize| {
            let is_dead_end =
                Comparison::new(moment, cluster).is_some_and(|truth| truth.is_dead_end());
            rest == Rest::Healed && (!moment.is_connected(cluster) || is_dead_end)
        };
        let may_rest = match phase {
            Phase::Complete => true,
            _ if rest == Rest::Final => false,
            Phase::Halted => self.failed(moment, latest).into_iter().any(is_excused),
            Phase::Aborted | Phase::RolledBack => true,
            _ => rollout.wait.as_ref().is_some_and(|wait| wait.reason == Reason::Offline),
        };
        promise!(may_rest, "arrival: it rests {phase:?}, with {:?}", rollout.wait);

        for (index, cluster) in
            moment.clusters.iter().enumerate().filter(|(index, _)| !is_excused(*index))
        {
            let is_well = Comparison::new(moment, index).is_some_and(|truth| truth.is_well());
            if let Some(member) = cluster.member.as_ref().filter(|member| member.leaving.is_none())
            {
                promise!(
                    member.is_done() && is_well,
                    "arrival: c{index} does not get to what it was told: {:?}",
                    cluster.reported
                );
            }
            let stage = moment.place(index).map(|place| place.stage);
            if phase != Phase::Complete || rollout.obstacle.is_some() {
                continue;
            } else if moment.spec.is_none() || !moment.wish.selects(&cluster.labels) {
                promise!(cluster.member.is_none(), "arrival: c{index} is not let go");
                continue;
            }
            promise!(stage == Some(Stage::Done), "arrival: c{index} rests {stage:?}");
            let config = cluster.member.as_ref().map(|member| config_of(&member.assignment));
            promise!(
                config == Some(moment.wish.config),
                "arrival: c{index} has the config {config:?}"
            );
            let state = State::of(&moment.sites[index], moment.content);
            let newest = State {
                app: moment.content.app,
                db: Some(moment.content.db),
                config: moment.wish.config,
            };
            promise!(
                rest != Rest::Final || state == Some(newest),
                "arrival: c{index} runs {state:?}"
            );
        }
        Ok(())
    }
}

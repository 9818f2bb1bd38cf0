//! What people may do to a rollout.

use jiff::Timestamp;

use crate::{
    Cluster, Invalid, Member, Phase, Release, Rollout, advance::failures, labels::Selector,
};

/// What a person may do to a rollout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Admit no more clusters for now.
    Pause,
    /// Go on after a pause, or after a halt: the clusters that have failed then no longer count.
    Resume,
    /// Admit no more clusters to this release.
    Abort,
    /// Abort, and send the clusters that match, and that it has changed, back to their last good bundle.
    RollBack(Selector),
}

impl Rollout {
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
                self.baseline.take_if(|good| good.change == release.change);
                (RolledBack, "rolled back by hand".into())
            }
            (_, phase) => return Err(refusal(phase)),
        };
        self.soak_until = None;
        Ok(left_out)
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
        let is_changed = |it: &&mut Member| it.change == release.change && it.leaving.is_none();
        let Some(member) = cluster.member.as_mut().filter(is_changed) else { continue };
        match member.last_good.clone() {
            Some(good) if *good == member.assignment && member.epoch == release.epoch => {
                sent_back += 1;
            }
            Some(good) => {
                (member.assignment, member.since, member.reached) = (*good, now, None);
                (member.release, member.epoch) = (release.number, release.epoch);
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

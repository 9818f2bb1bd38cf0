//! One cluster's part in a FleetSubscription, and how it is doing.

use jiff::{SignedDuration, Timestamp};
use olmfleet_catalog::BundleName;
use serde::{Deserialize, Serialize};

use crate::{Assignment, DeletionPolicy, labels::Labels};

/// What a cluster has been told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    /// What it is to run.
    pub assignment: Assignment,
    /// The number of the release that this came from.
    pub release: u64,
    /// The [`Release::change`](crate::Release::change) that last altered what it runs.
    #[serde(default)]
    pub change: u64,
    /// The wave that it was admitted in.
    pub wave: usize,
    /// When it was told.
    pub since: Timestamp,
    /// The bundle that it ran when it first succeeded with this assignment.
    pub reached: Option<BundleName>,
    /// The assignment that takes it back to the last bundle that succeeded before this one.
    pub last_good: Option<Box<Assignment>>,
    /// The bundle that had failed on it when it was told, which an upgrade does not wait for.
    pub abandoned: Option<BundleName>,
    /// The bundle that may prune stored fields. It is no part of the revision, and waits for no wave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allow_field_loss: Option<BundleName>,
    /// Set once the FleetSubscription no longer applies, until the cluster has acted on that.
    pub leaving: Option<DeletionPolicy>,
    /// The [`Release::epoch`](crate::Release::epoch) in which it holds. In any other it is withheld.
    #[serde(default)]
    pub epoch: u64,
    /// The epoch in which it was told. No report from before that is about it.
    #[serde(default)]
    pub told_in: u64,
}

/// What a cluster last reported of its Subscription.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Seen {
    /// The revision of the assignment that this is about.
    pub revision: String,
    /// The bundle that is installed.
    pub installed: Option<BundleName>,
    /// Whether that runs.
    pub ready: bool,
    /// Whether it rests at its pin.
    pub pinned: bool,
    /// What has gone wrong for good, if anything.
    pub fault: Option<String>,
    /// What it is waiting for, or empty.
    pub progress: String,
    /// Whether the cluster has yet to repeat what the store has lost.
    pub is_awaited: bool,
}

/// A cluster, as one FleetSubscription sees it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    /// Its name.
    pub name: String,
    /// Its labels.
    pub labels: Labels,
    /// Whether its agent is connected.
    pub connected: bool,
    /// What it has been told, if anything.
    pub member: Option<Member>,
    /// What it has reported.
    pub seen: Seen,
}

/// How a cluster is doing with what it was told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// It is on its way.
    Updating,
    /// It runs what it should.
    Done,
    /// It does not, for this reason.
    Failed(String),
}

impl Member {
    /// The revision under which the cluster is told, and under which it answers.
    pub fn revision(&self) -> String {
        let suffix = if self.leaving.is_some() { "-leaving" } else { "" };
        match self.told_in {
            0 => self.assignment.revision() + suffix,
            epoch => format!("{}-{epoch}{suffix}", self.assignment.revision()),
        }
    }

    pub(crate) fn leave(&mut self, policy: DeletionPolicy, now: Timestamp) {
        if self.leaving.replace(policy) != Some(policy) {
            self.since = now;
        }
    }

    pub(crate) fn health(&self, seen: &Seen, deadline: SignedDuration, now: Timestamp) -> Health {
        let is_current = seen.revision == self.revision();
        let at_target = seen.installed.as_ref() == Some(&self.assignment.target);
        let progress = if is_current { &seen.progress } else { "it has not taken up the change" };
        match &seen.fault {
            _ if is_current && seen.ready && (at_target || seen.pinned) => Health::Done,
            Some(fault) if is_current => Health::Failed(fault.clone()),
            _ if seen.is_awaited => Health::Updating,
            _ if self.reached.is_some() => {
                Health::Failed(format!("it had succeeded, but now {progress}"))
            }
            _ if now.duration_since(self.since) >= deadline => {
                Health::Failed(format!("not done within {deadline:#}: {progress}"))
            }
            _ => Health::Updating,
        }
    }

    /// What takes the cluster back to before `change`, once it is told `next` as a part of that.
    pub(crate) fn way_back(&self, next: &Assignment, change: u64) -> Option<Box<Assignment>> {
        if self.change == change && self.last_good.is_some() {
            return self.last_good.clone();
        }
        let back =
            |target| Box::new(Assignment { target, rolls_back: true, ..self.assignment.clone() });
        let reached = self.reached.clone().filter(|_| !self.assignment.runs_like(next));
        reached.map(back).or_else(|| self.last_good.clone())
    }
}

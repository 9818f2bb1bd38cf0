//! The promises of docs/rollouts.md. Nothing here calls the rollout's logic to learn what is right:
//! it goes by the events, the pods, and what the rollout shows to its users.

mod arrival;
mod order;
mod record;
mod undoing;
mod waits;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use olmfleet_model::BundleName;

pub use self::arrival::Rest;
use self::{order::Passage, record::Record};
use super::{
    catalog::{Content, Library},
    site::Site,
    story::{Event, Wish},
};
use crate::{Action, Cluster, Outcome, Place, Release, Rollout, SubscriptionSpec};

/// The promise that is broken, and how.
pub type Verdict = Result<(), String>;

macro_rules! promise {
    ($holds:expr, $($breach:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($breach)+));
        }
    };
}
use promise;

/// The fleet after a command, or one of the resolver's passes.
pub struct Moment<'a> {
    /// What led to the pass, if not just time. Refused events lead to none.
    pub event: Option<&'a Event>,
    pub rollout: &'a Rollout,
    pub clusters: &'a [Cluster],
    pub places: Vec<Place>,
    pub sites: &'a [Site],
    pub wish: &'a Wish,
    pub spec: Option<&'a SubscriptionSpec>,
    pub content: Content,
    pub library: &'a Library,
    pub now: Timestamp,
    /// The seconds by which the resolver's clock has gone forward.
    pub elapsed: i64,
    pub pass: u64,
}

impl Moment<'_> {
    fn action(&self) -> Option<&Action> {
        match self.event? {
            Event::Act(action) => Some(action),
            _ => None,
        }
    }

    fn place(&self, cluster: usize) -> Option<&Place> {
        self.places.iter().find(|place| place.cluster == cluster)
    }

    fn is_connected(&self, cluster: usize) -> bool {
        self.clusters[cluster].connected.is_some()
    }

    /// The releases that completed since the FleetSubscription was last deleted, newest first.
    fn completed(&self) -> impl Iterator<Item = &Release> {
        let lineage = self.rollout.releases.iter().rev().take_while(|release| !release.removes);
        lineage.filter(|release| release.outcome == Outcome::Completed)
    }
}

#[derive(Default)]
pub struct Checker {
    /// What kinds of state the story has come to.
    pub reached: BTreeSet<String>,
    records: Vec<Record>,
    passage: Passage,
    /// With the pass since which each has been.
    rejected: BTreeMap<BundleName, u64>,
    outcomes: BTreeMap<u64, Outcome>,
    /// For how many passes content has been queued behind offline clusters.
    queued_for: u32,
}

impl Checker {
    pub fn judge(&mut self, moment: &Moment) -> Verdict {
        self.judge_changes(moment)?;
        let Some(latest) = moment.rollout.latest() else { return Ok(()) };
        self.reached.extend(moment.rollout.wait.iter().map(|wait| format!("{:?}", wait.reason)));
        self.judge_halt(moment, latest)?;
        self.judge_absence(moment, latest)?;
        self.judge_reasons(moment, latest)
    }

    /// The part that also holds between a command and the pass that follows it.
    pub fn judge_changes(&mut self, moment: &Moment) -> Verdict {
        self.records.resize_with(moment.clusters.len(), Record::default);
        let Some(latest) = moment.rollout.latest() else {
            let records = self.records.iter().map(|_| Record::default()).collect();
            *self = Self { records, reached: self.reached.clone(), ..Self::default() };
            return Ok(());
        };
        self.judge_starts(moment)?;
        self.judge_rejections(moment)?;
        let returns = self.judge_rollback(moment, latest)?;
        self.note_consent(moment);
        for (cluster, record) in self.records.iter_mut().enumerate() {
            let has_returned = record.observe(moment, cluster, latest)?;
            self.reached.extend(has_returned.then(|| "Returned".into()));
        }
        self.judge_waves(moment, latest)?;
        self.judge_tellings(moment, latest, returns)?;

        let releases = moment.rollout.releases.iter();
        self.outcomes = releases.map(|release| (release.number, release.outcome)).collect();
        Ok(())
    }
}

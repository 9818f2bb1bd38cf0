//! The state of a rollout, and when a new release starts.

use std::collections::BTreeSet;

use jiff::Timestamp;
use olmfleet_catalog::{Catalog, Digest};
use serde::{Deserialize, Serialize};

use crate::{Cluster, Release, SubscriptionSpec, advance::forget_those_that_left};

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
    /// The last release that completed, for new clusters whose wave has not come.
    pub baseline: Option<Release>,
    /// The wave under way.
    pub wave: usize,
    /// When that wave's soak ends, once it has begun.
    pub soak_until: Option<Timestamp>,
    /// Clusters whose failure a person has accepted.
    pub forgiven: BTreeSet<String>,
    /// The last release number of a deleted FleetSubscription of this name. Numbers go on from
    /// there, so that its successor takes none of its members for its own.
    pub retired: u64,
}

impl Rollout {
    /// Takes in the latest spec and catalog content, and starts a new release if they call for one.
    pub fn follow(&mut self, spec: &SubscriptionSpec, catalog: Result<(Digest, &Catalog), String>) {
        // Whatever becomes of the rest of an edit, a wish to keep the operator counts at once.
        // So does consent: as a new release, it would undo the rollback that waits for it.
        if let Some(release) = &mut self.release {
            release.spec.deletion_policy = spec.deletion_policy;
            release.spec.allow_field_loss.clone_from(&spec.allow_field_loss);
        }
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
        let baseline = self.baseline.take();
        (new.number, new.change) = (self.retired + 1, self.retired + 1);
        if let Some(old) = self.release.take() {
            let has_completed = baseline.as_ref().is_some_and(|it| it.change == old.change);
            let differs = new.targets != old.targets || !new.spec.assigns_like(&old.spec);
            (new.number, new.epoch) = (old.number + 1, old.epoch);
            new.change = if has_completed && differs { new.number } else { old.change };
            new.pass_over = old.pass_over;
            if matches!(self.phase, Phase::Halted | Phase::Aborted | Phase::RolledBack) {
                new.pass_over.extend(old.targets);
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
        if let Some(release) = self.release.take() {
            for member in clusters.iter_mut().filter_map(|cluster| cluster.member.as_mut()) {
                member.leave(release.spec.deletion_policy, now);
            }
            let message = "its FleetSubscription is deleted".to_owned();
            *self = Self { message, retired: release.number, ..Self::default() };
        }
        forget_those_that_left(clusters);
    }
}

//! Taking a rollout up again after its store was restored from a backup.
//!
//! Each restore begins an epoch. What a cluster was told in an earlier one may have been overtaken,
//! so it is withheld, and the cluster waits for its wave like one that was never told.

use jiff::Timestamp;
use olmfleet_catalog::{Catalog, Digest};

use crate::{Cluster, Phase, Rollout, SubscriptionSpec, advance::applies};

impl Rollout {
    /// Whether it has been taken up since the restore that began `epoch`. Only then may it advance.
    pub fn is_in(&self, epoch: u64) -> bool {
        self.release.as_ref().is_none_or(|release| release.epoch == epoch)
    }

    /// Like [`Rollout::follow`], for a spec that a person has applied in `epoch`.
    pub fn follow_in(
        &mut self,
        epoch: u64,
        spec: &SubscriptionSpec,
        catalog: Result<(Digest, &Catalog), String>,
        clusters: &mut [Cluster],
    ) {
        let (phase, is_restored) = (self.phase, !self.is_in(epoch));
        let number = self.release.as_ref().map(|release| release.number);
        // A release under way keeps its content, but the backup's may have been withdrawn since.
        if is_restored && matches!(phase, Phase::Progressing | Phase::Paused) {
            self.phase = Phase::Complete;
        }
        self.follow(spec, catalog);
        let Some(release) = &mut self.release else { return };
        let is_same = number == Some(release.number);
        if is_same || phase == Phase::Paused {
            self.phase = phase;
        }
        if !self.obstacle.is_empty() {
            return;
        }
        release.epoch = epoch;
        if !(is_restored && is_same) {
            return;
        }
        if matches!(phase, Phase::Progressing | Phase::Complete) {
            (self.phase, self.wave, self.soak_until) = (Phase::Progressing, 0, None);
            return;
        }
        // No wave comes to a rollout that is stopped. Its clusters are told the same again, with
        // its old date, which an agent refuses if it has had a later assignment.
        let selected = clusters.iter_mut().filter(|cluster| applies(release, cluster));
        let members = selected.filter_map(|cluster| cluster.member.as_mut());
        members.filter(|member| member.leaving.is_none()).for_each(|member| member.epoch = epoch);
    }

    /// Like [`Rollout::dissolve`], for a FleetSubscription that a person has deleted in `epoch`.
    pub fn dissolve_in(&mut self, epoch: u64, clusters: &mut [Cluster], now: Timestamp) {
        self.dissolve(clusters, now);
        let members = clusters.iter_mut().filter_map(|cluster| cluster.member.as_mut());
        members.for_each(|member| member.epoch = epoch);
    }
}

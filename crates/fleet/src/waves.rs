//! Which wave each cluster is in, and how far it has come.

use jiff::Timestamp;

use crate::{Assignment, Cluster, Health, Release};

/// Where a cluster stands in a rollout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Its turn has not come.
    Waiting,
    /// It has not had its turn, and is not connected.
    Offline,
    /// It has been told.
    Told(Health),
}

/// A selected cluster's place in a rollout.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    /// Its position in the list of clusters that was given.
    pub cluster: usize,
    /// Its wave.
    pub wave: usize,
    /// How far it has come.
    pub stage: Stage,
    /// What the release has for it.
    pub wanted: Assignment,
}

impl Release {
    /// The place of each selected cluster. `clusters` are in the order of their names.
    ///
    /// A cluster that has been admitted stays in its wave, so that clusters which join or change
    /// labels meanwhile do not enlarge a canary.
    pub fn places(&self, clusters: &[Cluster], now: Timestamp) -> Vec<Place> {
        let policy = &self.spec.rollout;
        let rest = policy.waves.len();
        let (mut places, mut is_placed) = (Vec::new(), Vec::new());
        for (index, cluster) in clusters.iter().enumerate() {
            let Some(wanted) = self.assignment(&cluster.labels) else { continue };
            let admitted = cluster.member.as_ref().filter(|it| it.release == self.number);
            let told = admitted.filter(|member| {
                member.leaving.is_none()
                    && member.epoch == self.epoch
                    && (member.assignment == wanted || member.assignment.rolls_back)
            });
            let stage = match told {
                Some(member) => {
                    Stage::Told(member.health(&cluster.seen, policy.progress_deadline, now))
                }
                None if cluster.connected => Stage::Waiting,
                None => Stage::Offline,
            };
            let wave = admitted.map_or(rest, |member| member.wave.min(rest));
            places.push(Place { cluster: index, wave, stage, wanted });
            is_placed.push(admitted.is_some());
        }

        for (index, wave) in policy.waves.iter().enumerate() {
            let share = wave.percent.map(|percent| (places.len() * percent).div_ceil(100));
            let taken = places.iter().filter(|place| place.wave == index).count();
            let room = wave.count.or(share).unwrap_or(usize::MAX).saturating_sub(taken);
            let mut free: Vec<_> = (places.iter_mut().zip(&mut is_placed))
                .filter(|(place, placed)| {
                    !**placed && wave.cluster_selector.matches(&clusters[place.cluster].labels)
                })
                .collect();
            // A canary chosen by number should be one that can answer.
            free.sort_by_key(|(place, _)| place.stage == Stage::Offline);
            for (place, placed) in free.into_iter().take(room) {
                (place.wave, *placed) = (index, true);
            }
        }
        places
    }
}

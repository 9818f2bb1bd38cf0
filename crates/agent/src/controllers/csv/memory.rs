//! What is remembered of a CSV between passes. Losing it costs a needless write, or the config
//! of a Deployment that is gone together with its Subscription.

use std::collections::HashMap;
use std::time::Duration;

use kube_cache::backoff;
use olmfleet_lifecycle::csv::{Change, Configs, Edits, Kind, PodCause, Write};
use olmfleet_lifecycle::hash;
use tokio::time::Instant;

use super::pods::PodWatches;

/// How long a status that is likely to be overtaken is kept back.
const SETTLE: Duration = Duration::from_secs(1);
/// So many repairs may follow each other closely before they are spaced out.
const FREE_REPAIRS: u32 = 10;
const CALM: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Memory {
    /// Installs in a row that failed.
    pub failures: u32,
    /// Passes in a row that waited for something that no watch shows.
    pub polls: u32,
    pub pods: PodWatches,
    pub configs: Configs,
    pub edits: Edits,
    /// What its pods showed in the last pass.
    pub cause: Option<PodCause>,
    /// Which pods ran in the last pass, in a namespace that the fleet has an assignment in.
    pub pod_run: String,
    /// Whether the last pass put off writes that were due.
    pub is_behind: bool,
    unsettled_since: Option<Instant>,
    repairs: u32,
    last_repair: Option<Instant>,
    /// Hashes of patches that admission undoes, such as an image that it points at a mirror.
    futile: HashMap<(Kind, String), String>,
}

fn fingerprint(change: &Change) -> Option<String> {
    let Write::Patch { patch, .. } = &change.write else { return None };
    Some(hash::h62(patch.to_string()))
}

impl Memory {
    /// How much longer to keep a passing status back.
    pub fn time_to_settle(&mut self) -> Duration {
        SETTLE.saturating_sub(self.unsettled_since.get_or_insert_with(Instant::now).elapsed())
    }

    /// Whether no status and no write is being kept back.
    pub fn is_settled(&self) -> bool {
        self.unsettled_since.is_none() && !self.is_behind
    }

    pub fn settled(&mut self) {
        self.unsettled_since = None;
    }

    /// How long to wait before writing. Something that keeps undoing our writes is not raced.
    pub fn time_to_repair(&self) -> Duration {
        match (self.last_repair, self.repairs.checked_sub(FREE_REPAIRS)) {
            (Some(last), Some(excess)) => backoff(excess).saturating_sub(last.elapsed()),
            _ => Duration::ZERO,
        }
    }

    pub fn repaired(&mut self) {
        let follows = self.last_repair.is_some_and(|last| last.elapsed() < CALM);
        self.repairs = if follows { self.repairs.saturating_add(1) } else { 1 };
        self.last_repair = Some(Instant::now());
    }

    pub fn note_futile(&mut self, change: &Change) {
        let object = (change.kind, change.name.clone());
        self.futile.extend(fingerprint(change).map(|hash| (object, hash)));
    }

    pub fn is_futile(&self, change: &Change) -> bool {
        let known = self.futile.get(&(change.kind, change.name.clone()));
        known.is_some() && known == fingerprint(change).as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn repairs_slow_down_in_a_fight_and_recover_after_it() {
        let mut memory = Memory::default();
        (1..FREE_REPAIRS).for_each(|_| memory.repaired());
        assert_eq!(memory.time_to_repair(), Duration::ZERO);
        (0..20).for_each(|_| memory.repaired());
        assert!(memory.time_to_repair() > Duration::from_secs(20));
        tokio::time::advance(CALM).await;
        memory.repaired();
        assert_eq!(memory.time_to_repair(), Duration::ZERO);
    }
}

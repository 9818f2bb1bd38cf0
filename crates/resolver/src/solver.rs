//! Solving for the whole fleet: off the I/O threads, in turns, and each question once.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use olmfleet_catalog::Digest;
use olmfleet_solve::{Problem, Solution};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::error::{Error, Result};
use crate::metrics::Metrics;

/// The memo holds the last this many distinct questions, and at most twice as many.
const GENERATION: usize = 8192;

/// How many sessions may hold decisions that are not stored yet: enough to share each sync of the
/// disk, and a bound on memory when the store is slower than the solver.
const ROUNDS: usize = 128;

/// Whoever asks while the answer is being worked out waits for it.
type Answer = Arc<OnceLock<Arc<Solution>>>;

pub struct Solver {
    /// First come, first served, and a session asks for one turn at a time.
    turns: Arc<Semaphore>,
    rounds: Semaphore,
    memo: Mutex<Memo>,
    metrics: Metrics,
}

#[derive(Default)]
struct Memo {
    recent: HashMap<Digest, Answer>,
    older: HashMap<Digest, Answer>,
}

impl Memo {
    fn answer(&mut self, key: Digest) -> Answer {
        if self.recent.len() >= GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        let from_before = || self.older.remove(&key).unwrap_or_default();
        self.recent.entry(key).or_insert_with(from_before).clone()
    }
}

impl Solver {
    pub fn new(metrics: Metrics) -> Self {
        // With two turns at least, one cluster's hard question never holds up all the others.
        let turns = std::thread::available_parallelism().map_or(0, usize::from).max(2);
        let (turns, rounds) = (Arc::new(Semaphore::new(turns)), Semaphore::new(ROUNDS));
        Self { turns, rounds, memo: Mutex::default(), metrics }
    }

    /// A place to decide and store a batch. Its holder must not wait for an agent.
    pub async fn round(&self) -> Option<SemaphorePermit<'_>> {
        self.rounds.acquire().await.ok()
    }

    /// Runs work that keeps a core busy, when its turn comes.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let turn = self.turns.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || (work(), turn).0).await;
        done.map_err(|error| Error::Internal(format!("deciding failed: {error}")))
    }

    /// Blocks: call it within [`Solver::run`].
    pub fn solve(&self, problem: &Problem) -> Arc<Solution> {
        let key = problem.key();
        let answer = self.memo.lock().answer(key);
        let mut counter = &self.metrics.solves_shared;
        let solution = answer.get_or_init(|| {
            counter = &self.metrics.solves;
            Arc::new(olmfleet_solve::solve(problem))
        });
        counter.inc();
        if solution.timed_out() {
            self.memo.lock().recent.remove(&key);
        }
        solution.clone()
    }
}

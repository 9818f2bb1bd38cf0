//! Solving for the whole fleet: off the I/O threads, in turns, and each question once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use olmfleet_model::Digest;
use olmfleet_solve::{Problem, Solution};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::memo::{Memo, Solved, size_of_solution};
use crate::error::{Error, Result};
use crate::metrics::Metrics;

/// How many sessions may hold decisions that are not stored yet: enough to share each sync of the
/// disk, and a bound on memory when the store is slower than the solver.
const ROUNDS: usize = 128;
/// Asked for all at once, a fleet's snapshots would keep every query waiting.
const SNAPSHOTS: usize = 64;

/// After this long, a turn takes up no further namespace, and is not spent waiting for an answer.
pub const SLICE: Duration = Duration::from_millis(50);

/// How long a question that ran out of time is not tried again.
const RESPITE: Duration = Duration::from_mins(1);

pub struct Solver {
    /// First come, first served, and a session asks for one turn at a time.
    turns: Arc<Semaphore>,
    /// By cluster: held by its work, which may outlast the stream that asked for it.
    seats: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    rounds: Semaphore,
    snapshots: Semaphore,
    memo: Mutex<Memo>,
    metrics: Metrics,
}

impl Solver {
    pub fn new(metrics: Metrics) -> Self {
        // With two turns at least, one cluster's hard question never holds up all the others.
        let turns = std::thread::available_parallelism().map_or(0, usize::from).max(2);
        let (turns, rounds) = (Arc::new(Semaphore::new(turns)), Semaphore::new(ROUNDS));
        let snapshots = Semaphore::new(SNAPSHOTS);
        Self { turns, seats: Mutex::default(), rounds, snapshots, memo: Mutex::default(), metrics }
    }

    /// A place to decide and store a batch. Its holder must not wait for an agent.
    pub async fn round(&self) -> Option<SemaphorePermit<'_>> {
        self.rounds.acquire().await.ok()
    }

    /// A place to ask a resumed stream for its views.
    pub async fn snapshot(&self) -> Option<SemaphorePermit<'_>> {
        self.snapshots.acquire().await.ok()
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

    /// Like [`Solver::run`], once the cluster's earlier work has ended.
    pub async fn run_for<T: Send + 'static>(
        &self,
        cluster: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let seat = self.seat(cluster).lock_owned().await;
        self.run(move || (work(), seat).0).await
    }

    fn seat(&self, cluster: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut seats = self.seats.lock();
        if seats.len() == seats.capacity() {
            // A seat that nobody holds or waits for is as good as none.
            seats.retain(|_, seat| Arc::strong_count(seat) > 1);
            let kept = seats.len();
            seats.reserve(kept);
        }
        seats.entry(cluster.to_owned()).or_default().clone()
    }

    /// Blocks: call it within [`Solver::run`].
    pub fn solve(&self, problem: &Problem) -> Arc<Solution> {
        self.once(problem.key(), || olmfleet_solve::solve(problem))
    }

    fn once(&self, key: Digest, solve: impl FnOnce() -> Solution) -> Arc<Solution> {
        let answer = self.memo.lock().answer(key);
        let mut answer = loop {
            match answer.try_lock_for(SLICE) {
                Some(answer) => break answer,
                None => self.stand_aside(|| drop(answer.lock())),
            }
        };
        let is_current = |it: &&Solved| it.expires.is_none_or(|end| Instant::now() < end);
        if let Some(solved) = answer.as_ref().filter(is_current) {
            self.metrics.solves_shared.inc();
            return solved.solution.clone();
        }
        let solution = Arc::new(solve());
        self.metrics.solves.inc();
        let bytes = size_of_solution(&solution);
        self.memo.lock().weigh(key, bytes);
        let expires = solution.timed_out().then(|| Instant::now() + RESPITE);
        answer.insert(Solved { solution, expires }).solution.clone()
    }

    /// Lets another have the caller's turn while it waits, and then queues for one again.
    fn stand_aside(&self, wait: impl FnOnce()) {
        self.turns.add_permits(1);
        wait();
        if let Ok(turn) = Handle::current().block_on(self.turns.acquire()) {
            turn.forget();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures::FutureExt;
    use olmfleet_solve::{Cause, Failure, Outcome, Request, Want};

    use super::*;

    fn with_two_turns() -> Arc<Solver> {
        Arc::new(Solver { turns: Semaphore::new(2).into(), ..Solver::new(Metrics::new()) })
    }

    fn timed_out(package: &str) -> Solution {
        let request = Request {
            name: "app".into(),
            catalog: Default::default(),
            package: package.into(),
            channel: None,
            pin: None,
            rejected: <_>::default(),
            want: Want::Fresh { starting_csv: None },
        };
        let failed = Outcome::Failed(Failure { request, cause: Cause::TimedOut });
        Solution { outcomes: [("app".into(), failed)].into(), ..<_>::default() }
    }

    #[test]
    fn large_answers_are_forgotten_sooner_and_those_in_demand_stay() {
        let (solver, package) = (with_two_turns(), "x".repeat(1 << 20));
        let popular = solver.once(Digest::of("popular"), Solution::default);
        let ask = |n: usize| {
            assert!(Arc::ptr_eq(&popular, &solver.once(Digest::of("popular"), Solution::default)));
            Arc::downgrade(&solver.once(Digest::of(n.to_string()), || timed_out(&package)))
        };
        let answers: Vec<_> = (0..80).map(ask).collect();
        let kept = answers.iter().filter(|answer| answer.strong_count() > 0).count();
        assert!((1..crate::limits::MAX_MEMO_BYTES >> 20).contains(&kept), "{kept}");
    }

    #[tokio::test]
    async fn clusters_that_ask_nothing_are_forgotten() {
        let solver = with_two_turns();
        for cluster in 0..100 {
            solver.run_for(&cluster.to_string(), || ()).await.unwrap();
        }
        assert!(solver.seats.lock().len() < 10);
    }

    #[tokio::test(start_paused = true)]
    async fn a_timeout_is_remembered_for_a_while() {
        let (solver, key) = (with_two_turns(), Digest::of("hard"));
        solver.once(key, || timed_out("app"));
        assert!(solver.once(key, Solution::default).timed_out());
        tokio::time::advance(RESPITE).await;
        assert!(!solver.once(key, Solution::default).timed_out());
    }

    #[tokio::test]
    async fn a_cluster_waits_for_the_work_of_its_replaced_stream() {
        let (solver, (finish, finished)) = (with_two_turns(), mpsc::channel::<()>());
        assert!(solver.run_for("east", move || finished.recv()).now_or_never().is_none());
        let mut next = Box::pin(solver.run_for("east", || ()));
        assert!((&mut next).now_or_never().is_none());
        assert_eq!(solver.turns.available_permits(), 1);
        drop(finish);
        next.await.unwrap();
    }

    #[tokio::test]
    async fn waiting_for_the_answer_of_another_takes_no_turn() {
        let (solver, key) = (with_two_turns(), Digest::of("hard"));
        let (finish, finished) = mpsc::channel::<()>();
        let finished = Arc::new(Mutex::new(finished));
        let ask = || {
            let (asker, finished) = (solver.clone(), finished.clone());
            let slowly = move || (finished.lock().recv(), Solution::default()).1;
            solver.run(move || asker.once(key, slowly))
        };
        let third = tokio::time::timeout(RESPITE, solver.run(|| drop(finish)));
        let (first, second, third) = futures::join!(ask(), ask(), third);
        assert!(third.is_ok() && Arc::ptr_eq(&first.unwrap(), &second.unwrap()));
        assert_eq!(solver.turns.available_permits(), 2);
    }
}

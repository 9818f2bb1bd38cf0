//! Seeded stories of edits, faults and commands, told to the real rollout and the real planner.
//!
//! ```text
//! story     what may happen, at random
//! catalog   the contents that may be published
//! site      a cluster, whose agent, plans, CSVs and pods take steps
//! world     the resolver's part: passes and commands
//! checker   the promises of docs/rollouts.md, restated over what can be observed
//! ```

mod catalog;
mod checker;
mod site;
mod story;
mod world;

use std::{collections::BTreeMap, env, ops::Range};

use self::{catalog::Library, checker::Verdict, world::World};

const SEEDS: Range<u64> = 0..200;
/// Later ones that have found a fault.
const REGRESSIONS: [u64; 8] = [2744, 22400, 30598, 36843, 53684, 55839, 57961, 68926];
const EVENTS: usize = 24;

/// `MODEL_SEEDS=1000..2000`, if that is set.
fn chosen_seeds() -> Option<Range<u64>> {
    let text = env::var("MODEL_SEEDS").ok()?;
    let (first, end) = text.split_once("..").expect("MODEL_SEEDS should be like 0..1000");
    Some(first.parse().unwrap()..end.parse().unwrap())
}

fn play(world: &mut World) -> Verdict {
    world.begin()?;
    for _ in 0..EVENTS {
        world.improvise()?;
    }
    world.calm_down()
}

#[test]
fn rollouts_keep_their_promises_and_every_cluster_arrives() {
    let library = Library::default();
    let mut reached = BTreeMap::<_, u32>::new();
    let usual = || SEEDS.chain(REGRESSIONS).collect();
    for seed in chosen_seeds().map_or_else(usual, Vec::from_iter) {
        let mut world = World::new(seed, &library);
        if let Err(breach) = play(&mut world) {
            panic!("{}\nMODEL_SEEDS={seed}..{}: {breach}", world.story.join("\n"), seed + 1);
        }
        world
            .checker
            .reached
            .iter()
            .for_each(|state| *reached.entry(state.clone()).or_default() += 1);
        if (seed + 1) % 1000 == 0 {
            println!("up to seed {seed}: {reached:?}");
        }
    }
    // The stories are only worth something while they get this far.
    let states = ["Approval", "EmptyWave", "Failed", "Offline", "Soaking", "Window"];
    for state in states.into_iter().chain(["Returned", "Rejected", "Uninstalled"]) {
        let count = reached.get(state).copied().unwrap_or(0);
        assert!(count >= 5 || chosen_seeds().is_some(), "{state} in {reached:?}");
    }
}

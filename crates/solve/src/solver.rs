//! Decides which demands are met: by the quickest method that gives the exact answer.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use crate::answer::{Resolution, answer};
use crate::explain::explain;
use crate::goal::{Goal, Refused, demands};
use crate::graph::{Graph, Stop};
use crate::rules::rules;
use crate::sat::Sat;
use crate::search::{Greedy, Selection, search};
use crate::{Cause, Problem, Solution};

/// How long [`solve`] searches. Salvaging the easy requests afterwards can take as long again.
pub const TIME_LIMIT: Duration = Duration::from_secs(5);

/// Chooses the next bundles for a namespace. Only the requests at fault fail.
pub fn solve(problem: &Problem) -> Solution {
    solve_within(problem, TIME_LIMIT)
}

pub fn solve_within(problem: &Problem, limit: Duration) -> Solution {
    let mut graph = Graph::new(problem, Instant::now() + limit);
    let goals = Goal::all(&mut graph);
    let resolution = match greedy(&mut graph, &goals, &Refused::new()) {
        Ok(selection) => Resolution { selection, refusals: BTreeMap::new() },
        Err(_) => exact(&mut graph, &goals).unwrap_or_else(|_| salvage(&mut graph, &goals, limit)),
    };
    answer(&graph, &goals, &resolution)
}

fn greedy<'a>(
    graph: &mut Graph<'a>,
    goals: &[Goal<'a>],
    refused: &Refused,
) -> Result<Selection, Stop> {
    search(graph, goals, refused, &mut Greedy::new(goals))
}

/// Refuses each demand that is impossible along with the stronger ones that were admitted.
fn exact<'a>(graph: &mut Graph<'a>, goals: &[Goal<'a>]) -> Result<Resolution, Stop> {
    let rules = rules(graph, goals)?;
    let mut sat = Sat::new(graph, &rules);
    let mut rule_of = HashMap::new();
    for (index, rule) in rules.iter().enumerate() {
        match rule.demand(graph) {
            Some(demand) => drop(rule_of.insert(demand, index)),
            None => sat.impose(index),
        }
    }
    let demands = demands(graph, goals);
    let demanded: Vec<usize> = demands.iter().map(|demand| rule_of[demand]).collect();
    let mut refusals = BTreeMap::new();
    let mut next = sat.admit(&demanded)?;
    while let Some(&culprit) = demanded.get(next) {
        let core = sat.conflict(culprit)?;
        let conflict = explain(graph, goals, core.iter().map(|&i| &rules[i]), demands[next]);
        refusals.insert(demands[next], Cause::Conflict(conflict));
        next += 1 + sat.admit(&demanded[next + 1..])?;
    }
    let refused = refusals.keys().copied().collect();
    let selection =
        greedy(graph, goals, &refused).or_else(|_| search(graph, goals, &refused, &mut sat))?;
    Ok(Resolution { selection, refusals })
}

/// After a timeout, meets the demands that need no backtracking, each in its share of `limit`.
fn salvage<'a>(graph: &mut Graph<'a>, goals: &[Goal<'a>], limit: Duration) -> Resolution {
    let demands = demands(graph, goals);
    let share = limit.div_f64(demands.len().max(1) as f64);
    let mut refused: Refused = demands.iter().copied().collect();
    let mut selection = Selection::default();
    for demand in demands {
        graph.deadline = Instant::now() + share;
        refused.remove(&demand);
        match greedy(graph, goals, &refused) {
            Ok(wider) => selection = wider,
            Err(_) => drop(refused.insert(demand)),
        }
    }
    Resolution { selection, refusals: refused.into_iter().map(|d| (d, Cause::TimedOut)).collect() }
}

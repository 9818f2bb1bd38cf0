//! The order of choices: breadth first, each taking its first candidate that fits.

use std::collections::{HashMap, HashSet};

use crate::goal::{Demand, Goal, Refused, ban};
use crate::graph::{Claim, Graph, NeedId, NodeId, Stop};

/// What will be installed, be it there already or not.
#[derive(Default)]
pub struct Selection {
    /// In the order of choice.
    pub nodes: Vec<NodeId>,
    members: HashSet<NodeId>,
    /// What meets each requirement, in the order of choice.
    pub links: Vec<Link>,
}

pub struct Link {
    pub from: NodeId,
    pub need: NeedId,
    pub to: NodeId,
}

/// Decides whether a bundle fits with those it accepted before.
pub trait Strategy<'a> {
    fn accept(&mut self, graph: &Graph<'a>, node: NodeId) -> Result<bool, Stop>;
}

/// Rejects only direct clashes. It can run into a dead end; if it does not, it has chosen what
/// an exact strategy would have, since all that it rejects is impossible.
pub struct Greedy<'a, 'g> {
    goals: &'g [Goal<'a>],
    holders: HashMap<Claim<'a>, NodeId>,
}

impl<'a, 'g> Greedy<'a, 'g> {
    pub fn new(goals: &'g [Goal<'a>]) -> Self {
        Self { goals, holders: HashMap::new() }
    }
}

impl<'a> Strategy<'a> for Greedy<'a, '_> {
    fn accept(&mut self, graph: &Graph<'a>, id: NodeId) -> Result<bool, Stop> {
        let node = &graph[id];
        // Installed CSVs that clash are there already; refusing them would help nobody.
        let clashes = |holder: &NodeId| !(node.is_installed() && graph[*holder].is_installed());
        let taken = node.claims().any(|claim| self.holders.get(&claim).is_some_and(clashes));
        if taken || ban(graph, self.goals, id).is_some() {
            return Ok(false);
        }
        self.holders.extend(node.claims().map(|claim| (claim, id)));
        Ok(true)
    }
}

/// Selects bundles that meet every demand but the refused ones.
pub fn search<'a>(
    graph: &mut Graph<'a>,
    goals: &[Goal<'a>],
    refused: &Refused,
    strategy: &mut dyn Strategy<'a>,
) -> Result<Selection, Stop> {
    let mut selection = Selection::default();
    for (index, goal) in goals.iter().enumerate() {
        let stays = goal.options.is_empty() || refused.contains(&Demand::Move(index));
        let candidates = if stays { goal.installed.as_slice() } else { &goal.options };
        if !candidates.is_empty() {
            selection.choose(graph, candidates, strategy)?;
        }
    }
    let mut next = 0;
    while let Some(&from) = selection.nodes.get(next) {
        next += 1;
        for need in graph.needs(from) {
            if refused.contains(&Demand::Repair(from, need)) {
                continue;
            }
            let to = match selection.first_of(&graph[need].installed) {
                Some(installed) => installed,
                None => {
                    let candidates = graph.candidates(need)?;
                    selection.choose(graph, &candidates, strategy)?
                }
            };
            selection.links.push(Link { from, need, to });
        }
    }
    Ok(selection)
}

impl Selection {
    /// The first of `candidates` that is selected.
    pub fn first_of(&self, candidates: &[NodeId]) -> Option<NodeId> {
        candidates.iter().copied().find(|node| self.members.contains(node))
    }

    fn choose<'a>(
        &mut self,
        graph: &Graph<'a>,
        candidates: &[NodeId],
        strategy: &mut dyn Strategy<'a>,
    ) -> Result<NodeId, Stop> {
        if let Some(node) = self.first_of(candidates) {
            return Ok(node);
        }
        for &node in candidates {
            if strategy.accept(graph, node)? {
                self.nodes.push(node);
                self.members.insert(node);
                return Ok(node);
            }
        }
        Err(Stop::DeadEnd)
    }
}

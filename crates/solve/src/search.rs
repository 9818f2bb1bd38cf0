//! The order of choices: breadth first, each taking its first candidate that fits.

use std::collections::{HashMap, HashSet};

use crate::goal::{Demand, Goal, Refused, bar};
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
pub trait Judge<'a> {
    fn accept(&mut self, graph: &Graph<'a>, node: NodeId) -> Result<bool, Stop>;
}

/// Rejects only direct clashes. It can run into a dead end; if it does not, it has chosen what
/// an exact judge would have, since all that it rejects is impossible.
pub struct Hasty<'a, 'g> {
    goals: &'g [Goal<'a>],
    holders: HashMap<Claim<'a>, NodeId>,
}

impl<'a, 'g> Hasty<'a, 'g> {
    pub fn new(goals: &'g [Goal<'a>]) -> Self {
        Self { goals, holders: HashMap::new() }
    }
}

impl<'a> Judge<'a> for Hasty<'a, '_> {
    fn accept(&mut self, graph: &Graph<'a>, id: NodeId) -> Result<bool, Stop> {
        let node = &graph[id];
        // Installed CSVs that clash are there already; refusing them would help nobody.
        let clashes = |holder: &NodeId| !(node.is_installed() && graph[*holder].is_installed());
        let taken = node.claims().any(|claim| self.holders.get(&claim).is_some_and(clashes));
        if taken || bar(graph, self.goals, id).is_some() {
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
    judge: &mut dyn Judge<'a>,
) -> Result<Selection, Stop> {
    let mut selection = Selection::default();
    for (index, goal) in goals.iter().enumerate() {
        let stays = goal.options.is_empty() || refused.contains(&Demand::Move(index));
        let candidates = if stays { goal.installed.as_slice() } else { &goal.options };
        if !candidates.is_empty() {
            selection.choose(graph, candidates, judge)?;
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
                    selection.choose(graph, &candidates, judge)?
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
        judge: &mut dyn Judge<'a>,
    ) -> Result<NodeId, Stop> {
        if let Some(node) = self.first_of(candidates) {
            return Ok(node);
        }
        for &node in candidates {
            if judge.accept(graph, node)? {
                self.nodes.push(node);
                self.members.insert(node);
                return Ok(node);
            }
        }
        Err(Stop::DeadEnd)
    }
}

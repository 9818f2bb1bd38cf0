//! A selection as picks and outcomes.

use std::collections::BTreeMap;

use olmfleet_model::BundleName;

use crate::channels::Listed;
use crate::goal::{Demand, Goal};
use crate::graph::{Graph, NodeId};
use crate::search::Selection;
use crate::{
    Cause, Conflict, Failure, Held, HeldBack, Outcome, Pick, Reason, Request, Solution, explain,
};

/// What is selected, and why each demand that it leaves unmet was refused.
pub struct Resolution {
    pub selection: Selection,
    pub refusals: BTreeMap<Demand, Cause>,
}

pub fn answer<'a>(graph: &Graph<'a>, goals: &[Goal<'a>], resolution: &Resolution) -> Solution {
    let selection = &resolution.selection;
    let upgrades = goals.iter().filter_map(|goal| {
        Some(Upgrade { from: goal.installed?, to: selection.first_of(&goal.options)? })
    });
    let answer = Answer { graph, goals, resolution, selection, upgrades: upgrades.collect() };
    let outcomes = goals.iter().enumerate().filter_map(|(index, goal)| {
        goal.request.map(|request| (request.name.clone(), answer.outcome(index, request)))
    });
    let picks = selection.nodes.iter().filter_map(|&node| answer.pick(node));
    let cluster_apis = graph.cluster_apis.iter().map(|&api| api.clone()).collect();
    Solution { outcomes: outcomes.collect(), picks: picks.collect(), cluster_apis }
}

struct Answer<'s, 'a> {
    graph: &'s Graph<'a>,
    goals: &'s [Goal<'a>],
    resolution: &'s Resolution,
    selection: &'s Selection,
    upgrades: Vec<Upgrade>,
}

struct Upgrade {
    from: NodeId,
    to: NodeId,
}

impl Answer<'_, '_> {
    fn outcome(&self, index: usize, request: &Request) -> Outcome {
        let goal = &self.goals[index];
        if let Some(node) = self.selection.first_of(&goal.options) {
            return Outcome::Picked(self.graph[node].name.clone());
        }
        if let Outcome::Failed(_) = goal.fallback {
            return goal.fallback.clone();
        }
        let failed = |cause| Outcome::Failed(Failure { request: request.clone(), cause });
        if let Some(clash) = self.clash(goal) {
            return failed(Cause::Clash(clash));
        }
        // Repairs sort first: a missing dependency matters more than a missed upgrade.
        let refusal = self.resolution.refusals.iter().find(|(demand, _)| match **demand {
            Demand::Repair(csv, _) => goal.installed == Some(csv),
            Demand::Move(goal) => goal == index,
        });
        match (refusal, goal.installed) {
            (None, _) => goal.fallback.clone(),
            (Some((Demand::Move(_), Cause::Conflict(conflict))), Some(csv))
                if goal.is_upgrade() =>
            {
                let versions = goal.options.iter().map(|&node| self.graph[node].version);
                let by = Held::Conflict(conflict.clone());
                Outcome::HeldBack(HeldBack::new(request, self.graph[csv].name, versions, by))
            }
            (Some((_, cause)), _) => failed(cause.clone()),
        }
    }

    /// Installed CSVs that exclude each other hold up nobody else, but their Subscriptions say so.
    fn clash(&self, goal: &Goal) -> Option<Conflict> {
        let csv = goal.installed?;
        let (rival, claim) = self.goals.iter().find_map(|other| {
            let rival =
                self.selection.first_of(other.installed.as_slice()).filter(|&id| id != csv)?;
            Some((other, self.graph[csv].contested_with(&self.graph[rival])?))
        })?;
        Some(explain::clash(self.graph, [goal, rival], claim))
    }

    fn pick(&self, id: NodeId) -> Option<Pick> {
        let node = &self.graph[id];
        let Listed { source, channel, entry } = node.listed?;
        let replaced = self.upgrades.iter().find(|upgrade| upgrade.to == id).map(|u| u.from);
        Some(Pick {
            bundle: node.name.clone(),
            package: node.package?.clone(),
            version: node.version.clone(),
            catalog: source.id.clone(),
            channel: channel.name.clone(),
            replaces: replaced.map(|csv| self.graph[csv].name).or(entry.replaces.as_ref()).cloned(),
            reason: self.reason(id)?,
            depends_on: self.depends_on(id, replaced),
        })
    }

    fn reason(&self, id: NodeId) -> Option<Reason> {
        let goal = self.goals.iter().find(|goal| goal.options.contains(&id));
        if let Some(request) = goal.and_then(|goal| goal.request) {
            return Some(Reason::Requested { subscription: request.name.clone() });
        }
        let link = self.selection.links.iter().find(|link| link.to == id)?;
        Some(Reason::Dependency {
            of: self.graph[link.from].name.clone(),
            requirement: self.graph[link.need].requirement.to_string(),
        })
    }

    fn depends_on(&self, id: NodeId, replaced: Option<NodeId>) -> Vec<BundleName> {
        let links = self.selection.links.iter();
        // What it requires, and what takes over its predecessor's duties to CSVs that stay.
        let required = links.filter(|link| {
            let relied = replaced.is_some_and(|old| self.graph[link.need].installed.contains(&old));
            link.from == id || (relied && self.graph[link.from].is_installed())
        });
        let in_the_way = self.upgrades.iter().filter(|u| self.disturbs(id, replaced, u.from));
        let mut names: Vec<_> = (required.map(|link| link.to))
            .chain(in_the_way.map(|upgrade| upgrade.to))
            .filter(|&other| other != id && !self.graph[other].is_installed())
            .map(|other| self.graph[other].name.clone())
            .collect();
        names.sort();
        names.dedup();
        names
    }

    /// Whether installing `id` would clash with `csv`, or take away what `csv` requires.
    fn disturbs(&self, id: NodeId, replaced: Option<NodeId>, csv: NodeId) -> bool {
        let (new, csv) = (&self.graph[id], &self.graph[csv]);
        let takes_away =
            |old: NodeId| csv.requirements().any(|r| self.graph[old].meets(r) && !new.meets(r));
        new.contested_with(csv).is_some() || replaced.is_some_and(takes_away)
    }
}

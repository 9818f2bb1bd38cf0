//! Rules as clauses. Each rule has a literal that switches it on, so that a failure names rules.

use std::collections::HashSet;
use std::time::Instant;

use batsat::{Callbacks, Lit, Solver, SolverInterface, SolverOpts, lbool};

use crate::graph::{Graph, NodeId, Stop};
use crate::rules::Rule;
use crate::search::Strategy;

pub struct Sat {
    solver: Solver<Deadline>,
    nodes: Vec<Lit>,
    switches: Vec<Lit>,
    /// The rules and bundles accepted so far, which can all hold.
    accepted: Vec<Lit>,
    /// Whether the solver's model is a witness for `accepted`.
    witnessed: bool,
}

struct Deadline(Instant);

impl Callbacks for Deadline {
    fn stop(&self) -> bool {
        Instant::now() >= self.0
    }
}

impl Sat {
    pub fn new(graph: &Graph, rules: &[Rule]) -> Self {
        let mut sat = Self {
            solver: Solver::new(SolverOpts::default(), Deadline(graph.deadline)),
            nodes: Vec::new(),
            switches: Vec::new(),
            accepted: Vec::new(),
            witnessed: false,
        };
        sat.nodes = graph.nodes().map(|_| sat.literal()).collect();
        sat.switches = rules.iter().map(|rule| sat.encode(rule)).collect();
        sat
    }

    /// Switches on a rule that is known to be compatible with those that are on.
    pub fn impose(&mut self, rule: usize) {
        self.accepted.push(self.switches[rule]);
        self.witnessed = false;
    }

    /// Switches on the longest prefix of `rules` that is compatible with those that are on, and
    /// returns its length.
    pub fn admit(&mut self, rules: &[usize]) -> Result<usize, Stop> {
        let mut switches: Vec<Lit> = rules.iter().map(|&rule| self.switches[rule]).collect();
        while !switches.is_empty() && !self.try_with(&switches)? {
            let core = self.core();
            let last_at_fault = switches.iter().rposition(|switch| core.contains(switch));
            switches.truncate(last_at_fault.ok_or(Stop::DeadEnd)?);
        }
        Ok(switches.len())
    }

    /// A minimal set of rules that shows why `rule` was not admitted.
    pub fn conflict(&mut self, rule: usize) -> Result<Vec<usize>, Stop> {
        let mut suspects = [&[self.switches[rule]], &self.accepted[..]].concat();
        let mut needed = 0;
        self.refute(&mut suspects)?;
        while needed < suspects.len() {
            let mut others = suspects.clone();
            others.remove(needed);
            if self.refute(&mut others)? {
                suspects = others;
            } else {
                needed += 1;
            }
        }
        Ok((0..self.switches.len()).filter(|&i| suspects.contains(&self.switches[i])).collect())
    }

    /// If `literals` cannot all hold, keeps only those that the proof uses.
    fn refute(&mut self, literals: &mut Vec<Lit>) -> Result<bool, Stop> {
        if self.satisfiable(literals)? {
            return Ok(false);
        }
        let core = self.core();
        literals.retain(|literal| core.contains(literal));
        Ok(true)
    }

    fn core(&self) -> HashSet<Lit> {
        self.solver.unsat_core().iter().map(|&negated| !negated).collect()
    }

    /// Accepts `literals` if they can hold along with all that is accepted.
    fn try_with(&mut self, literals: &[Lit]) -> Result<bool, Stop> {
        let all = [&self.accepted[..], literals].concat();
        self.witnessed = self.satisfiable(&all)?;
        if self.witnessed {
            self.accepted = all;
        }
        Ok(self.witnessed)
    }

    fn satisfiable(&mut self, literals: &[Lit]) -> Result<bool, Stop> {
        self.witnessed = false;
        match self.solver.solve_limited(literals) {
            answer if answer == lbool::TRUE => Ok(true),
            answer if answer == lbool::FALSE => Ok(false),
            _ => Err(Stop::TimedOut),
        }
    }

    fn encode(&mut self, rule: &Rule) -> Lit {
        let switch = self.literal();
        match rule {
            Rule::Moves { one_of, .. } | Rule::Exists { one_of, .. } => {
                self.implies(switch, one_of)
            }
            Rule::Requires { nodes, one_of, .. } => {
                let needed = self.literal();
                self.implies(needed, one_of);
                for node in nodes {
                    self.clause(vec![!switch, !self.nodes[node.index()], needed]);
                }
            }
            Rule::Barred { nodes, .. } => {
                for node in nodes {
                    self.clause(vec![!switch, !self.nodes[node.index()]]);
                }
            }
            Rule::Exclusive { sides, .. } => self.at_most_one(switch, sides),
        }
        switch
    }

    /// The sequential encoding: `taken` is true from the first side that has a selected bundle.
    fn at_most_one(&mut self, switch: Lit, sides: &[Vec<NodeId>]) {
        let mut taken_before = self.literal();
        for side in sides {
            let taken = self.literal();
            self.clause(vec![!taken_before, taken]);
            for node in side {
                let selected = self.nodes[node.index()];
                self.clause(vec![!selected, taken]);
                self.clause(vec![!switch, !taken_before, !selected]);
            }
            taken_before = taken;
        }
    }

    fn implies(&mut self, condition: Lit, one_of: &[NodeId]) {
        let options = one_of.iter().map(|node| self.nodes[node.index()]);
        self.clause(options.chain([!condition]).collect());
    }

    fn clause(&mut self, mut literals: Vec<Lit>) {
        self.solver.add_clause_reuse(&mut literals);
    }

    fn literal(&mut self) -> Lit {
        Lit::new(self.solver.new_var_default(), true)
    }
}

/// Accepts a bundle only if the selection can still be completed, so it meets no dead end.
impl<'a> Strategy<'a> for Sat {
    fn accept(&mut self, _: &Graph<'a>, node: NodeId) -> Result<bool, Stop> {
        let selected = self.nodes[node.index()];
        if self.witnessed && self.solver.value_lit(selected) == lbool::TRUE {
            self.accepted.push(selected);
            return Ok(true);
        }
        self.try_with(&[selected])
    }
}

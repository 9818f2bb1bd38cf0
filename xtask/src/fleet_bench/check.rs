//! Finding decisions that are lost, duplicated or different from the offline resolver's.

use std::slice;
use std::sync::Arc;

use olmfleet_model::{ClusterView, Decision};
use olmfleet_plan::KnownCatalog;
use olmfleet_protocol::v1::{DecisionRecord, ListDecisionsRequest};
use olmfleet_testbed::simulated::{Agent, Fleet};
use olmfleet_testbed::{Result, block_on};

/// How many clusters are compared after each phase.
const SAMPLE: usize = 100;

#[derive(Default)]
pub struct Tally {
    pub checked: usize,
    pub wrong: usize,
}

/// What one process decides, with no cache, no store and no network.
fn offline(namespace: &str, cluster: &ClusterView, catalog: &KnownCatalog) -> Decision {
    let solve = |problem: &_| Arc::new(olmfleet_solve::solve(problem));
    let decision = olmfleet_plan::decide(namespace, cluster, slice::from_ref(catalog), &solve);
    // That part does not reach an agent.
    Decision { needed_by: <_>::default(), ..decision }
}

/// The namespaces whose decisions another catalog changes, with the ids that they have now.
pub fn touched(agent: &Agent, by: &KnownCatalog) -> Vec<(String, u64)> {
    let state = agent.state();
    let cluster = state.view();
    let answers = state.answers.iter().map(|(name, it)| (name, &it.answer));
    let changing = answers.filter(|(name, now)| offline(name, &cluster, by) != now.decision);
    changing.map(|(name, now)| (name.clone(), now.id)).collect()
}

/// The id of each namespace's decision.
pub fn ids(agent: &Agent) -> Vec<u64> {
    agent.state().answers.values().map(|it| it.answer.id).collect()
}

/// Whether two records give the same answer to the same question.
fn repeats(later: &DecisionRecord, earlier: &DecisionRecord) -> bool {
    let content = |it: &DecisionRecord| DecisionRecord {
        id: String::new(),
        create_time: None,
        outcome: None,
        ..it.clone()
    };
    content(later) == content(earlier)
}

impl Tally {
    /// In a sample of a fleet at rest, each decision is the right one, and the newest stored.
    pub fn sample(&mut self, fleet: &Fleet, agents: &[Agent], catalog: &KnownCatalog) -> Result {
        for agent in fastrand::Rng::with_seed(self.checked as u64).choose_multiple(agents, SAMPLE) {
            let (cluster, answers) = (agent.state().view(), agent.state().answers.clone());
            for namespace in cluster.namespaces.keys() {
                let newest = ListDecisionsRequest {
                    cluster: agent.name().into(),
                    namespace: namespace.clone(),
                    page_size: 100,
                    ..Default::default()
                };
                let stored = block_on(fleet.client().list_decisions(newest))?.into_inner();
                let is_doubled = stored.decisions.array_windows().any(|[a, b]| repeats(a, b));
                let stored = stored.decisions.first().map(|it| u64::from_str_radix(&it.id, 16));
                let fault = match answers.get(namespace).map(|it| &it.answer) {
                    None => Some("is missing"),
                    Some(_) if is_doubled => Some("is stored twice"),
                    Some(held) if stored.transpose()? != Some(held.id) => Some("is not stored"),
                    Some(held) => (held.decision != offline(namespace, &cluster, catalog))
                        .then_some("is different"),
                };
                self.count(agent, namespace, fault);
            }
        }
        Ok(())
    }

    /// Where nothing has changed, a new id means that a decision was lost or was made twice.
    pub fn unchanged(&mut self, agent: &Agent, before: &[u64]) {
        for ((namespace, now), id) in agent.state().answers.iter().zip(before) {
            self.count(agent, namespace, (now.answer.id != *id).then_some("was made again"));
        }
    }

    fn count(&mut self, agent: &Agent, namespace: &str, fault: Option<&str>) {
        self.checked += 1;
        if let Some(fault) = fault {
            self.wrong += 1;
            eprintln!("the decision for {namespace} in {} {fault}", agent.name());
        }
    }
}

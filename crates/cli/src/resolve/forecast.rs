//! Solving again and again, as a cluster would, until nothing is left to install.

use std::collections::HashSet;

use olmfleet_model::BundleName;
use olmfleet_solve::{Outcome, Pick, Problem, Reason, Request, Solution, Want, solve};
use serde::Serialize;

use super::namespace::as_installed;
use crate::output::table;

#[derive(Serialize)]
pub struct Forecast {
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    /// What each round of plans installs.
    steps: Vec<Vec<Pick>>,
    subscriptions: Vec<FinalStatus>,
}

/// Where a Subscription comes to rest.
#[derive(Serialize)]
struct FinalStatus {
    name: String,
    #[serde(rename = "installedCSV")]
    installed_csv: Option<BundleName>,
    state: State,
    message: String,
}

#[derive(Serialize, PartialEq)]
enum State {
    UpToDate,
    HeldBack,
    Failed,
}

impl Forecast {
    pub fn of(namespace: String, mut problem: Problem) -> Self {
        let mut steps = Vec::new();
        let mut visited = HashSet::new();
        loop {
            let solution = solve(&problem);
            // Channels that disagree about the order of two bundles lead round in a circle.
            if solution.picks.is_empty() || !visited.insert(problem.key()) {
                let mut statuses: Vec<_> = problem
                    .requests
                    .iter()
                    .map(|request| FinalStatus::of(request, &solution))
                    .collect();
                statuses.sort_by(|a, b| a.name.cmp(&b.name));
                return Self { namespace, steps, subscriptions: statuses };
            }
            steps.push(install(&mut problem, solution));
        }
    }

    pub fn failed(&self) -> bool {
        self.subscriptions.iter().any(|status| status.state == State::Failed)
    }

    fn paragraphs(&self) -> impl Iterator<Item = String> {
        let heading = (!self.namespace.is_empty()).then(|| format!("Namespace {}", self.namespace));
        let rows =
            (1..).zip(&self.steps).flat_map(|(n, picks)| picks.iter().map(move |p| row(n, p)));
        let headers = ["STEP", "INSTALL", "UPGRADES", "CHANNEL", "CATALOG", "WHY"];
        let steps = (!self.steps.is_empty()).then(|| table(headers, rows));
        let (settled, others): (Vec<_>, Vec<_>) =
            self.subscriptions.iter().partition(|status| status.state == State::UpToDate);
        let settled: Vec<_> = settled.iter().map(|status| status.message.as_str()).collect();
        let settled = (!settled.is_empty()).then(|| settled.join("\n"));
        let others = others.into_iter().map(|status| status.message.clone());
        [heading, steps, settled].into_iter().flatten().chain(others)
    }
}

pub fn text(forecasts: &[Forecast]) -> String {
    forecasts.iter().flat_map(Forecast::paragraphs).collect::<Vec<_>>().join("\n\n")
}

fn row(step: usize, pick: &Pick) -> [String; 6] {
    let why = match &pick.reason {
        Reason::Requested { subscription } => format!("subscription {subscription}"),
        Reason::Dependency { of, requirement } => format!("{of} requires {requirement}"),
    };
    let upgrades = pick.replaces.as_ref().map_or("-", BundleName::as_str).to_owned();
    let bundle = pick.bundle.to_string();
    let channel = pick.channel.to_string();
    [step.to_string(), bundle, upgrades, channel, pick.catalog.name.clone(), why]
}

/// Installs the picks. They come back with `replaces` only where a CSV was in fact replaced.
fn install(problem: &mut Problem, Solution { outcomes, mut picks, .. }: Solution) -> Vec<Pick> {
    let mut retired = Vec::new();
    for request in &mut problem.requests {
        if let Some(Outcome::Picked(bundle)) = outcomes.get(&request.name) {
            retired.extend(request.want.installed().cloned());
            request.want = Want::Upgrade { installed: bundle.clone() };
        }
    }
    problem.installed.retain(|csv| !retired.contains(&csv.name));
    for pick in &mut picks {
        pick.replaces.take_if(|older| !retired.contains(older));
        problem.installed.extend(pick.bundle_in(problem).map(as_installed));
        if let Reason::Dependency { .. } = pick.reason {
            problem.requests.push(generated_subscription(pick));
        }
    }
    picks
}

fn generated_subscription(pick: &Pick) -> Request {
    let Pick { package, channel, catalog, bundle, .. } = pick.clone();
    Request {
        name: pick.subscription_name(),
        catalog,
        package,
        channel: Some(channel),
        pin: None,
        rejected: <_>::default(),
        want: Want::Upgrade { installed: bundle },
    }
}

impl FinalStatus {
    fn of(request: &Request, solution: &Solution) -> Self {
        let name = request.name.clone();
        let installed_csv = request.want.installed().cloned();
        let at = installed_csv.clone().unwrap_or_default();
        let (state, message) = match solution.outcomes.get(&name) {
            Some(Outcome::Failed(failure)) => (State::Failed, failure.to_string()),
            Some(Outcome::HeldBack(held)) => (State::HeldBack, held.to_string()),
            Some(Outcome::Picked(next)) => (
                State::Failed,
                format!(
                    "subscription {name} never settles: upgrades from {at} to {next} lead back; set spec.channel"
                ),
            ),
            _ => (State::UpToDate, format!("subscription {name} is up to date at {at}")),
        };
        Self { name, installed_csv, state, message }
    }
}

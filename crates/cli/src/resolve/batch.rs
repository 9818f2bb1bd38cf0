//! `--batch`: many namespaces in, one line of JSON for each out, comparable with OLM's answers.

use std::collections::HashMap;
use std::path::Path;
use std::time::Instant;

use anyhow::Context;
use olmfleet_catalog::{BundleName, documents};
use olmfleet_solve::{Pick, Problem, Solution, solve, solve_as_olm};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::input;
use super::namespace::{Catalogs, Wish};
use crate::output::print;

#[derive(Deserialize)]
struct Question {
    #[serde(default)]
    id: Value,
    subscriptions: Vec<Wish>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    id: Value,
    install: Vec<BundleName>,
    /// Present where OLM's answer, in `install`, goes backwards: what olmfleet installs instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    without_downgrades: Option<Vec<BundleName>>,
    errors: Vec<String>,
    micros: u128,
}

pub fn run(file: &Path, catalogs: &Catalogs) -> anyhow::Result<()> {
    let bytes = input::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    for (number, document) in (1..).zip(documents(&bytes)) {
        let answered = || answer(serde_json::from_value(document?)?, catalogs);
        let answer = answered().with_context(|| format!("question {number} is invalid"))?;
        print(&serde_json::to_string(&answer)?)?;
    }
    Ok(())
}

fn answer(
    Question { id, mut subscriptions }: Question,
    catalogs: &Catalogs,
) -> anyhow::Result<Answer> {
    let start = Instant::now();
    name_after_packages(&mut subscriptions);
    let problem = catalogs.problem(subscriptions)?;
    let solution = solve_as_olm(&problem);
    let errors = solution.failures().map(ToString::to_string).collect();
    let install = bundles(&solution);
    let suspect = solution.picks.iter().any(|pick| is_no_newer(&problem, pick));
    let without_downgrades =
        suspect.then(|| bundles(&solve(&problem))).filter(|safe| *safe != install);
    Ok(Answer { id, install, without_downgrades, errors, micros: start.elapsed().as_micros() })
}

fn bundles(solution: &Solution) -> Vec<BundleName> {
    solution.picks.iter().map(|pick| pick.bundle.clone()).collect()
}

fn is_no_newer(problem: &Problem, pick: &Pick) -> bool {
    let mut replaced =
        problem.installed.iter().filter(|csv| Some(&csv.name) == pick.replaces.as_ref());
    replaced.any(|csv| pick.version <= csv.version)
}

fn name_after_packages(wishes: &mut [Wish]) {
    let mut counts = HashMap::new();
    for wish in wishes {
        wish.name = match counts.entry(wish.package.clone()).and_modify(|n| *n += 1).or_insert(1) {
            1 => wish.package.clone(),
            nth => format!("{}.{nth}", wish.package),
        };
    }
}

//! A fault holds back only what depends on it.

use std::time::Duration;

use serde_json::json;

use super::*;
use crate::solver::solve_within;

#[test]
fn a_bad_request_fails_alone() {
    let problem = seeing([
        bundle("good", "1.0.0"),
        bundle("needy", "1.0.0").requires_api("Missing"),
        bundle("invalid", "1.0.0").property("olm.constraint", json!({"what": 1})),
    ]);
    let problem =
        ["good", "needy", "invalid", "absent"].map(fresh).into_iter().fold(problem, Problem::with);
    assert_eq!(problem.summary(), "good.v1.0.0 !absent !invalid !needy");
}

#[test]
fn a_newcomer_fails_and_the_installed_rival_still_upgrades() {
    let mut bundles = chain("z", &["1.0.0", "2.0.0"]);
    bundles.push(bundle("a", "1.0.0"));
    let problem = seeing(bundles.into_iter().map(|bundle| bundle.provides("Db")));
    assert_eq!(problem.with(fresh("a")).with(upgrade("z", "1.0.0")).summary(), "z.v2.0.0 !a");
}

#[test]
fn installed_csvs_that_clash_or_lack_something_block_nobody() {
    let problem = seeing([bundle("app", "1.0.0")])
        .having(bundle("a", "1.0.0").provides("Db"))
        .having(bundle("b", "1.0.0").provides("Db").requires_api("Missing"));
    assert_eq!(problem.with(fresh("app")).summary(), "app.v1.0.0");
}

#[test]
fn a_missing_dependency_is_picked_again_even_on_hold() {
    let mut bundles = chain("app", &["1.0.0", "2.0.0"]);
    bundles[0] = bundles[0].clone().requires_api("Db");
    bundles.push(bundle("db", "1.0.0").provides("Db"));
    let hold = Request { want: Want::Hold { installed: "app.v1.0.0".into() }, ..fresh("app") };
    assert_eq!(seeing(bundles).with(hold).summary(), "db.v1.0.0");
}

#[test]
fn a_dependency_never_overrides_a_subscription() {
    let mut bundles = chain("lib", &["1.0.0", "2.0.0"]);
    bundles.push(bundle("app", "1.0.0").requires_package("lib", "2.0.0"));
    let problem = seeing(bundles).with(fresh("app"));
    assert_eq!(problem.clone().with(fresh("lib").pinned("1.0.0")).summary(), "lib.v1.0.0 !app");
    assert_eq!(problem.with(starting("lib", "typo")).summary(), "!app !lib");
}

#[test]
fn an_upgrade_excludes_a_csv_whose_package_is_unknown() {
    let mut problem = seeing(chain("app", &["1.0.0", "2.0.0"])).with(upgrade("app", "1.0.0"));
    problem.installed[0].properties = Default::default();
    assert_eq!(solve(&problem).picks[0].replaces, Some("app.v1.0.0".into()));
}

/// More operators need a slot than there are slots: the pigeonhole problem, which no solver of
/// this kind refutes quickly.
#[test]
fn a_search_that_would_never_end_is_cut_short_and_fails_alone() {
    const SLOTS: usize = 14;
    let mut greedy = bundle("greedy", "1.0.0");
    let mut bundles = vec![bundle("modest", "1.0.0")];
    for tenant in (0..=SLOTS).map(|n| format!("tenant{n}")) {
        greedy = greedy.requires_package(&tenant, ">=0.0.0");
        bundles.extend((1..=SLOTS).map(|slot| {
            let version = bundle(&tenant, &format!("{slot}.0.0"));
            version.replaces(&format!("{}.0.0", slot - 1)).provides(&format!("Slot{slot}"))
        }));
    }
    bundles.push(greedy);
    let problem = seeing(bundles).with(fresh("greedy")).with(fresh("modest"));
    let solution = solve_within(&problem, Duration::from_millis(50));
    assert!(solution.timed_out());
    assert_eq!(solution.outcomes["modest"], Outcome::Picked("modest.v1.0.0".into()));
}

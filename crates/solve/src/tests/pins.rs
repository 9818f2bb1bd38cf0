//! Version pins.

use super::*;
use crate::upgrade_path;

/// 1.0.0 → 1.1.0 → 1.2.0 → 2.0.0, which also upgrades every 1.x; 1.1.1 is skipped by 1.2.0.
fn problem(request: Request) -> Problem {
    let problem = seeing([
        bundle("app", "1.0.0"),
        bundle("app", "1.1.0").replaces("1.0.0"),
        bundle("app", "1.1.1").replaces("1.1.0"),
        bundle("app", "1.2.0").replaces("1.1.0").skips(&["1.1.1"]),
        bundle("app", "2.0.0").replaces("1.2.0").skip_range("1.x"),
    ]);
    problem.with(request)
}

fn path(request: Request) -> String {
    let path = upgrade_path(&problem(request.clone()), &request);
    let first = path.first().map(ToString::to_string).unwrap_or_default();
    assert_eq!(problem(request).summary(), first);
    path.iter().map(|name| &name.as_str()["app.v".len()..]).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_fresh_install_takes_the_best_match() {
    assert_eq!(path(fresh("app").pinned("<2.0.0")), "1.2.0");
    assert_eq!(path(fresh("app").pinned("1.1.0")), "1.1.0");
}

#[test]
fn upgrades_go_hop_by_hop_and_never_past_the_pin() {
    assert_eq!(path(upgrade("app", "1.0.0").pinned("1.2.0")), "1.1.0 1.2.0");
    assert_eq!(path(upgrade("app", "1.0.0").pinned("1.x")), "1.1.0 1.2.0");
    assert_eq!(path(upgrade("app", "1.0.0").pinned(">=1.2.0")), "2.0.0");
    assert_eq!(path(starting("app", "app.v1.0.0").pinned("1.2.0")), "1.0.0 1.1.0 1.2.0");
}

#[test]
fn a_skipped_version_counts_only_if_nothing_else_matches() {
    assert_eq!(path(fresh("app").pinned("1.1.x")), "1.1.0");
    assert_eq!(path(fresh("app").pinned("1.1.1")), "1.1.1");
    assert_eq!(path(upgrade("app", "1.0.0").pinned("1.1.1")), "1.1.0 1.1.1");
}

#[test]
fn a_skipped_version_that_is_pinned_meets_requirements() {
    let dependent = bundle("user", "1.0.0").requires_package("app", "1.x");
    let problem = problem(upgrade("app", "1.1.0").pinned("1.1.1")).having(dependent);
    assert_eq!(problem.summary(), "app.v1.1.1");
}

#[test]
fn a_reached_pin_is_reported_only_if_there_is_something_newer() {
    assert_eq!(problem(upgrade("app", "1.2.0").pinned("1.x")).summary(), "~app");
    assert_eq!(problem(upgrade("app", "2.0.0").pinned("2.0.0")).summary(), "");
}

#[test]
fn a_pin_holds_after_its_version_has_left_the_catalog() {
    let problem = problem(upgrade("app", "1.0.5").pinned("1.0.5")).having(bundle("app", "1.0.5"));
    assert_eq!(problem.summary(), "~app");
}

#[test]
fn a_pin_never_downgrades_even_along_an_edge() {
    let problem = seeing(chain("app", &["2.0.0", "1.0.0"]));
    assert_eq!(problem.clone().with(upgrade("app", "2.0.0").pinned("1.0.0")).summary(), "!app");
    assert_eq!(problem.with(starting("app", "app.v2.0.0").pinned("1.0.0")).summary(), "!app");
}

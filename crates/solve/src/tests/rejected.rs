//! Bundles that a rollout has rejected or has yet to release, and versions that a pin excludes.

use super::*;

const VERSIONS: [&str; 4] = ["1.0.0", "2.0.0", "3.0.0", "4.0.0"];

fn problem(request: Request) -> Problem {
    seeing(chain("app", &VERSIONS)).with(request)
}

fn explanation(problem: &Problem) -> String {
    match &solve(problem).outcomes["app"] {
        Outcome::Failed(failure) => format!("[{}] {failure}", failure.reason()),
        Outcome::HeldBack(held) => format!("[{}] {held}", held.reason()),
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_upgrade_goes_straight_through_rejected_bundles() {
    let request = upgrade("app", "1.0.0").rejecting(&["app.v2.0.0", "app.v3.0.0"]);
    for pin in ["4.0.0", ">=1.0.0 !=2.0.0"] {
        assert_eq!(problem(request.clone().pinned(pin)).summary(), "app.v4.0.0");
    }
    let picks = solve(&problem(request.clone())).picks;
    assert_eq!(picks[0].bundle, "app.v4.0.0");
    assert_eq!(picks[0].replaces, Some("app.v1.0.0".into()));
    assert_ne!(problem(request).key(), problem(upgrade("app", "1.0.0")).key());
}

#[test]
fn an_installed_rejected_bundle_stays_and_can_be_returned_to() {
    let rejecting = |request: Request| problem(request.rejecting(&["app.v4.0.0"])).summary();
    assert_eq!(rejecting(upgrade("app", "4.0.0")), "");
    assert_eq!(rejecting(upgrade("app", "4.0.0").pinned("4.0.0")), "");
    let want = Want::Exactly { bundle: "app.v4.0.0".into(), replacing: None };
    assert_eq!(rejecting(Request { want, ..fresh("app") }), "app.v4.0.0");
}

#[test]
fn what_only_a_rejected_bundle_would_meet_names_it_and_the_remedy() {
    let needy = [
        bundle("app", "1.0.0"),
        bundle("app", "2.0.0").replaces("1.0.0").requires_package("db", "2.0.0"),
    ];
    let needy = seeing(chain("db", &VERSIONS[..2]).into_iter().chain(needy));
    let own = |request: Request| problem(request.pinned("3.0.0").rejecting(&["app.v3.0.0"]));
    let app = upgrade("app", "1.0.0");
    let db = upgrade("db", "1.0.0");
    let without_db = |request: Request| request.rejecting(&["db.v2.0.0"]);
    for (problem, reason, bundle) in [
        (own(app.clone()), "[BundleRejected]", "app.v3.0.0"),
        (own(fresh("app")), "[ConstraintsNotSatisfiable]", "app.v3.0.0"),
        (needy.clone().with(without_db(fresh("app").pinned("2.0.0"))), "[Constraints", "db.v2.0.0"),
        (needy.with(without_db(app)).with(without_db(db)), "[Constraints", "db.v2.0.0"),
    ] {
        let text = explanation(&problem);
        assert!(text.starts_with(reason) && text.contains(bundle), "{text}");
        assert!(text.contains("`olmfleet rollout retry`"), "{text}");
    }
}

#[test]
fn an_excluded_version_is_no_hop() {
    for pin in [">=1.0.0 !=2.0.0", "4.0.0 !=2.0.0", "4.0.0 !=3.0.0"] {
        let request = upgrade("app", "1.0.0").pinned(pin);
        let text = explanation(&problem(request.clone()));
        assert!(text.starts_with("[VersionExcluded]") && text.contains(pin), "{text}");

        let mut bundles = chain("app", &VERSIONS[..3]);
        bundles.push(bundle("app", "4.0.0").replaces("3.0.0").skip_range("1.x"));
        assert_eq!(seeing(bundles).with(request).summary(), "app.v4.0.0");
    }
    assert_eq!(problem(starting("app", "app.v2.0.0").pinned("!=2.0.0")).summary(), "!app");
    assert_eq!(problem(upgrade("app", "2.0.0").pinned("!=2.0.0")).summary(), "app.v3.0.0");
}

#[test]
fn held_content_takes_no_dependency_from_later_content() {
    let content = |dbs| {
        let needy =
            ["app", "tool"].map(|name| bundle(name, "1.0.0").requires_package("db", ">=1.0.0"));
        chain("db", &VERSIONS[..dbs]).into_iter().chain(needy)
    };
    let mut problem = seeing(content(2));
    let mut held = source("olm", "main", content(1));
    held.id.held = Some(held.digest);
    let request = |name| Request { catalog: held.id.clone(), ..fresh(name) };
    problem.catalogs.push(held.clone());

    assert_eq!(problem.clone().with(request("app").rejecting(&["db.v1.0.0"])).summary(), "!app");
    let shared = problem.clone().with(fresh("app")).with(request("tool"));
    assert_eq!(shared.summary(), "app.v1.0.0 tool.v1.0.0 db.v1.0.0");
    assert_eq!(problem.with(request("app")).with(fresh("db")).summary(), "app.v1.0.0 db.v2.0.0");
}

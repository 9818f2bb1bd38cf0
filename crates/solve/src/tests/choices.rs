//! Which bundle wins when several would do.

use serde_json::{Value, json};

use super::*;
use crate::{Reason, upgrade_path};

#[test]
fn channel_order_follows_replaces_and_not_versions() {
    let problem = seeing(chain("app", &["3.0.0", "1.0.0", "2.0.0"]));
    assert_eq!(problem.clone().with(fresh("app")).summary(), "app.v2.0.0");
    assert_eq!(problem.with(upgrade("app", "3.0.0")).summary(), "app.v1.0.0");
}

#[test]
fn the_upgrade_nearest_the_head_wins_and_replaces_the_installed_csv() {
    let mut bundles = chain("app", &["1.0.0", "1.1.0", "1.2.0"]);
    bundles.push(bundle("app", "2.0.0").replaces("1.2.0").skip_range(">=1.0.0 <2.0.0"));
    bundles.push(bundle("app", "2.1.0").replaces("2.0.0"));
    let problem = seeing(bundles).with(upgrade("app", "1.0.0"));
    assert_eq!(solve(&problem).picks[0].replaces, Some("app.v1.0.0".into()));
    assert_eq!(upgrade_path(&problem, &problem.requests[0]), ["app.v2.0.0", "app.v2.1.0"]);
}

#[test]
fn a_wide_skip_range_never_downgrades() {
    let old = bundle("app", "1.0.0").skip_range("<9.0.0");
    let problem = seeing([old, bundle("app", "2.0.0").replaces("1.0.0").skip_range("<9.0.0")]);
    let problem = problem.with(upgrade("app", "2.0.0"));
    assert_eq!(problem.summary(), "");
}

#[test]
fn a_skipped_bundle_is_installed_only_by_name() {
    let head = bundle("app", "2.0.0").skips(&["1.0.0"]).requires_api("Missing");
    let problem = seeing([bundle("app", "1.0.0"), head]);
    assert_eq!(problem.clone().with(fresh("app")).summary(), "!app");
    assert_eq!(problem.with(starting("app", "app.v1.0.0")).summary(), "app.v1.0.0");
}

#[test]
fn no_channel_means_the_default_one_and_then_the_others() {
    let next = bundle("app", "2.0.0").replaces("1.0.0").channels(&["alpha"]);
    let problem = seeing([bundle("app", "1.0.0"), next]);
    assert_eq!(problem.clone().with(fresh("app").on(None)).summary(), "app.v1.0.0");
    assert_eq!(problem.with(upgrade("app", "1.0.0").on(None)).summary(), "app.v2.0.0");
}

#[test]
fn a_dependency_comes_from_the_own_catalog_then_by_priority_namespace_and_name() {
    let lib = || bundle("lib", "1.0.0");
    let app = || bundle("app", "1.0.0").requires_package("lib", ">=1.0.0");
    let mut problem = seeing([app(), lib()]).with(fresh("app"));
    problem.catalogs.extend([
        source("olm", "b", [lib()]),
        source("olm", "a", [lib()]),
        source("team", "y", [lib()]),
        Source { priority: 1, ..source("olm", "z", [lib()]) },
    ]);
    assert_eq!(solve(&problem).picks[1].catalog.name, "main");
    problem.catalogs[0] = source("olm", "main", [app()]);
    for expected in ["z", "y", "a", "b"] {
        assert_eq!(solve(&problem).picks[1].catalog.name, expected);
        problem.catalogs.pop();
    }
}

#[test]
fn an_api_comes_from_default_channels_first_then_by_package() {
    let problem = seeing([
        bundle("app", "1.0.0").requires_api("Db"),
        bundle("a", "1.0.0"),
        bundle("a", "2.0.0").channels(&["alpha"]).provides("Db"),
        bundle("b", "1.0.0").provides("Db"),
        bundle("c", "1.0.0").provides("Db"),
    ]);
    let solution = solve(&problem.with(fresh("app")));
    assert_eq!(solution.picks[0].depends_on, ["b.v1.0.0"]);
    let requirement = "API Db (example.com/v1)".into();
    assert_eq!(
        solution.picks[1].reason,
        Reason::Dependency { of: "app.v1.0.0".into(), requirement }
    );
}

#[test]
fn what_is_installed_or_served_from_outside_is_not_installed_again() {
    let db = || bundle("db", "1.0.0").provides("Db");
    let mut problem = seeing([bundle("app", "1.0.0").requires_api("Db"), db()]).with(fresh("app"));
    assert_eq!(problem.clone().having(db()).summary(), "app.v1.0.0");
    problem.external.push(csv(db()));
    assert_eq!(problem.summary(), "app.v1.0.0");
}

#[test]
fn a_constraint_tests_one_bundle_at_a_time() {
    let api = |kind| json!({"gvk": fixture::gvk(kind)});
    let provider_for = |kind: &str, value: Value| {
        let problem = seeing([
            bundle("app", "1.0.0").provides("A").property(kind, value).provides("App"),
            bundle("b", "1.0.0").provides("B"),
            bundle("c", "2.0.0")
                .provides("C")
                .provides("D")
                .property("olm.label", json!({"label": "x"})),
        ]);
        problem.with(fresh("app")).summary()
    };
    let constraint = |value| provider_for("olm.constraint", value);
    let compound =
        |word: &str, kinds: [&'static str; 2]| json!({word: {"constraints": kinds.map(api)}});
    assert_eq!(constraint(compound("all", ["C", "D"])), "app.v1.0.0 c.v2.0.0");
    assert_eq!(constraint(compound("all", ["B", "C"])), "!app");
    assert_eq!(constraint(compound("any", ["C", "B"])), "app.v1.0.0 b.v1.0.0");
    assert_eq!(constraint(compound("not", ["A", "B"])), "app.v1.0.0 c.v2.0.0");
    let rule = "properties.exists(p, p.type == 'olm.package' && semver_compare(p.value.version, '1.5') > 0)";
    assert_eq!(constraint(json!({"cel": {"rule": rule}})), "app.v1.0.0 c.v2.0.0");
    assert_eq!(provider_for("olm.label.required", json!({"label": "x"})), "app.v1.0.0 c.v2.0.0");
}

#[test]
fn upgrades_that_need_each_other_go_together_and_say_so() {
    let problem = seeing([
        bundle("app", "1.0.0").requires_package("lib", "1.x"),
        bundle("app", "2.0.0").replaces("1.0.0").requires_package("lib", "2.x"),
        bundle("lib", "1.0.0"),
        bundle("lib", "2.0.0").replaces("1.0.0"),
    ]);
    let solution = solve(&problem.with(upgrade("app", "1.0.0")).with(upgrade("lib", "1.0.0")));
    assert_eq!(solution.picks[0].depends_on, ["lib.v2.0.0"]);
    assert_eq!(solution.picks[1].depends_on, ["app.v2.0.0"]);
}

#[test]
fn an_api_moves_to_another_package_only_with_its_old_owner_upgraded() {
    let problem = seeing([
        bundle("new", "1.0.0").provides("Db"),
        bundle("old", "1.0.0").provides("Db"),
        bundle("old", "2.0.0").replaces("1.0.0"),
    ]);
    let solution = solve(&problem.with(fresh("new")).with(upgrade("old", "1.0.0")));
    assert_eq!(solution.picks[0].depends_on, ["old.v2.0.0"]);
}

#[test]
fn a_rollback_ignores_edges_channel_and_pin() {
    let old = bundle("app", "1.0.0").channels(&["legacy"]);
    let want = Want::Exactly { bundle: "app.v1.0.0".into(), replacing: Some("app.v2.0.0".into()) };
    let request = Request { want, ..fresh("app").pinned("2.0.0") };
    let solution = solve(&seeing([old, bundle("app", "2.0.0")]).with(request));
    assert_eq!(solution.outcomes["app"], Outcome::Picked("app.v1.0.0".into()));
    assert_eq!(solution.picks[0].replaces, Some("app.v2.0.0".into()));
}

#[test]
fn the_key_ignores_the_namespace_unless_it_has_a_catalog() {
    let problem = seeing([bundle("app", "1.0.0")]).with(fresh("app"));
    let elsewhere = |namespace: &str| Problem { namespace: namespace.into(), ..problem.clone() };
    assert_eq!(problem.key(), elsewhere("other").key());
    assert_ne!(problem.key(), elsewhere("olm").key());
    assert_ne!(problem.key(), problem.clone().having(bundle("db", "1.0.0")).key());
    assert_ne!(problem.key(), seeing([bundle("app", "2.0.0")]).with(fresh("app")).key());
}

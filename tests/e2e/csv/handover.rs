//! An API moves from one package to another.

use super::*;

#[test]
fn two_upgrades_in_one_plan_hand_a_crd_over() -> Result {
    let s = Stage::new("handover")?;
    let api = crd("moving.handover", &["v1"]);
    let giver = |version| Bundle::new("handover-giver", version);
    let taker = |version| Bundle::new("handover-taker", version);
    let first = [giver("1.0.0").owns(std::slice::from_ref(&api)), taker("1.0.0").owns(&[])];
    let second = [
        giver("2.0.0").replaces("1.0.0").owns(&[]).needs(api.clone()),
        taker("2.0.0").replaces("1.0.0").owns(&[api]),
    ];
    let run = |bundles: &[Bundle]| {
        let runs = |bundle: &Bundle| s.wait(CSV, &bundle.name(), "runs", is_succeeded);
        bundles.iter().map(runs).collect::<Result<Vec<_>>>()
    };
    s.prepare(&first)?;
    s.subscribe_to("handover-giver", json!({}))?;
    s.subscribe_to("handover-taker", json!({}))?;
    run(&first)?;

    s.offer(&[first.clone(), second.clone()].concat())?;
    for csv in run(&second)? {
        assert!(!history(&csv).contains(&"Failed/OwnerConflict".into()), "{csv}");
    }
    first.iter().try_for_each(|old| s.api.gone(CSV, &s.name, &old.name()))
}

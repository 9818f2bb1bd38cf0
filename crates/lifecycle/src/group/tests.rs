use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use olm_api::{ClusterServiceVersion, CsvReason, OperatorGroup, OperatorGroupStatus, Time};
use olmfleet_model::Targets;
use serde_json::{Value, from_value, json};

use super::*;
use crate::labels::{self, Owner};

const WIDGET: &str = "Widget.v1.example.com";

fn group(namespace: &str, targets: &[&str], claims: &str) -> OperatorGroup {
    let created = "1970-01-01T00:00:05Z";
    from_value(json!({
        "metadata": {"name": "og", "namespace": namespace, "uid": namespace,
            "creationTimestamp": created, "annotations": {PROVIDED_APIS: claims}},
        "status": {"namespaces": targets, "lastUpdated": created},
    }))
    .unwrap()
}

fn fixed(mut group: OperatorGroup) -> OperatorGroup {
    group.spec.static_provided_apis = true;
    group
}

fn csv(namespace: &str, modes: &[&str]) -> ClusterServiceVersion {
    let modes: Vec<_> = modes.iter().map(|mode| json!({"type": mode, "supported": true})).collect();
    let owned = json!({"name": "widgets.example.com", "kind": "Widget", "version": "v1"});
    from_value(json!({
        "metadata": {"name": "op", "namespace": namespace, "annotations": {"olm.targetNamespaces": ""}},
        "spec": {"installModes": modes, "customresourcedefinitions": {"owned": [owned]}},
    }))
    .unwrap()
}

fn operator(namespace: &str) -> ClusterServiceVersion {
    csv(namespace, &["OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces"])
}

/// A cluster in which each listed namespace has had the operator since that second.
fn within<T>(
    groups: &[OperatorGroup],
    installed: &[(&str, i64)],
    ask: impl Fn(&Tenancy) -> T,
) -> T {
    let groups: Vec<_> = groups.iter().cloned().map(Arc::new).collect();
    let installations = |namespace: &str| {
        let here = installed.iter().filter(|(home, _)| *home == namespace);
        here.map(|&(home, second)| Installation {
            csv: Arc::new(operator(home)),
            since: Timestamp::from_second(second).unwrap(),
        })
        .collect()
    };
    ask(&Tenancy { groups: &groups, installations: &installations })
}

fn word(verdict: Membership) -> String {
    match verdict {
        Membership::Member { .. } => "member".to_owned(),
        Membership::Wait { .. } => "wait".to_owned(),
        Membership::Refused { reason, .. } => reason.to_string(),
    }
}

#[test]
fn claims_follow_the_intersection_table() {
    let conflict = CsvReason::InterOperatorGroupOwnerConflict.to_string();
    let cannot = CsvReason::CannotModifyStaticOperatorGroupProvidedApis.to_string();
    for (ours, theirs, dynamic, when_static) in [
        (WIDGET, "", "member", "member"),
        ("", "", "wait", &cannot),
        (WIDGET, WIDGET, &conflict, &cannot),
        ("", WIDGET, &conflict, &conflict),
        (WIDGET, "Widget.v2.example.com", "member", "member"),
    ] {
        let ours = group("a", &["b"], ours);
        for (ours, expected) in [(ours.clone(), dynamic), (fixed(ours), when_static)] {
            let groups = [ours, group("b", &["c"], theirs)];
            let verdict = within(&groups, &[("a", 9), ("b", 1)], |t| t.verdict(&operator("a")));
            assert_eq!(word(verdict), expected, "{groups:?}");
        }
    }
}

#[test]
fn the_older_installation_keeps_a_contested_api() {
    let groups = [group("new", &[""], WIDGET), group("old", &["old"], WIDGET)];
    within(&groups, &[("new", 2), ("old", 1)], |tenancy| {
        assert_eq!(word(tenancy.verdict(&operator("old"))), "member");
        assert_eq!(tenancy.claims(&groups[1]), Apis::from([WIDGET.to_owned()]));
        assert_eq!(tenancy.reach(&operator("new")), Reach::Nowhere);
        assert_eq!(tenancy.claims(&groups[0]), Apis::new());
    });
}

#[test]
fn a_static_group_reserves_its_apis_against_later_installations_only() {
    let groups = [fixed(group("a", &[""], WIDGET)), group("b", &["b"], WIDGET)];
    let verdict = |since| word(within(&groups, &[("b", since)], |t| t.verdict(&operator("b"))));
    assert_eq!([verdict(1), verdict(9)], ["member", "InterOperatorGroupOwnerConflict"]);
}

#[test]
fn groups_that_do_not_intersect_share_an_api() {
    let groups = [group("a", &["x"], WIDGET), group("b", &["y"], WIDGET), group("c", &[], WIDGET)];
    let verdict = within(&groups, &[("a", 3), ("b", 2), ("c", 1)], |t| t.verdict(&operator("a")));
    assert_eq!(word(verdict), "member");
}

#[test]
fn claims_without_a_provider_are_pruned() {
    let groups = [group("a", &["a"], "Gone.v1.example.com, nonsense")];
    let claims = within(&groups, &[("a", 1)], |tenancy| tenancy.claims(&groups[0]));
    assert_eq!(claims, Apis::from([WIDGET.to_owned()]));
}

#[test]
fn install_modes_are_checked_against_the_targets() {
    let cases: [(&[&str], &[&str], &str); 6] = [
        (
            &[""],
            &["OwnNamespace"],
            "AllNamespaces InstallModeType not supported, cannot configure to watch all namespaces",
        ),
        (
            &["a"],
            &[],
            "OwnNamespace InstallModeType not supported, cannot configure to watch own namespace",
        ),
        (&["b"], &["OwnNamespace"], "watch one namespace"),
        (&["b", "c"], &["SingleNamespace"], "watch 2 namespaces"),
        (&["a", "b"], &["MultiNamespace"], "watch own namespace"),
        (&["a"], &["OwnNamespace", "OwnNamespace"], "contains duplicates"),
    ];
    for (targets, modes, expected) in cases {
        let verdict = within(&[group("a", targets, WIDGET)], &[], |t| t.verdict(&csv("a", modes)));
        assert!(
            matches!(&verdict, Membership::Refused { message, .. } if message.contains(expected)),
            "{verdict:?}"
        );
    }
}

#[test]
fn selecting_nothing_is_not_global() {
    within(&[group("a", &[], WIDGET)], &[("a", 1)], |tenancy| {
        assert_eq!(word(tenancy.verdict(&operator("a"))), "NoTargetNamespaces");
        assert!(!tenancy.reach(&operator("a")).kept().unwrap().contains("b"));
    });
}

#[test]
fn without_a_group_what_exists_stays() {
    assert_eq!(within(&[], &[], |t| t.reach(&operator("a"))), Reach::Holds(Targets::All));
}

fn status_after(group: &mut OperatorGroup, spec: Value, second: i64) -> OperatorGroupStatus {
    group.spec = from_value(spec).unwrap();
    let seen = Observed {
        groups: 1,
        account: from_value(json!({"name": "scoped", "uid": "1"})).unwrap(),
        select: &|_| Ok(BTreeSet::new()),
        problems: Vec::new(),
        now: Time(Timestamp::from_second(second).unwrap()),
    };
    group.status = next_status(group, seen);
    group.status.clone()
}

#[test]
fn the_status_is_sorted_and_stable_and_keeps_its_account() {
    let mut group = group("a", &[], "");
    let first = status_after(&mut group, json!({"targetNamespaces": ["c", "b", "c"]}), 10);
    assert_eq!(first.namespaces, ["b", "c"]);
    assert_eq!(status_after(&mut group, json!({"targetNamespaces": ["b", "c"]}), 20), first);
    let global = status_after(&mut group, json!({"selector": {"matchLabels": {}}}), 30);
    assert_eq!(global.namespaces, [""]);
    assert_eq!(global.service_account_ref, first.service_account_ref);
}

#[test]
fn an_empty_target_name_is_reported_and_widens_nothing() {
    let status = status_after(&mut group("a", &["a"], ""), json!({"targetNamespaces": [""]}), 10);
    assert_eq!(status.namespaces, ["a"]);
    assert_eq!(status.conditions[0].type_, "InvalidTargetNamespaces");
}

#[test]
fn group_roles_have_upstream_names_and_sorted_selectors() {
    let apis = [
        "EtcdCluster.v1beta2.etcd.database.coreos.com",
        "PackageManifest.v1.packages.operators.coreos.com",
    ];
    let [_, edit, _] = roles::group_roles(&group("ns9", &[], ""), &apis.map(str::to_owned).into());
    assert_eq!(
        labels::name(&edit.metadata),
        "olm.og.og.edit-xPHhhGtFmLwNr10EOpVDymh8PAjpnMsCsQxkD"
    );
    let selector = |hash| json!({"matchLabels": {format!("olm.opgroup.permissions/aggregate-to-{hash}-edit"): "true"}});
    let expected = ["4bca9f23e412d79d", "c571d720f17289d3"].map(selector);
    assert_eq!(json!(edit.aggregation_rule), json!({"clusterRoleSelectors": expected}));
}

#[test]
fn the_longest_group_name_still_gives_valid_roles() {
    let mut group = group("a", &[], "");
    group.metadata.name = Some("g".repeat(253));
    for role in roles::group_roles(&group, &Apis::new()) {
        assert_eq!(labels::name(&role.metadata).len(), 253);
        assert_eq!(Owner::of(&role.metadata).unwrap().name.len(), 63);
    }
}

#[test]
fn aggregated_apis_of_one_plural_get_roles_of_their_own() {
    let owned = json!({"name": "things", "group": "b.io", "version": "v1", "kind": "Thing"});
    let csv = from_value(json!({"spec": {"apiservicedefinitions": {"owned": [owned]}}})).unwrap();
    for (owner, expected) in [("v1.b.io", "things-v1-admin"), ("v1.a.io", "things-v1-admin.b.io")] {
        let existing = json!({"ownerReferences": [{"name": owner}]});
        let mut api = roles::api_roles(&csv).next().unwrap();
        api.avoid_collisions(|name| {
            (name == "things-v1-admin").then(|| from_value(existing.clone()).unwrap())
        });
        assert_eq!(labels::name(&api.roles[0].metadata), expected);
    }
}

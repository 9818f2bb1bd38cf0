use serde_json::{Value, json};

use super::*;
use crate::apply::{StepInputs, StepWrite};
use crate::inventory::Claims;

const TARGET: Target = Target {
    namespace: "shop",
    bundle: "etcd.v2",
    operator_label: "operators.coreos.com/etcd.shop",
    replaces: "etcd.v0",
    properties: "{}",
};
static UNCLAIMED: Claims = Claims { earlier: Vec::new(), others: Vec::new() };
static INPUTS: StepInputs = StepInputs {
    csv_uid: Some("u2"),
    converted: false,
    claims: &UNCLAIMED,
    csv_exists: &|_, name| name == "alive",
};

fn csv() -> Value {
    let allow = |account| {
        json!({"serviceAccountName": account,
               "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]})
    };
    json!({"apiVersion": "v1alpha1", "kind": "ClusterServiceVersion",
           "metadata": {"name": "etcd.v2", "namespace": "placeholder", "uid": "stale",
                        "labels": {"olm.copiedFrom": "x"}, "annotations": {"certified": false}},
           "spec": {"replaces": "etcd.v1", "future": 1, "install": {"spec": {
               "permissions": [allow("etcd"), allow("default")],
               "clusterPermissions": [allow("etcd")]}}},
           "status": {"phase": "Succeeded"}})
}

fn object(api_version: &str, kind: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}})
}

fn step_of(manifest: Value) -> Step {
    bundle_steps(TARGET, vec![manifest, csv()]).unwrap().remove(1)
}

fn refusal(manifests: Vec<Value>) -> String {
    bundle_steps(TARGET, manifests).unwrap_err().to_string()
}

fn updated(step: &Step, live: &Value, inputs: StepInputs) -> Value {
    let StepWrite::Update(object) = step.change(Some(live), inputs) else { panic!("no update") };
    assert_eq!(step.change(Some(&object), inputs), StepWrite::Keep, "a replay writes nothing");
    object
}

#[test]
fn the_csv_and_crds_come_first_and_generated_rbac_last() {
    let manifests =
        vec![object("v1", "Service"), object("apiextensions.k8s.io/v1", CRD.name), csv()];
    let steps = bundle_steps(TARGET, manifests).unwrap();
    let kinds: Vec<_> = steps.iter().map(|step| step.kind.name).collect();
    assert_eq!(
        kinds.join(" "),
        "ClusterServiceVersion CustomResourceDefinition Service ServiceAccount Role RoleBinding \
         Role RoleBinding ClusterRole ClusterRoleBinding"
    );
}

#[test]
fn the_csv_says_what_was_resolved_and_nothing_of_another_cluster() {
    let csv = bundle_steps(TARGET, vec![csv()]).unwrap().remove(0).manifest;
    assert_eq!(
        csv["metadata"],
        json!({"name": "etcd.v2", "namespace": "shop",
               "labels": {"olm.managed": "true", "operators.coreos.com/etcd.shop": ""},
               "annotations": {"certified": "false", APPLYING: "true",
                               "operatorframework.io/properties": "{}"}})
    );
    assert_eq!(csv["apiVersion"], "operators.coreos.com/v1alpha1");
    assert_eq!((&csv["spec"]["replaces"], &csv["spec"]["future"]), (&json!("etcd.v0"), &json!(1)));
    assert!(csv["status"].is_null());
}

#[test]
fn every_bundle_kind_is_placed_and_owned_by_its_scope() {
    for kind in &BUNDLE_KINDS[2..] {
        let step = step_of(object(&kind.api_version("v1"), kind.name));
        let StepWrite::Create(made) = step.change(None, INPUTS) else { panic!("{step}") };
        let metadata = &made["metadata"];
        let owned = kind.owned == Owned::Always;
        assert_eq!(metadata["namespace"] == "shop", kind.namespaced, "{step}");
        assert_eq!(metadata["labels"]["olm.owner"] == "etcd.v2", owned, "{step}");
        assert_eq!(metadata["ownerReferences"][0]["uid"] == "u2", owned && kind.namespaced);
    }
}

#[test]
fn a_bundle_that_cannot_install_says_why() {
    assert_eq!(
        refusal(vec![csv(), object("apps/v1", "Deployment")]),
        r#"bundles may not hold Deployment "x" (apps/v1)"#
    );
    assert!(
        refusal(vec![csv(), object("crd.projectcalico.org/v1", "NetworkPolicy")])
            .contains("calico")
    );
    assert!(
        refusal(vec![csv(), object("policy/../v1", "PodDisruptionBudget")]).contains("may not")
    );
    assert!(refusal(vec![csv(), object("v1alpha1", "Subscription")]).contains("may not"));
    assert!(refusal(vec![csv(), json!(7)]).contains("may not"));
    assert!(refusal(vec![]).contains("must hold one"));
    assert!(refusal(vec![csv(), object("v1", CSV.name)]).contains(r#"["etcd.v2", "x"]"#));
    let escaping = json!({"kind": "Secret", "metadata": {"name": "../../other/secrets/x"}});
    assert!(refusal(vec![csv(), escaping]).contains("no usable name"));
}

#[test]
fn a_shipped_service_account_stands_in_for_the_generated_one() {
    let shipped = json!({"kind": "ServiceAccount", "metadata": {"name": "etcd"},
                         "imagePullSecrets": [{"name": "pull"}]});
    let mut steps = bundle_steps(TARGET, vec![csv(), shipped]).unwrap();
    steps.retain(|step| step.kind.name == "ServiceAccount");
    let [account] = &steps[..] else { panic!("{steps:?}") };
    let live = json!({"secrets": [{"name": "token"}], "automountServiceAccountToken": false,
                      "metadata": {"annotations": {"iam": "role"}, "resourceVersion": "7",
                                   "ownerReferences": [{"kind": CSV.name, "name": "etcd.v0", "uid": "u0"},
                                                       {"kind": CSV.name, "name": "etcd.v2", "uid": "gone"}]}});
    let after = updated(account, &live, INPUTS);
    for kept in [
        "/secrets",
        "/automountServiceAccountToken",
        "/metadata/annotations",
        "/metadata/resourceVersion",
    ] {
        assert_eq!(after.pointer(kept), live.pointer(kept));
    }
    assert_eq!(after["imagePullSecrets"][0]["name"], "pull");
    let owners = items(&after["metadata"]["ownerReferences"]);
    assert_eq!(Vec::from_iter(owners.iter().map(|owner| text(&owner["uid"]))), ["u0", "u2"]);
}

#[test]
fn an_original_csv_is_untouched_and_a_copy_gives_way() {
    let step = bundle_steps(TARGET, vec![csv()]).unwrap().remove(0);
    assert_eq!(step.change(Some(&json!({"spec": {}})), INPUTS), StepWrite::Keep);
    let copy = json!({"metadata": {"labels": {"olm.copiedFrom": "elsewhere"}}});
    assert_eq!(step.change(Some(&copy), INPUTS), StepWrite::Recreate(step.manifest.clone()));
    let role = step_of(object("rbac.authorization.k8s.io/v1", "Role"));
    assert!(matches!(role.change(Some(&copy), INPUTS), StepWrite::Recreate(_)));
}

#[test]
fn a_crd_keeps_its_living_companions_and_its_working_webhook() {
    let mut crd = object("apiextensions.k8s.io/v1", CRD.name);
    crd["spec"] = json!({"group": "new"});
    let step = step_of(crd);
    let live = json!({"spec": {"conversion": {"strategy": "Webhook"}}, "metadata": {"annotations": {
        "operatorframework.io/installed-alongside-1": "a/alive",
        "operatorframework.io/installed-alongside-2": "a/dead"}}});
    let after = updated(&step, &live, StepInputs { converted: true, ..INPUTS });
    assert_eq!(Vec::from_iter(alongside(&after)), [("a", "alive"), ("shop", "etcd.v2")]);
    assert_eq!(
        after["metadata"]["annotations"]["operatorframework.io/installed-alongside-3b4839d7d2c54a16"],
        "shop/etcd.v2"
    );
    assert_eq!(after["spec"], json!({"group": "new", "conversion": {"strategy": "Webhook"}}));
    assert_eq!(updated(&step, &live, INPUTS)["spec"], json!({"group": "new"}));
}

#[test]
fn a_sample_of_an_own_kind_named_like_a_built_in_one_is_left_out() {
    let mut crd = object("apiextensions.k8s.io/v1", CRD.name);
    crd["spec"] = json!({"group": "ecs.example.com", "names": {"kind": "Service"}});
    let services = |api_version| {
        let manifests = vec![csv(), crd.clone(), object(api_version, "Service")];
        bundle_steps(TARGET, manifests).unwrap().iter().filter(|s| s.kind.name == "Service").count()
    };
    assert_eq!((services("ecs.example.com/v1"), services("v1")), (0, 1));
}

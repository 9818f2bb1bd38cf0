use serde_json::{Value, json};

use super::*;
use crate::apply::{StepInputs, StepWrite};
use crate::steps::{Step, Target, bundle_steps};

/// One object, and the inventories that list it.
#[derive(Default)]
struct World {
    live: Option<Value>,
    inventories: Vec<InventorySpec>,
}

fn step(namespace: &str, csv: &str, manifest: Value) -> Step {
    let operator_label = &crate::labels::operator_label("app", namespace);
    let target = Target { namespace, bundle: csv, operator_label, replaces: "", properties: "" };
    let csv = json!({"kind": "ClusterServiceVersion", "metadata": {"name": csv}, "spec": {}});
    bundle_steps(target, vec![csv, manifest]).unwrap().remove(1)
}

impl World {
    fn with(mut live: Value) -> Self {
        live["metadata"]["uid"] = json!("theirs");
        Self { live: Some(live), inventories: Vec::new() }
    }

    fn claims(&self, namespace: &str) -> Claims {
        let (earlier, others): (Vec<_>, Vec<_>) =
            self.inventories.iter().partition(|inventory| inventory.namespace == namespace);
        let entries =
            |of: Vec<&InventorySpec>| of.iter().flat_map(|of| of.objects.clone()).collect();
        Claims { earlier: entries(earlier), others: entries(others) }
    }

    fn install(&mut self, namespace: &str, csv: &str, manifest: Value) {
        let step = step(namespace, csv, manifest);
        let claims = &self.claims(namespace);
        let inputs =
            StepInputs { csv_uid: Some(csv), converted: false, claims, csv_exists: &|_, _| true };
        let mut entry = claims.entry(&step, self.live.as_ref());
        match step.change(self.live.as_ref(), inputs) {
            StepWrite::Keep => {}
            StepWrite::Update(object) => self.live = Some(object),
            StepWrite::Create(mut object) | StepWrite::Recreate(mut object) => {
                object["metadata"]["uid"] = json!(csv);
                entry.uid = Some(csv.to_owned());
                self.live = Some(object);
            }
        }
        self.inventories.push(InventorySpec {
            namespace: namespace.to_owned(),
            package: "app".to_owned(),
            csv: csv.to_owned(),
            objects: vec![entry],
            ..InventorySpec::default()
        });
    }

    fn retire(&mut self, namespace: &str, csv: &str) -> Option<Retained> {
        let is_it = |of: &mut InventorySpec| of.namespace == namespace && of.csv == csv;
        let leaving = self.inventories.extract_if(.., is_it).next().unwrap();
        let holders = Holders { inventories: self.inventories.iter().collect(), unlisted: vec![] };
        match holders.dispose(&leaving, &leaving.objects[0], self.live.as_ref().unwrap()) {
            Disposal::Delete => self.live.take().and(None),
            Disposal::Retain(why, rest) => {
                self.live = rest.or(self.live.take());
                Some(why)
            }
        }
    }

    fn field(&self, name: &str) -> &Value {
        &self.live.as_ref().unwrap()[name]
    }
}

fn object(kind: &str, mut fields: Value) -> Value {
    let named = Kind::named(kind).unwrap();
    fields["apiVersion"] = json!(named.api_version("v1"));
    fields["kind"] = json!(kind);
    fields["metadata"]["name"] = json!("x");
    fields
}

fn rules(resources: &[&str]) -> Value {
    let rule = |resource| json!({"apiGroups": [""], "resources": [resource], "verbs": ["get"]});
    resources.iter().map(rule).collect()
}

fn role(resources: &[&str]) -> Value {
    object("ClusterRole", json!({"rules": rules(resources)}))
}

fn binding(role: &str) -> Value {
    object("ClusterRoleBinding", json!({"roleRef": {"kind": "ClusterRole", "name": role}}))
}

#[test]
fn a_dropped_rule_goes_with_the_old_version_and_not_before() {
    let mut world = World::default();
    world.install("a", "v1", role(&["pods", "secrets"]));
    world.install("a", "v2", role(&["pods", "nodes"]));
    assert_eq!(*world.field("rules"), rules(&["pods", "secrets", "nodes"]));
    world.retire("a", "v1");
    assert_eq!(*world.field("rules"), rules(&["pods", "nodes"]));
}

#[test]
fn a_shared_role_has_the_rules_of_all_and_goes_with_the_last() {
    let mut world = World::default();
    world.install("a", "v2", role(&["pods", "nodes"]));
    world.install("b", "v1", role(&["pods"]));
    assert_eq!(*world.field("rules"), rules(&["pods", "nodes"]));
    assert_eq!(world.retire("a", "v2"), Some(Retained::Shared("b/v1".into())));
    assert_eq!(*world.field("rules"), rules(&["pods"]));
    assert_eq!(world.retire("b", "v1"), None);
}

#[test]
fn what_was_there_before_is_left_as_it_was_found() {
    let mut helms = role(&["pods", "events"]);
    helms["metadata"]["labels"] = json!({"managed-by": "Helm"});
    let mut world = World::with(helms);
    let before = world.live.clone();
    let mut shipped = role(&["pods", "secrets"]);
    shipped["metadata"]["labels"] = json!({"managed-by": "kustomize"});
    world.install("a", "v1", shipped);
    world.install("a", "v2", role(&["events", "nodes"]));
    assert_eq!(world.field("metadata")["labels"]["managed-by"], "Helm");
    world.retire("a", "v1");
    assert_eq!(world.retire("a", "v2"), Some(Retained::NotCreated));
    assert_eq!(world.live, before);
}

#[test]
fn an_upgrade_changes_only_values_that_are_still_as_shipped() {
    let secret = |data| object("Secret", json!({"stringData": data}));
    let mut world = World::default();
    world.install("a", "v1", secret(json!({"same": "1", "set": "1", "new": "1", "old": "1"})));
    let data = &mut world.live.as_mut().unwrap()["data"];
    for key in ["same", "set", "added"] {
        data[key] = json!("bWluZQ==");
    }
    world.install("a", "v2", secret(json!({"same": "1", "set": "2", "new": "2", "added": "2"})));
    world.retire("a", "v1");
    let mine = "bWluZQ==";
    assert_eq!(
        *world.field("data"),
        json!({"same": mine, "set": mine, "new": "Mg==", "added": mine})
    );
    assert_eq!(world.retire("a", "v2"), Some(Retained::Edited));
}

#[test]
fn a_dropped_field_makes_way_at_once_and_an_added_one_stays() {
    let budget = |spec| object("PodDisruptionBudget", json!({"spec": spec}));
    let mut world = World::default();
    world.install("a", "v1", budget(json!({"minAvailable": 1})));
    world.live.as_mut().unwrap()["spec"]["selector"] = json!({});
    world.install("a", "v2", budget(json!({"maxUnavailable": 1})));
    assert_eq!(*world.field("spec"), json!({"maxUnavailable": 1, "selector": {}}));
}

#[test]
fn an_object_that_was_there_before_does_not_go_with_the_csv() {
    let settings = |level| object("ConfigMap", json!({"data": {"level": level}}));
    let mut world = World::with(settings("mine"));
    let overruled =
        world.claims("a").overruled(&step("a", "v1", settings("info")), &settings("mine"));
    assert_eq!(overruled, ["data.level"]);
    world.install("a", "v1", settings("info"));
    assert_eq!(world.field("data")["level"], "mine");
    assert!(world.field("metadata")["ownerReferences"].is_null());
}

#[test]
fn only_what_is_ours_alone_is_made_anew() {
    let class = |value| object("PriorityClass", json!({"value": value}));
    let mut world = World::default();
    world.install("a", "v1", class(1));
    world.install("a", "v2", class(2));
    world.install("b", "v1", class(1));
    assert_eq!((world.field("value"), &world.field("metadata")["uid"]), (&json!(2), &json!("v2")));

    let mut ours = World::default();
    ours.install("a", "v1", binding("old"));
    for (world, steps_aside) in [(ours, false), (World::with(binding("cluster-admin")), true)] {
        let mut step = step("a", "v2", binding("new"));
        let live = world.live.as_ref().unwrap();
        assert_eq!(step.step_aside("app", live, &world.claims("a")), steps_aside);
        assert_eq!(step.manifest["metadata"]["name"] != "x", steps_aside);
    }
}

#[test]
fn a_namesake_and_what_an_unlisted_csv_may_use_are_not_deleted() {
    let mut world = World::default();
    world.install("a", "v1", role(&["pods"]));
    let leaving = &world.inventories[0];
    let live = world.live.as_ref().unwrap();
    let dispose = |package: &str, live| {
        let other = Unlisted { namespace: "b".into(), package: package.into(), csv: "v0".into() };
        Holders { inventories: vec![], unlisted: vec![other] }.dispose(
            leaving,
            &leaving.objects[0],
            live,
        )
    };
    assert_eq!(dispose("unrelated", live), Disposal::Delete);
    assert_eq!(dispose("app", live), Disposal::Retain(Retained::MaybeShared("b/v0".into()), None));
    let namesake = World::with(role(&["pods"])).live.unwrap();
    assert_eq!(dispose("unrelated", &namesake), Disposal::Retain(Retained::NotCreated, None));
}

#[test]
fn an_adopted_object_counts_as_created_only_on_two_signs() {
    let adopt = |created: &str, managers: &[&str]| {
        let mut live = role(&["pods"]);
        let managed = |name| json!({"manager": name, "fieldsV1": {"f:rules": {}}});
        live["metadata"]["managedFields"] = managers.iter().map(managed).collect();
        live["metadata"]["creationTimestamp"] = json!(format!("{created}-01-01T00:00:00Z"));
        let mut entry = Claims::default().entry(&step("a", "v1", role(&[])), None);
        entry.fields.clear();
        let evidence = Evidence {
            namespace: "a",
            plans: &[],
            subscribed: "2025-01-01T00:00:00Z".parse().ok(),
            operator_label: "",
            is_running: true,
        };
        let entry = evidence.adopt(entry, &live);
        (entry.origin, entry.fields.len(), entry.found.len())
    };
    assert_eq!(adopt("2026", &["catalog"]), (Origin::Created, 1, 0));
    assert_eq!(adopt("2024", &["catalog"]), (Origin::Found, 1, 0));
    assert_eq!(adopt("2026", &["helm", "olmfleet"]), (Origin::Found, 1, 1));
}

#[test]
fn objects_go_after_an_uninstall_or_an_upgrade_and_not_after_a_deleted_csv() {
    let mut world = World::default();
    world.install("a", "v1", role(&[]));
    let next = |phase, inputs| InventorySpec { phase, ..world.inventories[0].clone() }.next(inputs);
    let nothing = Presence::default();
    let replaced = Presence { successor: true, ..nothing };
    assert_eq!(next(Phase::Installed, nothing), Next::Keep);
    assert_eq!(next(Phase::Installed, replaced), Next::Retire);
    assert_eq!(next(Phase::Applying, Presence { plan: true, ..replaced }), Next::Keep);
    assert_eq!(next(Phase::Uninstalling, Presence { csv: true, ..nothing }), Next::Keep);
    assert_eq!(next(Phase::Uninstalling, nothing), Next::Retire);
}

#[test]
fn a_binding_that_somebody_has_joined_stays_for_them_alone() {
    let user = |name| json!({"kind": "User", "name": name});
    let mut shipped = binding("view");
    shipped["subjects"] = json!([user("operator")]);
    let mut world = World::default();
    world.install("a", "v1", shipped);
    world.live.as_mut().unwrap()["subjects"] = json!([user("operator"), user("added")]);
    assert_eq!(world.retire("a", "v1"), Some(Retained::Edited));
    assert_eq!(*world.field("subjects"), json!([user("added")]));
}

//! Which of an installation's objects are to be repaired, and from what.

use kube_cache::Cache;
use olm_api::ClusterServiceVersion;
use olmfleet_lifecycle::inventory::{
    Entry, Inventory, InventorySpec, Phase, name as inventory_name,
};
use olmfleet_lifecycle::labels::{annotation, name};
use olmfleet_lifecycle::steps::{APPLYING, Step, kinds};
use serde_json::Value;

use crate::inventory::steps_of;
use crate::state::Caches;

/// The entries to repair, in order. `live` gives an entry's object: null if it is absent, and
/// `None` while that is not known.
pub fn find<'a>(
    caches: &Caches,
    inventories: &Cache<Inventory>,
    spec: &'a InventorySpec,
    generated: &[Step],
    live: impl Fn(&Entry) -> Option<Value>,
) -> Vec<&'a Entry> {
    let is_damaged = |entry: &&Entry| {
        live(entry).is_some_and(|live| {
            let step = generated.iter().find(|step| entry.generated && is_step_of(step, entry));
            entry.uid.is_none()
                || live["metadata"]["uid"].as_str() != entry.uid.as_deref()
                || step.is_some_and(|step| !step.grants_as_generated(&live))
        })
    };
    let servable = spec.objects.iter().filter(|e| !caches.lacks_optional(e.kind, &e.version));
    let mut damaged = Vec::from_iter(servable.filter(is_damaged));
    damaged.retain(|entry| !is_taken_over(caches, inventories, spec, entry));
    if damaged.is_empty() || !is_in_charge(caches, inventories, spec) {
        return Vec::new();
    }
    // An account may bind only a role that exists.
    damaged.sort_by_key(|entry| {
        [kinds::ROLE_BINDING, kinds::CLUSTER_ROLE_BINDING].contains(&entry.kind)
    });
    damaged
}

/// Every step that may have written an entry, with each binding under both of its names.
pub fn steps(
    spec: &InventorySpec,
    manifests: Option<Vec<Value>>,
    generated: Vec<Step>,
) -> Vec<Step> {
    let shipped = manifests.map(|manifests| steps_of(spec, manifests)).unwrap_or_default();
    let mut renamed = Vec::from_iter(shipped.iter().filter(|step| step.is_binding()).cloned());
    for step in &mut renamed {
        step.take_own_name(&spec.package);
    }
    shipped.into_iter().chain(renamed).chain(generated).collect()
}

pub fn is_whole(csv: &ClusterServiceVersion) -> bool {
    csv.metadata.deletion_timestamp.is_none() && annotation(&csv.metadata, APPLYING).is_none()
}

/// Nothing is repaired while a plan or an uninstall is at work.
fn is_in_charge(caches: &Caches, inventories: &Cache<Inventory>, spec: &InventorySpec) -> bool {
    let versions = inventories.select(|_, other| other.spec.is_same_operator(spec));
    caches.is_active(&spec.namespace)
        && versions.iter().all(|(_, version)| version.spec.phase == Phase::Installed)
}

pub fn is_step_of(step: &Step, entry: &Entry) -> bool {
    step.kind == entry.kind && step.name == entry.name
}

/// What two versions share is repaired as the newer has it.
fn is_taken_over(
    caches: &Caches,
    inventories: &Cache<Inventory>,
    spec: &InventorySpec,
    entry: &Entry,
) -> bool {
    let csvs = caches.csvs.within(&spec.namespace);
    csvs.iter().filter(|csv| csv.spec.replaces == spec.csv && is_whole(csv)).any(|successor| {
        let listed = inventories.named(&inventory_name(&spec.namespace, name(&successor.metadata)));
        listed.is_none_or(|its| its.spec.entry(entry.kind, &spec.namespace, &entry.name).is_some())
    })
}

#[cfg(test)]
mod tests {
    use olmfleet_lifecycle::inventory::Origin;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{caches, object};

    #[test]
    fn what_a_successor_may_list_is_left_to_it() {
        let entry: Entry = serde_json::from_value(json!({
            "kind": "Service", "version": "v1", "name": "web", "origin": Origin::Created,
        }))
        .unwrap();
        let spec = |csv: &str, objects| InventorySpec {
            namespace: "team".into(),
            csv: csv.into(),
            objects,
            ..InventorySpec::default()
        };
        let old = spec("a.v1", vec![entry.clone()]);
        let inventories = Cache::default();
        assert!(!is_taken_over(&caches([]), &inventories, &old, &entry));

        let caches = caches([object(
            "ClusterServiceVersion",
            "team/a.v2",
            json!({"spec": {"replaces": "a.v1"}}),
        )]);
        assert!(is_taken_over(&caches, &inventories, &old, &entry));
        for (objects, is_taken) in [(vec![], false), (vec![entry.clone()], true)] {
            inventories.insert(&spec("a.v2", objects).manifest(Some("1")));
            assert_eq!(is_taken_over(&caches, &inventories, &old, &entry), is_taken);
        }
    }

    fn installed() -> InventorySpec {
        let entry = |(kind, name)| json!({"kind": kind, "version": "v1", "name": name, "uid": name, "origin": Origin::Created});
        let objects = [
            ("RoleBinding", "gone"),
            ("Role", "remade"),
            ("Service", "intact"),
            ("Secret", "unknown"),
        ];
        InventorySpec {
            namespace: "team".into(),
            package: "a".into(),
            csv: "a.v1".into(),
            phase: Phase::Installed,
            objects: serde_json::from_value(json!(objects.map(entry))).unwrap(),
            ..InventorySpec::default()
        }
    }

    fn damaged(caches: &Caches, inventories: &Cache<Inventory>) -> Vec<String> {
        let live = |entry: &Entry| match entry.name.as_str() {
            "unknown" => None,
            "gone" => Some(Value::Null),
            _ => Some(json!({"metadata": {"uid": "intact"}})),
        };
        find(caches, inventories, &installed(), &[], live)
            .iter()
            .map(|entry| entry.name.clone())
            .collect()
    }

    #[test]
    fn what_is_gone_or_remade_is_repaired_and_bindings_last() {
        let caches = caches([object("Namespace", "team", json!({}))]);
        assert_eq!(damaged(&caches, &Cache::default()), ["remade", "gone"]);
    }

    #[test]
    fn nothing_is_repaired_during_an_upgrade_or_without_the_namespace() {
        let inventories = Cache::default();
        assert!(damaged(&caches([]), &inventories).is_empty());
        let upgrade = InventorySpec { csv: "a.v2".into(), phase: Phase::Applying, ..installed() };
        inventories.insert(&upgrade.manifest(Some("1")));
        assert!(
            damaged(&caches([object("Namespace", "team", json!({}))]), &inventories).is_empty()
        );
    }
}

//! What a takeover or a revert would change, as a person is told of it.

use std::collections::{BTreeMap, BTreeSet};

use kube_cache::{DryRunObserver, Path};
use olmfleet_lifecycle::json::{entries, text};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

/// What a write does to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// It would be created.
    Create,
    /// Some of its fields would change.
    Update,
    /// It would be deleted.
    Delete,
}

/// What an agent would do to one object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PlannedWrite {
    /// The write.
    pub action: Action,
    /// Such as `deployments.apps team/etcd`.
    pub object: String,
    /// The fields that an update changes, without their values.
    pub fields: BTreeSet<String>,
    /// How a running operator would be disturbed, if it would.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disruption: Option<String>,
}

impl PlannedWrite {
    /// One that disturbs no operator.
    pub(super) fn new(action: Action, path: &Path, fields: BTreeSet<String>) -> Self {
        Self { action, object: path.to_string(), fields, disruption: None }
    }
}

/// Collects the writes of a dry run.
#[derive(Debug, Default)]
pub struct Recorder(Mutex<BTreeMap<(String, Action), PlannedWrite>>);

impl Recorder {
    pub fn writes(&self) -> Vec<PlannedWrite> {
        self.0.lock().values().cloned().collect()
    }
}

impl DryRunObserver for Recorder {
    fn note(&self, path: &Path, before: &Value, after: &Value) {
        let Some(change) = describe(path, before, after) else { return };
        let mut changes = self.0.lock();
        let key = (change.object.clone(), change.action);
        let known = changes.entry(key).or_insert_with(|| change.clone());
        known.fields.extend(change.fields);
        known.disruption = known.disruption.take().or(change.disruption);
    }
}

fn describe(path: &Path, before: &Value, after: &Value) -> Option<PlannedWrite> {
    let (action, object) = match (before, after) {
        (Value::Null, Value::Null) => return None,
        (Value::Null, created) => (Action::Create, created),
        (deleted, Value::Null) => (Action::Delete, deleted),
        (_, updated) => (Action::Update, updated),
    };
    let mut fields = BTreeSet::new();
    if action == Action::Update {
        differences("", before, after, 3, &mut fields);
    }
    let metadata = &object["metadata"];
    let name = metadata["generateName"].as_str().filter(|_| action == Action::Create);
    let named = path.collection().named(name.unwrap_or(text(&metadata["name"])));
    let is_news = action != Action::Update || !fields.is_empty();
    (is_news && object["kind"] != "Event").then(|| PlannedWrite {
        action,
        object: named.to_string(),
        fields,
        disruption: disruption(action, text(&object["kind"]), before, after),
    })
}

fn differences(at: &str, before: &Value, after: &Value, depth: u8, found: &mut BTreeSet<String>) {
    if before == after || matches!(at, "metadata.managedFields" | "metadata.generation") {
        return;
    }
    // OLM writes some owners' kinds in lower case, and Kubernetes reads both alike.
    if at == "metadata.ownerReferences"
        && before.to_string().eq_ignore_ascii_case(&after.to_string())
    {
        return;
    }
    if depth == 0 || !before.is_object() || !after.is_object() {
        found.insert(at.to_owned());
        return;
    }
    for (key, _) in entries(before).chain(entries(after)) {
        let field = if at.is_empty() { key.clone() } else { format!("{at}.{key}") };
        // Someone else may have written between our read and our dry run.
        if field != "metadata.resourceVersion" {
            differences(&field, &before[key], &after[key], depth - 1, found);
        }
    }
}

fn disruption(action: Action, kind: &str, before: &Value, after: &Value) -> Option<String> {
    let changes = |pointer| before.pointer(pointer) != after.pointer(pointer);
    let status = &after["status"];
    match (action, kind) {
        (Action::Delete, _) => Some("the object would be deleted".into()),
        (Action::Create, _) => None,
        (_, "Deployment") if changes("/spec/template") => Some("its pods would restart".into()),
        (_, "Secret") if changes("/data") => Some("the certificate would be reissued".into()),
        (_, "ClusterServiceVersion")
            if before["status"]["phase"] == "Succeeded" && changes("/status/phase") =>
        {
            Some(format!(
                "it would become {}: {}",
                text(&status["phase"]),
                text(&status["message"])
            ))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn deployment(hash: &str, image: &str) -> Value {
        let metadata = json!({"name": "etcd", "labels": {"hash": hash}, "generation": image});
        json!({"kind": "Deployment", "metadata": metadata, "spec": {"template": {"image": image}}})
    }

    #[test]
    fn a_new_label_is_harmless_and_a_new_template_is_not() {
        let path = Path::new("apps/v1", "deployments").within("team").named("etcd");
        let change = |hash, image| describe(&path, &deployment("a", "a"), &deployment(hash, image));
        assert_eq!(change("a", "a"), None);
        let relabelled = change("b", "a").unwrap();
        assert_eq!(relabelled.object, "deployments.apps team/etcd");
        assert_eq!(Vec::from_iter(&relabelled.fields), ["metadata.labels.hash"]);
        assert_eq!(relabelled.disruption, None);
        assert_eq!(change("a", "b").unwrap().disruption.unwrap(), "its pods would restart");
    }

    #[test]
    fn the_case_of_an_owners_kind_is_no_change() {
        let path = Path::new("rbac.authorization.k8s.io/v1", "clusterroles").named("view");
        let role =
            |kind, uid| json!({"metadata": {"ownerReferences": [{"kind": kind, "uid": uid}]}});
        let olms = role("customresourcedefinition", "1");
        assert_eq!(describe(&path, &olms, &role("CustomResourceDefinition", "1")), None);
        assert!(describe(&path, &olms, &role("CustomResourceDefinition", "2")).is_some());
    }
}

//! An operator's Deployments.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::DeploymentSpec;
use olm_api::{Object, StrategyDeployment, StringMap, drop_nulls};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Cause, Change, Csv, Kind,
    chain::has_installed,
    change::{self, WANTED_HASH, hash},
    cluster::{label, name_of, namespace_of},
    config::{self, DeploymentConfig},
    drift, edits, pull_secrets, serving,
};
use crate::go_types;

/// Upstream's hash label, written for an OLM that may return. It varies between OLM's releases, so
/// one that we did not write tells us nothing.
const SPEC_HASH: &str = "olm.deployment-spec-hash";
/// The replica count that the CSV last asked for.
const WANTED_REPLICAS: &str = "olmfleet.io/wanted-replicas";
/// The hash of a pod template that was taken over although it is not what we would write.
const ADOPTED_TEMPLATE: &str = "olmfleet.io/adopted-template";
/// Pod annotations that an operator depends on, whether or not its spec mentions them.
const VITAL: [&str; 4] =
    ["olm.operatorGroup", "olm.operatorNamespace", "olm.targetNamespaces", serving::CA_HASH];

/// A Deployment as it should be.
pub(super) struct Wanted {
    object: Value,
    /// The part of the spec that is kept from drifting.
    enforced: Value,
}

/// Reads a spec as the API server would.
pub(super) fn parse(spec: &Object) -> Result<DeploymentSpec, serde_json::Error> {
    let mut spec = Value::from(spec.clone());
    drop_nulls(&mut spec);
    DeploymentSpec::deserialize(&spec)
}

impl Wanted {
    /// `ca_hash` is given for a Deployment that serves webhooks or APIs.
    pub(super) fn new(
        csv: &Csv,
        described: &StrategyDeployment,
        config: Option<&DeploymentConfig>,
        proxy: Option<&Value>,
        ca_hash: Option<&str>,
    ) -> Result<Self, serde_json::Error> {
        // From here on, indexing cannot meet a value of the wrong type.
        parse(&described.spec)?;
        let mut spec = Value::from(described.spec.clone());
        let pod = &mut spec["template"]["spec"];
        if ca_hash.is_some() {
            serving::mount_certificate(pod, &described.name);
        }
        if let Some(config) = config {
            config::apply(&config.spec, pod);
            pull_secrets::add(&config.image_pull_secrets, pod);
        }
        let mut env = config::proxy_env(config.map(|config| &config.spec), proxy);
        env.push(config::variable("OPERATOR_CONDITION_NAME", name_of(csv)));
        config::containers(pod).for_each(|each| config::replace_or_append(each, "env", &env));
        spec["revisionHistoryLimit"] = 1.into();
        drop_nulls(&mut spec);

        let configured = config.map(|config| config.spec.annotations.clone()).unwrap_or_default();
        // `enforced` lacks fields that are newer than our types, and those can change too.
        let unannotated = hash(&spec);
        let incidental = annotate(&mut spec["template"], csv, &configured, ca_hash);
        let enforced = enforced(&spec, &incidental)?;

        let mut metadata = change::dependent(csv, &described.name);
        for (key, value) in &described.label {
            metadata["labels"][key] = value.as_str().into();
        }
        let replicas = spec["replicas"].as_u64().unwrap_or(1);
        metadata["labels"][WANTED_REPLICAS] = replicas.to_string().into();
        metadata["labels"][WANTED_HASH] =
            hash(&json!([unannotated, enforced["template"]["metadata"]])).into();
        metadata["annotations"] = json!(configured);
        if let Some(config) = config {
            metadata["annotations"][config::APPLIED] = serde_json::to_string(config)?.into();
        }
        let object = json!({"metadata": change::labelled(csv, metadata), "spec": spec});
        Ok(Self { object, enforced })
    }

    /// The write that the live Deployment needs, if any.
    pub(super) fn change(mut self, csv: &Csv, live: Option<Value>) -> Option<Change> {
        let labels = &self.object["metadata"]["labels"];
        let wanted_hash = labels[WANTED_HASH].clone();
        let Some(live) = live else {
            self.object["metadata"]["labels"][SPEC_HASH] = self.spec_hash();
            return Some(Change::create(Kind::Deployment, self.object));
        };
        let mut next = change::with_metadata_of(&live, &self.object);
        if self.object["metadata"]["annotations"][config::APPLIED].is_null()
            && let Some(annotations) = next["metadata"].get_mut("annotations")
        {
            crate::json::take(annotations, config::APPLIED);
        }
        let template = hash(&live["spec"]["template"]);
        let is_current = label(&live, WANTED_HASH) == wanted_hash.as_str();
        // Our own hash there would have OLM reinstall the operator.
        if is_current && label(&live, SPEC_HASH) == wanted_hash.as_str() {
            next["metadata"]["labels"][SPEC_HASH] = self.spec_hash();
        }
        if is_current && label(&live, ADOPTED_TEMPLATE) != Some(&template) {
            drift::restore("spec", &mut next["spec"], &self.enforced);
        } else if !is_current && self.is_upstreams_current(csv, &live) {
            if !drift::covers("spec", &live["spec"], &self.enforced) {
                next["metadata"]["labels"][ADOPTED_TEMPLATE] = template.into();
            }
        } else if !is_current {
            return self.roll_out(&live, next);
        }
        Change::update(Kind::Deployment, &live, &next)
    }

    /// The edits that `live` was taken over with. They last until its pod template changes.
    pub(super) fn kept_edits(&self, csv: &Csv, live: &Value) -> Option<BTreeSet<String>> {
        let is_kept = label(live, ADOPTED_TEMPLATE)
            .is_some_and(|adopted| adopted == hash(&live["spec"]["template"]))
            || self.is_upstreams_current(csv, live);
        is_kept.then(|| edits::of(&live["spec"], &self.enforced)).filter(|edits| !edits.is_empty())
    }

    fn spec_hash(&self) -> Value {
        go_types::hash("DeploymentSpec", &self.object["spec"]).into()
    }

    /// Whether upstream OLM installed `live` for this CSV, and would have left it running.
    fn is_upstreams_current(&self, csv: &Csv, live: &Value) -> bool {
        let pointer = "/spec/template/metadata/annotations";
        let vital = |object: &Value| VITAL.map(|key| object.pointer(pointer)?.get(key).cloned());
        // OLM knows nothing of a Subscription's pull secrets.
        let [has, needs] = [&live["spec"], &self.enforced]
            .map(|spec| &spec["template"]["spec"]["imagePullSecrets"]);
        label(live, WANTED_HASH).is_none()
            && drift::covers("imagePullSecrets", has, needs)
            && label(live, SPEC_HASH).is_some()
            && change::owner_of(live) == Some((namespace_of(csv), name_of(csv)))
            && has_installed(csv)
            && vital(live) == vital(&self.object)
    }

    fn roll_out(mut self, live: &Value, mut next: Value) -> Option<Change> {
        let spec_hash = self.spec_hash();
        let there = &live["spec"]["selector"];
        let selector = &self.enforced["selector"];
        if !(drift::covers("", there, selector) && drift::covers("", selector, there)) {
            self.object["metadata"]["labels"][SPEC_HASH] = spec_hash;
            return Some(Change::recreate(Kind::Deployment, live, self.object));
        }
        // An autoscaler's count stands until the CSV itself asks for another.
        let is_scaled = label(live, WANTED_REPLICAS) == label(&self.object, WANTED_REPLICAS)
            && live["spec"]["replicas"] != 0;
        next["spec"] = self.object["spec"].take();
        if is_scaled {
            next["spec"]["replicas"] = live["spec"]["replicas"].clone();
        }
        next["metadata"]["labels"][SPEC_HASH] = spec_hash;
        if let Some(labels) = next["metadata"]["labels"].as_object_mut() {
            labels.remove(ADOPTED_TEMPLATE);
        }
        let change = Change::update(Kind::Deployment, live, &next)?;
        Some(Change { cause: Cause::Outdated, ..change })
    }
}

/// Annotates a pod template. Returns the keys of those that the pods do not read: they are
/// refreshed by any rollout, and are no reason for one.
fn annotate<'a>(
    template: &mut Value,
    csv: &'a Csv,
    configured: &StringMap,
    ca_hash: Option<&str>,
) -> Vec<&'a str> {
    let pod = template["spec"].to_string();
    let annotations = &mut template["metadata"]["annotations"];
    if let Some(ca_hash) = ca_hash {
        annotations[serving::CA_HASH] = ca_hash.into();
    }
    let mut incidental = Vec::new();
    for (key, value) in csv.metadata.annotations.iter().flatten() {
        if key == crate::steps::APPLYING {
            continue;
        }
        annotations[key] = value.as_str().into();
        if !VITAL.contains(&key.as_str()) && !pod.contains(&format!("annotations['{key}']")) {
            incidental.push(key.as_str());
        }
    }
    for (key, value) in configured {
        if annotations[key].is_null() {
            annotations[key] = value.as_str().into();
        }
    }
    incidental
}

/// A spec without what may differ: unknown fields, which the server drops, and what others set.
fn enforced(spec: &Value, incidental: &[&str]) -> Result<Value, serde_json::Error> {
    let mut spec = DeploymentSpec::deserialize(spec)?;
    spec.replicas = None;
    if let Some(metadata) = &mut spec.template.metadata {
        metadata.creation_timestamp = None;
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.retain(|key, _| !incidental.contains(&key.as_str()));
    }
    // The server overwrites the deprecated field with the current one.
    if let Some(pod) = spec.template.spec.as_mut().filter(|p| p.service_account_name.is_some()) {
        pod.service_account = None;
    }
    serde_json::to_value(spec)
}

//! Reading a hand-written plan's steps: inline, or from a ConfigMap that holds an unpacked bundle.

use std::collections::HashMap;
use std::io::Read;

use base64::prelude::BASE64_STANDARD;
use base64::read::DecoderReader;
use flate2::read::GzDecoder;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_cache::{Key, Path};
use olm_api::InstallPlan;
use olmfleet_catalog::{collect_manifests, documents};
use olmfleet_lifecycle::json::text;
use olmfleet_lifecycle::labels::{self, label};
use olmfleet_lifecycle::steps::{InvalidBundle, Kind, Step, Target, written};
use olmfleet_sources::blocking;
use serde::Deserialize;
use serde_json::Value;

use super::super::Controller;
use super::super::blocker::{Blocker, Cause};
use crate::state::Caches;

/// What one ConfigMap may unpack to.
const MOST_BYTES: u64 = 32 << 20;
/// How many bundles a plan may refer to, all of which are in memory at once.
const MOST_BUNDLES: usize = 20;

/// A step, with the CSVs that its manifest names as owners.
pub type ReadStep = Result<(Step, Vec<String>), Blocker>;

/// What OLM puts in place of the manifest of a step that comes from a bundle image.
#[derive(Default, Deserialize, PartialEq, Eq, Hash)]
#[serde(default)]
struct Reference {
    kind: String,
    name: String,
    namespace: String,
    replaces: String,
    properties: String,
}

/// One result for each of the plan's steps.
pub async fn read(controller: &Controller, plan: &InstallPlan) -> Vec<ReadStep> {
    let namespace = labels::namespace(&plan.metadata);
    let mut bundles = HashMap::new();
    let mut read = Vec::new();
    for step in &plan.status.plan {
        let reference = serde_json::from_str::<Reference>(&step.resource.manifest).ok();
        let reference = reference.filter(|to| to.kind == "ConfigMap" && !to.name.is_empty());
        let Some(reference) = reference else {
            read.push(inline(&controller.caches, namespace, step));
            continue;
        };
        let source = (step.resolving.as_str(), reference);
        let found = |steps: &Result<Vec<Step>, Blocker>| {
            let is_it = |found: &&Step| {
                found.kind.name == written::kind_of(&step.resource)
                    && found.name == step.resource.name
            };
            let found = steps.as_ref().map_err(Blocker::clone)?.iter().find(is_it);
            let found = found.ok_or_else(|| invalid(step, "its ConfigMap does not hold it"))?;
            Ok((found.clone(), Vec::new()))
        };
        if let Some(steps) = bundles.get(&source) {
            read.push(found(steps));
        } else if bundles.len() == MOST_BUNDLES {
            read.push(Err(invalid(step, format!("a plan may refer to {MOST_BUNDLES} bundles"))));
        } else {
            let steps = referred(controller, namespace, step, &source.1).await;
            read.push(found(&steps));
            bundles.insert(source, steps);
        }
    }
    read
}

pub fn invalid(step: &olm_api::Step, why: impl std::fmt::Display) -> Blocker {
    let olm_api::StepResource { kind, name, .. } = &step.resource;
    let message = format!("the InstallPlan contains invalid data: {kind} {name}: {why}");
    Blocker::of_plan(Cause::InvalidBundle, message)
}

fn inline(caches: &Caches, namespace: &str, step: &olm_api::Step) -> ReadStep {
    // For a Secret with none, OLM copies the one of that name from its own namespace. We never do.
    let manifest = serde_json::from_str::<Value>(&step.resource.manifest).ok();
    let manifest = manifest.filter(Value::is_object);
    let manifest = manifest.ok_or_else(|| invalid(step, "its manifest is no JSON object"))?;
    if !["", written::kind_of(&step.resource)].contains(&text(&manifest["kind"])) {
        return Err(invalid(step, "its manifest is of another kind"));
    }
    let is_defined = |api_version: &str, kind: &str| {
        let group = api_version.split_once('/').unwrap_or_default().0;
        let crds =
            caches.crds.select(|_, crd| crd.spec.group == group && crd.spec.names.kind == kind);
        !crds.is_empty()
    };
    written::inline(namespace, step, manifest).map_err(|why| match why {
        InvalidBundle::Unsupported { api_version, kind, name }
            if Kind::named(&kind).is_some() && !is_defined(&api_version, &kind) =>
        {
            let message = format!(
                "api-server resource not found installing {kind} {name}: GroupVersionKind \
                 {api_version}, Kind={kind} not found on the cluster"
            );
            Blocker::of_plan(Cause::NotServed, message)
        }
        other => invalid(step, other),
    })
}

/// The agent may read every ConfigMap, and a plan's author may not. So outside the plan's namespace
/// only the unpacked bundles of the global catalogs are read, and no message quotes one.
async fn referred(
    controller: &Controller,
    namespace: &str,
    step: &olm_api::Step,
    reference: &Reference,
) -> Result<Vec<Step>, Blocker> {
    let key = Key::new(&reference.namespace, &reference.name);
    let absent = || {
        invalid(
            step,
            format!("{key} is no ConfigMap of this namespace, or bundle of a global catalog"),
        )
    };
    let is_own = key.namespace == namespace;
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-".contains(&byte);
    if !(is_own || key.namespace == controller.catalogs.global_namespace)
        || !key.name.bytes().all(is_plain)
        || key.name.starts_with('.')
    {
        return Err(absent());
    }
    let map = controller.api.get::<ConfigMap>(&Path::of::<ConfigMap>(&key)).await;
    let map = map.map_err(|error| {
        Blocker::of_plan(Cause::Transient, format!("cannot read the ConfigMap {key}: {error}"))
    })?;
    let map = map.filter(|map| is_own || label(&map.metadata, labels::MANAGED) == Some("true"));
    let map = map.ok_or_else(absent)?;
    let target = Target {
        namespace,
        bundle: &step.resolving,
        operator_label: "",
        replaces: &reference.replaces,
        properties: &reference.properties,
    };
    let manifests = blocking(move || manifests_in(map)).await;
    manifests.and_then(|manifests| written::unpacked(target, manifests).ok()).ok_or_else(|| {
        invalid(step, format!("the ConfigMap {key} holds no valid bundle {:?}", step.resolving))
    })
}

/// Each entry is a file of the bundle: as text, or gzipped and then in base64.
fn manifests_in(map: ConfigMap) -> Option<Vec<Value>> {
    let mut files =
        Vec::from_iter(map.data.into_iter().flatten().map(|(_, file)| file.into_bytes()));
    let mut room = MOST_BYTES;
    for (_, packed) in map.binary_data.into_iter().flatten() {
        let unpacked = GzDecoder::new(DecoderReader::new(packed.0.as_slice(), &BASE64_STANDARD));
        let mut file = Vec::new();
        let size = unpacked.take(room + 1).read_to_end(&mut file).ok()?;
        room = room.checked_sub(size as u64)?;
        files.push(file);
    }
    let all = files.iter().filter_map(|file| documents(file).next()?.ok());
    collect_manifests(all.filter(|manifest| !text(&manifest["kind"]).is_empty())).ok()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use base64::Engine;
    use flate2::{Compression, write::GzEncoder};
    use k8s_openapi::ByteString;
    use serde_json::json;

    use super::*;

    fn packed(file: &[u8]) -> ConfigMap {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(file).unwrap();
        let entry = ByteString(BASE64_STANDARD.encode(encoder.finish().unwrap()).into_bytes());
        ConfigMap { binary_data: Some([("file".into(), entry)].into()), ..ConfigMap::default() }
    }

    #[test]
    fn a_packed_file_is_read_up_to_the_limit() {
        assert_eq!(manifests_in(packed(b"kind: Role")), Some(vec![json!({"kind": "Role"})]));
        assert_eq!(manifests_in(packed(&vec![b' '; MOST_BYTES as usize + 1])), None);
    }
}

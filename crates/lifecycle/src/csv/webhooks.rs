//! Admission and conversion webhooks.

use olm_api::{
    InstallModeType, OperatorGroup, WebhookDescription, WebhookRule, WebhookType, drop_nulls,
};
use serde_json::{Value, json};

use super::{
    Cause, Change, Cluster, Csv, InstallError, Kind, Write,
    change::{WANTED_HASH, hash, labelled},
    cluster::{label, name_of, namespace_of, text},
    drift,
};
use crate::service::{port_or_default, service_name};
use crate::steps::NEXT_STORAGE;

const DESCRIPTION_NAME: &str = "olm.webhook-description-generate-name";
const DESCRIPTION_HASH: &str = "olm.webhook-description-hash";

pub(super) const ADMISSION_KINDS: [Kind; 2] =
    [Kind::ValidatingWebhookConfiguration, Kind::MutatingWebhookConfiguration];

/// What is wrong with a CSV's webhooks, if anything.
pub(super) fn fault(csv: &Csv) -> Option<String> {
    let hooks = &csv.spec.webhooks;
    hooks.iter().enumerate().find_map(|(at, hook)| {
        let deployments = &csv.spec.install.spec.deployments;
        if hooks[..at].iter().any(|other| other.generate_name == hook.generate_name) {
            Some("CSV contains repeated WebhookDescription name".to_owned())
        } else if let Some(what) = hook.rules.iter().find_map(forbidden) {
            Some(format!("webhook rules cannot include {what}"))
        } else if !deployments.iter().any(|deployment| deployment.name == hook.deployment_name) {
            Some(format!(
                "webhook {} is served by deployment {:?}, which is not in the install strategy",
                hook.generate_name, hook.deployment_name
            ))
        } else {
            None
        }
    })
}

/// A webhook on these could keep itself from ever being removed.
fn forbidden(rule: &WebhookRule) -> Option<&'static str> {
    let has_group = |group: &str| rule.api_groups.iter().any(|listed| listed == group);
    let is_configuration = |resource: &String| {
        let resource = resource.split('/').next().unwrap_or_default();
        let mut kinds = ADMISSION_KINDS.map(Kind::resource).into_iter();
        resource == "*" || kinds.any(|kind| resource == kind.name || resource == kind.plural)
    };
    if has_group("*") {
        Some("all groups")
    } else if has_group(olm_api::GROUP) {
        Some("the OLM group")
    } else if has_group("admissionregistration.k8s.io")
        && rule.resources.iter().any(is_configuration)
    {
        Some("MutatingWebhookConfiguration or ValidatingWebhookConfiguration resources")
    } else {
        None
    }
}

pub(super) fn admission_kind(hook: &WebhookDescription) -> Option<Kind> {
    match hook.type_ {
        WebhookType::Validating => Some(Kind::ValidatingWebhookConfiguration),
        WebhookType::Mutating => Some(Kind::MutatingWebhookConfiguration),
        _ => None,
    }
}

/// A description's name as a label value, which is shorter than a webhook's name may be.
fn label_of(hook: &WebhookDescription) -> String {
    let name = &hook.generate_name;
    if name.len() <= 63 { name.clone() } else { hash(&json!(name)) }
}

/// Upstream generates the names of configurations, so they are found by label.
fn live_configuration(
    csv: &Csv,
    hook: &WebhookDescription,
    cluster: &dyn Cluster,
) -> Option<Value> {
    let name = label_of(hook);
    let owned = cluster.owned(admission_kind(hook)?, csv);
    owned.into_iter().find(|live| label(live, DESCRIPTION_NAME) == Some(&name))
}

/// Whether a configuration was made from a CSV's description, by us or by OLM.
pub(super) fn is_described(live: &Value) -> bool {
    let name = text(live, "/metadata/name");
    let stem = text(live, "/metadata/generateName");
    // Kubernetes cuts a `generateName` to 58 characters.
    label(live, DESCRIPTION_NAME).is_some() && name.starts_with(&format!("{stem:.58}"))
}

/// The CA bundle that the API server now calls a webhook with.
pub(super) fn live_bundle(
    csv: &Csv,
    hook: &WebhookDescription,
    cluster: &dyn Cluster,
) -> Option<Value> {
    if let Some(live) = live_configuration(csv, hook, cluster) {
        return Some(live["webhooks"][0]["clientConfig"]["caBundle"].clone());
    }
    let conversion = cluster.crd(hook.conversion_crds.first()?)?.conversion;
    calls(&conversion, csv, hook).then(|| conversion["webhook"]["clientConfig"]["caBundle"].clone())
}

fn client_config(
    csv: &Csv,
    hook: &WebhookDescription,
    path: Option<&str>,
    ca_bundle: &str,
) -> Value {
    let service = json!({
        "name": service_name(&hook.deployment_name),
        "namespace": namespace_of(csv),
        "path": path,
        "port": port_or_default(hook.container_port),
    });
    json!({"service": service, "caBundle": ca_bundle})
}

fn namespace_selector(group: &OperatorGroup) -> Value {
    if group.spec.target_namespaces.is_empty() {
        return json!(group.spec.selector);
    }
    let uid = group.metadata.uid.as_deref().unwrap_or_default();
    json!({"matchLabels": {format!("olm.operatorgroup.uid/{uid}"): ""}})
}

/// The write that an admission webhook's configuration needs, if any.
pub(super) fn admission_change(
    csv: &Csv,
    hook: &WebhookDescription,
    group: &OperatorGroup,
    ca_bundle: &str,
    cluster: &dyn Cluster,
) -> Option<Change> {
    let kind = admission_kind(hook)?;
    // Defaults are spelled out, so that an edit to them counts as drift.
    let or = |given: &str, default: &str| json!(if given.is_empty() { default } else { given });
    let mut webhook = json!({
        "name": hook.generate_name,
        "clientConfig": client_config(csv, hook, hook.webhook_path.as_deref(), ca_bundle),
        "rules": hook.rules,
        "namespaceSelector": namespace_selector(group),
        "objectSelector": hook.object_selector,
        "failurePolicy": or(&hook.failure_policy, "Fail"),
        "matchPolicy": or(&hook.match_policy, "Equivalent"),
        "sideEffects": hook.side_effects,
        "timeoutSeconds": hook.timeout_seconds.unwrap_or(10),
        "admissionReviewVersions": hook.admission_review_versions,
    });
    if kind == Kind::MutatingWebhookConfiguration {
        webhook["reinvocationPolicy"] = or(&hook.reinvocation_policy, "Never");
    }
    drop_nulls(&mut webhook);
    let wanted_hash = hash(&webhook);
    let live = live_configuration(csv, hook, cluster);
    // A name that follows from its owner cannot be created twice.
    let suffix = hash(&json!([namespace_of(csv), name_of(csv)])).to_lowercase();
    let mut metadata = json!({
        "name": format!("{:.240}-{suffix:.8}", hook.generate_name),
        "generateName": format!("{:.240}-", hook.generate_name),
        "labels": {DESCRIPTION_NAME: label_of(hook), WANTED_HASH: wanted_hash},
    });
    let last_hash = live.as_ref().and_then(|live| label(live, WANTED_HASH));
    let is_stale = last_hash.is_some_and(|last| last != wanted_hash);
    // The label on one that OLM made suits that release of OLM.
    let is_olms = |live: &Value| live["metadata"]["name"] != metadata["name"];
    if is_stale || !live.as_ref().is_some_and(is_olms) {
        let described = crate::go_types::hash("WebhookDescription", &json!(hook));
        metadata["labels"][DESCRIPTION_HASH] = described.into();
    }
    let wanted = json!({"metadata": labelled(csv, metadata), "webhooks": [webhook]});
    Change::ensure(kind, live, wanted, |next, wanted| {
        let live = &next["webhooks"];
        let webhooks = &wanted["webhooks"];
        let narrowed =
            ["/0/objectSelector/matchLabels", "/0/namespaceSelector/matchLabels"].iter().any(
                |labels| live.pointer(labels).is_some_and(|l| Some(l) != webhooks.pointer(labels)),
            );
        if is_stale || narrowed || !drift::covers("webhooks", live, webhooks) {
            next["webhooks"] = webhooks.clone();
        }
    })
}

/// Deletes the configurations that no description asks for, and second copies of the rest.
pub(super) fn leftovers(csv: &Csv, cluster: &dyn Cluster) -> Vec<Change> {
    let mut changes = Vec::new();
    for kind in ADMISSION_KINDS {
        let hooks = csv.spec.webhooks.iter().filter(|hook| admission_kind(hook) == Some(kind));
        let mut wanted: Vec<String> = hooks.map(label_of).collect();
        for live in cluster.owned(kind, csv).into_iter().filter(is_described) {
            let Some(name) = label(&live, DESCRIPTION_NAME) else { continue };
            match wanted.iter().position(|wanted| wanted == name) {
                Some(at) => drop(wanted.swap_remove(at)),
                None => changes.extend(Change::delete(kind, &live)),
            }
        }
    }
    changes
}

/// What is wrong with the description of a conversion webhook, if it is one.
pub(super) fn conversion_fault(csv: &Csv, hook: &WebhookDescription) -> Option<InstallError> {
    let supported = csv.spec.install_modes.iter().filter(|mode| mode.supported);
    let is_owned = |name: &&String| csv.spec.crds.owned.iter().any(|owned| owned.name == **name);
    if hook.type_ != WebhookType::Conversion {
        None
    } else if !supported.map(|mode| &mode.type_).eq([&InstallModeType::AllNamespaces]) {
        Some(InstallError::ConversionNeedsAllNamespaces)
    } else if hook.conversion_crds.is_empty() {
        Some(InstallError::NothingToConvert(hook.generate_name.clone()))
    } else {
        let crd = hook.conversion_crds.iter().find(|name| !is_owned(name))?.clone();
        Some(InstallError::CannotConvert { crd, why: "the CSV does not own it" })
    }
}

/// Has CRDs store the version that their bundle asks for. Due once their webhook runs.
pub(super) fn storage_changes(csv: &Csv, cluster: &dyn Cluster) -> Vec<Change> {
    let change = |(hook, name): (&WebhookDescription, &String)| {
        let crd = cluster.crd(name).filter(|crd| calls(&crd.conversion, csv, hook))?;
        let is_ours =
            crd.installed_alongside.contains(&format!("{}/{}", namespace_of(csv), name_of(csv)));
        let next = crd.next_storage.filter(|_| is_ours)?;
        let annotation = format!("/metadata/annotations/{}", NEXT_STORAGE.replace('/', "~1"));
        let mut operations = vec![
            json!({"op": "test", "path": annotation, "value": next}),
            json!({"op": "remove", "path": annotation}),
        ];
        for (at, version) in crd.versions.iter().enumerate() {
            let path = |field| format!("/spec/versions/{at}/{field}");
            operations.push(json!({"op": "test", "path": path("name"), "value": version}));
            operations
                .push(json!({"op": "add", "path": path("storage"), "value": *version == next}));
        }
        let write = Write::Operations(operations.into());
        Some(Change { write, ..set_conversion(name, &Value::Null, Cause::Housekeeping) })
    };
    conversions(csv).filter_map(change).collect()
}

/// The writes that point CRDs at a conversion webhook.
pub(super) fn conversion_changes(
    csv: &Csv,
    hook: &WebhookDescription,
    ca_bundle: &str,
    cluster: &dyn Cluster,
) -> Result<Vec<Change>, InstallError> {
    conversion_fault(csv, hook).map_or(Ok(()), Err)?;
    let path = hook.webhook_path.as_deref().unwrap_or("/");
    let wanted = json!({
        "strategy": "Webhook",
        "webhook": {
            "clientConfig": client_config(csv, hook, Some(path), ca_bundle),
            "conversionReviewVersions": hook.admission_review_versions,
        },
    });
    let mut changes = Vec::new();
    for name in &hook.conversion_crds {
        let refuse = |why| InstallError::CannotConvert { crd: name.clone(), why };
        let crd = cluster.crd(name).ok_or_else(|| refuse("it does not exist"))?;
        if crd.preserves_unknown_fields {
            return Err(refuse("its spec.preserveUnknownFields is true"));
        }
        if !drift::covers("conversion", &crd.conversion, &wanted) {
            let mut conversion = wanted.clone();
            conversion["webhook"]["clientConfig"]["url"] = Value::Null;
            changes.push(set_conversion(name, &conversion, Cause::Outdated));
        }
    }
    Ok(changes)
}

fn set_conversion(crd: &str, conversion: &Value, cause: Cause) -> Change {
    let patch = json!({"spec": {"conversion": conversion}});
    let write = Write::Patch { patch, resource_version: None };
    Change {
        kind: Kind::CustomResourceDefinition,
        namespace: String::new(),
        name: crd.to_owned(),
        write,
        cause,
    }
}

fn conversions(csv: &Csv) -> impl Iterator<Item = (&WebhookDescription, &String)> {
    let hooks = csv.spec.webhooks.iter().filter(|hook| hook.type_ == WebhookType::Conversion);
    hooks.flat_map(|hook| hook.conversion_crds.iter().map(move |crd| (hook, crd)))
}

fn calls(conversion: &Value, csv: &Csv, hook: &WebhookDescription) -> bool {
    let service = &conversion["webhook"]["clientConfig"]["service"];
    service["namespace"] == namespace_of(csv)
        && service["name"] == service_name(&hook.deployment_name)
}

/// Turns conversion off on the CRDs that `leaving` converts and none of `staying` does.
pub(super) fn conversion_resets(
    leaving: &Csv,
    staying: &[&Csv],
    cluster: &dyn Cluster,
) -> Vec<Change> {
    let is_kept =
        |name| staying.iter().flat_map(|csv| conversions(csv)).any(|(_, crd)| crd == name);
    let none = json!({"strategy": "None", "webhook": null});
    conversions(leaving)
        .filter(|(_, name)| !is_kept(*name))
        .filter(|(hook, name)| {
            cluster.crd(name).is_some_and(|c| calls(&c.conversion, leaving, hook))
        })
        .map(|(_, name)| set_conversion(name, &none, Cause::Housekeeping))
        .collect()
}

//! The Namespace, OperatorGroup and Subscription of one assignment.

use jiff::Timestamp;
use k8s_openapi::{
    Resource, api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use olm_api::{OperatorGroup, StringMap, Subscription};
use olmfleet_lifecycle::{
    labels::{self, annotation, label},
    removal,
};
use olmfleet_plan::annotations::{
    ALLOW_FIELD_LOSS, FLEET_ASSIGNED, FLEET_REVISION, PASS_OVER, ROLLBACK_TO, VERSION,
};
use olmfleet_protocol::v1::{Assignment, Departure};
use serde_json::{Value, json};

use crate::{
    cluster::{ApiError, Key, Path},
    context::Context,
};

/// Label: the FleetSubscription that an object was made for.
pub const MANAGED_FOR: &str = "olmfleet.io/fleet-subscription";
const FLEET_ANNOTATIONS: [&str; 6] =
    [ALLOW_FIELD_LOSS, FLEET_ASSIGNED, FLEET_REVISION, PASS_OVER, ROLLBACK_TO, VERSION];

pub enum State {
    /// The objects are as the assignment says.
    InPlace,
    /// The operator is being uninstalled.
    Leaving,
    /// Something local is in the way, for this reason.
    Refused(String),
}

pub async fn reconcile(ctx: &Context, assignment: &Assignment) -> Result<State, ApiError> {
    let Assignment { name, namespace, .. } = assignment;
    let existing = ctx.subscriptions.get(&Key::new(namespace, name));
    let is_ours = |metadata: &ObjectMeta| label(metadata, MANAGED_FOR) == Some(name);
    match (assignment.departure(), existing.as_deref().filter(|it| is_ours(&it.metadata))) {
        (_, Some(ours)) if is_outdated(assignment, &ours.metadata) => {
            return Ok(State::Refused(format!(
                "the Subscription {namespace}/{name} has a later assignment than the resolver \
                 knows, as after a restore: apply the current FleetSubscription again, or remove \
                 the annotation {FLEET_ASSIGNED} to let the earlier one count"
            )));
        }
        (Departure::Unspecified, _) => {}
        (_, None) => return Ok(State::InPlace),
        (Departure::Keep, Some(ours)) => return hand_over(ctx, ours).await,
        (Departure::Uninstall, Some(ours)) => return uninstall(ctx, ours).await,
    }

    let spec: Value = serde_json::from_str(&assignment.subscription_spec)?;
    let is_in_the_way = |other: &&std::sync::Arc<Subscription>| {
        let (same_name, same_package) =
            (labels::name(&other.metadata) == name, spec["name"] == other.spec.name);
        let may_take = same_name && same_package && assignment.adopt;
        (same_name || same_package) && !is_ours(&other.metadata) && !may_take
    };
    let is_running = existing.as_ref().is_some_and(|it| is_ours(&it.metadata));
    if let Some(local) =
        ctx.subscriptions.within(namespace).iter().find(is_in_the_way).filter(|_| !is_running)
    {
        let local = labels::name(&local.metadata);
        return Ok(State::Refused(format!(
            "the local Subscription {namespace}/{local} is in the way: delete it, or take it over \
             with a FleetSubscription of the same name and package that has `adopt: true`"
        )));
    }

    if ctx.namespaces.named(namespace).is_none() {
        let manifest =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        ctx.api.create(&Path::all::<Namespace>(), &manifest).await?;
    }
    keep_up_group(ctx, assignment).await?;
    let old = existing.as_ref().map(|it| (&it.metadata, json!(it.spec)));
    let mut annotations =
        existing.as_ref().and_then(|it| it.metadata.annotations.clone()).unwrap_or_default();
    annotations.retain(|key, _| !FLEET_ANNOTATIONS.contains(&key.as_str()));
    annotations.extend(assignment.annotations.clone());
    // As the mirror would show it, so that an empty list is no difference.
    let spec = json!(serde_json::from_value::<olm_api::SubscriptionSpec>(spec)?);
    write::<Subscription>(ctx, assignment, old, spec, annotations).await?;
    Ok(State::InPlace)
}

/// A resolver that was restored from a backup must not repeat a rollback or an uninstall.
fn is_outdated(assignment: &Assignment, subscription: &ObjectMeta) -> bool {
    let time = |text: Option<&str>| text?.parse::<Timestamp>().ok();
    let told = time(assignment.annotations.get(FLEET_ASSIGNED).map(String::as_str));
    let in_place = time(annotation(subscription, FLEET_ASSIGNED));
    annotation(subscription, FLEET_REVISION) != Some(&assignment.revision)
        && told.zip(in_place).is_some_and(|(told, in_place)| told < in_place)
}

/// Creates a group in a namespace that has none, and updates only one that was made so.
async fn keep_up_group(ctx: &Context, assignment: &Assignment) -> Result<(), ApiError> {
    let groups = ctx.groups.within(&assignment.namespace);
    let ours = groups.iter().find(|it| label(&it.metadata, MANAGED_FOR) == Some(&assignment.name));
    if ours.is_none() && !groups.is_empty() {
        return Ok(());
    }
    let mut spec: olm_api::OperatorGroupSpec = serde_json::from_str(&assignment.group_spec)?;
    spec.upgrade_strategy = ours.map(|it| it.spec.upgrade_strategy.clone()).unwrap_or_default();
    let annotations = ours.and_then(|it| it.metadata.annotations.clone()).unwrap_or_default();
    let old = ours.map(|it| (&it.metadata, json!(it.spec)));
    write::<OperatorGroup>(ctx, assignment, old, json!(spec), annotations).await
}

/// Gives the object named after the assignment this spec and these annotations, if it lacks them.
async fn write<K: Resource>(
    ctx: &Context,
    assignment: &Assignment,
    old: Option<(&ObjectMeta, Value)>,
    spec: Value,
    annotations: StringMap,
) -> Result<(), ApiError> {
    let path = Path::of::<K>(&Key::new(&assignment.namespace, &assignment.name));
    let mut labels =
        old.as_ref().and_then(|(metadata, _)| metadata.labels.clone()).unwrap_or_default();
    let was_labelled = labels.insert(MANAGED_FOR.to_owned(), assignment.name.clone()).is_some();
    let Some((metadata, old_spec)) = old else {
        let metadata =
            json!({"name": assignment.name, "labels": labels, "annotations": annotations});
        let manifest = json!({"apiVersion": K::API_VERSION, "kind": K::KIND, "metadata": metadata, "spec": spec});
        return ctx.api.create(&path, &manifest).await.map(drop);
    };
    if was_labelled
        && old_spec == spec
        && metadata.annotations.clone().unwrap_or_default() == annotations
    {
        return Ok(());
    }
    let operations = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata.resource_version},
        {"op": "add", "path": "/metadata/labels", "value": labels},
        {"op": "add", "path": "/metadata/annotations", "value": annotations},
        {"op": "add", "path": "/spec", "value": spec},
    ]);
    ctx.api.json_patch(&path, &operations).await.map(drop)
}

/// Makes the Subscription a local one. Unpinned, it would take at once what waves had held back.
async fn hand_over(ctx: &Context, subscription: &Subscription) -> Result<State, ApiError> {
    let key = Key::of(&subscription.metadata);
    let installed = ctx.csvs.get(&Key::new(&key.namespace, &subscription.status.installed_csv));
    let mut annotations = json!({ALLOW_FIELD_LOSS: null, FLEET_ASSIGNED: null, FLEET_REVISION: null, PASS_OVER: null, ROLLBACK_TO: null});
    if let Some(csv) = installed.filter(|csv| !csv.spec.version.is_empty()) {
        annotations[VERSION] = json!(csv.spec.version);
    }
    let uid = &subscription.metadata.uid;
    let patch = json!({"metadata": {"uid": uid, "labels": {MANAGED_FOR: null}, "annotations": annotations}});
    ctx.api.patch(&Path::of::<Subscription>(&key), &patch).await?;
    Ok(State::InPlace)
}

/// Asks for the operator to go with its Subscription, and deletes that once the finalizer is on.
async fn uninstall(ctx: &Context, subscription: &Subscription) -> Result<State, ApiError> {
    let metadata = &subscription.metadata;
    let path = Path::of::<Subscription>(&Key::of(metadata));
    let is_guarded = metadata.finalizers.iter().flatten().any(|it| it.starts_with("olmfleet.io/"));
    if !removal::uninstalls_on_delete(subscription) {
        let annotations = json!({removal::ON_DELETE: "uninstall"});
        ctx.api
            .patch(&path, &json!({"metadata": {"uid": metadata.uid, "annotations": annotations}}))
            .await?;
    } else if is_guarded && metadata.deletion_timestamp.is_none() {
        ctx.api.delete(&path, metadata.uid.as_deref()).await?;
    }
    Ok(State::Leaving)
}

//! Applying, listing and deleting fleet objects.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use olmfleet_fleet::{API_VERSION, DeletionPolicy, Kind, Object, Phase, Rollout, Spec};
use olmfleet_protocol::json::{from_struct, to_struct};
use olmfleet_protocol::v1 as pb;
use olmfleet_store::{Order, Record, Transaction};
use serde_json::{Value, json};

use super::admits;
use super::clearance::{Clearance, WrittenSpec};
use super::page::{Page, resume};
use crate::audit::Change;
use crate::error::{Error, Result};
use crate::identity::Caller;
use crate::records::{JsonRecord, OBJECTS, ROLLOUTS};
use crate::restore::{self, Restored};
use crate::shared::Shared;

const MAX_OBJECTS_PER_CALL: usize = 256;

/// Reads the stored object that an edit is about, and has `edits` guard it.
async fn claim(
    shared: &Shared,
    edits: &mut Transaction,
    key: &str,
    version: Option<&str>,
) -> Result<Option<Record<JsonRecord>>> {
    let stored = shared.store.get(&OBJECTS, key).await?;
    let revision = stored.as_ref().map(|record| record.revision);
    if version.is_some_and(|version| revision.is_none_or(|at| at.0.to_string() != version)) {
        return Err(Error::Aborted(format!(
            "{key} has changed since that resourceVersion; get it again and redo the edit"
        )));
    }
    edits.expect(&OBJECTS, key, revision);
    Ok(stored)
}

async fn commit(
    shared: &Shared,
    by: &Caller,
    action: &'static str,
    keys: &[String],
    edits: Transaction,
) -> Result<()> {
    let Some(name) = keys.first() else { return Ok(()) };
    Change { by, action, kind: "object", name, detail: keys.join(" ") }.commit(shared, edits).await
}

pub async fn apply(
    shared: &Shared,
    by: &Caller,
    request: pb::ApplyObjectsRequest,
) -> Result<pb::ApplyObjectsResponse> {
    if request.objects.len() > MAX_OBJECTS_PER_CALL {
        return Err(Error::OverLimit(format!(
            "apply at most {MAX_OBJECTS_PER_CALL} objects at once"
        )));
    }
    let (mut edits, mut keys, mut changed) = (Transaction::default(), BTreeSet::new(), Vec::new());
    let mut objects = Vec::new();
    for document in &request.objects {
        let object = Object::parse(&from_struct(document))?;
        let (kind, name) = (object.kind(), &object.name);
        let key = format!("{kind}/{name}");
        if !keys.insert(key.clone()) {
            return Err(Error::Invalid(format!("{key} is given twice")));
        }
        if kind == Kind::Catalog && shared.config.catalogs.iter().any(|(flag, _)| flag == name) {
            return Err(Error::Exists(format!(
                "the resolver has a --catalog named {name} already"
            )));
        }
        let stored = claim(shared, &mut edits, &key, object.resource_version.as_deref()).await?;
        let old: Option<Value> = stored.map(|record| record.value.read()).transpose()?;
        let change = match &old {
            None => "created",
            Some(old) if *old == object.written => "unchanged",
            Some(old) => object.may_replace(&Spec::parse(kind, old)?).map(|()| "configured")?,
        };
        let differs = old.as_ref() != Some(&object.written);
        if differs {
            edits.put(&OBJECTS, &key, &JsonRecord::of(&object.written));
        }
        if restore::lift(&shared.store, &mut edits, &key).await? || differs {
            changed.push(key);
        }
        let (kind, change, old_spec) =
            (kind.to_string(), change.into(), old.as_ref().map(to_struct));
        objects.push(pb::AppliedObject { kind, name: object.name, change, old_spec });
    }
    if !request.dry_run {
        commit(shared, by, "ApplyObjects", &changed, edits).await?;
    }
    Ok(pb::ApplyObjectsResponse { objects })
}

pub async fn delete(
    shared: &Shared,
    by: &Caller,
    request: pb::DeleteObjectsRequest,
) -> Result<pb::DeleteObjectsResponse> {
    let (mut edits, mut keys) = (Transaction::default(), Vec::new());
    for pb::FleetObjectRef { kind, name, resource_version } in &request.objects {
        let key = format!("{}/{name}", kind.parse::<Kind>()?);
        let version = Some(resource_version.as_str()).filter(|version| !version.is_empty());
        let was_restored = restore::lift(&shared.store, &mut edits, &key).await?;
        let Some(stored) = claim(shared, &mut edits, &key, version).await? else {
            // The backup caught it half deleted.
            if was_restored {
                keys.push(key);
                continue;
            }
            return Err(Error::NotFound(format!(
                "there is no {key}; `olmfleet get` lists what there is"
            )));
        };
        if let Spec::Subscription(spec) = Spec::parse(kind.parse()?, &stored.value.read()?)? {
            hand_on(shared, &mut edits, name, spec.deletion_policy).await?;
        }
        edits.delete(&OBJECTS, &key);
        keys.push(key);
    }
    commit(shared, by, "DeleteObjects", &keys, edits).await?;
    Ok(pb::DeleteObjectsResponse {})
}

/// The rollout acts on a deletion, and may not have seen the last edit of the policy yet.
async fn hand_on(
    shared: &Shared,
    edits: &mut Transaction,
    name: &str,
    policy: DeletionPolicy,
) -> Result<()> {
    let Some(stored) = shared.store.get(&ROLLOUTS, name).await? else { return Ok(()) };
    let mut rollout: Rollout = stored.value.read()?;
    if let Some(release) = rollout.release.as_mut().filter(|it| it.spec.deletion_policy != policy) {
        release.spec.deletion_policy = policy;
        edits.expect(&ROLLOUTS, name, Some(stored.revision));
        edits.put(&ROLLOUTS, name, &JsonRecord::of(&rollout));
    }
    Ok(())
}

pub async fn list(
    shared: &Shared,
    clearance: Clearance,
    request: pb::ListObjectsRequest,
) -> Result<pb::ListObjectsResponse> {
    let only = Some(&request.kind).filter(|kind| !kind.is_empty()).map(|kind| kind.parse::<Kind>());
    let only = only.transpose()?;
    let restored = Restored::read(&shared.store).await?;
    let mut records = shared.store.scan(&OBJECTS, resume(&request.page_token, Order::Ascending));
    let mut page = Page::new(request.page_size);
    while page.is_open()
        && let Some(record) = records.try_next().await?
    {
        let (kind, name) = record.key.split_once('/').unwrap_or_default();
        let kind: Kind = kind.parse()?;
        if only.is_none_or(|only| only == kind) && admits(&request.name, name) {
            let document = json!({
                "apiVersion": API_VERSION,
                "kind": kind.to_string(),
                "metadata": {"name": name, "resourceVersion": record.revision.0.to_string()},
                "spec": clearance.show(WrittenSpec(record.value.read()?)).0,
            });
            let (document, status) = (
                Some(to_struct(&document)),
                status(shared, clearance, &restored, kind, name).await?,
            );
            let object =
                pb::FleetObject { kind: kind.to_string(), name: name.into(), document, status };
            page.offer(record.key, object);
        }
    }
    Ok(pb::ListObjectsResponse { objects: page.items, next_page_token: page.next_token })
}

async fn status(
    shared: &Shared,
    clearance: Clearance,
    restored: &Restored,
    kind: Kind,
    name: &str,
) -> Result<String> {
    let parts = match kind {
        Kind::Catalog => {
            let state = shared.catalogs.offered(name).unwrap_or_default().state;
            let failure = state.failure.map(|failure| failure.message).unwrap_or_default();
            let serving = state.index.map(|digest| format!("Serving {digest}"));
            let idle = if failure.is_empty() { "Loading" } else { "Failing" };
            [serving.unwrap_or_else(|| idle.to_owned()), failure, state.warning]
        }
        Kind::FleetSubscription if let Some(why) = restored.pause(name) => {
            ["Paused".into(), why.into(), String::new()]
        }
        Kind::FleetSubscription => {
            let stored = shared.store.get(&ROLLOUTS, name).await?;
            let rollout: Rollout =
                stored.map(|it| it.value.read()).transpose()?.unwrap_or_default();
            let rollout = clearance.show(rollout);
            let phase = if rollout.is_in(restored.epoch) { rollout.phase } else { Phase::Paused };
            [format!("{phase:?}"), rollout.message, rollout.obstacle]
        }
    };
    Ok(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; "))
}

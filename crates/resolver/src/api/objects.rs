//! Applying, listing and deleting fleet objects.

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;
use jiff::Timestamp;
use olmfleet_fleet::{
    API_VERSION, Declared, Kind, Object, Phase, Rollout, Spec, SubscriptionSpec, check_dependencies,
};
use olmfleet_protocol::json::{from_struct, to_struct};
use olmfleet_protocol::v1 as pb;
use olmfleet_store::{Order, Record, Store, Transaction};
use serde_json::{Value, json};

use super::page::{Page, resume};
use super::{admits, consent};
use crate::auth::{AuditEntry, AuditLog, Caller, Clearance, WrittenSpec};
use crate::catalogs::Catalogs;
use crate::error::{Error, Result};
use crate::records::restore::Restored;
use crate::records::{
    AUTHORS, JsonRecord, OBJECTS, ROLLOUTS, object_key, restore, retrying, stored_specs,
};
use crate::rollouts::{LoadedRollout, Rollouts, content};

const MAX_OBJECTS_PER_CALL: usize = 256;

/// Reads the stored object that an edit is about, and has `edits` guard it.
async fn claim(
    store: &Store,
    edits: &mut Transaction,
    key: &str,
    version: Option<&str>,
) -> Result<Option<Record<JsonRecord>>> {
    let stored = store.get(&OBJECTS, key).await?;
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
    audit: &AuditLog,
    by: &Caller,
    action: &'static str,
    keys: &[String],
    edits: Transaction,
) -> Result<()> {
    let Some(name) = keys.first() else { return Ok(()) };
    AuditEntry { by, action, kind: "object", name, detail: keys.join(" ") }
        .commit(audit, edits)
        .await
}

/// `flagged` names the catalogs that the resolver was started with.
pub async fn apply(
    audit: &AuditLog,
    rollouts: &Rollouts,
    flagged: &BTreeSet<String>,
    by: &Caller,
    request: pb::ApplyObjectsRequest,
) -> Result<pb::ApplyObjectsResponse> {
    if request.objects.len() > MAX_OBJECTS_PER_CALL {
        return Err(Error::OverLimit(format!(
            "apply at most {MAX_OBJECTS_PER_CALL} objects at once"
        )));
    }
    retrying(|| apply_once(audit, rollouts, flagged, by, &request)).await
}

/// Every stored FleetSubscription, by name. `edits` fails if one changes, as together two edits
/// could make a cycle.
async fn claim_subscriptions(
    store: &Store,
    edits: &mut Transaction,
) -> Result<BTreeMap<String, Box<SubscriptionSpec>>> {
    let mut specs = BTreeMap::new();
    for (name, (revision, spec)) in stored_specs(store, Kind::FleetSubscription).await? {
        if let Spec::Subscription(spec) = spec {
            edits.expect(&OBJECTS, &object_key(&name), Some(revision));
            specs.insert(name, spec);
        }
    }
    Ok(specs)
}

fn check_together(specs: &BTreeMap<String, Box<SubscriptionSpec>>) -> Result<()> {
    Ok(check_dependencies(&specs.iter().map(|(name, spec)| (name.as_str(), &**spec)).collect())?)
}

/// Says how the fleet would differ from `spec`, if what that asks for is rejected.
fn deviation(
    catalogs: &Catalogs,
    loaded: &LoadedRollout,
    spec: &SubscriptionSpec,
    epoch: u64,
) -> String {
    let served = catalogs.offered(&spec.catalog);
    let declared = Declared {
        spec,
        author: "",
        image: "",
        catalog: content(&spec.catalog, served.as_ref()),
        epoch,
    };
    let mut rollout = loaded.rollout.clone();
    rollout.follow(&declared, &loaded.clusters, Timestamp::now());
    let rejection = rollout
        .obstacle
        .filter(|obstacle| obstacle.reason == olmfleet_fleet::BlockerReason::Rejected);
    rollout.deviation.or(rejection.map(|obstacle| obstacle.message)).unwrap_or_default()
}

async fn apply_once(
    audit: &AuditLog,
    rollouts: &Rollouts,
    flagged: &BTreeSet<String>,
    by: &Caller,
    request: &pb::ApplyObjectsRequest,
) -> Result<pb::ApplyObjectsResponse> {
    let parse = |document| Object::parse(&from_struct(document));
    let parsed: Vec<_> = request.objects.iter().map(parse).collect::<Result<_, _>>()?;
    let epoch = Restored::read(&audit.store).await?.epoch;
    let all = LoadedRollout::read(rollouts, |name| parsed.iter().any(|object| object.name == name))
        .await?;
    let (mut edits, mut keys, mut changed) = (Transaction::default(), BTreeSet::new(), Vec::new());
    let mut objects = Vec::new();
    let mut specs = claim_subscriptions(&audit.store, &mut edits).await?;
    for object in parsed {
        let (kind, name) = (object.kind(), &object.name);
        let key = format!("{kind}/{name}");
        if !keys.insert(key.clone()) {
            return Err(Error::Invalid(format!("{key} is given twice")));
        }
        if kind == Kind::Catalog && flagged.contains(name) {
            return Err(Error::Exists(format!(
                "the resolver has a --catalog named {name} already"
            )));
        }
        let stored =
            claim(&audit.store, &mut edits, &key, object.resource_version.as_deref()).await?;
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
        let is_news = restore::lift(&audit.store, &mut edits, &key).await? || differs;
        let mut applied = pb::AppliedObject {
            kind: kind.to_string(),
            name: name.clone(),
            change: change.into(),
            old_spec: old.as_ref().map(to_struct),
            ..<_>::default()
        };
        if let Spec::Subscription(spec) = object.spec {
            if let Some(loaded) = all.iter().find(|loaded| loaded.name == object.name) {
                let losses = consent::losses(loaded, &spec);
                if !losses.is_empty() && differs {
                    if !request.allow_uninstall && !request.dry_run {
                        return Err(consent::refusal(&loaded.name, &losses));
                    }
                    applied.uninstall_count = u32::try_from(losses.len()).unwrap_or(u32::MAX);
                    consent::give(loaded, &spec, &mut edits);
                }
                applied.deviation = deviation(&rollouts.catalogs, loaded, &spec, epoch);
            }
            if is_news {
                edits.put(&AUTHORS, &key, &by.to_string());
            }
            specs.insert(object.name, spec);
        }
        changed.extend(is_news.then_some(key));
        objects.push(applied);
    }
    check_together(&specs)?;
    if !request.dry_run {
        commit(audit, by, "ApplyObjects", &changed, edits).await?;
    }
    Ok(pb::ApplyObjectsResponse { objects })
}

pub async fn delete(
    audit: &AuditLog,
    by: &Caller,
    request: pb::DeleteObjectsRequest,
) -> Result<pb::DeleteObjectsResponse> {
    retrying(|| delete_once(audit, by, &request)).await
}

async fn delete_once(
    audit: &AuditLog,
    by: &Caller,
    request: &pb::DeleteObjectsRequest,
) -> Result<pb::DeleteObjectsResponse> {
    let (mut edits, mut keys) = (Transaction::default(), Vec::new());
    let mut specs = claim_subscriptions(&audit.store, &mut edits).await?;
    for pb::FleetObjectRef { kind, name, resource_version } in &request.objects {
        let key = format!("{}/{name}", kind.parse::<Kind>()?);
        let version = Some(resource_version.as_str()).filter(|version| !version.is_empty());
        let was_restored = restore::lift(&audit.store, &mut edits, &key).await?;
        let Some(stored) = claim(&audit.store, &mut edits, &key, version).await? else {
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
            hand_on(&audit.store, &mut edits, name, &spec).await?;
            edits.put(&AUTHORS, &key, &by.to_string());
            specs.remove(name);
        }
        edits.delete(&OBJECTS, &key);
        keys.push(key);
    }
    check_together(&specs)?;
    for (name, spec) in &specs {
        if keys.contains(&format!("{}/{}", Kind::Catalog, spec.catalog)) {
            return Err(Error::Invalid(format!(
                "Catalog {} is in use by FleetSubscription {name}: delete that first, or with it",
                spec.catalog
            )));
        }
    }
    commit(audit, by, "DeleteObjects", &keys, edits).await?;
    Ok(pb::DeleteObjectsResponse {})
}

/// The rollout acts on a deletion, and may not have seen the last edit of the policy yet.
async fn hand_on(
    store: &Store,
    edits: &mut Transaction,
    name: &str,
    spec: &SubscriptionSpec,
) -> Result<()> {
    let Some(stored) = store.get(&ROLLOUTS, name).await? else { return Ok(()) };
    let before = stored.value.parse(Rollout::from_json)?;
    let mut rollout = before.clone();
    rollout.adjust(spec);
    if rollout != before {
        edits.expect(&ROLLOUTS, name, Some(stored.revision));
        edits.put(&ROLLOUTS, name, &JsonRecord::of(&rollout));
    }
    Ok(())
}

pub async fn list(
    store: &Store,
    catalogs: &Catalogs,
    clearance: Clearance,
    request: pb::ListObjectsRequest,
) -> Result<pb::ListObjectsResponse> {
    let only = Some(&request.kind).filter(|kind| !kind.is_empty()).map(|kind| kind.parse::<Kind>());
    let only = only.transpose()?;
    let restored = Restored::read(store).await?;
    let mut records = store.scan(&OBJECTS, resume(&request.page_token, Order::Ascending));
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
                status(store, catalogs, clearance, &restored, kind, name).await?,
            );
            let object =
                pb::FleetObject { kind: kind.to_string(), name: name.into(), document, status };
            page.offer(record.key, object);
        }
    }
    Ok(pb::ListObjectsResponse { objects: page.items, next_page_token: page.next_token })
}

async fn status(
    store: &Store,
    catalogs: &Catalogs,
    clearance: Clearance,
    restored: &Restored,
    kind: Kind,
    name: &str,
) -> Result<String> {
    let parts = match kind {
        Kind::Catalog => {
            let state = catalogs.offered(name).unwrap_or_default().state;
            let failure = state.failure.map(|failure| failure.message).unwrap_or_default();
            let serving = state.index.map(|digest| format!("Serving {digest}"));
            let idle = if failure.is_empty() { "Loading" } else { "Failing" };
            [serving.unwrap_or_else(|| idle.to_owned()), failure, state.warning]
        }
        Kind::FleetSubscription if let Some(why) = restored.pause(name) => {
            ["Paused".into(), why.into(), String::new()]
        }
        Kind::FleetSubscription => {
            let stored = store.get(&ROLLOUTS, name).await?;
            let rollout =
                stored.map(|record| record.value.parse(Rollout::from_json)).transpose()?;
            let rollout = clearance.show(rollout.unwrap_or_default());
            let phase = if rollout.is_in(restored.epoch) { rollout.phase() } else { Phase::Paused };
            let note = rollout
                .obstacle
                .map(|obstacle| obstacle.message)
                .or(rollout.deviation)
                .or(rollout.queued);
            let wait = rollout.wait.map(|wait| wait.to_string());
            [format!("{phase:?}"), wait.unwrap_or_default(), note.unwrap_or_default()]
        }
    };
    Ok(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; "))
}

//! Keeps one loader running for each CatalogSource, and its status true.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube_cache::{ApiError, Key, Optional, Path, Queue};
use olm_api::{CatalogSource, CatalogSourceStatus};
use olmfleet_model::{CatalogRef, CatalogState};
use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::loader::Loader;
use super::template::{self, Filled};
use super::{Entry, Origin, Progress, status, uid};
use crate::context::Context;

/// How many CatalogSources are read in a namespace other than the global one.
const MOST_IN_NAMESPACE: usize = 64;
const WORKERS: usize = 4;
/// Most loads end sooner than this, which saves writing that they have begun.
const QUIET_START: Duration = Duration::from_millis(500);
/// An upgrade of Kubernetes is no event that can be watched.
const VERSION_CHECK_EVERY: Duration = Duration::from_secs(300);
const VERSION_TIMEOUT: Duration = Duration::from_secs(10);
const SWEEP_EVERY: Duration = Duration::from_secs(600);

pub async fn run(ctx: Arc<Context>) {
    let queue = Queue::of_objects("catalogsources");
    let changed = queue.clone();
    ctx.catalogs.subscribe(move |key| changed.add(key.clone()));
    tokio::join!(
        queue.run(WORKERS, |key| reconcile(&ctx, &queue, key)),
        follow_resolver(&ctx, &queue),
        sweep(&ctx, &queue),
    );
}

async fn follow_resolver(ctx: &Context, queue: &Queue<Key>) {
    let (mut allowed, mut states) = (ctx.link.allowed_registries(), ctx.link.catalogs());
    loop {
        ctx.catalog_sources.entries().into_iter().for_each(|(key, _)| queue.add(key));
        tokio::select! {
            Ok(()) = allowed.changed() => {}
            Ok(()) = states.changed() => {}
            else => return,
        }
    }
}

/// Removes content that nothing uses, and loads again what has gone missing.
async fn sweep(ctx: &Context, queue: &Queue<Key>) {
    loop {
        let _ = tokio::time::timeout(SWEEP_EVERY, ctx.catalogs.spool.sweep_due()).await;
        let sources = ctx.catalog_sources.entries();
        let live = sources.iter().map(|(_, source)| uid(source).to_owned()).collect();
        let damaged = ctx.catalogs.spool.sweep(live).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot remove unused catalog content");
            Vec::new()
        });
        for (key, _) in sources.into_iter().filter(|(_, s)| damaged.iter().any(|d| d == uid(s))) {
            ctx.catalogs.entries.lock().remove(&key);
            queue.add(key);
        }
    }
}

async fn reconcile(ctx: &Arc<Context>, queue: &Queue<Key>, key: Key) -> Result<(), ApiError> {
    let Some(source) = ctx.catalog_sources.get(&key) else {
        let removed = ctx.catalogs.entries.lock().remove(&key).map(|entry| entry.uid);
        if let Some(uid) = removed {
            ctx.catalogs.spool.forget(&uid).await;
            // One that was past the limit may now be within it.
            let neighbours = ctx.catalog_sources.within(&key.namespace).into_iter();
            neighbours.for_each(|source| queue.add(Key::of(&source.metadata)));
        }
        return Ok(());
    };
    let template = filled_template(ctx, &source).await?;
    if template.is_some() {
        queue.add_after(key.clone(), VERSION_CHECK_EVERY);
    }
    if let Some(image) =
        template.as_ref().and_then(Filled::image).filter(|i| *i != source.spec.image)
    {
        let seen = json!({"resourceVersion": source.metadata.resource_version});
        let patch = json!({"metadata": seen, "spec": {"image": image}});
        return ctx.api.patch(&Path::of::<CatalogSource>(&key), &patch).await.optional().map(drop);
    }
    let origin = match is_one_too_many(ctx, &key, &source) {
        true => Origin::Invalid(format!(
            "a namespace may have {MOST_IN_NAMESPACE} CatalogSources, and this one came later"
        )),
        false => Origin::of(&source.spec, ctx.link.allowed_registries().borrow().as_deref()),
    };
    let (since, mut progress) = ensure_loader(ctx, &key, &source, &origin).await;
    let at_resolver = resolver_progress(ctx, &key);
    if let Origin::Resolver(_) = origin {
        progress = at_resolver;
    } else if let CatalogState { index: index @ Some(_), failure: refusal @ Some(_), .. } =
        at_resolver.state
        && index == progress.state.index
    {
        // The resolver cannot use what was loaded here, so none of it serves.
        (progress.state.index, progress.state.failure) = (None, refusal);
    }
    if let Some(wait) = QUIET_START.checked_sub(since.elapsed()).filter(|_| !progress.settled) {
        queue.add_after(key, wait);
        return Ok(());
    }
    let desired = status::desired(&source, &origin, &progress, template.as_ref(), Timestamp::now());
    if desired != source.status {
        let patch = replacement(&source.status, &desired);
        let path = Path::of::<CatalogSource>(&key);
        ctx.api.patch_status(&path, &source.metadata, patch).await.optional()?;
    }
    Ok(())
}

fn is_one_too_many(ctx: &Context, key: &Key, source: &CatalogSource) -> bool {
    fn seniority(CatalogSource { metadata, .. }: &CatalogSource) -> impl Ord {
        (&metadata.creation_timestamp, &metadata.name)
    }
    let all = ctx.catalog_sources.within(&key.namespace);
    let mut earlier = all.iter().filter(|other| seniority(other) < seniority(source));
    key.namespace != ctx.config.global_catalog_namespace
        && earlier.nth(MOST_IN_NAMESPACE - 1).is_some()
}

async fn filled_template(
    ctx: &Context,
    source: &CatalogSource,
) -> Result<Option<Filled>, ApiError> {
    let Some(template) = template::of(source) else { return Ok(None) };
    match tokio::time::timeout(VERSION_TIMEOUT, ctx.api.client().apiserver_version()).await {
        Ok(Ok(version)) => Ok(Some(Filled::new(template, &version.git_version))),
        _ => Err(ApiError::Transient("cannot read the API server's version".into())),
    }
}

/// Returns since when `origin` has been followed, and how that has gone.
async fn ensure_loader(
    ctx: &Arc<Context>,
    key: &Key,
    source: &CatalogSource,
    origin: &Origin,
) -> (Instant, Progress) {
    let (catalogs, uid) = (&ctx.catalogs, uid(source));
    let predecessor = catalogs.entries.lock().get(key).map(|entry| entry.uid.clone());
    if let Some(gone) = predecessor.filter(|other| other != uid) {
        catalogs.spool.forget(&gone).await;
    }
    let known = match catalogs.entries.lock().get(key).filter(|entry| entry.uid == uid) {
        Some(entry) if entry.origin == *origin => return (entry.since, entry.progress.clone()),
        entry => entry.map(|entry| entry.progress.state.clone()),
    };
    let last_good = match known {
        Some(state) => CatalogState { failure: None, ..state },
        None => {
            let kept = catalogs.spool.last_good(&key.namespace, uid).await;
            // An empty data directory is no news about the catalog.
            CatalogState { loaded_at: status::loaded_at(source, origin).or(kept.loaded_at), ..kept }
        }
    };
    let (since, progress) = (Instant::now(), Progress { state: last_good, ..Progress::default() });
    {
        // Held across the spawn, so that the loader finds its entry.
        let mut entries = catalogs.entries.lock();
        let loader = Loader::new(ctx.clone(), key.clone(), uid, progress.clone());
        let entry = Entry {
            uid: uid.to_owned(),
            origin: origin.clone(),
            since,
            progress: progress.clone(),
            loader: AbortOnDropHandle::new(tokio::spawn(loader.follow(origin.clone()))),
        };
        entries.insert(key.clone(), entry);
    }
    catalogs.notify(key);
    (since, progress)
}

fn resolver_progress(ctx: &Context, key: &Key) -> Progress {
    let catalog = CatalogRef { namespace: key.namespace.clone(), name: key.name.clone() };
    let state = ctx.link.catalogs().borrow().get(&catalog).cloned().unwrap_or_default();
    Progress { settled: state.index.is_some() || state.failure.is_some(), state, config_map: None }
}

/// The merge patch that turns one status into another.
fn replacement(current: &CatalogSourceStatus, desired: &CatalogSourceStatus) -> Value {
    fn clear_absent(current: &Value, patch: &mut Value) {
        let (Value::Object(current), Value::Object(patch)) = (current, patch) else { return };
        for (key, old) in current {
            clear_absent(old, patch.entry(key).or_insert(Value::Null));
        }
    }
    let mut patch = json!(desired);
    clear_absent(&json!(current), &mut patch);
    patch
}

//! Runs the real controllers with every write turned into a dry run, and notes what would change.
//!
//! No write takes effect, so a controller never comes to rest by itself: every turn repeats the
//! last. The CSVs therefore get one round, and the others run until they show nothing new.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Namespace;
use kube_cache::{Api, ApiError, Key, Path, backoff};
use serde::Serialize;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::crds;
use super::writes::{Action, PlannedWrite, Recorder};
use crate::config::Config;
use crate::controllers::{csv, groups, operators};
use crate::error::Error;
use crate::events::Events;
use crate::state::{Caches, Problems};

const QUIET: Duration = Duration::from_secs(3);
const WORKERS: usize = 8;
/// For a turn that loses a race with OLM.
const ATTEMPTS: u32 = 8;

/// What a takeover would do.
#[derive(Debug, Default)]
pub struct Findings {
    /// At once.
    pub changes: Vec<PlannedWrite>,
    /// Later.
    pub edits: Vec<ManualEdit>,
}

/// Fields of a Deployment that are not as its CSV and Subscription say. A takeover leaves them, and
/// the next change of the pod template sets them back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ManualEdit {
    /// Such as `deployments.apps team/etcd`.
    pub object: String,
    /// Without their values.
    pub fields: BTreeSet<String>,
}

pub async fn run(api: &Api, config: &Config) -> Result<Findings, Error> {
    let mut findings = Findings { changes: crds::preview(api).await?, edits: Vec::new() };
    let (recorder, mut tasks) = (Arc::new(Recorder::default()), JoinSet::new());
    let api = Api::connect(config.kubeconfig.as_deref()).await?.dry_run(recorder.clone());
    let caches = Caches::start(&api, &mut tasks).await?;
    let events = Events::start(&api, &mut tasks);
    let problems = Arc::new(Problems::new(caches.csvs.clone(), events.clone()));
    // The other controllers act on the resolver's decisions, which cannot be known here.
    let csvs =
        csv::Controller::start(caches.clone(), api.clone(), events, Arc::default(), &mut tasks)
            .await;
    tasks.spawn(operators::run(caches.clone(), api.clone()));
    groups::start(&caches, &api, &problems, &mut tasks);
    let namespaces = BTreeSet::from_iter(csvs.first_round());
    let turns = stream::iter(namespaces).map(|namespace| turn(&csvs, namespace));
    for found in turns.buffered(WORKERS).try_collect::<Vec<_>>().await? {
        findings.changes.extend(found.changes);
        findings.edits.extend(found.edits);
    }
    loop {
        let known = recorder.writes();
        tokio::select! {
            () = sleep(QUIET) => {}
            Some(Err(panic)) = tasks.join_next() => return Err(panic.into()),
        }
        if api.is_idle() && recorder.writes() == known {
            findings.changes.extend(known);
            return Ok(findings);
        }
    }
}

/// Gives the CSVs of a namespace their turn. Returns what the recorder does not see of it.
async fn turn(csvs: &csv::Controller, namespace: String) -> Result<Findings, ApiError> {
    let mut findings = Findings::default();
    for attempt in 1.. {
        match csvs.reconcile(namespace.clone()).await {
            Ok(()) => break,
            Err(ApiError::Conflict(_) | ApiError::Transient(_)) if attempt < ATTEMPTS => {
                sleep(backoff(attempt)).await;
            }
            Err(unreachable @ ApiError::Transient(_)) => return Err(unreachable),
            // The writes after the refused one are unknown, so they cannot be called harmless.
            Err(refusal) => {
                let path = Path::all::<Namespace>().named(&namespace);
                findings.changes.push(PlannedWrite {
                    disruption: Some(format!("its operators could not be checked: {refusal}")),
                    ..PlannedWrite::new(Action::Update, &path, BTreeSet::new())
                });
                break;
            }
        }
    }
    for (name, fields) in csvs.edits(&namespace) {
        let object = Path::of::<Deployment>(&Key::new(&namespace, &name)).to_string();
        findings.edits.push(ManualEdit { object, fields });
    }
    Ok(findings)
}

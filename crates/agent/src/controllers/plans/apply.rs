//! Writing the steps of a checked plan, in waves of concurrent requests.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::join_all;
use kube_cache::{Api, ApiError, Json, Key, Meta};
use olm_api::{ObjectReference, StepStatus};
use olmfleet_lifecycle::apply::{StepInputs, StepWrite};
use olmfleet_lifecycle::inventory::{Entry, Phase};
use olmfleet_lifecycle::json::text;
use olmfleet_lifecycle::steps::{APPLYING, CRD, CSV};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::blocker::{Blocker, Cause};
use super::content::Kept;
use super::work::Work;
use super::{Controller, listing};
use crate::state::CrdSummary;

const ESTABLISH_TIMEOUT: Duration = Duration::from_secs(30);
const ATTEMPTS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Wave {
    /// CSVs, which own the rest, and new CRDs, which take longest.
    Owners,
    /// A changed CRD is among these: its old operator must already know that it is being replaced.
    Objects,
    /// An account may bind only a role that exists.
    Bindings,
    /// Objects of kinds that the plan's own CRDs define.
    Dependents,
}

impl Wave {
    fn of(work: &Work) -> Self {
        if work.step.kind == CSV || (work.step.kind == CRD && work.live.is_none()) {
            Self::Owners
        } else if work.needs_own_crd {
            Self::Dependents
        } else if work.step.is_binding() {
            Self::Bindings
        } else {
            Self::Objects
        }
    }
}

pub struct Writer<'a> {
    controller: &'a Controller,
    plan: ObjectReference,
    installer: Api,
    crd_changes: watch::Receiver<()>,
    /// The UID of each bundle's CSV.
    csvs: Mutex<HashMap<String, String>>,
}

impl<'a> Writer<'a> {
    pub fn new(
        controller: &'a Controller,
        plan: ObjectReference,
        installer: Api,
        crd_changes: watch::Receiver<()>,
    ) -> Self {
        Self { controller, plan, installer, crd_changes, csvs: Mutex::default() }
    }

    /// Stops after the first wave that meets blockers, and returns them.
    pub async fn apply(&self, work: &mut [Work], contents: &[Kept]) -> Vec<Blocker> {
        match listing::claim(&self.controller.api, &self.controller.inventories, work, contents)
            .await
        {
            Ok(()) => self.waves(work).await.err().unwrap_or_default(),
            Err(blocker) => vec![blocker],
        }
    }

    /// Writes only the CSV of an upgrade that the running operator objects to. It starts nothing
    /// until its plan goes on, and shows the reason where scripts that were written for OLM look.
    pub async fn announce(&self, work: &mut [Work], bundle: &str) -> Result<(), Blocker> {
        let csv = work.iter_mut().find(|work| work.step.kind == CSV && work.step.name == bundle);
        match csv {
            Some(csv) => self.write(csv).await,
            None => Ok(()),
        }
    }

    async fn waves(&self, work: &mut [Work]) -> Result<(), Vec<Blocker>> {
        for wave in [Wave::Owners, Wave::Objects, Wave::Bindings, Wave::Dependents] {
            if wave == Wave::Dependents {
                let crds = work.iter_mut().filter(|work| work.step.kind == CRD);
                all(crds.map(|crd| self.established(crd))).await?;
            }
            let due =
                work.iter_mut().filter(|w| w.status == StepStatus::Unknown && Wave::of(w) == wave);
            all(due.map(|work| self.write(work))).await?;
        }
        let recorded =
            listing::record(&self.controller.inventories, work, Phase::Installed, &[]).await;
        recorded.map_err(|blocker| vec![blocker])?;
        let csvs = work.iter().filter(|work| work.step.kind == CSV && !work.step.is_hand_written);
        all(csvs.map(|csv| self.release(csv))).await
    }

    async fn write(&self, work: &mut Work) -> Result<(), Blocker> {
        let mut attempts = 1;
        let outcome = loop {
            match self.attempt(work).await {
                Err(race @ (ApiError::AlreadyExists(_) | ApiError::Conflict(_))) => {
                    if attempts == ATTEMPTS || !self.read_again(work).await {
                        break Err(race);
                    }
                    attempts += 1;
                }
                other => break other,
            }
        };
        let (status, entry) = outcome.map_err(|error| Blocker::of_request(&work.step, &error))?;
        work.status = status;
        work.entry = Some(entry);
        work.live = None;
        Ok(())
    }

    /// Whether the step may be tried on the object as it is now. A CRD must be the one checked.
    async fn read_again(&self, work: &mut Work) -> bool {
        let revision = |crd: &Option<Value>| {
            crd.as_ref().map(|crd| ["uid", "generation"].map(|of| crd["metadata"][of].clone()))
        };
        let checked = revision(&work.live);
        work.observe(&self.controller.api, &self.controller.inventories).await.is_ok()
            && (work.step.kind != CRD || revision(&work.live) == checked)
    }

    async fn attempt(&self, work: &Work) -> Result<(StepStatus, Entry), ApiError> {
        let (step, path) = (&work.step, work.path());
        let csv_uid = self.csvs.lock().get(&step.bundle).cloned();
        let around = StepInputs {
            csv_uid: csv_uid.as_deref(),
            converted: work.converted,
            claims: &work.claims,
            csv_exists: &|namespace, name| {
                self.controller.caches.csvs.get(&Key::new(namespace, name)).is_some()
            },
        };
        let api = super::shared_crds::writer(&self.controller.api, &self.installer, work);
        let live_uid = work.live.as_ref().map(|live| text(&live["metadata"]["uid"]));
        let created =
            if step.kind == CRD { StepStatus::WaitingForApi } else { StepStatus::Created };
        let (answer, status) = match step.change(work.live.as_ref(), around) {
            StepWrite::Keep => (None, StepStatus::Present),
            StepWrite::Update(object) => {
                (Some(api.replace(&path, &object).await?), StepStatus::Present)
            }
            StepWrite::Create(object) => (Some(api.create(&path, &object).await?), created),
            StepWrite::Recreate(object) => {
                // Copies are the agent's own.
                if step.kind == CSV { &self.controller.api } else { api }
                    .delete(&path, live_uid)
                    .await?;
                (Some(api.create(&path, &object).await?), created)
            }
        };
        if let Some(warnings) = answer.as_ref().map(Json::warnings).filter(|all| !all.is_empty()) {
            let message = format!("{step}: {}", warnings.join("; "));
            self.controller.events.warning(&self.plan, "AppliedWithWarnings", &message);
        }
        let found = work.live.as_ref().filter(|_| status == StepStatus::Present);
        let mut entry = work.claims.entry(step, found);
        if let Some(answer) = &answer {
            entry.uid = answer.parse::<Meta>()?.metadata.uid;
        }
        if step.kind == CSV {
            self.csvs.lock().extend(entry.uid.clone().map(|uid| (step.bundle.clone(), uid)));
        }
        let overruled = found.map(|live| work.claims.overruled(step, live)).unwrap_or_default();
        if !overruled.is_empty() {
            let fields = overruled.join(", ");
            let message = format!("{step} keeps what somebody else has set in {fields}");
            self.controller.events.normal(&self.plan, "ValuesKept", &message);
        }
        Ok((status, entry))
    }

    async fn established(&self, work: &mut Work) -> Result<(), Blocker> {
        let step = &work.step;
        let blocker = |cause, why| Blocker::of_bundle(cause, &step.bundle, format!("{step} {why}"));
        let mut changes = self.crd_changes.clone();
        let outcome = || readiness(&*self.controller.caches.crds.named(&step.name)?);
        let settled = changes.wait_for(|()| outcome().is_some());
        drop(tokio::time::timeout(ESTABLISH_TIMEOUT, settled).await);
        match outcome() {
            None => return Err(blocker(Cause::Transient, "is not Established yet".to_owned())),
            Some(Err(why)) => {
                return Err(blocker(Cause::Refused, format!("is not served: {why}")));
            }
            Some(Ok(())) if work.status == StepStatus::WaitingForApi => {
                work.status = StepStatus::Created
            }
            Some(Ok(())) => {}
        }
        Ok(())
    }

    /// Lets the CSV's own controller go ahead.
    async fn release(&self, csv: &Work) -> Result<(), Blocker> {
        for name in &csv.removes {
            let deleted = self.installer.delete(&csv.path().named(name.as_str()), None).await;
            deleted.map_err(|error| Blocker::of_request(&csv.step, &error))?;
        }
        let uid = self.csvs.lock().get(&csv.step.bundle).cloned();
        let patch = json!({"metadata": {"uid": uid, "annotations": {APPLYING: null}}});
        match self.controller.api.patch(&csv.path(), &patch).await {
            Ok(_) => Ok(()),
            Err(error) => Err(Blocker::of_request(&csv.step, &error)),
        }
    }
}

/// Whether a CRD is served or cannot be. `None` while the API server has not decided.
fn readiness(crd: &CrdSummary) -> Option<Result<(), String>> {
    let mut conditions = crd.status.conditions.iter().flatten();
    match conditions.find(|found| found.type_ == "NamesAccepted" && found.status == "False") {
        Some(refusal) => Some(Err(refusal.message.clone().unwrap_or_default())),
        None => crd.is("Established").then_some(Ok(())),
    }
}

async fn all(
    writes: impl Iterator<Item = impl Future<Output = Result<(), Blocker>>>,
) -> Result<(), Vec<Blocker>> {
    let blockers: Vec<_> = join_all(writes).await.into_iter().filter_map(Result::err).collect();
    if blockers.is_empty() { Ok(()) } else { Err(blockers) }
}

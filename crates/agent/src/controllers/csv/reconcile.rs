//! One turn of one CSV: observe, decide, write, and record the outcome in a single status write.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube_cache::{ApiError, Key, Path, backoff};
use olm_api::{
    ClusterServiceVersion, CsvPhase, CsvReason, CsvStatus, OperatorCondition, StringMap,
};
use olmfleet_lifecycle::csv::{
    Chain, Change, Cluster, FINALIZER, Facts, InstallError, InstallFailure, Kind, Next, Plan,
    Progress, Setting, Write, condition_changes, condition_status, made_for, merge_patch, plan,
};
use olmfleet_lifecycle::group::Membership;
use olmfleet_lifecycle::json::text;
use olmfleet_lifecycle::labels;
use serde_json::{Value, json};

use super::memory::Memory;
use super::observed::Observed;
use super::{Controller, apply, discovery, pods};
use crate::events::reference;
use crate::state::tenancy;

/// An error that may pass shows in the status once it has happened this often.
const QUIET_FAILURES: u32 = 3;
/// A change of RBAC ends a refusal at once. This is for the rest, such as a quota.
const FORBIDDEN_RETRY: Duration = Duration::from_secs(300);
/// Timers stop while a machine sleeps, and certificates age all the same.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

pub struct Reconcile<'a> {
    controller: &'a Controller,
    cluster: Observed<'a>,
    key: Key,
    csv: Arc<ClusterServiceVersion>,
    memory: &'a mut Memory,
}

impl<'a> Reconcile<'a> {
    pub fn new(
        controller: &'a Controller,
        csv: Arc<ClusterServiceVersion>,
        memory: &'a mut Memory,
    ) -> Self {
        let cluster = Observed::new(&controller.caches, &controller.workloads);
        Self { controller, cluster, key: Key::of(&csv.metadata), csv, memory }
    }

    pub async fn run(mut self) -> Result<(), ApiError> {
        self.memory.cause = None;
        self.memory.is_behind = false;
        let verdict = tenancy::verdict(&self.controller.caches, &self.csv);
        let (Membership::Member { annotations }
        | Membership::Wait { annotations }
        | Membership::Refused { annotations, .. }) = &verdict;
        self.enrol(annotations).await?;
        let mut progress = Progress::new(&self.csv.status, Timestamp::now());
        let is_leaving =
            matches!(self.csv.status.phase, Some(CsvPhase::Replacing | CsvPhase::Deleting))
                || self.has_running_successor();
        let mut next = Ok(Next::Wait);
        if let Membership::Refused { stop_deployments: true, .. } = verdict {
            self.stop_deployments().await?;
        }
        match verdict {
            Membership::Member { .. } => next = self.advance(&mut progress, true).await,
            _ if is_leaving => next = self.advance(&mut progress, false).await,
            Membership::Wait { .. } => self.memory.is_behind = true,
            Membership::Refused { reason, message, .. } => {
                progress.refuse(reason, message, &self.observe(&[]).0)
            }
        }
        self.record(progress).await?;
        if next == Ok(Next::Delete) {
            return self
                .controller
                .api
                .delete(&self.path(), self.csv.metadata.uid.as_deref())
                .await;
        }
        self.keep_condition().await.and(next.map(drop))
    }

    fn has_running_successor(&self) -> bool {
        let neighbours = self.controller.caches.csvs.within(&self.key.namespace);
        let chain = Chain::of(&self.csv, neighbours.iter().map(AsRef::as_ref));
        chain.later.iter().any(|later| later.status.phase == Some(CsvPhase::Succeeded))
    }

    fn path(&self) -> Path {
        Path::of::<ClusterServiceVersion>(&self.key)
    }

    fn revisit(&self, delay: Duration) {
        self.controller.queue.add_after(self.key.namespace.clone(), delay.min(LONGEST_WAIT));
    }

    async fn enrol(&mut self, annotations: &StringMap) -> Result<(), ApiError> {
        if let Some(patch) = enrolment(&self.csv, annotations) {
            self.csv = self.controller.api.patch(&self.path(), &patch).await?.parse()?;
        }
        Ok(())
    }

    async fn stop_deployments(&self) -> Result<(), ApiError> {
        // With no pod behind them, these would refuse the requests meant for the rival.
        for kind in [Kind::MutatingWebhookConfiguration, Kind::ValidatingWebhookConfiguration] {
            for live in made_for(kind, &self.csv, &self.cluster) {
                let path = apply::collection(kind).named(text(&live["metadata"]["name"]));
                self.controller.api.delete(&path, Some(text(&live["metadata"]["uid"]))).await?;
            }
        }
        let deployments = apply::collection(Kind::Deployment).within(&self.key.namespace);
        for live in self.cluster.owned(Kind::Deployment, &self.csv) {
            let (name, uid) = (text(&live["metadata"]["name"]), text(&live["metadata"]["uid"]));
            if self.csv.spec.install.spec.deployments.iter().any(|described| described.name == name)
            {
                self.controller.api.delete(&deployments.clone().named(name), Some(uid)).await?;
            }
        }
        Ok(())
    }

    /// `written` holds the resource versions that our own writes have just led to.
    fn observe(&mut self, written: &[String]) -> (Facts, Result<Plan, InstallError>) {
        let namespace = &self.key.namespace;
        let (neighbours, subscriptions) = (
            self.controller.caches.csvs.within(namespace),
            self.controller.caches.assignments.subscriptions(namespace),
        );
        let setting = Setting {
            csv: &self.csv,
            group: &self.controller.caches.groups.within(namespace).pop().unwrap_or_default(),
            chain: &Chain::of(&self.csv, neighbours.iter().map(AsRef::as_ref)),
            subscriptions: &Vec::from_iter(subscriptions.iter().map(AsRef::as_ref)),
            last_configs: &self.memory.configs.clone(),
            cluster: &self.cluster,
            now: Timestamp::now(),
        };
        let mut plan = plan(&setting);
        if let Ok(plan) = &mut plan {
            self.memory.configs.clone_from(&plan.configs);
            self.memory.edits.clone_from(&plan.edits);
            let was_undone = |change: &&Change| match &change.write {
                Write::Patch { resource_version: Some(version), .. } => {
                    written.contains(version) && change.undoes_drift()
                }
                _ => false,
            };
            plan.changes
                .iter()
                .filter(was_undone)
                .for_each(|change| self.memory.note_futile(change));
            plan.changes.retain(|change| !self.memory.is_futile(change));
        }
        (Facts::observe(&setting, plan.as_ref()), plan)
    }

    /// Moves through the phases, with at most one round of writes on the way.
    async fn advance(
        &mut self,
        progress: &mut Progress,
        may_write: bool,
    ) -> Result<Next, ApiError> {
        self.cluster.served = discovery::ask(self.controller, &self.csv).await?;
        self.follow_pods().await?;
        let (mut facts, mut plan) = self.observe(&[]);
        let mut next = progress.advance(&facts);
        let has_changes = plan.as_ref().is_ok_and(|plan| !plan.changes.is_empty());
        if may_write && (next == Next::Install || next == Next::Maintain && has_changes) {
            let wait = self.memory.time_to_repair();
            if has_changes && !wait.is_zero() {
                self.revisit(wait);
                progress.abandon();
                self.memory.is_behind = true;
                return Ok(Next::Wait);
            }
            let Some(written) = self.write(&plan, next, progress).await? else {
                return Ok(Next::Wait);
            };
            (facts, plan) = self.observe(&written);
            next = progress.advance(&facts);
        }
        if let (Next::Maintain, Ok(plan)) = (next, &plan) {
            progress.note_certificates(plan);
        }
        self.memory.cause = facts.judgement.cause;
        let deadlines =
            [progress.deadline(), facts.judgement.revisit, plan.ok().and_then(|plan| plan.revisit)];
        self.schedule(deadlines.into_iter().flatten().min(), next);
        Ok(next)
    }

    async fn follow_pods(&mut self) -> Result<(), ApiError> {
        let described = self.csv.spec.install.spec.deployments.iter();
        let live = |name| self.cluster.get(Kind::Deployment, &self.key.namespace, name);
        let deployments = Vec::from_iter(described.filter_map(|described| live(&described.name)));
        let queue = &self.controller.queue;
        let phase = self.csv.status.phase.as_ref();
        let always = self.controller.caches.assignments.covers(&self.key.namespace);
        let watches = &mut self.memory.pods;
        self.cluster.pods =
            watches.follow(&self.controller.api, queue, phase, always, &deployments).await?;
        self.memory.pod_run =
            if always { pods::run(&self.cluster.pods, &deployments) } else { String::new() };
        Ok(())
    }

    /// Makes a plan's writes. `None` if they failed and the status says so.
    async fn write(
        &mut self,
        plan: &Result<Plan, InstallError>,
        purpose: Next,
        progress: &mut Progress,
    ) -> Result<Option<Vec<String>>, ApiError> {
        let changes = match plan {
            Ok(plan) => &plan.changes,
            Err(error) => {
                progress.installed(Err(InstallFailure {
                    is_forbidden: false,
                    message: error.to_string(),
                }));
                return Ok(None);
            }
        };
        let installer = self.controller.caches.installer(&self.controller.api, &self.key.namespace);
        let outcome = async { apply::all(&installer?, changes).await }.await;
        self.memory.failures =
            if outcome.is_ok() { 0 } else { self.memory.failures.saturating_add(1) };
        if outcome.is_ok() && !changes.is_empty() {
            self.memory.repaired();
        }
        match outcome {
            outcome if purpose != Next::Install => outcome.map(Some),
            Ok(written) => {
                progress.installed(Ok(()));
                Ok(Some(written))
            }
            Err(error) => self.report(error, progress).map(|()| None),
        }
    }

    fn report(&self, error: ApiError, progress: &mut Progress) -> Result<(), ApiError> {
        let is_forbidden = matches!(error, ApiError::Forbidden(_));
        let may_pass = !is_forbidden && !matches!(error, ApiError::Invalid(_));
        if may_pass && self.memory.failures <= QUIET_FAILURES {
            progress.abandon();
            return Err(error);
        }
        progress.installed(Err(InstallFailure { is_forbidden, message: error.to_string() }));
        // The API server's authorizer may learn of a new right a moment after we do.
        let is_lasting = is_forbidden && self.memory.failures > 12;
        self.revisit(if is_lasting { FORBIDDEN_RETRY } else { backoff(self.memory.failures) });
        Ok(())
    }

    /// Comes back for what no watch will announce.
    fn schedule(&mut self, deadline: Option<Timestamp>, next: Next) {
        if let Some(left) =
            deadline.and_then(|at| Timestamp::now().duration_until(at).try_into().ok())
        {
            self.revisit(left);
        }
        if self.cluster.served.is_incomplete || next == Next::Install {
            self.memory.polls = self.memory.polls.saturating_add(1);
            self.revisit(backoff(self.memory.polls));
        } else {
            self.memory.polls = 0;
        }
        if next == Next::Wait && !self.csv.spec.min_kube_version.is_empty() {
            self.revisit(discovery::VERSION_INTERVAL);
        }
    }

    /// Writes the status and its Events.
    async fn record(&mut self, progress: Progress) -> Result<(), ApiError> {
        let Some((status, events)) = progress.finish() else {
            self.memory.settled();
            return Ok(());
        };
        // Nothing overtakes a status in a dry run.
        if is_passing(&self.csv.status, &status) && !self.controller.api.is_dry_run() {
            let wait = self.memory.time_to_settle();
            if !wait.is_zero() {
                self.revisit(wait);
                return Ok(());
            }
        }
        let patch = merge_patch(&json!(self.csv.status), &json!(status));
        self.controller.api.patch_status(&self.path(), &self.csv.metadata, patch).await?;
        self.memory.settled();
        let object = reference::<ClusterServiceVersion>(&self.csv.metadata);
        for event in events {
            let (phase, reason) =
                (event.phase.unwrap_or_default(), event.reason.unwrap_or_default());
            tracing::info!(csv = %self.key, %phase, %reason, detail = ?event.message, "changed phase");
            match phase {
                CsvPhase::Failed => {
                    self.controller.events.warning(&object, reason.as_str(), &event.message)
                }
                _ => self.controller.events.normal(&object, reason.as_str(), &event.message),
            }
        }
        Ok(())
    }

    async fn keep_condition(&self) -> Result<(), ApiError> {
        let api = &self.controller.api;
        let changes = condition_changes(&self.csv, &self.cluster);
        apply::all(api, &changes).await?;
        // Its Role names its UID, and so can only follow it.
        if changes.iter().any(|change| change.kind == Kind::OperatorCondition) {
            apply::all(api, &condition_changes(&self.csv, &self.cluster)).await?;
        }
        let Some(live) = self.controller.workloads.get(Kind::OperatorCondition, &self.key) else {
            return Ok(());
        };
        let live: OperatorCondition = serde_json::from_value(live)?;
        if let Some(conditions) = condition_status(&live) {
            let path = Path::of::<OperatorCondition>(&self.key);
            api.patch_status(&path, &live.metadata, json!({"conditions": conditions})).await?;
        }
        Ok(())
    }
}

/// Whether a status is likely to be overtaken within moments: a first one that only waits, or new
/// words for the same state. Each write of a CSV is large, and is repeated in its copies.
fn is_passing(before: &CsvStatus, after: &CsvStatus) -> bool {
    let only_waits = matches!(
        after.reason,
        Some(
            CsvReason::RequirementsUnknown
                | CsvReason::RequirementsNotMet
                | CsvReason::AllRequirementsMet
        )
    );
    let is_first = before.phase.is_none() && after.phase == Some(CsvPhase::Pending);
    is_first && only_waits || before.conditions == after.conditions
}

/// The patch that gives a CSV its finalizer and its group's annotations, if it lacks any.
fn enrolment(csv: &ClusterServiceVersion, annotations: &StringMap) -> Option<Value> {
    let metadata = &csv.metadata;
    let mut finalizers = metadata.finalizers.clone().unwrap_or_default();
    if !finalizers.iter().any(|finalizer| finalizer == FINALIZER) {
        finalizers.push(FINALIZER.to_owned());
    } else if annotations
        .iter()
        .all(|(key, value)| labels::annotation(metadata, key) == Some(value))
    {
        return None;
    }
    Some(json!({"metadata": {
        "resourceVersion": metadata.resource_version,
        "annotations": annotations,
        "finalizers": finalizers,
    }}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{caches, object};

    #[test]
    fn a_member_is_enrolled_once_and_keeps_other_finalizers() {
        let spec = json!({"installModes": [{"type": "AllNamespaces", "supported": true}]});
        let caches = caches([
            object("OperatorGroup", "team/all", json!({"status": {"namespaces": [""]}})),
            object(
                "ClusterServiceVersion",
                "team/a",
                json!({"metadata": {"finalizers": ["theirs"]}, "spec": spec}),
            ),
        ]);
        let csv = caches.csvs.get(&Key::new("team", "a")).unwrap();
        let (Membership::Member { annotations } | Membership::Wait { annotations }) =
            tenancy::verdict(&caches, &csv)
        else {
            panic!("its group refuses it");
        };
        let patch = enrolment(&csv, &annotations).unwrap();
        assert_eq!(patch["metadata"]["finalizers"], json!(["theirs", FINALIZER]));
        assert_eq!(patch["metadata"]["annotations"][labels::OPERATOR_NAMESPACE], "team");
        assert_eq!(enrolment(&serde_json::from_value(patch).unwrap(), &annotations), None);
    }
}

//! Checking a whole plan before its first write.

use std::sync::Arc;

use futures::future::join_all;
use kube_cache::{Api, ApiError};
use olm_api::{OperatorGroup, StepStatus};
use olmfleet_lifecycle::apply::{StepInputs, StepWrite};
use olmfleet_lifecycle::json::items;
use olmfleet_lifecycle::steps::{CRD, CSV, Step};
use serde_json::Value;

use super::blocker::{Blocker, Cause};
use super::crd_check::{self, Findings};
use super::shared_crds::{self, Others};
use super::work::Work;
use super::{Controller, Prepared};
use crate::state::Caches;

/// The client that a namespace's plans write with, or why there is none.
pub fn installer(caches: &Caches, api: &Api, namespace: &str) -> Result<Api, String> {
    caches.installer(api, namespace).map_err(|_| match &caches.groups.within(namespace)[..] {
        [] => "no operator group found that is managing this namespace".to_owned(),
        [group] => format!(
            "ServiceAccount {} not found: please make sure the service account exists",
            group.spec.service_account_name
        ),
        groups => format!(
            "more than one operator group(s) are managing this namespace count={}",
            groups.len()
        ),
    })
}

/// The group of `namespace`, if it names an account whose rights limit what plans may write.
pub fn scoping_group(caches: &Caches, namespace: &str) -> Option<Arc<OperatorGroup>> {
    caches.groups.within(namespace).into_iter().find(|g| !g.spec.service_account_name.is_empty())
}

/// Adds what would go wrong with any step to `prepared`.
pub async fn all(controller: &Controller, prepared: &mut Prepared) {
    let Prepared { work, installer, blockers, warnings, .. } = prepared;
    for i in 0..work.len() {
        work[i].needs_own_crd = work.iter().any(|other| other.step.defines(&work[i].step));
    }
    let checker = Checker {
        controller,
        installer: installer.as_ref(),
        others: Others::of(&controller.caches, work),
    };
    for found in join_all(work.iter_mut().map(|work| checker.check(work))).await {
        let found = found.unwrap_or_else(Findings::from);
        warnings.extend(found.warnings);
        blockers.extend(found.blockers);
    }
}

struct Checker<'a> {
    controller: &'a Controller,
    installer: Option<&'a Api>,
    others: Others<'a>,
}

impl Checker<'_> {
    async fn check(&self, work: &mut Work) -> Result<Findings, Blocker> {
        let (step, mut found) = (&work.step, Findings::default());
        if step.kind == CSV {
            self.others.check_ownership(step)?;
        }
        let lacks_api = self.controller.caches.lacks_optional(step.kind, &step.version);
        if lacks_api && work.live.is_none() && !work.needs_own_crd {
            // Its inventory lists it all the same, so it is repaired once the API is there.
            work.status = StepStatus::NotCreated;
            return Ok(found);
        }
        if let Some(live) = &work.live {
            if !live["metadata"]["deletionTimestamp"].is_null() {
                let message = format!("{step} is being deleted");
                return Err(Blocker::of_bundle(Cause::Transient, &step.bundle, message));
            }
            if step.kind == CRD {
                let Controller { caches, api, link, .. } = self.controller;
                found = crd_check::check((caches, api, link), &self.others, work, live).await;
            }
            if found.keeps_live {
                work.step.manifest["spec"] = live["spec"].clone();
            }
        }
        if found.blockers.is_empty() {
            found.blockers.extend(self.dry_run(work).await.err());
        }
        Ok(found)
    }

    /// Has the API server judge the write without making it.
    async fn dry_run(&self, work: &Work) -> Result<(), Blocker> {
        let step = &work.step;
        let Some(installer) = self.installer else { return Ok(()) };
        // What we generate is well-formed, but for a bundle's odd rules: only rights can stop it.
        let is_plain = |rule: &Value| {
            let has = |field: &str| !items(&rule[field]).is_empty();
            has("verbs") && has("apiGroups") && has("resources") && !has("nonResourceURLs")
        };
        let certain = step.generated
            && items(&step.manifest["rules"]).iter().all(is_plain)
            && scoping_group(&self.controller.caches, &step.namespace).is_none();
        if certain || work.needs_own_crd {
            return Ok(());
        }
        let api = shared_crds::writer(&self.controller.api, installer, work).metadata_only();
        let around = StepInputs {
            csv_uid: None,
            converted: work.converted,
            claims: &work.claims,
            csv_exists: &|_, _| true,
        };
        let path = work.path().dry_run();
        let answer = match step.change(work.live.as_ref(), around) {
            StepWrite::Keep => return Ok(()),
            StepWrite::Create(object) | StepWrite::Recreate(object) => {
                api.create(&path, &object).await
            }
            StepWrite::Update(object) => api.replace(&path, &object).await,
        };
        match answer {
            // Both come only after the object has passed validation and admission.
            Ok(_) | Err(ApiError::AlreadyExists(_) | ApiError::Conflict(_)) => Ok(()),
            // Its role is still to be written.
            Err(ApiError::NotFound(_)) if step.is_binding() => Ok(()),
            Err(ApiError::NotFound(_)) if work.live.is_none() => Err(not_served(step)),
            Err(error) => Err(Blocker::of_request(step, &error)),
        }
    }
}

fn not_served(step: &Step) -> Blocker {
    let Step { kind, version, name, bundle, .. } = step;
    let message = format!(
        "api-server resource not found installing {} {name} of {bundle}: this cluster does not \
         serve {} at {version}. Install that API, or choose a bundle that does without it",
        kind.name,
        kind.full_name(),
    );
    Blocker::of_bundle(Cause::NotServed, bundle, message)
}

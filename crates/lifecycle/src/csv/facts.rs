//! Everything that a CSV's phase depends on, gathered in one place.

use olm_api::{CsvPhase, CsvReason, RequirementStatus, UpgradeStrategy};

use super::{
    Cause, Chain, Cluster, Csv, InstallError, Kind, Plan, Setting, api_services,
    chain::{has_installed, yields_to},
    change::owner_of,
    cluster::{name_of, namespace_of},
    condition, deployment,
    health::{self, HealthStatus},
    requirements, rights, webhooks,
};
use crate::steps::{APPLYING, RETURNING};

/// What was observed of one CSV.
#[derive(Debug, Default)]
pub struct Facts {
    pub(super) is_applying: bool,
    pub(super) has_installed: bool,
    pub(super) fails_forward: bool,
    /// What is wrong with the CSV itself.
    pub(super) invalid: Option<(CsvReason, String)>,
    /// What it claims that belongs to another.
    pub(super) conflict: Option<String>,
    pub(super) requirements: Vec<RequirementStatus>,
    pub(super) predecessor: Option<Predecessor>,
    pub(super) successor: Option<Successor>,
    /// The most serious thing that writing can mend.
    pub(super) repair: Option<(Cause, String)>,
    pub(super) owns_apis: bool,
    /// Whether it runs.
    pub judgement: HealthStatus,
}

/// The CSV that one replaces.
#[derive(Debug, Default)]
pub(super) struct Predecessor {
    pub(super) name: String,
    pub(super) phase: CsvPhase,
    pub(super) objection: Option<String>,
    /// Whether it cannot start, and is not itself an upgrade: then nothing is gained by waiting.
    pub(super) is_stuck: bool,
}

/// The CSVs that replace one.
#[derive(Debug, Default)]
pub(super) struct Successor {
    /// The nearest.
    pub(super) name: String,
    /// Whether any has begun to write over its objects.
    pub(super) has_taken_over: bool,
    pub(super) has_succeeded: bool,
}

impl Facts {
    /// Gathers them. `plan` is what [`plan`](super::plan) gives for the same setting.
    pub fn observe(setting: &Setting, plan: Result<&Plan, &InstallError>) -> Self {
        let Setting { csv, chain, cluster, group, now, .. } = *setting;
        let repair = match plan {
            Ok(plan) => (plan.changes.iter().rev())
                .filter(|change| change.cause > Cause::Housekeeping)
                .max_by_key(|change| change.cause)
                .map(|change| (change.cause, change.to_string())),
            Err(error) => Some((Cause::Outdated, error.to_string())),
        };
        let applying = crate::labels::annotation(&csv.metadata, APPLYING);
        // A rollback writes the earlier CSV first, and only then deletes the one that replaces it.
        let successor = chain.later.first().filter(|_| applying != Some(RETURNING));
        let requirements = requirements::check(csv, chain, cluster);
        // A plan may be held, or fail half way. Unless it has taken something away, this one runs on.
        let successor = successor.filter(|later| {
            crate::labels::annotation(&later.metadata, APPLYING).is_none()
                || !requirements::are_met(&requirements)
        });
        Self {
            is_applying: applying.is_some(),
            has_installed: has_installed(csv),
            fails_forward: group.spec.upgrade_strategy == UpgradeStrategy::FailForward,
            invalid: invalid(csv),
            conflict: conflict(csv, chain, cluster),
            requirements,
            predecessor: chain.earlier.first().map(|earlier| Predecessor {
                name: name_of(earlier).to_owned(),
                phase: earlier.status.phase.clone().unwrap_or_default(),
                objection: condition::objection(earlier, cluster),
                is_stuck: chain.earlier.len() == 1
                    && (earlier.status.phase == Some(CsvPhase::Failed)
                        || earlier.status.reason == Some(CsvReason::RequirementsNotMet)),
            }),
            successor: successor.map(|later| Successor {
                name: name_of(later).to_owned(),
                has_taken_over: chain.later.iter().any(|later| has_begun(later, cluster)),
                has_succeeded: chain
                    .later
                    .iter()
                    .any(|c| c.status.phase == Some(CsvPhase::Succeeded)),
            }),
            repair,
            owns_apis: !csv.spec.api_services.owned.is_empty(),
            judgement: health::of(csv, cluster, now),
        }
    }

    /// Whether the CSV's objects are its own to write.
    pub(super) fn is_in_charge(&self) -> bool {
        self.conflict.is_none() && !self.successor.as_ref().is_some_and(|s| s.has_taken_over)
    }
}

fn has_begun(csv: &Csv, cluster: &dyn Cluster) -> bool {
    let tried = |entry: &olm_api::CsvCondition| entry.phase == Some(CsvPhase::InstallReady);
    has_installed(csv)
        || csv.status.conditions.iter().any(tried)
        || !cluster.owned(Kind::Deployment, csv).is_empty()
}

pub(super) fn invalid(csv: &Csv) -> Option<(CsvReason, String)> {
    match strategy_fault(csv) {
        Some(fault) => {
            Some((CsvReason::InvalidInstallStrategy, format!("install strategy invalid: {fault}")))
        }
        None => webhooks::fault(csv).map(|fault| (CsvReason::InvalidWebhookDescription, fault)),
    }
}

fn strategy_fault(csv: &Csv) -> Option<String> {
    let strategy = &csv.spec.install.strategy;
    let spec = &csv.spec.install.spec;
    if strategy != "deployment" {
        return Some(format!("unrecognized install strategy {strategy:?}"));
    }
    let deployment_fault = spec.deployments.iter().enumerate().find_map(|(at, described)| {
        let name = &described.name;
        if spec.deployments[..at].iter().any(|other| other.name == *name) {
            return Some(format!("deployment {name} is listed twice"));
        }
        let error = deployment::parse(&described.spec).err()?;
        Some(InstallError::Deployment(name.clone(), error).to_string())
    });
    let mut rules = spec.permissions.iter().chain(&spec.cluster_permissions).flat_map(|p| &p.rules);
    deployment_fault.or_else(|| rules.find_map(rights::fault).map(str::to_owned))
}

fn owns(csv: &Csv, crd: &str) -> bool {
    csv.spec.crds.owned.iter().any(|api| api.name == crd)
}

/// Whether `rival` is being replaced by a version without that CRD. Packages hand over an API so.
fn is_giving_up(rival: &Csv, crd: &str, chain: &Chain) -> bool {
    chain.unrelated.iter().any(|next| {
        next.spec.replaces == name_of(rival)
            && !owns(next, crd)
            && next.status.phase != Some(CsvPhase::Failed)
            && next.status.reason != Some(CsvReason::OperatorConditionNotUpgradeable)
    })
}

pub(super) fn conflict(csv: &Csv, chain: &Chain, cluster: &dyn Cluster) -> Option<String> {
    let shared_crd =
        chain.unrelated.iter().filter(|rival| yields_to(csv, rival)).find_map(|rival| {
            let mut theirs = rival.spec.crds.owned.iter().map(|api| &api.name);
            let crd = theirs.find(|crd| owns(csv, crd) && !is_giving_up(rival, crd, chain))?;
            Some(format!("conflicting CRD owner in namespace: {} owns {crd}", name_of(rival)))
        });
    let shared_deployment = || {
        csv.spec.install.spec.deployments.iter().find_map(|described| {
            let live = cluster.get(Kind::Deployment, namespace_of(csv), &described.name)?;
            let (_, owner) = owner_of(&live)?;
            let is_rival = chain.unrelated.iter().any(|rival| name_of(rival) == owner);
            is_rival.then(|| format!("deployment {} belongs to {owner}", described.name))
        })
    };
    let shared_api = || {
        let name = api_services::taken(csv, chain, cluster)?;
        Some(format!("unable to adopt APIService {name}: something else serves it"))
    };
    shared_crd.or_else(shared_api).or_else(shared_deployment)
}

//! Everything that a CSV runs with, as the writes that are still needed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use olm_api::{OperatorGroup, StrategyDeployment, Subscription, WebhookType};

use super::{
    Cause, CertificateError, Chain, Change, Cluster, Csv, Kind, api_services,
    cluster::{namespace_of, text},
    config::{self, DeploymentConfig},
    deployment::Wanted,
    health::{self, Health},
    recovery,
    serving::{self, Serving},
    webhooks,
};
use crate::service;

/// The configuration of each of a CSV's Deployments, by name.
pub type Configs = BTreeMap<String, DeploymentConfig>;

/// For each Deployment that was taken over with manual edits, the fields that a restart sets back.
pub type Edits = BTreeMap<String, BTreeSet<String>>;

/// A member of an OperatorGroup, and what surrounds it.
pub struct Setting<'a> {
    /// The CSV, with its membership annotations.
    pub csv: &'a Csv,
    /// Its group.
    pub group: &'a OperatorGroup,
    /// The other CSVs of its namespace.
    pub chain: &'a Chain<'a>,
    /// The Subscriptions of its namespace.
    pub subscriptions: &'a [&'a Subscription],
    /// [`Plan::configs`] of the pass before, for a Deployment that is deleted after its Subscription.
    pub last_configs: &'a Configs,
    /// Everything else.
    pub cluster: &'a dyn Cluster,
    /// The time.
    pub now: Timestamp,
}

/// Why a CSV's objects cannot be worked out.
#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    /// A Deployment, with the Subscription's configuration, is not a Deployment.
    #[error("deployment {0} is malformed: {1}")]
    Deployment(String, serde_json::Error),
    /// A certificate could not be made.
    #[error("cannot issue a certificate: {0}")]
    Certificate(#[from] CertificateError),
    /// A CRD has one conversion webhook, so the operator can be installed only once.
    #[error("CSVs with conversion webhooks must support only AllNamespaces")]
    ConversionNeedsAllNamespaces,
    /// A conversion webhook names no CRD.
    #[error("conversion webhook {0} must list at least one CRD in conversionCRDs")]
    NothingToConvert(String),
    /// A conversion webhook names a CRD that it may not convert.
    #[error("cannot set a conversion webhook on {crd}: {why}")]
    CannotConvert {
        /// The CRD.
        crd: String,
        /// What is wrong with it.
        why: &'static str,
    },
}

/// What is left to do for a CSV.
#[derive(Debug, Default)]
pub struct Plan {
    /// The writes, in an order that is safe to stop at any point.
    pub changes: Vec<Change>,
    /// What the Deployments are configured with.
    pub configs: Configs,
    /// What is left as it is, for now.
    pub edits: Edits,
    /// When the newest serving certificate was issued.
    pub certificates_issued: Option<Timestamp>,
    /// When the first is due for renewal.
    pub certificates_due: Option<Timestamp>,
    /// When time alone will make more writes necessary.
    pub revisit: Option<Timestamp>,
}

/// Compares what a CSV should have with what it has. Issues the certificates that are lacking.
pub fn plan(setting: &Setting) -> Result<Plan, InstallError> {
    let Setting { csv, cluster, chain, .. } = *setting;
    let subscription = config::subscription_of(csv, setting.subscriptions);
    let proxy = cluster.get(Kind::Proxy, "", "cluster");
    let mut plan = Plan { changes: recovery::changes(csv, chain, cluster), ..Plan::default() };
    // Registered last, so that a webhook cannot refuse the Deployment that is to serve it.
    let mut callers = Vec::new();
    for described in &csv.spec.install.spec.deployments {
        let mut ca_hash = None;
        if !service::ports(csv, &described.name).is_empty() {
            let trusted = || trusted_bundle(setting, &described.name);
            let serving = Serving::settle(csv, &described.name, cluster, trusted, setting.now)?;
            let changes = caller_changes(setting, described, subscription, &serving.ca_bundle())?;
            // Callers learn to trust a new CA before anything can serve under it.
            let is_switching = serving.is_new && serving.overlaps();
            if is_switching { &mut plan.changes } else { &mut callers }.extend(changes);
            plan.changes.extend(serving.changes(csv, described, cluster));
            plan.note_term(&serving);
            ca_hash = Some(serving.ca_hash());
        }
        let live = cluster.get(Kind::Deployment, namespace_of(csv), &described.name);
        let last = setting.last_configs.get(&described.name);
        let config = config::for_deployment(subscription, described, live.as_ref(), last);
        let wanted =
            Wanted::new(csv, described, config.as_ref(), proxy.as_ref(), ca_hash.as_deref())
                .map_err(|error| InstallError::Deployment(described.name.clone(), error))?;
        let edits = live.as_ref().and_then(|live| wanted.kept_edits(csv, live));
        plan.edits.extend(edits.map(|fields| (described.name.clone(), fields)));
        plan.changes.extend(wanted.change(csv, live));
        plan.configs.extend(config.map(|config| (described.name.clone(), config)));
    }
    plan.changes.extend(callers);
    for replaced in &chain.earlier {
        plan.changes.extend(webhooks::conversion_resets(replaced, &[csv], cluster));
    }
    plan.changes.extend(leftovers(csv, cluster));
    let storage = webhooks::storage_changes(csv, cluster);
    let is_in_place = plan.changes.iter().all(|change| change.cause == Cause::Housekeeping);
    if !storage.is_empty()
        && is_in_place
        && health::of(csv, cluster, setting.now).health == Health::Healthy
    {
        plan.changes.extend(storage);
    }
    Ok(plan)
}

impl Plan {
    fn note_term(&mut self, serving: &Serving) {
        let earliest = |known: Option<Timestamp>, time| Some(known.map_or(time, |k| k.min(time)));
        self.certificates_issued = self.certificates_issued.max(Some(serving.term.issued));
        self.certificates_due = earliest(self.certificates_due, serving.term.renew);
        self.revisit = earliest(self.revisit, serving.next_step());
    }
}

/// The writes that make the API server call one Deployment.
fn caller_changes(
    &Setting { csv, group, cluster, .. }: &Setting,
    deployment: &StrategyDeployment,
    subscription: Option<&Subscription>,
    ca_bundle: &str,
) -> Result<Vec<Change>, InstallError> {
    let mut changes = Vec::new();
    // One APIService serves all the kinds of a group and version.
    let mut seen = BTreeSet::new();
    for api in &csv.spec.api_services.owned {
        if seen.insert(api_services::name(api)) && api.deployment_name == deployment.name {
            changes.extend(api_services::change(csv, api, subscription, ca_bundle, cluster));
        }
    }
    for hook in csv.spec.webhooks.iter().filter(|hook| hook.deployment_name == deployment.name) {
        if hook.type_ == WebhookType::Conversion {
            changes.extend(webhooks::conversion_changes(csv, hook, ca_bundle, cluster)?);
        } else {
            changes.extend(webhooks::admission_change(csv, hook, group, ca_bundle, cluster));
        }
    }
    Ok(changes)
}

/// The CA bundle that one Deployment is now called with.
fn trusted_bundle(&Setting { csv, cluster, .. }: &Setting, deployment: &str) -> Option<String> {
    let apis = csv.spec.api_services.owned.iter().filter(|api| api.deployment_name == deployment);
    let apis =
        apis.filter_map(|api| Some(api_services::live(api, cluster)?["spec"]["caBundle"].take()));
    let hooks = csv.spec.webhooks.iter().filter(|hook| hook.deployment_name == deployment);
    let hooks = hooks.filter_map(|hook| webhooks::live_bundle(csv, hook, cluster));
    apis.chain(hooks).find_map(|bundle| serving::decode(&bundle))
}

/// Deletes what the CSV owns and no longer describes.
fn leftovers(csv: &Csv, cluster: &dyn Cluster) -> Vec<Change> {
    let deployments = csv.spec.install.spec.deployments.iter().map(|d| d.name.clone()).collect();
    let apis = csv.spec.api_services.owned.iter().map(api_services::name).collect();
    let described: [(Kind, BTreeSet<String>); 2] =
        [(Kind::Deployment, deployments), (Kind::ApiService, apis)];
    let mut changes = webhooks::leftovers(csv, cluster);
    for (kind, names) in described {
        let mut owned = cluster.owned(kind, csv);
        owned.retain(|live| !names.contains(text(live, "/metadata/name")));
        // An operator may copy its own labels onto its operands, so those alone prove nothing.
        owned.retain(|live| match kind {
            Kind::Deployment => is_dependent(live, csv),
            _ => super::calls_an_operator(kind, live),
        });
        changes.extend(owned.iter().filter_map(|live| Change::delete(kind, live)));
    }
    changes
}

fn is_dependent(live: &serde_json::Value, csv: &Csv) -> bool {
    let owners = super::cluster::items(&live["metadata"]["ownerReferences"]);
    owners.iter().any(|owner| owner["uid"].as_str() == csv.metadata.uid.as_deref())
}

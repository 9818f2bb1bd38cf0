//! A step, with what was seen of its object and what became of it.

use kube_cache::{Api, Key, Path};
use olm_api::{ClusterServiceVersion, StepStatus, Subscription, SubscriptionSpec};
use olmfleet_lifecycle::csv::FINALIZER;
use olmfleet_lifecycle::group::Membership;
use olmfleet_lifecycle::inventory::{Claims, Entry};
use olmfleet_lifecycle::json::set;
use olmfleet_lifecycle::labels;
use olmfleet_lifecycle::steps::{self, InvalidBundle, Step, Target};
use olmfleet_model::{BundleName, PackageName, PlannedBundle};
use serde_json::Value;

use super::blocker::{Blocker, Cause};
use crate::inventory::Inventories;
use crate::paths;
use crate::state::{Caches, tenancy};

pub struct Work {
    pub step: Step,
    /// The object as the check saw it.
    pub live: Option<Value>,
    /// What the inventories said of it then.
    pub claims: Claims,
    /// What its own inventory is to say, once the plan runs.
    pub entry: Option<Entry>,
    /// For a CRD: whether its bundle brings a conversion webhook for it.
    pub converted: bool,
    /// Whether a CRD of the same plan defines its kind.
    pub needs_own_crd: bool,
    /// Whether its bundle replaces an installed one.
    pub is_upgrade: bool,
    /// For a CSV: those to delete before it goes ahead.
    pub removes: Vec<BundleName>,
    /// Of its bundle.
    pub package: PackageName,
    pub version: String,
    pub status: StepStatus,
}

impl Work {
    /// A step that nothing is known about yet.
    pub fn new(step: Step) -> Self {
        Self {
            step,
            live: None,
            claims: Claims::default(),
            entry: None,
            converted: false,
            needs_own_crd: false,
            is_upgrade: false,
            removes: Vec::new(),
            package: PackageName::default(),
            version: String::new(),
            status: StepStatus::Unknown,
        }
    }

    pub fn path(&self) -> Path {
        let Step { kind, version, namespace, name, .. } = &self.step;
        paths::collection(kind, version, namespace).named(name)
    }

    /// Reads the object, and what the inventories say of it.
    pub async fn observe(&mut self, api: &Api, inventories: &Inventories) -> Result<(), Blocker> {
        self.read(api, inventories).await?;
        let package = self.package.as_str();
        if self.live.as_ref().is_some_and(|live| self.step.step_aside(package, live, &self.claims))
        {
            self.read(api, inventories).await?;
        }
        Ok(())
    }

    async fn read(&mut self, api: &Api, inventories: &Inventories) -> Result<(), Blocker> {
        let live = api.get(&self.path()).await;
        self.live = live.map_err(|error| Blocker::of_request(&self.step, &error))?;
        self.claims = inventories.claims(&self.step, self.package.as_str());
        Ok(())
    }
}

/// The steps of one bundle of the plan `plan`, with its Subscription if it is a dependency.
pub fn of_bundle(
    caches: &Caches,
    plan: &Key,
    bundle: &PlannedBundle,
    manifests: Vec<Value>,
) -> Result<Vec<Work>, Blocker> {
    let name = bundle.name.as_str();
    let steps = steps_of(caches, plan, bundle, manifests).map_err(|why| {
        let message = format!("the InstallPlan contains invalid data: bundle {name}: {why}");
        Blocker::of_bundle(Cause::InvalidBundle, name, message)
    })?;
    let converted = |crd: &Step| crd.kind == steps::CRD && steps[0].converts(&crd.name);
    let converted: Vec<_> = steps.iter().map(converted).collect();
    let work = steps.into_iter().zip(converted).map(|(step, converted)| Work {
        converted,
        is_upgrade: bundle.replaces.is_some(),
        removes: bundle.removes.clone(),
        package: bundle.package.clone(),
        version: bundle.version.clone(),
        ..Work::new(step)
    });
    Ok(work.collect())
}

fn steps_of(
    caches: &Caches,
    plan: &Key,
    bundle: &PlannedBundle,
    manifests: Vec<Value>,
) -> Result<Vec<Step>, InvalidBundle> {
    let target = Target {
        namespace: &plan.namespace,
        bundle: bundle.name.as_str(),
        operator_label: &labels::operator_label(bundle.package.as_str(), &plan.namespace),
        replaces: bundle.replaces.as_ref().map_or("", |name| name.as_str()),
        properties: &bundle.properties,
    };
    let mut steps = steps::bundle_steps(target, manifests)?;
    if bundle.replaces.is_none() && !bundle.removes.is_empty() {
        steps[0].manifest["metadata"]["annotations"][steps::APPLYING] = steps::RETURNING.into();
    }
    enrol(caches, &mut steps[0].manifest)?;
    if let Some(name) = &bundle.generated_subscription {
        steps.push(steps::subscription_step(target, &subscription(name, &plan.name, bundle))?);
    }
    Ok(steps)
}

/// Gives a CSV what its controller would otherwise add in a write of its own.
pub fn enrol(caches: &Caches, csv: &mut Value) -> Result<(), InvalidBundle> {
    let verdict = tenancy::verdict(caches, &ClusterServiceVersion::from_manifest(csv.clone())?);
    if let Membership::Member { annotations } | Membership::Wait { annotations } = verdict {
        for (key, value) in annotations {
            set(csv, &["metadata", "annotations", &key], value);
        }
    }
    set(csv, &["metadata", "finalizers"], vec![FINALIZER]);
    Ok(())
}

fn subscription(name: &str, plan: &str, bundle: &PlannedBundle) -> Subscription {
    let mut subscription = Subscription {
        spec: SubscriptionSpec {
            name: bundle.package.to_string(),
            source: bundle.catalog.name.clone(),
            source_namespace: bundle.catalog.namespace.clone(),
            channel: bundle.channel.to_string(),
            starting_csv: bundle.name.to_string(),
            ..SubscriptionSpec::default()
        },
        ..Subscription::default()
    };
    subscription.metadata.name = Some(name.to_owned());
    subscription.metadata.annotations = Some([(steps::GENERATED_BY.into(), plan.into())].into());
    subscription
}

//! What the resolver wants to be true of a namespace.
//!
//! Decisions are stored, and [`PlannedBundle`] is also kept in InstallPlans: the serialized names
//! here are a released format.

use std::collections::{BTreeMap, BTreeSet};

use olm_api::SubscriptionState;
use serde::{Deserialize, Serialize};

use crate::{
    BundleName, CatalogRef, ChannelName, Condition, ConditionKind, Digest, Gvk, PackageName,
    Targets,
};

/// The answer to one view of a namespace. It holds no time, so equal views give equal decisions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Decision {
    /// The status of each Subscription.
    pub subscriptions: Vec<SubscriptionStatus>,
    /// Plans to create. One that has the name of an adoptable plan gives that its bundles.
    pub plans: Vec<NewPlan>,
    /// Plans to delete: unfinished ones that are no longer wanted, and old ones.
    pub withdrawn_plans: Vec<ObjectRef>,
    /// Every CSV of the namespace that is to have copies. Those left out have none.
    pub copies: Vec<CopyOperation>,
    /// Required APIs that no bundle provides. Later views are to say whether the cluster serves them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub cluster_apis: BTreeSet<Gvk>,
    /// For each generated Subscription that is needed, directly or not: by which of those that
    /// are not generated. It is for the resolver's records, and does not reach the agent.
    #[serde(skip)]
    pub needed_by: BTreeMap<String, Vec<String>>,
}

/// One incarnation of an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectRef {
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
}

/// Where a Subscription stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SubscriptionStatus {
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// The package that it asks for.
    pub package: PackageName,
    /// Whether `current_csv` is in the cluster, once there is one.
    pub state: Option<SubscriptionState>,
    /// The bundle that it is moving to, or rests on.
    pub current_csv: Option<BundleName>,
    /// The bundle that it has installed.
    pub installed_csv: Option<BundleName>,
    /// Its latest plan.
    pub plan: Option<PlanRef>,
    /// The health of each catalog that it sees.
    pub catalog_health: Vec<CatalogHealth>,
    /// Its conditions. Those left out are removed.
    pub conditions: Vec<Condition>,
}

impl SubscriptionStatus {
    /// The condition of that kind, if it is present.
    pub fn condition(&self, kind: ConditionKind) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind.as_str())
    }
}

/// Names an InstallPlan that may not exist yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanRef {
    /// Its name.
    pub name: String,
    /// Its generation.
    pub generation: i64,
}

/// Whether a catalog can be refreshed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CatalogHealth {
    /// The catalog.
    pub catalog: CatalogRef,
    /// False while refreshing it fails.
    pub healthy: bool,
}

/// An InstallPlan to create.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NewPlan {
    /// Its name, which comes from its content: creating it twice makes one plan.
    pub name: String,
    /// Its place among the namespace's plans.
    pub generation: i64,
    /// Whether its approval is `Manual`.
    pub manual: bool,
    /// Whether it may run at once.
    pub approved: bool,
    /// What it installs.
    pub bundles: Vec<PlannedBundle>,
    /// The Subscriptions that own it.
    pub owners: Vec<ObjectRef>,
}

/// One bundle of a plan.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PlannedBundle {
    /// The bundle's name, which is its CSV's.
    pub name: BundleName,
    /// Its package.
    pub package: PackageName,
    /// The channel that it was found in.
    pub channel: ChannelName,
    /// Its version.
    pub version: String,
    /// The catalog that it was found in.
    pub catalog: CatalogRef,
    /// The digest of that catalog's index.
    pub catalog_digest: Digest,
    /// The digest of its manifests, if the catalog holds them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Digest>,
    /// Otherwise, the image that holds them.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub image: String,
    /// The value for its CSV's `operatorframework.io/properties` annotation.
    pub properties: String,
    /// The value for its CSV's `spec.replaces`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<BundleName>,
    /// For a dependency: the name of the Subscription to generate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generated_subscription: Option<String>,
    /// CSVs to delete once the rest of the bundle is written: those rolled back or passed over.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removes: Vec<BundleName>,
    /// Why it was chosen, for people.
    pub why: String,
}

impl PlannedBundle {
    /// Where its manifests are: their digest, or else the image.
    pub fn source(&self) -> String {
        self.content.map_or_else(|| self.image.clone(), |digest| digest.to_string())
    }
}

/// Keeps copies of one CSV in other namespaces.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CopyOperation {
    /// The original, in the decision's namespace.
    pub source: ObjectRef,
    /// Where copies belong. The original's own namespace never gets one.
    pub targets: Targets,
    /// The hash of what each copy holds.
    pub content_hash: String,
}

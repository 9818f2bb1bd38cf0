//! From a namespace's view to a decision: statuses, plans, copy operations.
//!
//! ```text
//! needs        which Subscriptions need the operator of a generated one
//! holds        what rollouts ask of each Subscription
//! operators    which CSV each Subscription stands on
//! question     what each should do next, as a problem for the solver
//! neighbours   what operators in other namespaces serve here, or forbid
//! picks        the solver's picks, less those that something obstructs
//! plans        which plans to keep, create and withdraw
//! status       all that, as each Subscription's status
//! grounds      what was read on the way, and so which changes call for deciding again
//! ```
//!
//! A decision depends on what exists now, never on what was decided before. Whatever is lost on
//! the way, be it a message, a plan or a CSV, is therefore decided again.

mod catalogs;
mod cluster;
mod condition;
mod decide;
mod decision;
mod grounds;
mod holds;
mod needs;
mod neighbours;
mod obstacle;
mod operators;
mod picks;
mod plans;
mod question;
mod recorded;
mod rollback;
mod status;
#[cfg(test)]
mod tests;
mod view;

pub use catalogs::{CatalogFailure, CatalogRef, CatalogState, Hold, ImageCatalog, KnownCatalog};
pub use cluster::{ClusterView, NamespaceEvent, ObjectKind};
pub use condition::{Condition, ConditionKind, HoldReason, Reason};
pub use decide::{Solver, decide, decide_with_grounds};
pub use decision::{
    CatalogHealth, CopyOperation, Decision, NewPlan, ObjectRef, PlanRef, PlannedBundle,
    SubscriptionStatus,
};
pub use grounds::{Grounds, Touched};
pub use olm_api::{CsvPhase, CsvReason, InstallPlanPhase, SubscriptionState};
pub use recorded::RecordedProperties;
pub use status::readiness;
pub use view::{
    CatalogSourceView, CsvView, GroupView, NamespaceView, PlanView, StoredVersions,
    SubscriptionView, Targets,
};

/// Annotations that the agent and the planner both read.
pub mod annotations {
    pub use olmfleet_solve::PIN_ANNOTATION as VERSION;

    /// On an InstallPlan: its [`PlannedBundle`](crate::PlannedBundle)s, as a JSON list.
    pub const BUNDLES: &str = "olmfleet.io/bundles";
    /// On an InstallPlan: the bundles that keep it from running, separated by commas.
    pub const BLOCKED_BY: &str = "olmfleet.io/blocked-by";
    /// On a CSV, until the rest of its bundle is written.
    pub const APPLYING: &str = "olmfleet.io/applying";
    /// On a Subscription: a bundle that ran here before, to return to and stay at.
    pub const ROLLBACK_TO: &str = "olmfleet.io/rollback-to";
    /// On a Subscription or an OperatorGroup: the one bundle whose CRDs may prune stored fields.
    pub const ALLOW_FIELD_LOSS: &str = "olmfleet.io/allow-field-loss";
    /// On a Subscription: bundles that an upgrade need not wait for, separated by commas.
    pub const PASS_OVER: &str = "olmfleet.io/pass-over";
    /// On a Subscription: the revision of the fleet's assignment that it was written from.
    pub const FLEET_REVISION: &str = "olmfleet.io/fleet-revision";
    /// On an OperatorGroup: `"true"` gives unrelated Subscriptions their own plans.
    pub const SEPARATE_PLANS: &str = "olmfleet.io/separate-plans";
    /// On an OperatorGroup: `"true"` hides the global catalogs.
    pub const EXCLUDE_GLOBAL: &str = "olm.operatorframework.io/exclude-global-namespace-resolution";
}

//! From a namespace's view to a decision: statuses, plans, copy operations.
//!
//! ```text
//! NamespaceView ─► link each Subscription to its CSV ─► solve ─► group picks into plans ─► Decision
//! ```
//!
//! A decision depends on what exists now, never on what was decided before. Whatever is lost on
//! the way, be it a message, a plan or a CSV, is therefore decided again.

mod catalogs;
mod cluster;
mod condition;
mod decision;
mod view;

pub use catalogs::{CatalogFailure, CatalogRef, CatalogState, ImageCatalog};
pub use cluster::{ClusterView, NamespaceEvent, ObjectKind};
pub use condition::{Condition, ConditionKind, Reason};
pub use decision::{
    CatalogHealth, CopyOperation, Decision, NewPlan, ObjectRef, PlanRef, PlannedBundle,
    SubscriptionStatus,
};
pub use olm_api::{CsvPhase, CsvReason, InstallPlanPhase, SubscriptionState};
pub use view::{
    CatalogSourceView, CsvView, GroupView, NamespaceView, PlanView, SubscriptionView, Targets,
};

/// Annotations that the agent and the planner both read.
pub mod annotations {
    /// On an InstallPlan: its [`PlannedBundle`](crate::PlannedBundle)s, as a JSON list.
    pub const BUNDLES: &str = "olmfleet.io/bundles";
    /// On an InstallPlan: the bundles that keep it from running, separated by commas.
    pub const BLOCKED_BY: &str = "olmfleet.io/blocked-by";
    /// On a CSV, until the rest of its bundle is written.
    pub const APPLYING: &str = "olmfleet.io/applying";
    /// On a Subscription: the version or range to stay within.
    pub const VERSION: &str = "olmfleet.io/version";
    /// On an OperatorGroup: `"true"` gives unrelated Subscriptions their own plans.
    pub const SEPARATE_PLANS: &str = "olmfleet.io/separate-plans";
    /// On an OperatorGroup: `"true"` hides the global catalogs.
    pub const EXCLUDE_GLOBAL: &str = "olm.operatorframework.io/exclude-global-namespace-resolution";
}

//! OperatorGroups: their status and roles, and their members' rights in other namespaces.

mod api_roles;
mod group;
mod held;
mod namespaces;
mod problems;
mod rbac;
mod rights;
mod tenancy;

use std::sync::Arc;

pub use held::held_rules;
pub use problems::Problems;
pub use tenancy::{on_verdict_change, reach, verdict};
use tokio::task::JoinSet;

use crate::context::Context;

/// Starts the controllers.
pub fn start(ctx: &Arc<Context>, tasks: &mut JoinSet<()>) {
    tasks.spawn(group::run(ctx.clone()));
    tasks.spawn(rights::run(ctx.clone()));
    tasks.spawn(namespaces::run(ctx.clone()));
}

//! OperatorGroups: which namespaces they target, which CSVs may be members, and their roles.

mod apis;
mod grants;
mod membership;
pub mod roles;
mod status;
mod targets;
#[cfg(test)]
mod tests;

pub use apis::{Apis, PROVIDED_APIS, claimed_apis, provided_apis};
pub use grants::{Grant, LIFTED};
pub use membership::{Installation, Membership, Reach, Tenancy};
pub use status::{Observed, Problem, next_status};
pub use targets::namespace_label_changes;

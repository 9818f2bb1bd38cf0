//! OperatorGroups: their status and roles, and their members' rights in other namespaces.

mod tenancy;

pub use tenancy::{on_verdict_change, reach, verdict};

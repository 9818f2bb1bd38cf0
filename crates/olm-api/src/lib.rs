//! The `operators.coreos.com` types and the CRDs generated from them.
//!
//! As in the Kubernetes API, an empty string, list or map means the same as an absent one.
//! Enums keep values they do not know. Large Kubernetes types, such as a Deployment's spec, stay
//! JSON, so that a field newer than this crate is never dropped.

#[macro_use]
mod macros;

mod catalog_source;
mod common;
mod crds;
mod csv;
mod csv_status;
mod install_plan;
mod olm_config;
mod operator;
mod operator_condition;
mod operator_group;
mod schema;
mod subscription;

pub use catalog_source::*;
pub use common::*;
pub use crds::crds;
pub use csv::*;
pub use csv_status::*;
pub use install_plan::*;
pub use olm_config::*;
pub use operator::*;
pub use operator_condition::*;
pub use operator_group::*;
pub use subscription::*;

/// The API group of every kind in this crate.
pub const GROUP: &str = "operators.coreos.com";

//! From what was observed to the next phase and desired objects; CRD safety.

pub mod apply;
pub mod copy;
pub mod crd_safety;
pub mod csv;
mod fields;
pub mod go_types;
pub mod group;
pub mod hash;
pub mod inventory;
pub mod labels;
pub mod permissions;
pub mod removal;
mod service;
pub mod steps;

pub use olmfleet_model::json;

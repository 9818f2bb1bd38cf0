//! From what was observed to the next phase and desired objects; CRD safety.

pub mod copy;
pub mod crd_safety;
pub mod csv;
pub mod group;
pub mod hash;
pub mod inventory;
pub mod json;
pub mod labels;
pub mod permissions;
pub mod removal;
pub mod steps;

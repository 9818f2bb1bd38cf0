//! From what was observed to the next phase and desired objects; CRD safety.

pub mod hash;
pub mod json;
pub mod labels;

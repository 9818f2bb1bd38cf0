//! Copied CSVs.
//!
//! The resolver says which originals are copied where. The agent keeps those operations in the
//! cluster, spreads each over its namespaces, and remembers of each copy only what tells whether
//! it has changed.

mod olm_config;
mod operations;
mod plan;
mod spread;
mod write;

pub use self::operations::Operations;
pub use self::spread::run;

//! The harness of the end-to-end tests, which are in `e2e/`.
//!
//! Most tests play on a [`Stage`]: a namespace of their own, in one shared cluster where
//! `olmfleet standalone` runs. A test that needs more starts a [`Cluster`] of its own.
//! Logs stay in `target/debug/testbed-logs/`.

pub mod faults;
mod launch;
pub mod simulated;
mod stage;

pub use launch::{Ran, Roles, Run, StartResolver, binary, http_get, logs, olmfleet, shared};
pub use olmfleet_testbed::kinds::*;
pub use olmfleet_testbed::*;
pub use serde_json::{Value, json};
pub use stage::{Stage, is_succeeded};

/// What tests and helpers return.
pub type Result<T = (), E = anyhow::Error> = std::result::Result<T, E>;

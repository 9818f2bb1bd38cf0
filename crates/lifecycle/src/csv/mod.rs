//! The life of a ClusterServiceVersion (CSV).
//!
//! ```text
//! Cluster ──► Facts ──► advance ──► a new status, and perhaps "install now"
//!    │          ▲
//!    └──► plan ─┴─► Changes: the writes that would make the CSV's objects what they should be
//! ```
//!
//! Nothing is remembered between passes, so a CSV can be picked up in any phase, from any OLM.

mod api_services;
mod certificate;
mod chain;
mod change;
mod cluster;
mod condition;
mod config;
mod deployment;
mod drift;
mod edits;
mod facts;
mod health;
mod install;
mod outside;
mod phases;
mod pods;
mod preflight;
mod pull_secrets;
mod recovery;
mod removal;
mod requirements;
mod rights;
mod serving;
mod webhooks;

#[cfg(test)]
mod tests;

pub use certificate::CertificateError;
pub use chain::{Chain, has_installed};
pub use change::{Cause, Change, Write};
pub use cluster::{Cluster, Crd, Grants, Kind};
pub use condition::{condition_changes, condition_status};
pub use config::{DeploymentConfig, HONOR_SELECTOR, subscription_of};
pub use drift::merge_patch;
pub use facts::Facts;
pub use health::{HealthStatus, is_observed, is_rolled_out};
pub use install::{Configs, Edits, InstallError, Plan, Setting, plan};
pub use outside::{ConfigChange, Trouble, trouble};
pub use phases::{InstallFailure, Next, Progress};
pub use pods::{PodCause, PodSummary};
pub use preflight::{preflight, trials};
pub use pull_secrets::{InvalidPullSecret, PULL_SECRETS, pull_secrets};
pub use removal::{FINALIZER, calls_an_operator, made_for, removal};
pub use rights::is_granted;

use olm_api::ClusterServiceVersion as Csv;

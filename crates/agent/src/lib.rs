//! The part of olmfleet that runs in each cluster.
//!
//! ```text
//! run ─► controllers/* ─► inventory ─► catalogs ─► link
//!              └──────────────┴─► state ─► kube-cache
//! ```
//!
//! Watches keep the caches in `state` current. Each controller subscribes to those that it reads,
//! queues the keys that changed, decides in a pure function and writes the difference through
//! [`kube_cache::Api`], which shows every write to the caches at once.

pub mod admin;
mod catalogs;
mod config;
mod controllers;
mod custom_resources;
mod error;
mod events;
#[cfg(test)]
mod fixtures;
mod inventory;
mod leader;
pub mod link;
mod monitor;
mod paths;
mod proxy;
mod registry;
mod run;
mod run_beside;
mod state;
pub mod takeover;

pub use config::{CatalogPorts, Config};
pub use error::Error;
pub use kube_cache::ApiError;
pub use leader::while_leading;
pub use monitor::Monitor;
pub use run::run;

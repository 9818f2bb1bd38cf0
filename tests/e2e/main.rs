//! End-to-end tests on real control planes. The harness is this package's library.

mod catalog;
mod catalog_sources;
mod demo;
mod deploy;
mod fleet;
mod groups;
mod identity;
mod monitoring;
mod operator_object;
mod packages;
mod registry;
mod resolve;
mod takeover;
mod testbed;

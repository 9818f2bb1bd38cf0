//! End-to-end tests on real control planes. The harness is this package's library.

mod catalog;
mod catalog_sources;
mod crd_safety;
mod demo;
mod deploy;
mod fleet;
mod groups;
mod identity;
mod healing;
mod monitoring;
mod operator_object;
mod packages;
mod plans;
mod pod;
mod pods;
mod registry;
mod resolve;
mod scripts;
mod rollouts;
mod takeover;
mod testbed;

//! End-to-end tests on real control planes. The harness is this package's library.

mod catalog;
mod catalog_sources;
mod crd_safety;
mod csv;
mod demo;
mod deploy;
mod faults;
mod fleet;
mod fleet_bench;
mod groups;
mod healing;
mod identity;
mod monitoring;
mod operator_object;
mod packages;
mod plans;
mod pod;
mod pods;
mod registry;
mod replicas;
mod resolve;
mod rollouts;
mod scripts;
mod storage;
mod takeover;
mod testbed;

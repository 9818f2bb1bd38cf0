//! End-to-end tests on real control planes. The harness is this package's library.

mod demo;
mod monitoring;
mod operator_object;
mod takeover;
mod testbed;

//! End-to-end tests on real control planes. The harness is this package's library.

mod testbed;

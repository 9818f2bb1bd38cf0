//! The demo and the benchmarks, each at its smallest.

mod demo;
mod fleet_bench;
mod node;

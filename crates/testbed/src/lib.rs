//! Local control planes for the demo, the tests and the benchmarks.
//!
//! A [`Cluster`] is a real etcd, kube-apiserver and kube-controller-manager on loopback; only the
//! kubelet is simulated. Every call blocks, and no [`Process`] outlives the one that started it.

mod api;
mod catalog_server;
mod cluster;
mod credentials;
mod fixture;
pub mod kinds;
mod kubelet;
mod node;
mod postgres;
mod process;
pub mod programs;
mod roles;
mod runtime;
mod wait;

pub use api::{Api, condition, items, merge, text};
pub use catalog_server::CatalogServer;
pub use cluster::{Cluster, Request};
pub use fixture::{
    Bundle, catalog_config_map, crd, deployment, olm_object, operator_group, write_bundles,
    write_catalog,
};
pub use kubelet::PodState;
pub use node::Node;
pub use postgres::Postgres;
pub use process::{Process, Scratch, free_port};
pub use roles::{Olmfleet, Resolver};
pub use runtime::{Task, block_on};
pub use wait::{stays, until, until_within};

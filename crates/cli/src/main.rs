//! Operator Lifecycle Manager for fleets of Kubernetes clusters.

fn main() {}

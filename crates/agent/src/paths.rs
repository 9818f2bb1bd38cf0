//! Where the API server has the objects of a kind.

use kube_cache::Path;
use olmfleet_lifecycle::steps::Kind;

/// The objects in `namespace`, or all if that is empty or the kind has no namespaces.
pub fn collection(kind: &Kind, version: &str, namespace: &str) -> Path {
    let namespace = if kind.namespaced { namespace } else { "" };
    Path::new(&kind.api_version(version), kind.plural).within(namespace)
}

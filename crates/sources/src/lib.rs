//! Fetching catalogs and bundles: OCI images, directories, ConfigMaps and `api.Registry` servers.

mod blobs;
pub mod directory;
#[allow(dead_code)]
mod limits;
#[expect(dead_code, reason = "catalog images are read next")]
pub mod oci;

pub use blobs::{BlobDir, write_synced};
pub use limits::Exceeded;

/// The innermost cause, which for a network error is the only one that says what happened.
fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Whether a URL's host is this machine, and so is never reached through a proxy.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

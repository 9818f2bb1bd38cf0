//! Copied CSVs.

use olm_api::ClusterServiceVersion;

use crate::context::Context;

/// The hash of what an original's copies hold, or none if it is to have none.
pub fn copy_hash(_: &Context, csv: &ClusterServiceVersion) -> Option<String> {
    olmfleet_lifecycle::copy::content_hash(csv)
}

//! Fetching catalogs and bundles: OCI images, directories, ConfigMaps and `api.Registry` servers.

mod blobs;

pub use blobs::{BlobDir, write_synced};

//! Fetching catalogs and bundles: OCI, directory, ConfigMap, api.Registry.

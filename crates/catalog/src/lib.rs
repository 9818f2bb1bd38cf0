//! Versions, ranges, file-based catalogs, bundles and the index.

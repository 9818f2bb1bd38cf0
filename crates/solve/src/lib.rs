//! Choosing bundles, and explaining why not.

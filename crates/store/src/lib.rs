//! Decisions and clusters behind one trait, and blobs by digest.

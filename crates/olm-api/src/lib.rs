//! The operators.coreos.com types and the CRDs generated from them.

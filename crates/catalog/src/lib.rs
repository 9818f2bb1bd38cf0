//! Versions, ranges, file-based catalogs, bundles and the index.

mod digest;
mod names;
mod range;
mod text;
mod version;

pub use digest::{Digest, InvalidDigest};
pub use names::{BundleName, ChannelName, Gvk, PackageName};
pub use range::{InvalidRange, VersionRange};
pub use version::{InvalidVersion, Version};

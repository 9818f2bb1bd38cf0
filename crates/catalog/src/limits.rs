//! The largest input that is accepted. `docs/limits.md` lists the same figures.

const MIB: usize = 1 << 20;

/// All the files of one catalog together. Most of a large one is manifests that are not kept,
/// since their bundles have images.
pub const CATALOG_BYTES: usize = 4096 * MIB;
/// The manifests that are kept: those of the bundles without an image.
pub const CATALOG_MANIFESTS: usize = 1024 * MIB;
/// What loading a catalog keeps in memory: its index, and what is shown of its bundles.
pub const CATALOG_MEMORY: usize = 512 * MIB;
/// The same for a ConfigMap, with its manifests counted for each bundle that they are part of.
pub const CONFIG_MAP_MEMORY: usize = 128 * MIB;
/// One file of a catalog.
pub const FILE_BYTES: usize = 256 * MIB;
/// The number of files and directories in one catalog.
pub const CATALOG_FILES: usize = 500_000;
/// The number of bundles in one catalog.
pub const CATALOG_BUNDLES: usize = 250_000;
/// The number of problems at which loading gives up.
pub const PROBLEMS: usize = 10_000;
/// One JSON or YAML document.
pub const DOCUMENT_BYTES: usize = 64 * MIB;
/// Maps, lists, keys and values in one YAML document.
pub const DOCUMENT_NODES: usize = 1_000_000;
/// One JSON document, or the manifests of one bundle, once parsed.
pub const PARSED_BYTES: usize = 256 * MIB;
/// What YAML aliases add to one input: a whole catalog, a bundle image, or a file of objects.
pub const ALIAS_BYTES: usize = 16 * MIB;
/// The cause of a problem is cut to this.
pub const CAUSE_BYTES: usize = 4096;
/// Levels of maps and lists in one document.
pub const NESTING: usize = 100;
/// The manifests of one bundle.
pub const BUNDLE_BYTES: usize = 48 * MIB;

/// A limit in bytes, as messages write it.
pub fn mebibytes(limit: usize) -> String {
    format!("{} MiB", limit / MIB)
}

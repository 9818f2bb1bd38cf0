//! From views and catalogs to decisions, for sessions and previews alike.

mod bundle_apis;
mod memo;
mod packed;
mod solver;

pub use self::bundle_apis::{BundleApis, BundleApisCache};
pub use self::packed::{PackedCluster, PackedView, ViewReader, unpack_record};
pub use self::solver::{SLICE, Solver};

pub struct Engine {
    pub solver: Solver,
    pub apis: BundleApisCache,
}

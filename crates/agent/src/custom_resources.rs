//! Reading all objects of a CRD, a page at a time.

use kube_cache::{Api, ApiError, Path};
use olmfleet_lifecycle::crd_safety::{Scan, ScanResult};
use serde_json::Value;

/// How many custom resources are in memory at a time.
const PAGE: usize = 50;

/// The objects of the CRD named `crd`, which is always `<plural>.<group>`.
pub fn path(crd: &str, version: &str) -> Path {
    let (plural, group) = crd.split_once('.').unwrap_or_default();
    Path::new(&format!("{group}/{version}"), plural)
}

/// Feeds `objects` to `scan`. One that cannot be parsed is an error: it has not been checked.
pub async fn scan(
    api: &Api,
    objects: &Path,
    mut scan: Scan,
    may_lose: &(dyn Fn(&str) -> bool + Sync),
) -> Result<ScanResult, ApiError> {
    let (mut page, mut unparsed) = (Vec::new(), None);
    let mut visit = |object: &str| {
        match serde_json::from_str::<Value>(object) {
            Ok(object) => page.push(object),
            Err(error) => unparsed = Some(error),
        }
        if page.len() == PAGE {
            scan.feed(&std::mem::take(&mut page), may_lose);
        }
    };
    api.for_each(objects, PAGE, &mut visit).await?;
    scan.feed(&page, may_lose);
    unparsed.map_or_else(|| Ok(scan.finish()), |error| Err(error.into()))
}

//! What rewriting a CRD's objects at its storage version would prune.

use olmfleet_catalog::crd::{Crd, CrdVersion};

use super::{Scan, objects::listed, scan::Pruning};

/// What has to be known before objects are rewritten.
#[derive(Default)]
pub struct MigrationReview {
    /// One per stored version that has fields which rewriting would prune.
    pub scans: Vec<Scan>,
    /// Set if such a version is not served, so that nobody can see which objects set them.
    pub unreadable: Option<String>,
}

/// Reviews rewriting every object of `crd` through its preferred version.
pub fn review_migration(crd: &Crd) -> MigrationReview {
    let mut review = MigrationReview::default();
    if crd.converts_by_webhook {
        return review;
    }
    let storage = crd.versions.iter().filter(|version| version.storage && !version.served);
    let passed: Vec<_> = crd.preferred().into_iter().chain(storage).collect();
    for before in crd.versions.iter().filter(|version| version.stored) {
        let others = || passed.iter().filter(|after| after.shape != before.shape);
        let pruning = |after: &&CrdVersion| Pruning {
            before: before.shape.clone(),
            after: after.shape.clone(),
        };
        if !before.served {
            let dropped = others().flat_map(|after| before.shape.dropped_fields(&after.shape));
            let fields = listed(dropped.filter(|field| !field.is_status()));
            if !fields.is_empty() {
                let version = &before.name;
                review.unreadable = Some(format!(
                    "objects stored as {version} may set {fields}, which cannot be checked while \
                     {version} is not served"
                ));
            }
        } else if others().next().is_some() {
            let mut scan = Scan::new(&crd.name, &before.name);
            scan.prunings.extend(others().map(pruning));
            review.scans.push(scan);
        }
    }
    review
}

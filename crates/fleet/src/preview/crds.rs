//! What the bundles on an upgrade path take out of CRDs.

use std::collections::BTreeMap;

use olmfleet_catalog::crd::Crd;
use olmfleet_model::{BundleName, StoredVersions};

/// What may make a cluster refuse a bundle of the path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CrdRisks {
    /// The versions that go away while objects are, or may be, stored at them.
    pub versions: Vec<DroppedVersion>,
    /// The fields that go away.
    pub fields: Vec<DroppedFields>,
}

/// A version of a CRD that goes away. If objects are stored at it, the upgrade is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DroppedVersion {
    /// The CRD.
    pub crd: String,
    /// The version.
    pub version: String,
    /// The bundle that lacks it.
    pub bundle: BundleName,
    /// Whether objects are known to be stored at it. Otherwise the cluster has not said.
    pub was_stored: bool,
}

/// Fields of a CRD that go away. If an object sets one, the upgrade is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DroppedFields {
    /// The CRD.
    pub crd: String,
    /// Their paths. None is under `status`.
    pub fields: Vec<String>,
    /// The bundle that lacks them.
    pub bundle: BundleName,
}

impl CrdRisks {
    /// Follows each CRD from the `installed` bundle, and what the cluster has `reported` of it.
    pub(super) fn of<'a>(
        installed: &'a [Crd],
        reported: &StoredVersions,
        path: impl Iterator<Item = (&'a BundleName, &'a [Crd])>,
    ) -> Self {
        let mut risks = Self::default();
        let mut current: BTreeMap<_, _> = installed.iter().map(|crd| (&crd.name, crd)).collect();
        // By CRD: each version that may hold objects, and whether that is certain.
        let mut stored = BTreeMap::<&str, BTreeMap<&str, bool>>::new();
        for crd in installed {
            let guesses = crd.versions.iter().map(|version| (&*version.name, version.storage));
            stored.insert(&crd.name, guesses.collect());
        }
        for (crd, versions) in reported {
            stored.insert(crd, versions.iter().map(|version| (&**version, true)).collect());
        }
        for (bundle, new) in path.flat_map(|(bundle, crds)| crds.iter().map(move |c| (bundle, c))) {
            let stored = stored.entry(&new.name).or_default();
            let dropped = stored.extract_if(.., |version, _| new.version(version).is_none());
            risks.versions.extend(dropped.map(|(version, was_stored)| DroppedVersion {
                crd: new.name.clone(),
                version: version.to_owned(),
                bundle: bundle.clone(),
                was_stored,
            }));
            let storage = new.versions.iter().filter(|version| version.storage);
            stored.extend(storage.map(|version| (&*version.name, true)));

            let old = current.insert(&new.name, new);
            let dropped = old.into_iter().flat_map(|old| old.dropped_fields(new));
            let fields: Vec<_> = dropped.map(|field| field.to_string()).collect();
            if !fields.is_empty() {
                let crd = new.name.clone();
                risks.fields.push(DroppedFields { crd, fields, bundle: bundle.clone() });
            }
        }
        risks
    }
}

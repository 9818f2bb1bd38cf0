//! The APIs that CSVs provide and groups claim.

use std::collections::BTreeSet;

use olm_api::{ApiDescription, ClusterServiceVersion, OperatorGroup};

use crate::labels;

/// Annotation on a group: the APIs that no intersecting group may provide.
pub const PROVIDED_APIS: &str = "olm.providedAPIs";

/// APIs, each written `Kind.version.group`.
pub type Apis = BTreeSet<String>;

/// An API that a CSV owns.
pub(super) struct OwnedApi<'a> {
    pub description: &'a ApiDescription,
    pub plural: &'a str,
    pub group: &'a str,
    pub is_crd: bool,
}

impl OwnedApi<'_> {
    pub fn id(&self) -> String {
        format!("{}.{}.{}", self.description.kind, self.description.version, self.group)
    }
}

pub(super) fn owned_apis(csv: &ClusterServiceVersion) -> impl Iterator<Item = OwnedApi<'_>> {
    let crds = csv.spec.crds.owned.iter().filter_map(|description| {
        let (plural, group) = description.name.split_once('.')?;
        Some(OwnedApi { description, plural, group, is_crd: true })
    });
    crds.chain(csv.spec.api_services.owned.iter().map(|description| OwnedApi {
        description,
        plural: &description.name,
        group: &description.group,
        is_crd: false,
    }))
}

/// The CRDs and aggregated APIs that a CSV owns.
pub fn provided_apis(csv: &ClusterServiceVersion) -> Apis {
    // Spelled as the annotation reads back, or a claim could never be seen to have been made.
    owned_apis(csv).flat_map(|api| parse(&api.id())).collect()
}

/// The APIs in a group's annotation.
pub fn claimed_apis(group: &OperatorGroup) -> Apis {
    parse(labels::annotation(&group.metadata, PROVIDED_APIS).unwrap_or_default())
}

fn parse(list: &str) -> Apis {
    let entries = list.split(',').filter(|entry| entry.matches('.').count() >= 2);
    entries.map(|entry| entry.split_whitespace().collect()).collect()
}

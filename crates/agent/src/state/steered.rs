//! An assignment as OLM is given it: a Manual Subscription to a CatalogSource of its own.
//!
//! That CatalogSource is named after the release's image, so each step of a plan says which release
//! OLM has made it from. It is in the operator's namespace, where no other resolves against it.

use olm_api::{Approval, Subscription};
use olmfleet_lifecycle::labels::annotation;
use olmfleet_lifecycle::steps::GENERATED_BY;
use olmfleet_model::annotations::FLEET_REVISION;
use olmfleet_model::{CatalogRef, Digest};
use serde::{Deserialize, Serialize};

use super::assignments::Record;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Steered {
    /// The release's catalog image, by digest. Empty if it has none.
    pub image: String,
    /// The bundle to end at, which a first install starts with.
    pub target: String,
}

impl Record {
    /// OLM names a Service after a CatalogSource, which allows no dot and 63 characters.
    fn source_prefix(&self) -> String {
        format!("olmfleet-{:.36}-{:.4}", self.name.replace('.', "-"), Digest::of(&self.name).hex())
    }

    /// The name of its CatalogSource, and the image of that.
    pub fn pinned_source(&self) -> Option<(String, &str)> {
        let image = &self.steered.as_ref().filter(|steered| !steered.image.is_empty())?.image;
        Some((format!("{}{:.8}", self.source_prefix(), Digest::of(image).hex()), image))
    }

    /// Whether a CatalogSource is its own, for this release or another.
    pub fn has_pinned(&self, namespace: &str, source: &str) -> bool {
        namespace == self.namespace && source.starts_with(&self.source_prefix())
    }

    /// Whether a plan has generated `other` from one of its own CatalogSources.
    pub fn has_generated(&self, other: &Subscription) -> bool {
        annotation(&other.metadata, GENERATED_BY).is_some()
            && self.has_pinned(&other.spec.source_namespace, &other.spec.source)
    }

    /// The fleet catalog, as the resolver knows it.
    pub fn catalog(&self) -> CatalogRef {
        let spec = &self.subscription;
        CatalogRef { namespace: spec.source_namespace.clone(), name: spec.source.clone() }
    }

    pub fn revision(&self) -> Option<&String> {
        self.annotations.get(FLEET_REVISION)
    }

    /// What its Subscription is to say in the cluster.
    pub fn as_written(&self) -> Self {
        let mut written = self.clone();
        if let Some(((source, _), steered)) = self.pinned_source().zip(self.steered.as_ref()) {
            let spec = &mut written.subscription;
            (spec.source, spec.source_namespace) = (source, self.namespace.clone());
            spec.starting_csv.clone_from(&steered.target);
            spec.install_plan_approval = Approval::Manual;
            // OLM follows no pin, so none is shown.
            written.annotations.retain(|key, _| key == FLEET_REVISION);
        }
        written
    }
}

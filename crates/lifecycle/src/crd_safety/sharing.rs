//! A CRD is cluster-wide: what one installation may take from others, and whose consent counts.

use std::collections::BTreeSet;

use olm_api::ClusterServiceVersion;
use olmfleet_catalog::crd::Crd;
use olmfleet_model::Targets;

use super::objects::listed;
use crate::labels;

/// How far the people of one installation have agreed to lose fields to a bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consent {
    /// Not at all.
    None,
    /// In its own namespace. That is all that someone who may edit a Subscription has a say in.
    OwnNamespace,
    /// Also in the namespaces that it serves, and of cluster-scoped objects. It takes an admin.
    Served,
}

/// An installation, as the keeper of the objects that it serves.
#[derive(Clone, Debug)]
pub struct Keeper {
    /// Its namespace.
    pub namespace: String,
    /// The namespaces that it serves, once they are known.
    pub targets: Option<Targets>,
    /// What its people have agreed to.
    pub consent: Consent,
}

impl Keeper {
    fn keeps(&self, namespace: &str) -> bool {
        namespace.is_empty()
            || namespace == self.namespace
            || self.targets.as_ref().is_some_and(|targets| targets.contains(namespace))
    }

    fn gives_up(&self, namespace: &str) -> bool {
        self.consent == Consent::Served
            || (self.consent == Consent::OwnNamespace && namespace == self.namespace)
    }
}

/// Whether objects in `namespace` may lose fields: somebody keeps them, and all who do agree.
pub fn may_lose(keepers: &[Keeper], namespace: &str) -> bool {
    let mut keepers = keepers.iter().filter(|keeper| keeper.keeps(namespace)).peekable();
    keepers.peek().is_some() && keepers.all(|keeper| keeper.gives_up(namespace))
}

/// Another installation that owns or requires a CRD.
#[derive(Clone, Debug)]
pub struct User {
    /// Its namespace.
    pub namespace: String,
    /// Its CSV.
    pub csv: String,
    /// Whether it owns the CRD, and so may use any field. Others use fields only through objects.
    pub owns: bool,
    versions: BTreeSet<String>,
}

impl User {
    /// `None` if the CSV has nothing to do with the CRD of that name.
    pub fn of(csv: &ClusterServiceVersion, crd: &str) -> Option<Self> {
        let crds = &csv.spec.crds;
        let used = crds.owned.iter().chain(&crds.required).filter(|api| api.name == crd);
        let versions: BTreeSet<_> = used.map(|api| api.version.clone()).collect();
        (!versions.is_empty()).then(|| Self {
            namespace: labels::namespace(&csv.metadata).to_owned(),
            csv: labels::name(&csv.metadata).to_owned(),
            owns: crds.owned.iter().any(|api| api.name == crd),
            versions,
        })
    }

    /// What replacing `live` by `new` would take from it, if anything.
    pub fn would_lose(&self, live: &Crd, new: &Crd) -> Option<String> {
        let unserved = |version: &&String| live.serves(version) && !new.serves(version);
        let versions = listed(self.versions.iter().filter(unserved));
        if !versions.is_empty() {
            return Some(format!("version {versions}"));
        }
        let fields = self.owns.then(|| listed(live.dropped_fields(new)))?;
        (!fields.is_empty()).then_some(fields)
    }
}

impl std::fmt::Display for User {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.csv)
    }
}

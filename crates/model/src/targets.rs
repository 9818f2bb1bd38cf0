//! The namespaces that an OperatorGroup serves.

use std::collections::BTreeSet;

use olm_api::{ClusterServiceVersion, OperatorGroup};
use serde::{Deserialize, Serialize};

use crate::annotations::TARGET_NAMESPACES;

/// The namespaces that a group serves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Targets {
    /// Every namespace, now and later.
    All,
    /// These, which may be none.
    List(BTreeSet<String>),
}

impl Targets {
    /// What a group's status says, once it has been worked out.
    pub fn of_group(group: &OperatorGroup) -> Option<Self> {
        let status = &group.status;
        let known = status.last_updated.is_some() || !status.namespaces.is_empty();
        known.then(|| Self::from_names(status.namespaces.iter().map(String::as_str)))
    }

    /// What a CSV's membership annotation says.
    pub fn of_csv(csv: &ClusterServiceVersion) -> Option<Self> {
        let list = csv.metadata.annotations.as_ref()?.get(TARGET_NAMESPACES)?;
        Some(Self::from_names(list.split(',')))
    }

    fn from_names<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let names: BTreeSet<_> = names.map(str::to_owned).collect();
        if names.len() == 1 && names.contains("") { Self::All } else { Self::List(names) }
    }

    /// The sorted names, in which one empty name stands for all.
    pub fn names(&self) -> Vec<String> {
        match self {
            Self::All => vec![String::new()],
            Self::List(names) => names.iter().cloned().collect(),
        }
    }

    /// Whether a namespace is served.
    pub fn contains(&self, namespace: &str) -> bool {
        match self {
            Self::All => true,
            Self::List(names) => names.contains(namespace),
        }
    }

    /// Whether no namespace is served.
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::List(names) if names.is_empty())
    }
}

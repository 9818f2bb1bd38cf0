//! The namespaces that a group serves.

use std::collections::{BTreeMap, BTreeSet};

use olm_api::{ClusterServiceVersion, InstallModeType, OperatorGroup, StringMap};

use crate::labels::{self, TARGET_NAMESPACES};

const NAMESPACE_LABEL_PREFIX: &str = "olm.operatorgroup.uid/";

/// The namespaces that a group serves.
#[derive(Clone, Debug, PartialEq, Eq)]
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
        Some(Self::from_names(labels::annotation(&csv.metadata, TARGET_NAMESPACES)?.split(',')))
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

    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Self::List(names) if names.is_empty())
    }

    /// The install modes that an operator in `home` needs, each with words for what it watches.
    pub(super) fn modes_needed(&self, home: &str) -> Vec<(InstallModeType, String)> {
        let own = (InstallModeType::OwnNamespace, "own namespace".to_owned());
        match self {
            Self::All => vec![(InstallModeType::AllNamespaces, "all namespaces".to_owned())],
            Self::List(names) if names.len() > 1 => {
                let many = (InstallModeType::MultiNamespace, format!("{} namespaces", names.len()));
                std::iter::once(many).chain(names.contains(home).then_some(own)).collect()
            }
            Self::List(names) if names.contains(home) => vec![own],
            Self::List(_) => vec![(InstallModeType::SingleNamespace, "one namespace".to_owned())],
        }
    }
}

/// Whether two groups reach a common namespace. One with targets reaches its own namespace too.
pub(super) fn intersect(a: &OperatorGroup, b: &OperatorGroup) -> bool {
    let reach = |group: &OperatorGroup| {
        let mut targets = Targets::of_group(group).filter(|targets| !targets.is_empty())?;
        if let Targets::List(names) = &mut targets {
            names.insert(labels::namespace(&group.metadata).to_owned());
        }
        Some(targets)
    };
    match reach(a).zip(reach(b)) {
        None => false,
        Some((Targets::List(a), Targets::List(b))) => !a.is_disjoint(&b),
        Some(_) => true,
    }
}

/// The labels to set or, with `None`, to remove, so that a namespace names the groups that list it.
pub fn namespace_label_changes<'a>(
    namespace: &str,
    labels: &StringMap,
    groups: impl Iterator<Item = &'a OperatorGroup>,
) -> BTreeMap<String, Option<&'static str>> {
    let wanted: BTreeSet<String> = groups
        .filter(|group| group.status.namespaces.iter().any(|target| target == namespace))
        .filter_map(|group| {
            Some(format!("{NAMESPACE_LABEL_PREFIX}{}", group.metadata.uid.as_ref()?))
        })
        .collect();
    let stale = (labels.keys())
        .filter(|key| key.starts_with(NAMESPACE_LABEL_PREFIX) && !wanted.contains(*key))
        .map(|key| (key.clone(), None));
    let missing = wanted.iter().filter(|key| !labels.contains_key(*key));
    stale.chain(missing.map(|key| (key.clone(), Some("")))).collect()
}

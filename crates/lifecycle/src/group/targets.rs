//! The namespaces that a group serves.

use std::collections::{BTreeMap, BTreeSet};

use olm_api::{InstallModeType, OperatorGroup, StringMap};
use olmfleet_model::Targets;

use crate::labels;

const NAMESPACE_LABEL_PREFIX: &str = "olm.operatorgroup.uid/";

/// The install modes that an operator in `home` needs, each with words for what it watches.
pub(super) fn modes_needed(targets: &Targets, home: &str) -> Vec<(InstallModeType, String)> {
    let own = (InstallModeType::OwnNamespace, "own namespace".to_owned());
    match targets {
        Targets::All => vec![(InstallModeType::AllNamespaces, "all namespaces".to_owned())],
        Targets::List(names) if names.len() > 1 => {
            let many = (InstallModeType::MultiNamespace, format!("{} namespaces", names.len()));
            std::iter::once(many).chain(names.contains(home).then_some(own)).collect()
        }
        Targets::List(names) if names.contains(home) => vec![own],
        Targets::List(_) => vec![(InstallModeType::SingleNamespace, "one namespace".to_owned())],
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

//! Packages and channels for a tree of bundle directories, which declares neither.

use std::collections::{BTreeMap, HashMap, HashSet};

use olmfleet_model::{BundleName, ChannelName, PackageName, Version};

use crate::DeclaredEntry;

/// What one bundle directory says about its place in the package.
pub(crate) struct TreeBundle {
    pub path: String,
    pub version: Version,
    pub entry: DeclaredEntry,
    pub channels: Vec<ChannelName>,
    pub default_channel: Option<ChannelName>,
}

pub(crate) type Tree = BTreeMap<PackageName, Vec<TreeBundle>>;

/// The entries of a channel, and those that are cut off from its head. `bundles` is oldest first.
pub(crate) fn entries(
    bundles: &[TreeBundle],
    channel: &ChannelName,
) -> (Vec<DeclaredEntry>, Vec<DeclaredEntry>) {
    connected(chained(members(bundles, channel)))
}

/// The bundles that name the channel, and all that those replace, oldest first.
fn members(bundles: &[TreeBundle], channel: &ChannelName) -> Vec<DeclaredEntry> {
    let by_name: HashMap<_, _> =
        bundles.iter().map(|bundle| (&bundle.entry.name, &bundle.entry)).collect();
    let mut inside = HashSet::new();
    for bundle in bundles.iter().filter(|bundle| bundle.channels.contains(channel)) {
        let mut next = Some(&bundle.entry);
        while let Some(entry) = next.filter(|entry| inside.insert(&entry.name)) {
            next = by_name.get(&entry.replaces).copied();
        }
    }
    bundles
        .iter()
        .map(|bundle| &bundle.entry)
        .filter(|entry| inside.contains(&entry.name))
        .cloned()
        .collect()
}

fn superseded(entries: &[DeclaredEntry]) -> HashSet<BundleName> {
    entries.iter().flat_map(|entry| entry.skips.iter().chain([&entry.replaces])).cloned().collect()
}

/// Makes each entry without a `replaces` replace the newest older one that nothing upgrades yet.
fn chained(mut entries: Vec<DeclaredEntry>) -> Vec<DeclaredEntry> {
    let skipped: HashSet<_> = entries.iter().flat_map(|entry| &entry.skips).cloned().collect();
    // An entry that is only skipped is off the head's chain, and so upgrades nothing.
    let is_on_chain = |entry: &DeclaredEntry, replaced: &HashSet<BundleName>| {
        !skipped.contains(&entry.name) || replaced.contains(&entry.name)
    };
    let mut replaced = HashSet::new();
    for entry in entries.iter().rev() {
        if is_on_chain(entry, &replaced) {
            replaced.insert(entry.replaces.clone());
        }
    }
    let mut loose_end = None;
    for entry in &mut entries {
        if entry.replaces.is_empty() && is_on_chain(entry, &replaced) {
            entry.replaces = loose_end.take().unwrap_or_default();
        }
        if !skipped.contains(&entry.name) && !replaced.contains(&entry.name) {
            loose_end = Some(entry.name.clone());
        }
    }
    entries
}

/// Splits off the entries that the newest head does not lead to, as when the tree has a gap.
fn connected(entries: Vec<DeclaredEntry>) -> (Vec<DeclaredEntry>, Vec<DeclaredEntry>) {
    let superseded = superseded(&entries);
    let Some(head) = entries.iter().rfind(|entry| !superseded.contains(&entry.name)) else {
        return (entries, Vec::new());
    };
    let by_name: HashMap<_, _> = entries.iter().map(|entry| (&entry.name, entry)).collect();
    let mut reached = HashSet::new();
    let mut pending = vec![head];
    while let Some(entry) = pending.pop() {
        if reached.insert(entry.name.clone()) {
            let older = entry.skips.iter().chain([&entry.replaces]);
            pending.extend(older.filter_map(|name| by_name.get(name)));
        }
    }
    entries.into_iter().partition(|entry| reached.contains(&entry.name))
}

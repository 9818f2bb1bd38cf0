//! Packages and channels for a tree of bundle directories, which declares neither.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use olmfleet_model::{BundleName, ChannelName, PackageName, Version};

use crate::{CatalogBuilder, DeclaredEntry, DeclaredPackage, Effect, LoadError};

/// What one bundle directory says about its place in the package.
pub(crate) struct TreeBundle {
    pub path: String,
    pub version: Version,
    pub entry: DeclaredEntry,
    pub channels: Vec<ChannelName>,
    pub default_channel: Option<ChannelName>,
}

pub(crate) type Tree = BTreeMap<PackageName, Vec<TreeBundle>>;

impl CatalogBuilder<'_> {
    pub(crate) fn declare_tree(&mut self) -> Result<(), LoadError> {
        for (name, mut bundles) in std::mem::take(&mut self.tree) {
            bundles.sort_by(|a, b| (&a.version, &a.entry.name).cmp(&(&b.version, &b.entry.name)));
            let channels: BTreeSet<_> =
                bundles.iter().flat_map(|bundle| &bundle.channels).collect();
            let newest = bundles.last().map_or("", |newest| &newest.path);
            self.enter_file(newest.rsplit_once('/').map_or(newest, |(parent, _)| parent), 0)?;
            for &channel in &channels {
                let (entries, cut_off) = connected(chained(members(&bundles, channel)));
                self.add_entries(&name, channel, entries);
                self.check_limits()?;
                for DeclaredEntry { name: bundle, .. } in cut_off {
                    let cause = format!(
                        "bundle {bundle} is left out of channel {channel}: no chain of replaces \
                         or skips leads from it to the newest bundle"
                    );
                    self.report(Effect::Ignored, Some(&name), cause);
                }
            }
            let stated = bundles.iter().rev().filter_map(|bundle| bundle.default_channel.as_ref());
            let implied = bundles.iter().rev().flat_map(|bundle| &bundle.channels);
            let default = stated.chain(implied).find(|channel| channels.contains(channel));
            let default_channel = default.cloned().unwrap_or_default();
            self.add_package(DeclaredPackage { name, default_channel, icon: None });
        }
        Ok(())
    }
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
    let superseded = superseded(&entries);
    let replaced: HashSet<_> = entries.iter().map(|entry| entry.replaces.clone()).collect();
    let mut loose_end = None;
    for entry in &mut entries {
        // What an entry that is only skipped replaces would be off the head's chain.
        let only_skipped = superseded.contains(&entry.name) && !replaced.contains(&entry.name);
        if entry.replaces.is_empty() && !only_skipped {
            entry.replaces = loose_end.take().unwrap_or_default();
        }
        if !superseded.contains(&entry.name) {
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

//! Channels, and the order of their entries.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use olmfleet_model::{BundleName, ChannelName, Version, VersionRange};

use crate::Bundle;

/// A stream of upgrades within a package.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Channel {
    /// Its name.
    pub name: ChannelName,
    /// The author's message, if the channel is deprecated.
    pub deprecation: Option<String>,
    /// The first `ordered` are in order of preference; the rest by name. Never empty.
    entries: Vec<Entry>,
    ordered: usize,
}

/// A bundle's place in a channel.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The bundle.
    pub bundle: Arc<Bundle>,
    /// The bundle that it upgrades, which need not be in the catalog.
    pub replaces: Option<BundleName>,
    /// Further bundles that it upgrades, and that should no longer be installed.
    pub skips: Vec<BundleName>,
    /// Further versions that it upgrades.
    pub skip_range: Option<VersionRange>,
}

impl Entry {
    /// Whether an edge leads from the installed operator `name` at `version` to this entry.
    pub fn upgrades(&self, name: &str, version: Option<&Version>) -> bool {
        self.replaces.iter().chain(&self.skips).any(|older| older == name)
            || self.skip_range.as_ref().zip(version).is_some_and(|(range, v)| range.contains(v))
    }
}

/// Entries that have no order. The wording holds the fragments of OLM's that scripts match.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum InvalidChannel {
    #[error("it has no entries")]
    Empty,
    #[error("it lists {0} twice")]
    Repeated(BundleName),
    #[error("no channel heads: every entry is replaced or skipped by another")]
    NoHead,
    #[error(
        "a unique replacement chain within a channel is required, but nothing replaces or skips \
         either {0} or {1}"
    )]
    SeveralHeads(BundleName, BundleName),
    #[error("a cycle exists in the chain of replacement, through {0}")]
    Cycle(BundleName),
}

impl Channel {
    pub(crate) fn new(
        name: ChannelName,
        deprecation: Option<String>,
        mut entries: Vec<Entry>,
    ) -> Result<Self, InvalidChannel> {
        entries.sort_by(|a, b| a.bundle.name.cmp(&b.bundle.name));
        if let Some([_, again]) =
            entries.array_windows().find(|[a, b]| a.bundle.name == b.bundle.name)
        {
            return Err(InvalidChannel::Repeated(again.bundle.name.clone()));
        }
        let ranks = rank(&entries)?;
        entries.sort_by_cached_key(|entry| *ranks.get(&entry.bundle.name).unwrap_or(&usize::MAX));
        Ok(Self { name, deprecation, entries, ordered: ranks.len() })
    }

    /// The entry that no other replaces or skips.
    pub fn head(&self) -> &Entry {
        &self.entries[0]
    }

    /// The candidates for resolution, best first: the `replaces` chain from the head, without the
    /// entries that some `skips` names.
    pub fn ordered(&self) -> &[Entry] {
        &self.entries[..self.ordered]
    }

    /// Every entry: those of [`Self::ordered`], then the others by name.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The entries that are neither candidates nor skipped, which no author means.
    pub(crate) fn stranded(&self) -> impl Iterator<Item = &BundleName> {
        let skipped: HashSet<_> = self.entries.iter().flat_map(|entry| &entry.skips).collect();
        let others = self.entries[self.ordered..].iter().map(|entry| &entry.bundle.name);
        others.filter(move |name| !skipped.contains(name))
    }

    /// The entry of this bundle, even a skipped one.
    pub fn entry(&self, bundle: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.bundle.name == bundle)
    }
}

/// Each candidate's distance from the head.
fn rank(entries: &[Entry]) -> Result<HashMap<BundleName, usize>, InvalidChannel> {
    let skipped: HashSet<_> = entries.iter().flat_map(|entry| &entry.skips).collect();
    let replaced: HashSet<_> = entries.iter().flat_map(|entry| &entry.replaces).collect();
    let names = entries.iter().map(|entry| &entry.bundle.name);
    let mut heads = names.filter(|name| !skipped.contains(name) && !replaced.contains(name));
    let head = match (heads.next(), heads.next()) {
        (Some(head), None) => head,
        (Some(a), Some(b)) => return Err(InvalidChannel::SeveralHeads(a.clone(), b.clone())),
        (None, _) if entries.is_empty() => return Err(InvalidChannel::Empty),
        (None, _) => return Err(InvalidChannel::NoHead),
    };
    let by_name: HashMap<_, _> = entries.iter().map(|entry| (&entry.bundle.name, entry)).collect();
    let chain = std::iter::successors(by_name.get(head), |at| by_name.get(at.replaces.as_ref()?));
    let mut ranks = HashMap::new();
    for (distance, entry) in chain.enumerate() {
        if ranks.insert(entry.bundle.name.clone(), distance).is_some() {
            return Err(InvalidChannel::Cycle(entry.bundle.name.clone()));
        }
    }
    ranks.retain(|name, _| !skipped.contains(name));
    Ok(ranks)
}

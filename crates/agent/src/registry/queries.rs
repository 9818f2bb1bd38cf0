//! Finds in a catalog what each call asks for.

use olmfleet_catalog::{Catalog, Channel, Entry, Package};
use olmfleet_model::{BundleName, Gvk};
use olmfleet_protocol::api::ChannelEntry;
use tonic::Status;

/// An entry, and where it is.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub channel: &'a Channel,
    pub entry: &'a Entry,
}

impl Found<'_> {
    fn edge(self, replaces: Option<&BundleName>) -> ChannelEntry {
        ChannelEntry {
            package_name: self.entry.bundle.package.to_string(),
            channel_name: self.channel.name.to_string(),
            bundle_name: self.entry.bundle.name.to_string(),
            replaces: replaces.map(ToString::to_string).unwrap_or_default(),
        }
    }

    /// One for what it replaces, even if that is nothing, and one for each skip that `counts`.
    fn edges(self, counts: impl Fn(&BundleName) -> bool) -> Vec<ChannelEntry> {
        let replaces = self.entry.replaces.as_ref();
        let skips = self.entry.skips.iter().filter(|skip| Some(*skip) != replaces && counts(skip));
        std::iter::once(replaces).chain(skips.map(Some)).map(|older| self.edge(older)).collect()
    }

    fn provides(self, api: &Gvk) -> bool {
        self.entry.bundle.properties.provides().contains(api)
    }
}

fn entries(channel: &Channel) -> impl Iterator<Item = Found<'_>> {
    channel.entries().iter().map(move |entry| Found { channel, entry })
}

fn head(channel: &Channel) -> Found<'_> {
    Found { channel, entry: channel.head() }
}

pub fn package<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a Package, Status> {
    catalog.package(name).ok_or_else(|| Status::not_found(format!("package {name:?} not found")))
}

/// Which entry of a channel is meant.
pub enum Wanted {
    Head,
    Named(String),
    Replacing(String),
}

pub fn in_channel<'a>(
    catalog: &'a Catalog,
    package_name: &str,
    channel_name: &str,
    wanted: &Wanted,
) -> Result<Found<'a>, Status> {
    let missing = |what: String| {
        let place = format!("package {package_name:?}, channel {channel_name:?}");
        Status::not_found(format!("{place}{what} not found"))
    };
    let channel = package(catalog, package_name)?.channel(channel_name);
    let channel = channel.ok_or_else(|| missing(String::new()))?;
    match wanted {
        Wanted::Head => Ok(head(channel)),
        Wanted::Named(name) => (channel.entry(name).map(|entry| Found { channel, entry }))
            .ok_or_else(|| missing(format!(", bundle {name:?}"))),
        Wanted::Replacing(name) => (entries(channel).find(|at| at.entry.upgrades(name, None)))
            .ok_or_else(|| missing(format!(", replacement of {name:?}"))),
    }
}

pub fn replacements(catalog: &Catalog, name: &str) -> Vec<ChannelEntry> {
    let all = catalog.packages().flat_map(Package::channels).flat_map(entries);
    let newer = all.filter(|found| found.entry.upgrades(name, None));
    newer.map(|found| found.edge(found.entry.replaces.as_ref())).collect()
}

pub fn providers(catalog: &Catalog, api: &Gvk) -> Vec<ChannelEntry> {
    let all = catalog.providers(api).flat_map(Package::channels).flat_map(entries);
    all.filter(|found| found.provides(api)).flat_map(|found| found.edges(|_| true)).collect()
}

pub fn latest_providers(catalog: &Catalog, api: &Gvk) -> Vec<ChannelEntry> {
    let heads = catalog.providers(api).flat_map(Package::channels).map(head);
    let edges = |found: Found| found.edges(|skip| found.channel.entry(skip.as_str()).is_some());
    heads.filter(|found| found.provides(api)).flat_map(edges).collect()
}

pub fn default_provider<'a>(catalog: &'a Catalog, api: &Gvk) -> Result<Found<'a>, Status> {
    let mut heads = catalog.packages().map(Package::default_channel).map(head);
    let missing = || Status::not_found(format!("no entry found that provides {api}"));
    heads.find(|found| found.provides(api)).ok_or_else(missing)
}

#[cfg(test)]
mod tests {
    use olmfleet_catalog::fixture::{bundle, catalog, gvk};

    use super::*;

    #[test]
    fn a_skip_is_an_edge_and_the_latest_are_heads() {
        let catalog = catalog([
            bundle("a", "1.0.0").provides("Old").provides("Kept"),
            bundle("a", "2.0.0").replaces("1.0.0").skips(&["1.5.0"]).provides("Kept"),
        ]);
        let edges = |entries: Vec<ChannelEntry>| {
            Vec::from_iter(entries.iter().map(|e| format!("{}>{}", e.replaces, e.bundle_name)))
        };
        assert_eq!(
            edges(providers(&catalog, &gvk("Kept"))),
            ["a.v1.0.0>a.v2.0.0", "a.v1.5.0>a.v2.0.0", ">a.v1.0.0"]
        );
        assert_eq!(edges(latest_providers(&catalog, &gvk("Kept"))), ["a.v1.0.0>a.v2.0.0"]);
        assert_eq!(edges(replacements(&catalog, "a.v1.5.0")), ["a.v1.0.0>a.v2.0.0"]);
        assert!(latest_providers(&catalog, &gvk("Old")).is_empty());
        assert!(default_provider(&catalog, &gvk("Old")).is_err());
    }
}

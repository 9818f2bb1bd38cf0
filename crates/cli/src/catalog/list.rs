//! `olmfleet catalog list`.

use olmfleet_catalog::{Bundle, BundleSource, Package};
use olmfleet_model::{BundleName, ChannelName, PackageName, Version};
use serde::Serialize;

use super::{Source, find};
use crate::output::{Output, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// List the bundles of this package
    package: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PackageRow<'a> {
    name: &'a PackageName,
    default_channel: &'a ChannelName,
    head: &'a BundleName,
    channels: Vec<&'a str>,
    bundles: usize,
    deprecation: Option<&'a str>,
}

#[derive(Serialize)]
struct BundleRow<'a> {
    name: &'a BundleName,
    version: &'a Version,
    channels: Vec<&'a str>,
    provides: Vec<String>,
    requires: Vec<String>,
    source: &'a BundleSource,
    deprecation: Option<&'a str>,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let catalog = self.source.browse(self.package.as_deref()).await?;
        let Some(name) = &self.package else {
            let rows: Vec<_> = catalog.packages().map(PackageRow::of).collect();
            let headers = ["PACKAGE", "DEFAULT CHANNEL", "HEAD", "BUNDLES", "CHANNELS"];
            return self
                .output
                .print(&rows, |rows| table(headers, rows.iter().map(PackageRow::cells)));
        };
        let package = find(&catalog, name)?;
        let mut rows: Vec<_> = package.bundles().map(|it| BundleRow::of(package, it)).collect();
        rows.sort_by(|a, b| b.version.cmp(a.version));
        let headers = ["BUNDLE", "VERSION", "CHANNELS", "REQUIRES"];
        self.output.print(&rows, |rows| table(headers, rows.iter().map(BundleRow::cells)))
    }
}

fn marked(name: &str, deprecation: Option<&str>) -> String {
    deprecation.map_or_else(|| name.to_owned(), |_| format!("{name} (deprecated)"))
}

impl<'a> PackageRow<'a> {
    fn of(package: &'a Package) -> Self {
        Self {
            name: &package.name,
            default_channel: &package.default_channel().name,
            head: &package.default_channel().head().bundle.name,
            channels: package.channels().iter().map(|channel| channel.name.as_str()).collect(),
            bundles: package.bundles().len(),
            deprecation: package.deprecation.as_deref(),
        }
    }

    fn cells(&self) -> [String; 5] {
        [
            marked(self.name.as_str(), self.deprecation),
            self.default_channel.to_string(),
            self.head.to_string(),
            self.bundles.to_string(),
            self.channels.join(","),
        ]
    }
}

impl<'a> BundleRow<'a> {
    fn of(package: &'a Package, bundle: &'a Bundle) -> Self {
        let channels = package.channels().iter();
        let channels = channels.filter(|channel| channel.entry(bundle.name.as_str()).is_some());
        Self {
            name: &bundle.name,
            version: &bundle.version,
            channels: channels.map(|channel| channel.name.as_str()).collect(),
            provides: bundle.properties.provides().iter().map(ToString::to_string).collect(),
            requires: bundle.properties.requires().iter().map(ToString::to_string).collect(),
            source: &bundle.source,
            deprecation: bundle.deprecation.as_deref(),
        }
    }

    fn cells(&self) -> [String; 4] {
        let name = marked(self.name.as_str(), self.deprecation);
        [name, self.version.to_string(), self.channels.join(","), self.requires.join("; ")]
    }
}

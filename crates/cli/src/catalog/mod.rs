//! `olmfleet catalog`: looking at a catalog without a cluster.

mod graph;
mod list;
mod validate;

use std::path::PathBuf;

use anyhow::Context;
use olmfleet_catalog::{Catalog, DiscardBlobs, Package};
use olmfleet_sources::directory;

use crate::failure::WithHint;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Report every fault in a catalog, with its file; fail if there is one
    Validate(validate::Args),
    /// List the packages of a catalog, or the bundles of one package
    List(list::Args),
    /// Show the upgrade graph of a package
    Graph(graph::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Validate(args) => args.run().await,
            Self::List(args) => args.run().await,
            Self::Graph(args) => args.run().await,
        }
    }
}

/// Where the catalog is.
#[derive(clap::Args)]
struct Source {
    /// A file-based catalog, a bundle or a tree of bundles
    #[arg(value_name = "DIR")]
    catalog: PathBuf,
}

impl Source {
    async fn load(&self) -> anyhow::Result<Catalog> {
        let loaded = directory::load(&self.catalog, &DiscardBlobs);
        Ok(loaded.with_context(|| format!("cannot load {}", self.catalog.display()))?.catalog)
    }
}

fn find<'a>(catalog: &'a Catalog, name: &str) -> anyhow::Result<&'a Package> {
    if let Some(problem) = catalog.withheld(name, None) {
        anyhow::bail!("{problem}");
    }
    (catalog.package(name).with_context(|| format!("the catalog has no package {name}")))
        .hint("`olmfleet catalog list` shows its packages")
}

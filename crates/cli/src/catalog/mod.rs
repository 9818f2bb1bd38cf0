//! `olmfleet catalog`: looking at a catalog without a cluster.

mod graph;
mod installable;
mod list;
mod validate;

use anyhow::Context;
use olmfleet_catalog::{Catalog, Package};

use crate::failure::WithHint;
use crate::output::harmless;
use crate::registries;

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
    /// A file-based catalog, a bundle, a tree of bundles or a catalog image
    #[arg(value_name = "DIR|IMAGE")]
    catalog: String,
    #[command(flatten)]
    registries: registries::Args,
}

impl Source {
    /// Loads, and warns of each fault that may have changed what is shown of `package`, or of all.
    async fn browse(&self, package: Option<&str>) -> anyhow::Result<Catalog> {
        let catalog = self.registries.open_catalog(&self.catalog).await?.catalog;
        for problem in catalog.problems() {
            if problem.package.as_ref().zip(package).is_none_or(|(faulty, shown)| faulty == shown) {
                eprintln!("warning: {}", harmless(&problem.to_string()));
            }
        }
        Ok(catalog)
    }
}

fn find<'a>(catalog: &'a Catalog, name: &str) -> anyhow::Result<&'a Package> {
    if let Some(problem) = catalog.withheld(name, None) {
        anyhow::bail!("{problem}");
    }
    (catalog.package(name).with_context(|| format!("the catalog has no package {name}")))
        .hint("`olmfleet catalog list` shows its packages")
}

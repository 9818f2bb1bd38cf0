//! `olmfleet catalog validate`.

use std::sync::Arc;

use olmfleet_catalog::{Catalog, LoadError, Problem};
use olmfleet_sources::directory;
use serde::Serialize;

use super::Source;
use super::installable::Installable;
use crate::{failure::Exit, output::Output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
struct Report {
    packages: usize,
    channels: usize,
    bundles: usize,
    problems: Vec<Problem>,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let Source { catalog, registries } = &self.source;
        let report = match registries.open_catalog_into(catalog, Arc::new(Installable)).await {
            Ok(loaded) => Report::of(&loaded.catalog),
            Err(error) => match error.downcast_ref() {
                Some(directory::Error::Catalog(LoadError::NothingServes(problems))) => {
                    Report { problems: problems.clone(), ..Report::default() }
                }
                _ => return Err(error),
            },
        };
        self.output.print(&report, Report::text)?;
        if report.problems.is_empty() { Ok(()) } else { Err(Exit(1).into()) }
    }
}

impl Report {
    fn of(catalog: &Catalog) -> Self {
        Self {
            packages: catalog.packages().len(),
            channels: catalog.packages().map(|package| package.channels().len()).sum(),
            bundles: catalog.bundles().count(),
            problems: catalog.problems().to_vec(),
        }
    }

    fn text(&self) -> String {
        let count = |n: usize, noun: &str| format!("{n} {noun}{}", if n == 1 { "" } else { "s" });
        let problems: String = self.problems.iter().map(|problem| format!("{problem}\n")).collect();
        format!(
            "{problems}{}; {} with {} and {} can be served",
            count(self.problems.len(), "problem"),
            count(self.packages, "package"),
            count(self.channels, "channel"),
            count(self.bundles, "bundle"),
        )
    }
}

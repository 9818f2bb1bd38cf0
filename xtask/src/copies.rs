//! Measures what slim copies save on the CSVs of a catalog.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use olmfleet_testbed::*;

use crate::library::Library;

const TARGET: &str = "default";

/// Compare the size of full and slim copies of each all-namespaces operator in a catalog
#[derive(clap::Args)]
pub struct Args {
    /// A file-based catalog, or a tree of PACKAGE/VERSION/{manifests,metadata}
    catalog: PathBuf,
}

impl Args {
    pub fn run(self) -> Result {
        let csvs = global_csvs(&Library::read(&self.catalog)?)?;
        ensure!(!csvs.is_empty(), "the catalog has no operator for all namespaces");
        let cluster = Cluster::start("slim")?;
        let _standalone = cluster.standalone(&["--protected-copy-namespace", TARGET])?;
        let stage = Stage::on(&cluster, "originals")?;
        configure(&stage, "full")?;
        stage.group(json!({}))?;
        for csv in &csvs {
            stage
                .api
                .create(merge(csv.clone(), &json!({"metadata": {"namespace": stage.name}})))?;
        }
        println!("{} CSVs; bytes of JSON in one copy of each", csvs.len());
        for detail in ["full", "slim"] {
            configure(&stage, detail)?;
            let sizes = sizes(&stage, csvs.len(), detail == "slim")?;
            let (total, median) = (sizes.iter().sum::<usize>(), sizes[sizes.len() / 2]);
            println!(
                "{detail}: total {total}, median {median}, largest {}",
                sizes[sizes.len() - 1]
            );
        }
        Ok(())
    }
}

/// The head of each package's default channel, if it can watch all namespaces.
fn global_csvs(library: &Library) -> Result<Vec<Value>> {
    let mut csvs = Vec::new();
    for package in library.catalog.packages() {
        let channel = package.channels().first().context("a package has no channel")?;
        csvs.push(library.content(&channel.head().bundle)?.csv().clone());
    }
    let global = json!({"type": "AllNamespaces", "supported": true});
    csvs.retain(|csv| items(&csv["spec"]["installModes"]).contains(&global));
    // Real bundles name all sorts of API versions, and some were exported from a cluster.
    let unstamped = json!({
        "apiVersion": CSV.api_version,
        "metadata": {"resourceVersion": null, "annotations": {"olm.operatorNamespace": null}},
        "status": null,
    });
    Ok(csvs.into_iter().map(|csv| merge(csv, &unstamped)).collect())
}

/// Confines copies to one namespace.
fn configure(stage: &Stage, detail: &str) -> Result<Value> {
    stage.api.apply(json!({
        "apiVersion": "operators.coreos.com/v1",
        "kind": "OLMConfig",
        "metadata": {"name": "cluster", "annotations": {"olmfleet.io/copies": detail}},
        "spec": {"features": {"disableCopiedCSVs": true}},
    }))
}

/// Waits for all the copies, and returns their sizes in order. etcd holds them as JSON.
fn sizes(stage: &Stage, count: usize, slim: bool) -> Result<Vec<usize>> {
    until_within(Duration::from_secs(600), "every CSV has its copy", || {
        let copies = stage.api.list(CSV, TARGET, "")?;
        let is_done = |copy: &&Value| {
            copy["status"]["reason"] == "Copied"
                && copy["spec"]["install"]["spec"].is_null() == slim
        };
        let mut sizes: Vec<_> =
            copies.iter().filter(is_done).map(|copy| copy.to_string().len()).collect();
        ensure!(sizes.len() == count, "{} of {count} are there", sizes.len());
        sizes.sort_unstable();
        Ok(Some(sizes))
    })
}

//! `olmfleet wait`, `uninstall` and `migrate-storage`, which talk to one cluster and no resolver.

use std::io::{IsTerminal, Write, stderr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use olmfleet_agent::admin::{Cluster, Item, Migration};
use serde::Serialize;
use tokio::time::timeout;

use crate::failure::WithHint;
use crate::output::{Output, harmless, print, table};
use crate::progress::Progress;

#[derive(clap::Args)]
struct Connection {
    /// The cluster [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Connection {
    async fn open(&self) -> anyhow::Result<Cluster> {
        Ok(Cluster::connect(self.kubeconfig.as_deref()).await?)
    }
}

#[derive(clap::Args)]
struct Target {
    /// The name of a subscriptions.operators.coreos.com object
    name: String,
    /// Its namespace [default: that of the kubeconfig's context]
    #[arg(short, long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    namespace: Option<String>,
    /// How long to wait, such as 90s or 1h30m
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    connection: Connection,
}

impl Target {
    fn namespace<'a>(&'a self, cluster: &'a Cluster) -> &'a str {
        self.namespace.as_deref().unwrap_or(cluster.default_namespace())
    }
}

pub fn duration(text: &str) -> anyhow::Result<Duration> {
    Ok(olmfleet_model::parse_duration(text)?.try_into()?)
}

/// Follow a Subscription until its operator runs, or until it needs a person
#[derive(clap::Args)]
pub struct Wait {
    #[command(flatten)]
    target: Target,
}

impl Wait {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { target } = self;
        let cluster = target.connection.open().await?;
        let mut last = "the cluster has not answered".to_owned();
        let report = |reason: &str, message: &str| {
            last = format!("{reason}: {message}");
            // The exit code is the answer, also when nobody reads the way there.
            let _ = print(&last);
        };
        let waiting = cluster.wait(target.namespace(&cluster), &target.name, report);
        match timeout(target.timeout, waiting).await {
            Ok(outcome) => Ok(outcome.map(drop)?),
            Err(_) => Err(anyhow!("timed out after {:?}; {last}", target.timeout)),
        }
    }
}

/// Remove an operator, and the dependencies that nothing else needs
#[derive(clap::Args)]
pub struct Uninstall {
    #[command(flatten)]
    target: Target,
    /// Only list what would be removed and kept
    #[arg(long)]
    dry_run: bool,
    /// Also delete the CRDs that no other operator uses, and ALL their objects in every namespace
    #[arg(long)]
    delete_crds: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listing<'a> {
    dry_run: bool,
    removed: Vec<&'a Item>,
    kept: &'a [Item],
}

impl Uninstall {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { target, dry_run, delete_crds, output } = self;
        let cluster = target.connection.open().await?;
        let mut uninstall =
            cluster.uninstall(target.namespace(&cluster), &target.name, delete_crds).await?;
        if !dry_run {
            let mut awaited = "the cluster".to_owned();
            let progress = Progress::start("waiting for the cluster");
            let mut wait_for = |what: String| {
                progress.set(&format!("waiting for {what}"));
                awaited = what;
            };
            let removing = async {
                uninstall
                    .run(|item| wait_for(format!("{} {} to go", item.kind, item.name)))
                    .await?;
                wait_for("the copied ClusterServiceVersions to go".to_owned());
                uninstall.copies_gone().await;
                anyhow::Ok(())
            };
            let outcome = timeout(target.timeout, removing).await;
            outcome
                .map_err(|_| anyhow!("timed out waiting for {awaited}"))
                .hint("look for finalizers and check that the agent runs, then uninstall again by the package's name")??;
        }
        let listing =
            Listing { dry_run, removed: uninstall.removed().collect(), kept: uninstall.kept() };
        output.print(&listing, Listing::text)
    }
}

impl Listing<'_> {
    fn text(&self) -> String {
        let [remove, keep] =
            if self.dry_run { ["would remove", "would keep"] } else { ["removed", "kept"] };
        let removed = self.removed.iter().map(|item| (remove, *item));
        let rows =
            removed.chain(self.kept.iter().map(|item| (keep, item))).map(|(action, item)| {
                [action, &item.kind, &item.namespace, &item.name, &item.note].map(str::to_owned)
            });
        table(["ACTION", "KIND", "NAMESPACE", "NAME", "NOTE"], rows)
    }
}

/// Rewrite a CRD's objects at its storage version, then trim its status.storedVersions
#[derive(clap::Args)]
pub struct MigrateStorage {
    /// The CustomResourceDefinition, such as widgets.example.com
    crd: String,
    /// Go ahead even if objects lose fields that the storage version lacks, for good
    #[arg(long)]
    allow_field_loss: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    output: Output,
}

impl MigrateStorage {
    pub async fn run(self) -> anyhow::Result<()> {
        let cluster = self.connection.open().await?;
        let migration =
            cluster.migrate_storage(&self.crd, self.allow_field_loss, show_progress).await?;
        for warning in &migration.warnings {
            eprintln!("warning: {}", harmless(warning));
        }
        self.output.print(&migration, |Migration { storage_version, objects, removed_versions, .. }| {
            match removed_versions.join(", ").as_str() {
                "" => format!("Nothing to do: only {storage_version} is stored."),
                removed => format!(
                    "Rewrote {objects} objects as {storage_version}, and removed {removed} from status.storedVersions."
                ),
            }
        })
    }
}

/// One line that counts every hundredth on a terminal; a line for every tenth elsewhere.
fn show_progress(done: usize, total: usize) {
    let live = stderr().is_terminal();
    let marks = if live { 100 } else { 10 };
    if done * marks / total != (done - 1) * marks / total {
        let end = if live && done < total { '\r' } else { '\n' };
        let _ = write!(stderr(), "{done} of {total} objects{end}");
    }
}

//! `olmfleet adopt`: takes a cluster over from OLM, or hands it back.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use olmfleet_agent::Config;
use olmfleet_agent::takeover::{PlannedWrite, Scaling, Takeover};
use serde::Serialize;
use tokio::time::timeout;

use crate::failure::{Exit, WithHint};
use crate::output::{Output, table};
use crate::progress::during;

const STOP_TIMEOUT: Duration = Duration::from_secs(300);

/// Take a cluster over from a running OLM, or hand it back
#[derive(clap::Args)]
pub struct Args {
    /// Only report what would change; exits with 2 if an operator would be disturbed
    #[arg(long, conflicts_with = "force")]
    check: bool,
    /// Start OLM's controllers again, at which the agent stops
    #[arg(long, conflicts_with = "force")]
    revert: bool,
    /// Take over even if an operator would be disturbed
    #[arg(long)]
    force: bool,
    /// The cluster [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// As for the agent; OLM's controllers are looked for there, and in OLM's usual namespaces
    #[arg(long, value_name = "NAMESPACE", default_value = "olm")]
    global_catalog_namespace: String,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report {
    outcome: Outcome,
    controllers: Vec<Scaling>,
    changes: Vec<PlannedWrite>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Outcome {
    Checked,
    Refused,
    Adopted,
    Reverted,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let scratch = tempfile::tempdir().context("cannot create a temporary directory")?;
        let mut config = Config::new(scratch.path().to_owned());
        config.kubeconfig.clone_from(&self.kubeconfig);
        config.global_catalog_namespace.clone_from(&self.global_catalog_namespace);
        let takeover = Takeover::find(config).await?;
        let report = match self.revert {
            true => self.hand_back(&takeover).await?,
            false => self.take_over(&takeover).await?,
        };
        self.output.print(&report, Report::text)?;
        match report.outcome {
            Outcome::Checked | Outcome::Refused if report.disruptions() > 0 => Err(Exit(2).into()),
            _ => Ok(()),
        }
    }

    async fn take_over(&self, takeover: &Takeover) -> anyhow::Result<Report> {
        let controllers = takeover.to_stop();
        let changes = during("checking what would change", takeover.dry_run()).await?;
        let report = Report { outcome: Outcome::Checked, controllers, changes };
        if self.check {
            return Ok(report);
        } else if report.disruptions() > 0 && !self.force {
            return Ok(Report { outcome: Outcome::Refused, ..report });
        }
        during("waiting for OLM's controllers to stop", timeout(STOP_TIMEOUT, takeover.adopt()))
            .await
            .map_err(|_| anyhow!("OLM's controllers were scaled down, but still run"))
            .hint(
                "something, such as a GitOps tool or OpenShift, may be scaling them up again",
            )??;
        Ok(Report { outcome: Outcome::Adopted, ..report })
    }

    async fn hand_back(&self, takeover: &Takeover) -> anyhow::Result<Report> {
        let controllers = takeover.to_start();
        if !self.check {
            takeover.revert().await?;
        }
        let outcome = if self.check { Outcome::Checked } else { Outcome::Reverted };
        Ok(Report { outcome, controllers, changes: Vec::new() })
    }
}

impl Report {
    fn disruptions(&self) -> usize {
        self.changes.iter().filter(|change| change.disruption.is_some()).count()
    }

    fn text(&self) -> String {
        let scalings = self.controllers.iter().map(|Scaling { namespace, name, from, to }| {
            let object = format!("deployments.apps {namespace}/{name}");
            ["Scale".into(), object, format!("from {from} to {to}")]
        });
        let changes = self.changes.iter().map(|change| {
            let fields = Vec::from_iter(change.fields.iter().cloned()).join(", ");
            let detail =
                change.disruption.as_ref().map_or(fields, |how| format!("DISRUPTIVE: {how}"));
            [format!("{:?}", change.action), change.object.clone(), detail]
        });
        let rows: Vec<_> = scalings.chain(changes).collect();
        match rows.is_empty() {
            true => self.conclusion(),
            false => {
                format!("{}\n\n{}", table(["ACTION", "OBJECT", "DETAIL"], rows), self.conclusion())
            }
        }
    }

    fn conclusion(&self) -> String {
        match (self.outcome, self.disruptions()) {
            (Outcome::Adopted, _) => {
                "OLM is stopped. An agent for this cluster takes over now.".into()
            }
            (Outcome::Reverted, _) => "OLM has the cluster again. Agents stand by.".into(),
            (_, 0) => "No operator would be disturbed. Nothing was written.".into(),
            (_, n) => format!(
                "Disruptive changes: {n}. Nothing was written. Mend their causes, or adopt with --force."
            ),
        }
    }
}

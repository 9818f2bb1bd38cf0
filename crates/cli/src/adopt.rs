//! `olmfleet adopt`: takes a cluster over from OLM, or hands it back.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use olmfleet_agent::takeover::{Findings, ManualEdit, PlannedWrite, Scaling, Takeover};
use olmfleet_agent::{Config, Error};
use serde::Serialize;
use tokio::time::timeout;

use crate::admin::duration;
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
    /// How long the check may take, such as 90s or 10m
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    timeout: Duration,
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
    edits: Vec<ManualEdit>,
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
        let Findings { changes, edits } =
            match during("checking what would change", takeover.dry_run(self.timeout)).await {
                late @ Err(Error::CheckTimedOut(_)) => late.hint("allow it more with --timeout")?,
                findings => findings?,
            };
        let report = Report { outcome: Outcome::Checked, controllers, changes, edits };
        if self.check {
            return Ok(report);
        } else if report.disruptions() > 0 && !self.force {
            return Ok(Report { outcome: Outcome::Refused, ..report });
        }
        during("waiting for OLM's controllers to stop", timeout(STOP_TIMEOUT, takeover.adopt()))
            .await
            .map_err(|_| anyhow!("OLM's controllers were scaled down, but still run"))
            .hint(
                "a pod may be stuck terminating, or something, such as a GitOps tool or OpenShift, \
                 may be scaling them up again",
            )??;
        Ok(Report { outcome: Outcome::Adopted, ..report })
    }

    async fn hand_back(&self, takeover: &Takeover) -> anyhow::Result<Report> {
        let controllers = takeover.to_start();
        let (outcome, changes) = match self.check {
            true => (Outcome::Checked, takeover.to_undo().await?),
            false => {
                let undone = during("handing the cluster back", takeover.revert()).await;
                let hint = "remove the cause and run it again; it carries on where it stopped";
                (Outcome::Reverted, undone.hint(hint)?)
            }
        };
        Ok(Report { outcome, controllers, changes, edits: Vec::new() })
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
        let edits = self.edits.iter().map(|ManualEdit { object, fields }| {
            let fields = Vec::from_iter(fields.iter().cloned()).join(", ");
            ["Keep".into(), object.clone(), format!("EDITED: a restart would undo {fields}")]
        });
        let rows: Vec<_> = scalings.chain(changes).chain(edits).collect();
        let table = (!rows.is_empty()).then(|| table(["ACTION", "OBJECT", "DETAIL"], rows));
        let warning = (!self.edits.is_empty()).then(|| {
            format!(
                "Deployments with manual edits: {}. The next change of a pod template, such as \
                 `kubectl rollout restart`, undoes them. Move them into the Subscription's \
                 spec.config, or the CSV.",
                self.edits.len()
            )
        });
        Vec::from_iter(table.into_iter().chain(warning).chain([self.conclusion()])).join("\n\n")
    }

    fn conclusion(&self) -> String {
        match (self.outcome, self.disruptions()) {
            (Outcome::Adopted, _) => {
                "OLM is stopped. An agent for this cluster takes over now.".into()
            }
            (Outcome::Reverted, _) => "OLM has the cluster again. Agents stand by.".into(),
            (_, 0) => "No operator would be disturbed. Nothing was written.".into(),
            (_, n) => format!(
                "Disruptive changes: {n}. Nothing was written. Mend their causes, or adopt with --force; --revert goes on regardless."
            ),
        }
    }
}

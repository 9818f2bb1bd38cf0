//! `olmfleet rollout`, `rollback` and `approve`.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use olmfleet_protocol::json::Json;
use olmfleet_protocol::v1::{self as pb, RolloutAction};

use super::{Filter, collect, print_list};
use crate::client::{Connection, Fleet, answer};
use crate::output::{self, Format, Output, table};

const POLL: Duration = Duration::from_millis(500);
/// A spec may name a version a moment before its catalog has it.
const PATIENCE: Duration = Duration::from_secs(60);
const BAR: u32 = 20;
/// How many failed clusters a status names.
const FAILURES_SHOWN: u32 = 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show progress by wave, and the clusters that failed
    Status(Status),
    /// List where each cluster stands
    Clusters(Clusters),
    /// Admit no more clusters for now
    Pause(Target),
    /// Go on after a pause, or after a halt despite the clusters that failed
    Resume(Target),
    /// Admit no more clusters to this release
    Abort(Target),
}

#[derive(clap::Args)]
pub struct Target {
    /// The FleetSubscription
    name: String,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Status {
    /// The FleetSubscription [default: all]
    name: Option<String>,
    /// Print each change until it ends. Exits with 1 unless it ends well
    #[arg(short, long, requires = "name")]
    watch: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Clusters {
    /// Only clusters at this stage
    #[arg(long, value_parser = ["Waiting", "Offline", "Updating", "Done", "Failed"])]
    stage: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Status(status) => status.run().await,
            Self::Clusters(clusters) => clusters.run().await,
            Self::Pause(target) => announce(&target.control(RolloutAction::Pause, None).await?),
            Self::Resume(target) => announce(&target.control(RolloutAction::Resume, None).await?),
            Self::Abort(target) => announce(&target.control(RolloutAction::Abort, None).await?),
        }
    }
}

impl Target {
    async fn control(
        &self,
        action: RolloutAction,
        selector: Option<String>,
    ) -> anyhow::Result<pb::ControlRolloutResponse> {
        let (name, selector) = (self.name.clone(), selector.unwrap_or_default());
        let request = pb::ControlRolloutRequest { name, action: action.into(), selector };
        answer(self.connection.fleet().await?.control_rollout(request).await)
    }
}

fn announce(response: &pb::ControlRolloutResponse) -> anyhow::Result<()> {
    output::print(&response.rollout.as_ref().map(headline).unwrap_or_default())?;
    Ok(output::print(&response.left_out.join("\n"))?)
}

impl Status {
    async fn run(self) -> anyhow::Result<()> {
        let (mut fleet, name) = (self.connection.fleet().await?, self.name.unwrap_or_default());
        if self.watch {
            return watch(&mut fleet, &name, true, self.output).await;
        }
        let rollouts =
            answer(fleet.list_rollouts(pb::ListRolloutsRequest { name }).await)?.rollouts;
        let mut reports = Vec::new();
        for rollout in &rollouts {
            reports.push(report(&mut fleet, rollout).await?);
        }
        let text = Some(reports.join("\n\n")).filter(|text| !text.is_empty());
        let text = text.unwrap_or_else(|| "There is no FleetSubscription.".to_owned());
        self.output.print(&rollouts.iter().map(Json).collect::<Vec<_>>(), |_| text)
    }
}

/// Follows the current release or, with `awaits_spec`, the one that the latest spec leads to.
async fn watch(
    fleet: &mut Fleet,
    name: &str,
    awaits_spec: bool,
    output: Output,
) -> anyhow::Result<()> {
    let started = Instant::now();
    let mut shown = None;
    loop {
        let request = pb::ListRolloutsRequest { name: name.to_owned() };
        let rollout =
            answer(fleet.list_rollouts(request).await)?.rollouts.pop().context("no rollout")?;
        if shown.replace(rollout.clone()).as_ref() != Some(&rollout) {
            let text = report(fleet, &rollout).await?;
            output.print_next(&Json(&rollout), |_| text)?;
        }
        let count = |of: fn(&pb::RolloutWave) -> u32| rollout.waves.iter().map(of).sum::<u32>();
        match rollout.phase.as_str() {
            _ if awaits_spec && !rollout.obstacle.is_empty() => {
                let may_pass =
                    started.elapsed() < PATIENCE || rollout.obstacle.ends_with("being loaded");
                ensure!(may_pass, "the latest spec cannot be rolled out: {}", rollout.obstacle);
            }
            "Halted" | "Aborted" => bail!("the rollout is {}: {}", rollout.phase, rollout.message),
            "RolledBack" if count(|wave| wave.updating) == 0 => {
                ensure!(count(|wave| wave.failed) == 0, "some clusters could not be rolled back");
                return Ok(());
            }
            "Complete" if count(|wave| wave.updating + wave.waiting) == 0 => return Ok(()),
            _ => {}
        }
        tokio::time::sleep(POLL).await;
    }
}

fn headline(rollout: &pb::Rollout) -> String {
    let pb::Rollout { name, phase, message, obstacle, release, targets, .. } = rollout;
    let mut line = match targets.first() {
        Some(target) => format!("{name}, release {release} ({target}): {phase}"),
        None => format!("{name}: {phase}"),
    };
    for (before, text) in [("; ", message), ("\nThe latest spec waits: ", obstacle)] {
        line.extend([before, text].into_iter().filter(|_| !text.is_empty()));
    }
    line
}

async fn report(fleet: &mut Fleet, rollout: &pb::Rollout) -> anyhow::Result<String> {
    let row = |wave: &pb::RolloutWave| {
        let pb::RolloutWave { name, waiting, offline, updating, done, failed } = wave.clone();
        let total = waiting + offline + updating + done + failed;
        let filled = (done * BAR).checked_div(total).unwrap_or(0) as usize;
        let bar = format!("[{:.<1$}] {done}/{total}", "#".repeat(filled), BAR as usize);
        let [updating, failed, waiting, offline] =
            [updating, failed, waiting, offline].map(|it| it.to_string());
        [name, bar, updating, failed, waiting, offline]
    };
    let mut lines = vec![headline(rollout)];
    if !rollout.waves.is_empty() {
        let headers = ["WAVE", "DONE", "UPDATING", "FAILED", "WAITING", "OFFLINE"];
        lines.push(table(headers, rollout.waves.iter().map(row)));
    }
    if rollout.waves.iter().any(|wave| wave.failed > 0) {
        let (name, stage) = (rollout.name.clone(), "Failed".to_owned());
        let request = pb::ListRolloutClustersRequest {
            name,
            stage,
            page_size: FAILURES_SHOWN,
            ..<_>::default()
        };
        let failed = answer(fleet.list_rollout_clusters(request).await)?.clusters;
        lines.extend(failed.iter().map(|it| format!("{} failed: {}", it.cluster, it.message)));
    }
    Ok(lines.join("\n"))
}

impl Clusters {
    async fn run(self) -> anyhow::Result<()> {
        let mut fleet = self.target.connection.fleet().await?;
        let clusters = collect(usize::MAX, async |page_size, page_token| {
            let (name, stage) = (self.target.name.clone(), self.stage.clone().unwrap_or_default());
            let request = pb::ListRolloutClustersRequest { name, stage, page_size, page_token };
            let page = answer(fleet.list_rollout_clusters(request).await)?;
            Ok((page.clusters, page.next_page_token))
        });
        let headers = ["CLUSTER", "WAVE", "STAGE", "INSTALLED", "TARGET", "MESSAGE"];
        print_list(self.output, &clusters.await?, headers, |it| {
            [&it.cluster, &it.wave, &it.stage, &it.installed_csv, &it.target, &it.message]
                .map(String::clone)
        })
    }
}

/// Return a rollout's clusters to their last good bundle, where the CRD checks allow it
#[derive(clap::Args)]
pub struct Rollback {
    /// Only clusters with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
    /// Do not wait to see how it goes
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

impl Rollback {
    pub async fn run(self) -> anyhow::Result<()> {
        let response = self.target.control(RolloutAction::RollBack, self.selector).await?;
        match self.output.format {
            Format::Text => announce(&response)?,
            _ => self.output.print_next(&Json(&response), |_| String::new())?,
        }
        if self.no_wait {
            return Ok(());
        }
        watch(&mut self.target.connection.fleet().await?, &self.target.name, false, self.output)
            .await
    }
}

/// Approve the InstallPlans that are waiting
#[derive(clap::Args)]
pub struct Approve {
    #[command(flatten)]
    filter: Filter,
    /// Approve every waiting plan of the whole fleet
    #[arg(long)]
    all: bool,
    /// List the plans, but approve none
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

impl Approve {
    pub async fn run(self) -> anyhow::Result<()> {
        let fields = self.filter.fields();
        let is_narrowed = fields.iter().any(|field| !field.is_empty());
        ensure!(
            is_narrowed || self.all || self.dry_run,
            "say which plans with -l, -c, -n or -p, or pass --all"
        );
        let ([cluster, selector, namespace, package], dry_run) = (fields, self.dry_run);
        let request = pb::ApprovePlansRequest { cluster, selector, namespace, package, dry_run };
        let plans = answer(self.connection.fleet().await?.approve_plans(request).await)?.plans;
        print_list(self.output, &plans, ["CLUSTER", "NAMESPACE", "PLAN", "INSTALLS"], |plan| {
            [plan.cluster.clone(), plan.namespace.clone(), plan.name.clone(), plan.csvs.join(",")]
        })
    }
}

//! `olmfleet subscriptions`.

use olmfleet_protocol::v1 as pb;

use super::{Filter, collect, print_list};
use crate::client::{Connection, answer};
use crate::output::Output;

/// List subscriptions.operators.coreos.com across the fleet
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Only those with something to explain
    #[arg(long)]
    with_findings: bool,
    /// Only those with this health
    #[arg(long, value_enum, ignore_case = true)]
    health: Option<Health>,
    /// Only those that are blocked by this cause, as `olmfleet status` names it
    #[arg(long)]
    cause: Option<String>,
    /// Only those that have installed this version
    #[arg(long, value_name = "VERSION")]
    installed_version: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Health {
    Healthy,
    Progressing,
    Blocked,
    Failed,
}

impl From<Health> for pb::OperatorHealth {
    fn from(health: Health) -> Self {
        match health {
            Health::Healthy => Self::Healthy,
            Health::Progressing => Self::Progressing,
            Health::Blocked => Self::Blocked,
            Health::Failed => Self::Failed,
        }
    }
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut fleet = self.connection.fleet().await?;
        let subscriptions = collect(usize::MAX, async |page_size, page_token| {
            let [cluster, selector, namespace, package] = self.filter.fields();
            let request = pb::ListSubscriptionsRequest {
                cluster,
                selector,
                namespace,
                package,
                with_findings: self.with_findings,
                installed_version: self.installed_version.clone().unwrap_or_default(),
                health: self.health.map(pb::OperatorHealth::from).unwrap_or_default().into(),
                cause: self.cause.clone().unwrap_or_default(),
                page_size,
                page_token,
            };
            let page = answer(fleet.list_subscriptions(request).await)?;
            Ok((page.subscriptions, page.next_page_token))
        });
        let headers = ["CLUSTER", "NAMESPACE", "NAME", "PACKAGE", "CHANNEL", "VERSION", "STATUS"];
        print_list(self.output, &subscriptions.await?, headers, |s| {
            [
                &s.cluster,
                &s.namespace,
                &s.name,
                &s.package,
                &s.channel,
                &s.installed_version,
                &status(s),
            ]
            .map(String::clone)
        })
    }
}

/// An operator that runs may still have an upgrade that waits or is refused.
fn status(subscription: &pb::SubscriptionSummary) -> String {
    let findings = subscription.findings.iter().filter(|_| subscription.ready);
    let words = [&subscription.reason].into_iter().chain(findings.map(|finding| &finding.r#type));
    words.map(String::as_str).collect::<Vec<_>>().join(",")
}

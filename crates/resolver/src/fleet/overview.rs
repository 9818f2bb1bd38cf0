//! The fleet in figures: clusters by state, operators by version and health, and what is blocked.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use futures::TryStreamExt;
use olmfleet_catalog::Version;
use olmfleet_protocol::v1::{self as pb, ClusterState, OperatorHealth};

use super::page::Page;
use super::{Clearance, clusters};
use crate::census::{Roll, Sighting, Tally, get_each, verdict};
use crate::error::{Error, Result};
use crate::labels::Selector;
use crate::records::{NAMESPACES, namespace_key};
use crate::shared::Shared;

const MAX_OBSTACLES: usize = 100;
/// Of one operator. Those on the most clusters are kept, so no one cluster can crowd them out.
const MAX_VERSIONS: usize = 100;
/// Keeps that many examples well within one response.
const MAX_EXAMPLE_BYTES: usize = 4096;

pub async fn get(
    shared: &Arc<Shared>,
    clearance: Clearance,
    request: pb::GetOverviewRequest,
) -> Result<pb::GetOverviewResponse> {
    let selector: Selector = request.selector.parse()?;
    let (roll, counter) = (shared.census.read().await?, shared.clone());
    let counted = tokio::task::spawn_blocking(move || pb::GetOverviewResponse {
        clusters: Some(count_clusters(&counter, &roll, &selector)),
        ..count_operators(&roll, &selector, &request)
    });
    let mut overview = counted.await.map_err(|error| Error::Internal(error.to_string()))?;
    overview.sealed = crate::restore::latest(&shared.store).await?.sealed;
    quote_examples(shared, clearance, &mut overview.obstacles).await?;
    Ok(overview)
}

fn count_clusters(shared: &Shared, roll: &Roll, selector: &Selector) -> pb::ClusterCounts {
    let mut counts = pb::ClusterCounts::default();
    for (name, cluster) in roll.clusters.iter().filter(|(_, it)| selector.matches(&it.labels)) {
        *match clusters::state(shared, name, cluster.revoked, cluster.session.as_ref()) {
            ClusterState::Connected => &mut counts.connected,
            ClusterState::Offline => &mut counts.offline,
            ClusterState::Pending | ClusterState::Unspecified => &mut counts.pending,
            ClusterState::Revoked => &mut counts.revoked,
        } += 1;
    }
    counts
}

#[derive(Default)]
struct Operator<'a> {
    all: Tally<'a>,
    versions: HashMap<&'a str, Tally<'a>>,
    /// By cause, each with the first Subscription that has it.
    obstacles: HashMap<&'a str, (Sighting<'a>, Tally<'a>)>,
}

fn count_operators(
    roll: &Roll,
    selector: &Selector,
    request: &pb::GetOverviewRequest,
) -> pb::GetOverviewResponse {
    let (mut all, mut operators) = (Tally::default(), HashMap::<&str, Operator>::new());
    for sighting @ Sighting { cluster, standing, .. } in roll.subscriptions(selector) {
        if !standing.package.contains(&request.package_contains) {
            continue;
        }
        let operator = operators.entry(&standing.package).or_default();
        all.add(cluster, standing);
        operator.all.add(cluster, standing);
        operator.versions.entry(&standing.version).or_default().add(cluster, standing);
        if !standing.cause.is_empty() {
            let first = (sighting, Tally::default());
            operator.obstacles.entry(&standing.cause).or_insert(first).1.add(cluster, standing);
        }
    }
    let mut operators = Vec::from_iter(operators);
    operators.sort_unstable_by_key(|(package, _)| *package);

    let mut obstacles: Vec<_> =
        operators.iter().flat_map(|(_, operator)| operator.obstacles.values()).collect();
    obstacles.sort_unstable_by_key(|(Sighting { standing: it, .. }, tally)| {
        (it.health != OperatorHealth::Failed, Reverse(tally.clusters), &it.cause, &it.package)
    });
    let mut page = Page::new(request.page_size);
    // The mark keeps the token of a package with no name from reading as "no more pages".
    let after = request.page_token.strip_prefix('>');
    for (package, operator) in operators.iter().filter(|(package, _)| Some(*package) > after) {
        if page.is_open() {
            page.offer(format!(">{package}"), describe_operator(package, operator));
        }
    }
    pb::GetOverviewResponse {
        sealed: false,
        clusters: None,
        subscriptions: Some(all.subscriptions),
        operators: page.items,
        operator_count: operators.len() as u32,
        obstacle_count: obstacles.len() as u32,
        obstacles: obstacles.into_iter().take(MAX_OBSTACLES).map(describe_obstacle).collect(),
        next_page_token: page.next_token,
    }
}

/// A sort key. What is no version comes last.
pub fn newest_first(version: &str) -> Reverse<(Option<Version>, String)> {
    Reverse((Version::parse_tolerant(version).ok(), version.to_owned()))
}

fn describe_operator(package: &str, operator: &Operator) -> pb::OperatorOverview {
    let describe = |(version, tally): (&&str, &Tally)| pb::VersionOverview {
        version: (*version).to_owned(),
        clusters: tally.clusters,
        subscriptions: Some(tally.subscriptions),
    };
    let mut versions: Vec<_> = operator.versions.iter().map(describe).collect();
    versions.sort_by_cached_key(|it| (Reverse(it.clusters), newest_first(&it.version)));
    versions.truncate(MAX_VERSIONS);
    versions.sort_by_cached_key(|it| newest_first(&it.version));
    pb::OperatorOverview {
        package: package.to_owned(),
        clusters: operator.all.clusters,
        subscriptions: Some(operator.all.subscriptions),
        versions,
    }
}

fn describe_obstacle((first, tally): &(Sighting, Tally)) -> pb::Obstacle {
    let (cluster, namespace) = (first.cluster.to_owned(), first.namespace.to_owned());
    pb::Obstacle {
        cause: first.standing.cause.clone(),
        package: first.standing.package.clone(),
        health: first.standing.health.into(),
        clusters: tally.clusters,
        subscriptions: tally.subscriptions.blocked + tally.subscriptions.failed,
        example: Some(pb::ObstacleExample { cluster, namespace, ..Default::default() }),
    }
}

/// Messages differ from cluster to cluster, so they stay in the store until one is shown.
async fn quote_examples(
    shared: &Shared,
    clearance: Clearance,
    obstacles: &mut [pb::Obstacle],
) -> Result<()> {
    let examples = obstacles.iter().filter_map(|obstacle| obstacle.example.as_ref());
    let keys = examples.map(|it| namespace_key(&it.cluster, &it.namespace)).collect();
    let records: Vec<_> = get_each(&shared.store, &NAMESPACES, keys).try_collect().await?;
    for (obstacle, (_, record)) in obstacles.iter_mut().zip(records) {
        let subscriptions =
            record.map(|record| clearance.show(record.value).subscriptions).unwrap_or_default();
        let found = subscriptions
            .iter()
            .find(|it| it.package == obstacle.package && verdict(it).cause == obstacle.cause);
        if let (Some(example), Some(subscription)) = (&mut obstacle.example, found) {
            let message = verdict(subscription).message;
            example.message = message[..message.floor_char_boundary(MAX_EXAMPLE_BYTES)].to_owned();
            example.name.clone_from(&subscription.name);
        }
    }
    Ok(())
}

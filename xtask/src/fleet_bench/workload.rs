//! The clusters: what each runs, and what happens in them.

use std::time::{Duration, Instant};

use anyhow::ensure;
use fastrand::Rng;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use olmfleet_catalog::{Catalog, Package};
use olmfleet_model::{Targets, annotations};
use olmfleet_testbed::Result;
use olmfleet_testbed::simulated::{Agent, Fleet, Namespace};

use super::catalog;

const SUBSCRIPTIONS: usize = 20;
/// So many of them share one namespace and serve the whole cluster. The rest have one each.
const CLUSTER_WIDE: usize = 10;
const SHARED_NAMESPACE: &str = "operators";
const ENROLMENTS_AT_ONCE: usize = 24;
const EVENTS_PER_SECOND: u32 = 500;

/// Enrols clusters and fills them with operators. They are not connected yet.
pub async fn clusters(
    fleet: &Fleet,
    count: usize,
    from: &Catalog,
    seed: u64,
) -> Result<Vec<Agent>> {
    let enrol = |number: usize| async move {
        let region = format!("region-{}", number % 20);
        let env = if number.is_multiple_of(10) { "staging" } else { "prod" };
        fleet.enrol(&format!("cluster-{number:05}"), &[("env", env), ("region", &region)]).await
    };
    let enrolled = stream::iter(0..count).map(enrol).buffered(ENROLMENTS_AT_ONCE);
    let agents: Vec<_> = enrolled.try_collect().await?;

    let everywhere = catalog::everywhere(from)?;
    let mut others: Vec<_> = from.packages().filter(|it| it.name != everywhere.name).collect();
    ensure!(others.len() >= SUBSCRIPTIONS, "the catalog needs more than {SUBSCRIPTIONS} packages");
    let mut random = Rng::with_seed(seed);
    for agent in &agents {
        random.shuffle(&mut others);
        let (shared, alone) = others[..SUBSCRIPTIONS - 1].split_at(CLUSTER_WIDE);
        agent.edit(SHARED_NAMESPACE, |namespace| {
            namespace.target(Targets::All);
            shared.iter().for_each(|it| install(namespace, it, Policy::any(&mut random)));
        });
        agent.edit(everywhere.name.as_str(), |namespace| {
            install(namespace, everywhere, Policy::Follow)
        });
        for package in alone {
            let policy = Policy::any(&mut random);
            agent.edit(package.name.as_str(), |namespace| install(namespace, package, policy));
        }
    }
    Ok(agents)
}

/// How a Subscription follows its channel. The number picks the version that it has installed.
enum Policy {
    Follow,
    Pinned(usize),
    Manual(usize),
}

impl Policy {
    fn any(random: &mut Rng) -> Self {
        match random.u8(..4) {
            0 => Self::Pinned(random.usize(..)),
            1 => Self::Manual(random.usize(..)),
            _ => Self::Follow,
        }
    }
}

fn install(namespace: &mut Namespace, package: &Package, policy: Policy) {
    let channel = package.default_channel();
    let entry = match policy {
        Policy::Follow => channel.head(),
        Policy::Pinned(n) | Policy::Manual(n) => &channel.ordered()[n % channel.ordered().len()],
    };
    let subscription = namespace.preinstall(&entry.bundle, catalog::NAME);
    subscription.channel = Some(channel.name.clone());
    subscription.manual = matches!(policy, Policy::Manual(_));
    if let Policy::Pinned(_) = policy {
        let version = entry.bundle.version.to_string();
        subscription.annotations.insert(annotations::VERSION.into(), version);
    }
}

/// Has operators fail and recover at a steady rate, whatever the resolver keeps up with. Returns
/// the time from when each event was due to its decision, shortest first.
pub async fn events(agents: &[Agent], lasting: Duration, seed: u64) -> Vec<Duration> {
    let (mut random, interval) = (Rng::with_seed(seed), Duration::from_secs(1) / EVENTS_PER_SECOND);
    let mut operators = Vec::new();
    for _ in 0..lasting.div_duration_f64(interval) as usize {
        let agent = &agents[random.usize(..agents.len())];
        let state = agent.state();
        let csvs = state.namespaces.iter().flat_map(|(namespace, it)| {
            it.view.csvs.keys().map(move |csv| (agent, namespace.clone(), csv.clone()))
        });
        operators.extend(random.choice(csvs.collect::<Vec<_>>()));
    }
    let start = Instant::now() + Duration::from_millis(100);
    let events = operators.into_iter().zip(0..).map(|((agent, name, csv), turn)| async move {
        let due = start + interval * turn;
        tokio::time::sleep_until(due.into()).await;
        let sent = Instant::now();
        agent.edit(&name, |namespace| {
            if !namespace.crashing.remove(&csv) {
                namespace.crashing.insert(csv);
            }
        });
        agent.reaches(|state| state.answers.get(&name).is_some_and(|it| it.at > sent)).await;
        due.elapsed()
    });
    let mut latencies = join_all(events).await;
    latencies.sort();
    latencies
}

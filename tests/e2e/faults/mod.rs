//! Crashes and outages. The tests take turns on one control plane, each with its own two roles.

mod api_server;
mod leader;
mod link;
mod restore;
mod storage;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use olmfleet_testbed::faults::{Fault, Rig, Soak};
use olmfleet_testbed::*;

fn cluster() -> Result<MutexGuard<'static, Cluster>> {
    static CLUSTER: LazyLock<Result<Mutex<Cluster>>> =
        LazyLock::new(|| Cluster::start("faults").map(Mutex::new));
    let cluster = CLUSTER.as_ref().map_err(|error| anyhow::anyhow!("no cluster: {error:#}"))?;
    Ok(cluster.lock().unwrap_or_else(PoisonError::into_inner))
}

/// So many versions of a package, from 1.0.0, each replacing the one before.
fn chain(package: &str, length: usize) -> Vec<Bundle> {
    let bundle = |minor: usize| Bundle::new(package, &format!("1.{minor}.0"));
    let later = (1..length).map(|minor| bundle(minor).replaces(&format!("1.{}.0", minor - 1)));
    [bundle(0)].into_iter().chain(later).collect()
}

/// Subscribes to the stage's package in the rig's catalog, or moves the Subscription's pin.
fn ask_for(s: &Stage, version: &str) -> Result {
    s.own_group()?;
    let spec = merge(json!({"name": s.name}), &Rig::source());
    let pin = json!({"metadata": {"annotations": {"olmfleet.io/version": version}}});
    s.apply(merge(olm_object("Subscription", &s.name, spec), &pin)).map(drop)
}

fn install(s: &Stage, version: &str) -> Result<Value> {
    ask_for(s, version)?;
    runs_alone(s, version)
}

fn runs_alone(s: &Stage, version: &str) -> Result<Value> {
    s.succeeded(version)?;
    until("no other version is left", || {
        Ok((s.list(CSV, "!olm.copiedFrom")?.len() == 1).then_some(()))
    })?;
    s.plan("Complete")?;
    s.csv(version)
}

/// Waits until the Subscription's `Ready` gives this reason, and returns its message.
fn is_not_ready(s: &Stage, reason: &str) -> Result<String> {
    let cause = |subscription: &Value| {
        let mut conditions = items(&subscription["status"]["conditions"]).iter();
        conditions.find(|it| it["type"] == "Ready" && it["reason"] == reason).cloned()
    };
    let found = s.wait(SUBSCRIPTION, &s.name, &format!("is {reason}"), |it| cause(it).is_some())?;
    Ok(text(&cause(&found).unwrap_or_default()["message"]).to_owned())
}

/// `cargo soak` does the same with 200 kills, and an outage of minutes.
#[test]
fn kills_and_outages_at_random_points_change_no_outcome() -> Result {
    let cluster = cluster()?;
    let mut soak = Soak::start(&cluster, "faults-kills", 7)?;
    let mut faults = soak.kills(9);
    faults.insert(7, Fault::ApiOutage(Duration::from_secs(3)));
    while !faults.is_empty() {
        soak.round(&mut faults)?;
    }
    Ok(())
}

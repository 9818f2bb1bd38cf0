//! Installs and upgrades with faults at random points, compared with one that had none.
//!
//! A point is a number of the agent's writes, not a time, so it means the same on any machine.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use super::Rig;
use super::outcome::{describe, distinct_plans};
use crate::*;

/// An install takes some thirty writes, so it meets several faults.
const MOST_WRITES_BETWEEN_FAULTS: usize = 10;
/// Spreads the faults over the time between two writes.
const LONGEST_DELAY_MICROS: u64 = 5000;

/// What goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// The resolver gets SIGKILL, and is started again.
    KillResolver,
    /// The agent does, and loses its data directory.
    KillAgent,
    /// Both do.
    KillBoth,
    /// The agent cannot reach the API server for this long.
    ApiOutage(Duration),
}

/// A series of rounds. In each, a new operator is installed and upgraded.
pub struct Soak<'a> {
    cluster: &'a Cluster,
    rig: Rig,
    random: fastrand::Rng,
    bundles: Vec<Bundle>,
    /// How the round without faults ended.
    expected: Vec<String>,
    /// The plans and decisions that were seen in this round, which the store must never lose.
    witnessed: BTreeSet<String>,
}

impl<'a> Soak<'a> {
    /// Starts both roles, and runs a round without faults.
    pub fn start(cluster: &'a Cluster, name: &str, seed: u64) -> Result<Self> {
        let rig = Rig::start(cluster, name, &[Bundle::new("unused", "1.0.0")])?;
        let (random, bundles) = (fastrand::Rng::with_seed(seed), Vec::new());
        let (expected, witnessed) = Default::default();
        let mut soak = Self { cluster, rig, random, bundles, expected, witnessed };
        let (s, target) = soak.play(&mut Vec::new())?;
        soak.expected = until("the first round comes to rest", || {
            let state = describe(&s, &target)?;
            stays("nothing changes", || Ok(describe(&s, &target)? == state)).map(|()| Some(state))
        })?;
        Ok(soak)
    }

    /// So many kills, of victims chosen by the seed.
    pub fn kills(&mut self, count: usize) -> Vec<Fault> {
        let victims = [Fault::KillResolver, Fault::KillAgent, Fault::KillBoth];
        let mut kills: Vec<_> = victims.into_iter().cycle().take(count).collect();
        self.random.shuffle(&mut kills);
        kills
    }

    /// Runs a round, taking from the end of `faults` as many as find work under way.
    pub fn round(&mut self, faults: &mut Vec<Fault>) -> Result {
        let (s, target) = self.play(faults)?;
        until(&format!("{} ends as the round without faults did", s.name), || {
            let state = describe(&s, &target)?;
            let missing: Vec<_> = self.expected.iter().filter(|it| !state.contains(it)).collect();
            ensure!(state == self.expected, "it lacks {missing:#?} and has {state:#?}");
            Ok(Some(()))
        })?;
        self.witnessed.extend(distinct_plans(&s)?);
        self.check_history(&s)
    }

    fn play(&mut self, faults: &mut Vec<Fault>) -> Result<(Stage<'a>, String)> {
        let s = Stage::on(self.cluster, &format!("soak{:03}", self.bundles.len() / 2))?;
        let target = format!("{}-target", s.name);
        let newer = s.bundle("1.1.0").replaces("1.0.0").owns(&[crd(&s.name, &["v1", "v2"])]);
        self.bundles.extend([s.bundle("1.0.0"), newer]);
        self.rig.publish(&self.bundles)?;
        self.witnessed.clear();
        s.api.namespace(&target, json!({}))?;
        s.group(json!({"targetNamespaces": [s.name, target]}))?;
        let spec = json!({"name": s.name, "channel": "stable"});
        let subscription = olm_object("Subscription", &s.name, merge(spec, &Rig::source()));
        for version in ["1.0.0", "1.1.0"] {
            let pin = json!({"metadata": {"annotations": {"olmfleet.io/version": version}}});
            let mut writes = Writes::from_now(self.cluster)?;
            s.apply(merge(subscription.clone(), &pin))?;
            while !self.runs_until_fault(&s, version, &mut writes, !faults.is_empty())? {
                let fault = faults.pop().context("a fault was due")?;
                self.inject(&s, fault).with_context(|| format!("{fault:?} in {}", s.name))?;
                writes = Writes::from_now(self.cluster)?;
            }
        }
        Ok((s, target))
    }

    /// Waits for the next random point. Returns whether `version` was all in place before that.
    fn runs_until_fault(
        &mut self,
        s: &Stage,
        version: &str,
        writes: &mut Writes,
        has_fault: bool,
    ) -> Result<bool> {
        let due = self.random.usize(1..=MOST_WRITES_BETWEEN_FAULTS);
        let delay = Duration::from_micros(self.random.u64(..LONGEST_DELAY_MICROS));
        let limit = Duration::from_secs(120);
        until_within(limit, &format!("{} is in place", s.csv_name(version)), || {
            // While there are writes to count, only the log is read, so that none is missed.
            let mut quiet_since = Instant::now();
            while has_fault && quiet_since.elapsed() < Duration::from_millis(500) {
                if writes.read_more()? {
                    quiet_since = Instant::now();
                }
                if writes.count >= due {
                    sleep(delay);
                    return Ok(Some(false));
                }
                sleep(Duration::from_millis(1));
            }
            let (csvs, status) = (s.list(CSV, "")?, s.subscription()?["status"].take());
            let is_alone = matches!(&csvs[..], [only] if is_succeeded(only));
            ensure!(is_alone && status["installedCSV"] == s.csv_name(version), "it is {status}");
            Ok(Some(true))
        })
    }

    fn inject(&mut self, s: &Stage, fault: Fault) -> Result {
        let Rig { agent, resolver, api_link, .. } = &mut self.rig;
        match fault {
            Fault::KillResolver => resolver.restart()?,
            Fault::KillAgent => agent.kill(),
            Fault::KillBoth => {
                agent.kill();
                resolver.restart()?;
            }
            Fault::ApiOutage(length) => {
                api_link.cut();
                sleep(length);
                api_link.mend();
            }
        }
        self.witnessed.extend(distinct_plans(s)?);
        if matches!(fault, Fault::KillAgent | Fault::KillBoth) {
            // Nothing moves now, so there is time to ask.
            self.check_history(s)?;
            self.rig.agent.restart()?;
        }
        Ok(())
    }

    /// A plan in the cluster shows that its decision was sent, and so must have been stored.
    fn check_history(&mut self, s: &Stage) -> Result {
        let decisions = self.rig.decisions(&s.name)?;
        let ids = decisions.iter().map(|decision| &decision["id"]);
        let plans = decisions.iter().flat_map(|it| items(&it["plans"])).map(|plan| &plan["name"]);
        let stored: BTreeSet<_> = ids.chain(plans).map(|name| text(name).to_owned()).collect();
        let lost: Vec<_> = self.witnessed.difference(&stored).collect();
        ensure!(lost.is_empty(), "the history of {} has lost {lost:?}", s.name);
        self.witnessed = stored;
        Ok(())
    }
}

/// Counts the agent's writes to the objects of operators, as the API server logs them.
struct Writes {
    log: BufReader<File>,
    line: String,
    count: usize,
}

impl Writes {
    fn from_now(cluster: &Cluster) -> Result<Self> {
        let mut file = File::open(cluster.logs().join("audit.log"))?;
        file.seek(SeekFrom::End(0))?;
        Ok(Self { log: BufReader::new(file), line: String::new(), count: 0 })
    }

    /// Returns whether there were more.
    fn read_more(&mut self) -> Result<bool> {
        let before = self.count;
        while self.log.read_line(&mut self.line)? > 0 && self.line.ends_with('\n') {
            let event: Value = serde_json::from_str(&self.line).unwrap_or_default();
            let (verb, uri) = (text(&event["verb"]).into(), text(&event["requestURI"]).into());
            let resource = &event["objectRef"]["resource"];
            let counts = resource.is_string() && resource != "events";
            self.count += usize::from(counts && Request { verb, uri }.is_write());
            self.line.clear();
        }
        Ok(self.count > before)
    }
}

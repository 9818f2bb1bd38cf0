//! Three resolvers on one PostgreSQL, under load, through a kill, a freeze and a database crash.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use olmfleet_model::{CatalogSourceView, CsvPhase, ImageCatalog};
use olmfleet_testbed::simulated::{Agent, Fleet};
use olmfleet_testbed::*;

use crate::registry::Registry;
use crate::storage::replica;

const CLUSTERS: usize = 18;
const MAX_CONCURRENT: usize = 3;
/// An agent's pings take 40 seconds to find that a replica is frozen.
const LONG: Duration = Duration::from_secs(150);

struct Scene {
    agents: Vec<Agent>,
    fleet: Fleet,
    replicas: Vec<(Resolver, String)>,
    postgres: Postgres,
    url: String,
    files: Scratch,
    versions: Vec<Bundle>,
    rounds: usize,
    /// The id of every decision that an agent was seen to hold.
    acknowledged: BTreeSet<u64>,
    most_changing: usize,
}

/// Its CSVs of `shop`, each with whether it has succeeded.
fn csvs(agent: &Agent) -> Vec<(String, bool)> {
    let csvs = agent.view("shop").csvs.into_iter();
    csvs.map(|(name, csv)| (name.to_string(), csv.phase == Some(CsvPhase::Succeeded))).collect()
}

impl Scene {
    fn start() -> Result<Self> {
        let (logs, files) = (logs("replicas")?, Scratch::new()?);
        let postgres = Postgres::start(Some(&logs.join("postgres.log")))?;
        let (url, mut replicas) = (postgres.database()?, Vec::new());
        for name in ["a.log", "b.log", "c.log"] {
            let metrics = format!("127.0.0.1:{}", free_port()?);
            let flags = ["--metrics-listen", &metrics];
            replicas.push((replica(&postgres, &url, &logs.join(name), &flags)?, metrics));
        }
        let mut scene = Self {
            agents: Vec::new(),
            fleet: Fleet::of(&replicas[0].0)?,
            replicas,
            postgres,
            url,
            files,
            versions: Vec::new(),
            rounds: 0,
            acknowledged: BTreeSet::new(),
            most_changing: 0,
        };
        for number in 0..CLUSTERS {
            scene.fleet.spread_over([scene.replicas[number % 3].0.url()]);
            let agent = scene.fleet.join(&format!("cluster-{number}"), &[])?;
            agent.edit("shop", |shop| shop.stalled = true);
            agent.settle()?;
            scene.agents.push(agent);
        }
        scene.route_around(None);
        write_catalog(&scene.catalog(), &[Bundle::new("extra", "1.0.0")])?;
        scene.apply(1, "Catalog", "main", json!({"directory": scene.catalog()}))?;
        let rollout =
            json!({"maxConcurrent": MAX_CONCURRENT, "offline": "Wait", "stableFor": "0s"});
        let spec =
            json!({"namespace": "shop", "catalog": "main", "package": "shop", "rollout": rollout});
        scene.apply(2, "FleetSubscription", "shop", spec)?;
        Ok(scene)
    }

    fn catalog(&self) -> PathBuf {
        self.files.path().join("catalog")
    }

    fn ask(&self, replica: usize, args: &[&str]) -> Result<Ran> {
        olmfleet(&[args, &["--context", &self.replicas[replica].0.context()]].concat())
    }

    fn apply(&self, replica: usize, kind: &str, name: &str, spec: Value) -> Result {
        let (file, metadata) = (self.files.path().join("object.json"), json!({"name": name}));
        let object = json!({"apiVersion": "olmfleet.io/v1", "kind": kind, "metadata": metadata, "spec": spec});
        fs::write(&file, object.to_string())?;
        self.ask(replica, &["apply", "-f", &file.to_string_lossy()])?.ok().map(drop)
    }

    /// What a Service does about a pod that is not ready.
    fn route_around(&self, unready: Option<usize>) {
        let ready = self.replicas.iter().enumerate().filter(|(place, _)| Some(*place) != unready);
        self.fleet.spread_over(ready.map(|(_, (replica, _))| replica.url()));
    }

    fn streams(&self, replica: usize) -> Result<usize> {
        let (_, metrics) = http_get(&self.replicas[replica].1, "/metrics")?;
        let name = "olmfleet_resolver_connected_clusters ";
        Ok(metrics.lines().find_map(|line| line.strip_prefix(name)).context(name)?.parse()?)
    }

    /// The one replica that says it drives the rollouts.
    fn driver(&self) -> Result<usize> {
        let drives = |place: &usize| {
            let log = self.replicas[*place].0.process.log();
            let mut changes =
                log.lines().filter(|it| it.contains("a duty") && it.contains("rollouts"));
            changes.next_back().is_some_and(|last| last.contains("takes on"))
        };
        match (0..self.replicas.len()).filter(drives).collect::<Vec<_>>()[..] {
            [driver] => Ok(driver),
            ref drivers => anyhow::bail!("the replicas {drivers:?} drive the rollouts"),
        }
    }

    /// One round of load. No operator starts but by this, so the count of those that wait is exact.
    fn round(&mut self) {
        self.rounds += 1;
        let is_changing = |agent: &&Agent| csvs(agent).iter().any(|(_, succeeded)| !succeeded);
        let changing: Vec<_> = self.agents.iter().filter(is_changing).collect();
        self.most_changing = self.most_changing.max(changing.len());
        if changing.len() >= MAX_CONCURRENT || self.rounds.is_multiple_of(4) {
            for agent in changing.iter().take(2) {
                agent.edit("shop", |shop| shop.stalled = false);
                agent.edit("shop", |shop| shop.stalled = true);
            }
        }
        for agent in self.agents.iter().skip(self.rounds % 5).step_by(5) {
            agent
                .edit(&format!("team-{}", self.rounds), |team| _ = team.subscribe("extra", "main"));
        }
        for agent in &self.agents {
            self.acknowledged.extend(agent.state().answers.values().map(|it| it.answer.id));
        }
    }

    fn under_load(&mut self, what: &str, mut holds: impl FnMut(&Self) -> Result<bool>) -> Result {
        until_within(LONG, what, || {
            self.round();
            Ok(holds(self)?.then_some(()))
        })
    }

    fn upgraded(&self) -> usize {
        let latest: Vec<_> = self.versions.last().map(|it| (it.name(), true)).into_iter().collect();
        self.agents.iter().filter(|agent| csvs(agent) == latest).count()
    }

    /// Publishes a version, and returns when its rollout is under way.
    fn release(&mut self) -> Result {
        let number = self.versions.len();
        let new = Bundle::new("shop", &format!("{}.0.0", number + 1));
        self.versions.push(if number == 0 { new } else { new.replaces(&format!("{number}.0.0")) });
        let bundles = [&self.versions[..], &[Bundle::new("extra", "1.0.0")]].concat();
        write_catalog(&self.catalog(), &bundles)?;
        self.under_load("the rollout is under way", |scene| Ok(scene.upgraded() > 0))?;
        ensure!(self.upgraded() < CLUSTERS, "the rollout has ended before the fault");
        Ok(())
    }

    fn finish(&mut self) -> Result {
        self.under_load("every cluster is upgraded", |scene| Ok(scene.upgraded() == CLUSTERS))?;
        self.agents.iter().try_for_each(Agent::settle)
    }

    /// The latest write to anything but the replicas' signs of life.
    fn last_write(&self) -> Result<String> {
        let query =
            "SELECT max(revision), count(*) FROM olmfleet.records WHERE key NOT LIKE 'replicas/%'";
        self.postgres.sql(&self.url, query)
    }
}

#[test]
fn a_fleet_outlasts_a_killed_replica_a_frozen_one_and_a_crash_of_postgres() -> Result {
    let mut scene = Scene::start()?;
    assert_eq!([0, 1, 2].map(|replica| scene.streams(replica).ok()), [Some(CLUSTERS / 3); 3]);

    scene.release()?;
    let killed = scene.driver()?;
    scene.replicas[killed].0.process.kill();
    scene.finish()?;
    scene.replicas[killed].0.restart()?;

    scene.release()?;
    let frozen = scene.driver()?;
    assert!(frozen != killed && scene.streams(frozen)? > 0);
    scene.route_around(Some(frozen));
    scene.replicas[frozen].0.process.freeze()?;
    scene.finish()?;
    // It returns to unread events, old views, and a rollout that it believes half done.
    let before = until("the store is at rest", || {
        let last = scene.last_write()?;
        stays("nothing is written", || Ok(scene.last_write()? == last)).map(|()| Some(last))
    })?;
    scene.replicas[frozen].0.process.thaw()?;
    until("it has let go of its streams", || Ok((scene.streams(frozen)? == 0).then_some(())))?;
    assert_ne!(until("it has stopped driving", || scene.driver().map(Some))?, frozen);
    stays("a stale replica writes nothing", || Ok(scene.last_write()? == before))?;
    scene.route_around(None);

    scene.release()?;
    scene.postgres.crash()?;
    scene.under_load("no replica is ready", |scene| {
        let ready = scene.replicas.iter().map(|(_, metrics)| http_get(metrics, "/readyz"));
        Ok(ready.collect::<Result<Vec<_>>>()?.iter().all(|(status, _)| *status == 503))
    })?;
    scene.postgres.recover()?;
    scene.finish()?;

    assert_eq!(scene.most_changing, MAX_CONCURRENT);
    scene.acknowledged.remove(&0);
    println!("{} decisions in {} rounds", scene.acknowledged.len(), scene.rounds);
    for replica in 0..3 {
        let clusters = scene.ask(replica, &["clusters"])?.ok()?;
        assert_eq!(clusters.matches("Connected").count(), CLUSTERS, "{clusters}");
        scene.ask(replica, &["rollout", "status", "shop", "--watch"])?.ok()?;
    }
    let history = scene.ask(frozen, &["history", "--limit=1000000", "-o", "json"])?.json()?;
    let kept: BTreeSet<_> = items(&history).iter().map(|decision| text(&decision["id"])).collect();
    let is_lost = |id: &&u64| !kept.contains(format!("{id:016x}").as_str());
    assert_eq!(scene.acknowledged.iter().filter(is_lost).count(), 0);
    assert!(scene.acknowledged.len() > 10 * CLUSTERS);
    Ok(())
}

#[test]
fn one_replica_pulls_an_image_for_all() -> Result {
    let (logs, registry) = (logs("replicas-image")?, Registry::open("replicas-image")?);
    let postgres = Postgres::start(Some(&logs.join("postgres.log")))?;
    let (url, flags) = (postgres.database()?, ["--allow-registry", &registry.host]);
    let start = |name| replica(&postgres, &url, &logs.join(name), &flags);
    let (mut first, second) = (start("first.log")?, start("second.log")?);
    let bundles = [Bundle::new("shop", "1.0.0"), Bundle::new("shop", "2.0.0").replaces("1.0.0")];
    let join = |replica: &Resolver, name: &str| -> Result<Agent> {
        let agent = Fleet::of(replica)?.join(name, &[])?;
        let image = registry.image("catalog:v1");
        let fetch = Some(ImageCatalog { image, directory: String::new(), poll_seconds: 0 });
        let source = CatalogSourceView { fetch, ..Default::default() };
        agent.edit("olm", |olm| _ = olm.view.catalog_sources.insert("main".into(), source));
        agent.edit("shop", |shop| _ = shop.subscribe("shop", "main"));
        Ok(agent)
    };
    let runs = |agent: &Agent, bundle: &Bundle| {
        until(&bundle.name(), || Ok((csvs(agent) == [(bundle.name(), true)]).then_some(())))
    };

    registry.push_catalog("catalog:v1", &bundles[..1])?;
    let east = join(&first, "east")?;
    runs(&east, &bundles[0])?;
    // The image is not polled, but a new user has its tag looked at, on whichever replica.
    registry.push_catalog("catalog:v1", &bundles)?;
    let before = registry.served("GET", "/blobs/");
    let west = join(&second, "west")?;
    runs(&west, &bundles[1])?;
    runs(&east, &bundles[1])?;
    assert_eq!(registry.served("GET", "/blobs/") - before, 2, "one configuration and one layer");
    assert!(!second.process.log().contains("takes on a duty"));

    assert!(first.process.terminate()?.success());
    second.process.wait_for_log("takes on a duty duty=\"catalog/image/")?;
    assert!(!second.process.log().contains("fallen silent"), "it was handed over at once");
    Ok(())
}

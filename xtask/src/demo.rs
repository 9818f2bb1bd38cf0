//! A fleet of two clusters on this machine.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use olmfleet_testbed::programs::{GRPCURL, KUBECTL};
use olmfleet_testbed::*;

use crate::library::Library;
use crate::walk::{CATALOG, Route, Scene};
use crate::{name, printable};

const CLUSTERS: [&str; 2] = ["east", "west"];
const NAMESPACE: &str = "demo";
const FLEET_WIDE: &str = "telemetry";

/// Install and upgrade an operator on two local clusters
#[derive(clap::Args)]
pub struct Args {
    /// Exit when done, instead of staying up until Ctrl-C
    #[arg(long)]
    once: bool,
    /// Run real pods on one real node instead, and let them fail. Needs root
    #[arg(long, conflicts_with = "catalog")]
    node: bool,
    /// A file-based catalog, or a tree of PACKAGE/VERSION/{manifests,metadata}
    #[arg(long, value_name = "DIR", requires = "package")]
    catalog: Option<PathBuf>,
    /// The package of that catalog to install
    #[arg(long, value_name = "NAME", requires = "catalog")]
    package: Option<String>,
}

impl Args {
    pub fn run(self) -> Result {
        if self.node {
            return crate::node::demo(self.once);
        }
        let example = Scratch::new()?;
        let is_example = self.catalog.is_none();
        let (catalog, package) = match (self.catalog, self.package) {
            (Some(catalog), Some(package)) => (catalog, package),
            _ => (write_example(example.path())?, "shop".into()),
        };
        let library = Library::read(&catalog)?;
        let route = Route::new(&library, &library.channels(&package)?[0], 1)?;
        drop(library);

        let mut progress = Progress { start: Instant::now(), said: HashSet::new() };
        println!(
            "These clusters have no kubelet: no container runs, and pods are only reported ready.\n"
        );
        let fleet = Fleet::start(&catalog, &mut progress)?;
        for (name, cluster, _) in &fleet.clusters {
            install(name, &Stage::on(cluster, NAMESPACE)?, &route, &mut progress)?;
        }
        if is_example {
            fleet.roll_out(example.path())?;
        }
        fleet.show()?;
        if self.once {
            return Ok(());
        }
        fleet.suggest()?;
        Ok(block_on(tokio::signal::ctrl_c())?)
    }
}

/// Two versions of an operator that needs the API of another, and two of one for the whole fleet.
fn write_example(scratch: &Path) -> Result<PathBuf> {
    let shop = |version| Bundle::new("shop", version).needs(crd("database", &["v1"]));
    let bundles = [
        Bundle::new("database", "2.3.0"),
        shop("1.0.0"),
        shop("1.1.0").replaces("1.0.0"),
        Bundle::new(FLEET_WIDE, "0.9.0"),
        Bundle::new(FLEET_WIDE, "1.0.0").replaces("0.9.0"),
    ];
    let directory = scratch.join("catalog");
    write_catalog(&directory, &bundles)?;
    Ok(directory)
}

fn fleet_subscription(version: &str) -> String {
    format!(
        "apiVersion: olmfleet.io/v1
kind: FleetSubscription
metadata:
  name: {FLEET_WIDE}
spec:
  namespace: {FLEET_WIDE}
  catalog: {CATALOG}
  package: {FLEET_WIDE}
  version: {version}
  rollout:
    waves:
      - name: canary
        clusterSelector: ring=canary
    stableFor: 1s
    soak: 1s"
    )
}

struct Progress {
    start: Instant,
    said: HashSet<String>,
}

impl Progress {
    /// Prints each line once.
    fn say(&mut self, place: &str, news: &str) {
        let line = format!("{place:<9} {}", printable(news));
        if self.said.insert(line.clone()) {
            println!("{:>6.1}s  {line}", self.start.elapsed().as_secs_f64());
        }
    }
}

struct Fleet {
    clusters: Vec<(&'static str, Cluster, Process)>,
    resolver: Resolver,
}

impl Fleet {
    fn start(catalog: &Path, progress: &mut Progress) -> Result<Self> {
        let catalog = format!("{CATALOG}={}", catalog.to_str().context("the path is not UTF-8")?);
        let flags = ["--catalog", &catalog, "--web-listen", "127.0.0.1:0"];
        let resolver = Resolver::start("demo", &flags)?;
        progress.say("resolver", &format!("listens on {}", resolver.address));
        let mut clusters = Vec::new();
        for name in CLUSTERS {
            let cluster = Cluster::start(&format!("demo-{name}"))?;
            let agent = cluster.agent(name, &resolver, &[])?;
            progress.say(name, "the control plane and its agent are up");
            clusters.push((name, cluster, agent));
        }
        Ok(Self { clusters, resolver })
    }

    /// Declares an operator for the fleet, then previews an upgrade and rolls it out in two waves.
    fn roll_out(&self, scratch: &Path) -> Result {
        let path = scratch.join("telemetry.yaml");
        let file = path.to_str().context("the path is not UTF-8")?;
        let (apply, watch) = (["apply", "-f", file], ["rollout", "status", FLEET_WIDE, "--watch"]);
        self.perform(&["cluster", "label", CLUSTERS[0], "ring=canary"])?;
        fs::write(&path, fleet_subscription("0.9.0"))?;
        self.perform(&apply)?;
        self.command(&watch)?.run()?.ok()?;
        fs::write(&path, fleet_subscription("1.0.0"))?;
        println!(
            "\nThat has installed 0.9.0. The file now reads:\n\n{}",
            fs::read_to_string(&path)?
        );
        [&["preview", "-f", file][..], &apply, &watch].iter().try_for_each(|it| self.perform(it))
    }

    fn show(&self) -> Result {
        let commands = [&["clusters"][..], &["subscriptions"], &["history", "--with-plans"]];
        commands.iter().try_for_each(|command| self.perform(command))
    }

    fn command(&self, args: &[&str]) -> Result<Command> {
        Ok(binary()?.command(&[args, &["--resolver", &self.resolver.url()]].concat()))
    }

    /// Runs a command as a person would, for all to see.
    fn perform(&self, args: &[&str]) -> Result {
        println!("\n$ olmfleet {}", args.join(" "));
        ensure!(self.command(args)?.status()?.success(), "that command failed");
        Ok(())
    }

    fn suggest(&self) -> Result {
        let (grpcurl, kubectl) = (quoted(&GRPCURL.path()?), quoted(&KUBECTL.path()?));
        let address = &self.resolver.address;
        println!("\nThere is a {}", self.resolver.process.wait_for_log("web page on ")?);
        println!("Try these in another terminal:\n");
        println!("  {grpcurl} -plaintext {address} list");
        println!("  {grpcurl} -plaintext {address} olmfleet.v1.Fleet/ListDecisions");
        println!("  {} subscriptions --resolver {}", quoted(&binary()?.0), self.resolver.url());
        for (_, cluster, _) in &self.clusters {
            let kinds =
                "subscriptions.operators.coreos.com,clusterserviceversions.operators.coreos.com";
            let kubeconfig = quoted(&cluster.kubeconfig());
            println!("  {kubectl} --kubeconfig {kubeconfig} -n {NAMESPACE} get {kinds}");
        }
        println!("\nCtrl-C stops everything.");
        Ok(())
    }
}

fn install(place: &str, stage: &Stage, route: &Route, progress: &mut Progress) -> Result {
    route.subscribe(stage)?;
    let Route { package, channel, first, head, mode } = route;
    progress.say(place, &format!("subscribed to {package}/{channel} at {first}, for {mode}"));
    until_within(Duration::from_secs(120), &format!("{head} is Succeeded on {place}"), || {
        let scene = Scene::of(stage)?;
        for csv in &scene.csvs {
            let phase = text(&csv["status"]["phase"]);
            if !phase.is_empty() {
                progress.say(place, &format!("{} is {phase}", name(csv)));
            }
        }
        if let Some(plan) = scene.advance(stage)? {
            let bundles = items(&plan["spec"]["clusterServiceVersionNames"]).iter().map(text);
            let bundles = bundles.collect::<Vec<_>>().join(", ");
            progress.say(place, &format!("approved the plan {} for {bundles}", name(plan)));
        }
        scene
            .has_arrived(route)
            .then_some(Some(()))
            .ok_or_else(|| anyhow!(scene.complaints().join("\n")))
    })?;
    if *mode == "AllNamespaces" {
        progress.say(place, &format!("{head} is copied to {}", copies(stage, head)?.join(", ")));
    }
    Ok(())
}

/// Waits until every other namespace has a copy, and returns their names.
fn copies(stage: &Stage, csv: &str) -> Result<Vec<String>> {
    let namespaces = stage.api.list(kinds::NAMESPACE, "", "")?;
    let others: Vec<_> = namespaces.iter().map(name).filter(|ns| *ns != stage.name).collect();
    for namespace in &others {
        let is_copy =
            |c: &Value| c["status"]["phase"] == "Succeeded" && c["status"]["reason"] == "Copied";
        stage.api.wait(CSV, namespace, csv, "is a Succeeded copy", is_copy)?;
    }
    Ok(others.into_iter().map(str::to_owned).collect())
}

/// A path as a shell would take it.
fn quoted(path: &Path) -> String {
    let path = path.to_string_lossy();
    match path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        true => path.into_owned(),
        false => format!("'{}'", path.replace('\'', r"'\''")),
    }
}

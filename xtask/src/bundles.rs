//! Installs every operator of a catalog on a real control plane, and judges how that ends.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use olmfleet_testbed::*;

use crate::fields::{add_absent, lost_field, with_certificates, without_certificates};
use crate::gaps::{Gap, gaps, is_monitoring};
use crate::library::Library;
use crate::walk::{CATALOG, Route, Scene};
use crate::{crds, name, printable};

/// For one install or upgrade. `PATIENCE` multiplies it.
const HOP_LIMIT: Duration = Duration::from_secs(90);

/// Install each operator of a catalog and walk its channels
#[derive(clap::Args)]
pub struct Args {
    /// A file-based catalog, or a tree of PACKAGE/VERSION/{manifests,metadata}
    catalog: PathBuf,
    /// Only these packages
    packages: Vec<String>,
    /// Start from the CRDs in this directory, such as OLM's, and not from olmfleet's
    #[arg(long, value_name = "DIR")]
    crds: Option<PathBuf>,
    /// How many clusters to use at once
    #[arg(long, value_name = "N", default_value = "1")]
    jobs: std::num::NonZeroUsize,
}

enum Verdict {
    Succeeded,
    Lacks(Gap),
}

/// How one wait ends.
enum Hop {
    Approved,
    Ended(Verdict),
    Failed(String),
}

const SUCCEEDED: &str = "Succeeded";
const FAULT: &str = "FAULT";

impl Args {
    pub fn run(self) -> Result {
        let crds = self.crds.as_deref().map(crds::read).transpose()?.unwrap_or_default();
        let catalog =
            format!("{CATALOG}={}", self.catalog.to_str().context("the path is not UTF-8")?);
        let resolver = Resolver::start("bundles", &["--catalog", &catalog])?;
        let library = Library::read(&self.catalog)?;
        let mut packages = BTreeSet::from_iter(self.packages);
        if packages.is_empty() {
            packages.extend(library.catalog.packages().map(|package| package.name.to_string()));
            for problem in library.catalog.problems() {
                println!("note   {}", printable(&problem.to_string()));
            }
        }
        let waiting = Mutex::new(packages);
        let work =
            |job| Bench::work(&format!("bundles-{job}"), &crds, &library, &resolver, &waiting);
        let outcomes = thread::scope(|scope| {
            let jobs: Vec<_> =
                (0..self.jobs.get()).map(|job| scope.spawn(move || work(job))).collect();
            let ended = jobs.into_iter().map(|job| job.join().unwrap_or_else(|p| resume_unwind(p)));
            ended.collect::<Result<Vec<_>>>()
        })?;
        let mut tally = BTreeMap::<&str, usize>::new();
        outcomes.concat().into_iter().for_each(|outcome| *tally.entry(outcome).or_default() += 1);
        println!();
        tally.iter().for_each(|(outcome, count)| println!("{count:>4}  {outcome}"));
        ensure!(!resolver.process.log().contains("panicked"), "the resolver panicked");
        ensure!(!tally.contains_key(FAULT), "there are faults");
        Ok(())
    }
}

/// One cluster. It holds one operator at a time, as webhooks without pods would block others.
struct Bench<'a> {
    library: &'a Library,
    cluster: &'a Cluster,
    walks: usize,
}

impl Bench<'_> {
    /// Takes packages until none is waiting, and returns the outcome of each.
    fn work(
        name: &str,
        crds: &[Value],
        library: &Library,
        resolver: &Resolver,
        waiting: &Mutex<BTreeSet<String>>,
    ) -> Result<Vec<&'static str>> {
        let cluster = Cluster::start(name)?;
        for crd in crds {
            cluster.api.apply(crd.clone())?;
        }
        let agent = cluster.agent(name, resolver, &[])?;
        let mut bench = Bench { library, cluster: &cluster, walks: 0 };
        let packages = std::iter::from_fn(|| waiting.lock().ok()?.pop_first());
        let outcomes = packages.map(|package| bench.package(&package)).collect::<Result<_>>();
        let outcomes = outcomes.inspect_err(|error| println!("{FAULT}  {name}: {error:#}"))?;
        ensure!(!agent.log().contains("panicked"), "the agent of {name} panicked");
        Ok(outcomes)
    }

    /// Walks each distinct channel, and returns the worst outcome.
    fn package(&mut self, package: &str) -> Result<&'static str> {
        let (mut walked, mut worst) = (BTreeSet::new(), SUCCEEDED);
        for channel in self.library.channels(package)? {
            let route = Route::new(self.library, channel, usize::MAX)?;
            if !walked.insert((route.first.clone(), route.head.clone())) {
                continue;
            }
            self.walks += 1;
            let (stage, start) =
                (Stage::on(self.cluster, &format!("walk-{}", self.walks))?, Instant::now());
            let (label, outcome, detail) = match self.walk(&stage, &route) {
                Ok(Verdict::Succeeded) => ("ok", SUCCEEDED, String::new()),
                Ok(Verdict::Lacks(gap)) => (
                    "lacks",
                    gap.kind.describe(),
                    format!(": {}: {}", gap.kind.describe(), gap.name),
                ),
                Err(error) => (FAULT, FAULT, format!(": {error:#}")),
            };
            let from = if route.first == route.head { "" } else { &format!("{} to ", route.first) };
            let seconds = start.elapsed().as_secs_f64();
            let line = format!(
                "{label:<6} {package} {from}{} [{}, {seconds:.1} s]{detail}",
                route.head, stage.name
            );
            println!("{}", printable(&line));
            if worst != FAULT && outcome != SUCCEEDED {
                worst = outcome;
            }
            clean_up(&stage).with_context(|| format!("cannot remove {package}"))?;
        }
        Ok(worst)
    }

    fn walk(&self, stage: &Stage, route: &Route) -> Result<Verdict> {
        let gaps = gaps(self.library, stage.api, &route.package)?;
        route.subscribe(stage)?;
        let mut approved = BTreeSet::new();
        let verdict = loop {
            let hop = until_within(HOP_LIMIT, "it succeeds, or names what is missing", || {
                look(stage, route, &gaps, &mut approved)
            });
            match hop? {
                Hop::Approved => {}
                Hop::Ended(verdict) => break verdict,
                Hop::Failed(complaints) => bail!(complaints),
            }
        };
        if let Verdict::Succeeded = verdict {
            self.check_fields(stage, route)?;
        }
        Ok(verdict)
    }

    /// Checks that the cluster holds every field of the bundle that the API server would keep.
    fn check_fields(&self, stage: &Stage, route: &Route) -> Result {
        let head = self.library.catalog.package(&route.package).and_then(|p| p.bundle(&route.head));
        let content = self.library.content(head.context("the head is not in the catalog")?)?;
        let deployments = items(&content.csv()["spec"]["install"]["spec"]["deployments"]).iter();
        let deployments: Vec<_> = deployments.map(deployment).map(with_certificates).collect();
        let manifests = content.manifests();
        let is_sample = |object: &&Value| {
            let group = text(&object["apiVersion"]).split('/').next();
            manifests.iter().any(|crd| crd["spec"]["group"].as_str() == group)
        };
        for manifest in manifests.iter().filter(|m| !is_sample(m)).chain(&deployments) {
            let what = format!("{} {}", text(&manifest["kind"]), name(manifest));
            let (api_version, kind) = (text(&manifest["apiVersion"]), text(&manifest["kind"]));
            if is_monitoring(manifest) && stage.api.resource(api_version, kind)?.is_none() {
                stage.wait(SUBSCRIPTION, &route.package, &format!("names {what}"), |found| {
                    let left_out = condition(found, "ObjectsLeftOut");
                    left_out.is_some_and(|left_out| text(&left_out["message"]).contains(&what))
                })?;
                continue;
            }
            // olmfleet sets these itself.
            let ours = json!({"metadata": {"namespace": null}, "spec": {"replaces": null}, "status": null});
            let mut manifest = merge(manifest.clone(), &ours);
            if manifest["kind"] == "ClusterServiceVersion" {
                // Real bundles name all sorts of API versions here.
                manifest["apiVersion"] = json!(CSV.api_version);
                // A merge replaces lists, whose items must have what OLM's CRD requires.
                let installed = stage.get(CSV, name(&manifest))?;
                add_absent(&mut manifest["spec"], &installed["spec"]);
            }
            manifest.as_object_mut().into_iter().for_each(|m| m.retain(|_, v| *v != json!({})));
            let (found, wanted) =
                stage.api.preview_merge(&stage.name, &manifest).context(what.clone())?;
            if let Some(field) =
                lost_field(&without_certificates(wanted), &without_certificates(found))
            {
                bail!("{what} lost {field}");
            }
        }
        Ok(())
    }
}

/// Approves a plan that waits, or tells how the walk has ended. An error means "not yet".
fn look(
    stage: &Stage,
    route: &Route,
    gaps: &BTreeSet<Gap>,
    approved: &mut BTreeSet<String>,
) -> Result<Option<Hop>> {
    let scene = Scene::of(stage)?;
    if scene.has_arrived(route) {
        return Ok(Some(Hop::Ended(Verdict::Succeeded)));
    }
    // A plan that keeps coming back earns no more time.
    let bundles = |plan: &Value| plan["spec"]["clusterServiceVersionNames"].to_string();
    if scene.advance(stage)?.is_some_and(|plan| approved.insert(bundles(plan))) {
        return Ok(Some(Hop::Approved));
    }
    let complaints = scene.complaints().join("\n         ");
    match gaps.iter().find(|gap| complaints.contains(&gap.name)) {
        Some(gap) => Ok(Some(Hop::Ended(Verdict::Lacks(gap.clone())))),
        None if complaints.contains("InstallPlanFailed") => Ok(Some(Hop::Failed(complaints))),
        None => bail!("\n         {complaints}"),
    }
}

/// Removes the operator and its CRDs, so that its webhooks and APIs meet no other operator.
fn clean_up(stage: &Stage) -> Result {
    for kind in [SUBSCRIPTION, INSTALL_PLAN, CSV] {
        until(&format!("no {} are left", kind.plural), || {
            let left = stage.list(kind, "")?;
            left.iter().try_for_each(|object| stage.delete(kind, name(object)))?;
            Ok(left.is_empty().then_some(()))
        })?;
    }
    let crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions?labelSelector=olm.managed";
    until("the operator's CRDs are gone", || {
        let left = stage.api.call("DELETE", crds, &Value::Null)?;
        Ok(items(&left["items"]).is_empty().then_some(()))
    })?;
    stage.api.delete(NAMESPACE, "", &stage.name)
}

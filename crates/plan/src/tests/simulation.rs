//! People edit and delete at random while messages are lost, repeated and late. Once they stop,
//! each Subscription must run at the head of its channel, or carry a cause that is true.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;
use olmfleet_model::{BundleName, *};

use super::world::{MAIN, World, decide_on, reason};

const SEEDS: u64 = 1000;
const STEPS: usize = 150;
const NAMESPACES: [&str; 2] = ["east", "west"];
const MISSING_CHANNEL: &str = "no-such-channel";
const PACKAGES: [&str; 7] = ["app", "app", "db", "solo", "solo", "orphan", "unknown"];

/// The two ends of the stream. A decision carries the view that it answers, in place of a digest.
#[derive(Default)]
struct Stream {
    sent: BTreeMap<String, NamespaceView>,
    up: VecDeque<(String, NamespaceEvent)>,
    resolver: ClusterView,
    down: Vec<(String, NamespaceView, Decision)>,
}

struct Simulation {
    rng: Rng,
    world: World,
    stream: Stream,
    /// What a person or an automatic Subscription has allowed, by namespace.
    allowed: BTreeSet<(String, BundleName)>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut world = World::new();
        for namespace in NAMESPACES {
            world.group(namespace, false);
        }
        let rng = Rng::with_seed(seed);
        let allowed = BTreeSet::new();
        let mut simulation = Self { rng, world, stream: Stream::default(), allowed };
        simulation.reconnect();
        simulation
    }

    fn step(&mut self) {
        let namespace = self.rng.choice(NAMESPACES).unwrap();
        match self.rng.u8(..20) {
            0..=1 => self.edit(namespace),
            2 => self.break_something(namespace),
            3 if self.rng.u8(..4) == 0 => self.reconnect(),
            3..=6 => self.world.run_plans(namespace),
            7..=9 => self.world.run_csvs(namespace),
            10..=11 => self.report(namespace),
            12..=13 => self.resolve(),
            14..=15 => self.deliver(),
            _ => {
                self.report(namespace);
                while !self.stream.up.is_empty() {
                    self.resolve();
                }
                self.deliver();
            }
        }
    }

    fn edit(&mut self, namespace: &str) {
        let rng = &mut self.rng;
        let world = &mut self.world;
        let package = rng.choice(PACKAGES).unwrap();
        match rng.u8(..10) {
            0..=4 => {
                let subscription = world.subscribe(namespace, package);
                subscription.manual = rng.u8(..4) == 0;
                subscription.starting_csv =
                    rng.bool().then(|| format!("{package}.v1.0.0").as_str().into());
                if rng.u8(..6) == 0 {
                    subscription.annotations.insert(annotations::VERSION.into(), "2.0.0".into());
                }
            }
            5 => {
                let group = world.group(namespace, rng.bool());
                group.fail_forward = rng.bool();
                group
                    .annotations
                    .insert(annotations::SEPARATE_PLANS.into(), rng.bool().to_string());
            }
            6 => {
                let subscription = rng.choice(world.view(namespace).subscriptions.values_mut());
                let channel = rng.bool().then(|| MISSING_CHANNEL.into());
                subscription
                    .into_iter()
                    .for_each(|subscription| subscription.channel = channel.clone());
            }
            7 => world.catalogs = vec![MAIN.clone()],
            _ => {
                world.approve(namespace);
                let bundles =
                    world.view(namespace).plans.values().flat_map(|plan| plan.bundles.keys());
                self.allowed.extend(bundles.map(|name| (namespace.to_owned(), name.clone())));
            }
        }
    }

    fn break_something(&mut self, namespace: &str) {
        let rng = &mut self.rng;
        let world = &mut self.world;
        let bundle = format!("{}.v{}.0.0", rng.choice(PACKAGES).unwrap(), rng.u8(1..=3));
        let toggle = |set: &mut BTreeSet<BundleName>| {
            set.remove(&*bundle) || set.insert(bundle.as_str().into())
        };
        let failure = Some(CatalogFailure { message: "it is down".into(), ..<_>::default() });
        let view = world.cluster.namespaces.entry(namespace.into()).or_default();
        match rng.u8(..16) {
            0..=2 => view.csvs.retain(|_, _| rng.bool()),
            3..=5 => view.plans.retain(|_, _| rng.bool()),
            6 => view.subscriptions.retain(|_, _| rng.bool()),
            7..=8 => view.subscriptions.values_mut().for_each(|subscription| {
                subscription.installed_csv = None;
                subscription.current_csv = None;
                subscription.plan = None;
                subscription.plan_generation = 0;
            }),
            9 if rng.bool() => view.groups.clear(),
            9 if view.groups.remove("extra").is_none() => {
                drop(view.groups.insert("extra".into(), <_>::default()))
            }
            10..=11 => drop(toggle(&mut world.refused)),
            12..=13 => drop(toggle(&mut world.crashing)),
            14 => world.catalogs.iter_mut().for_each(|known| known.state.failure = failure.clone()),
            15 if rng.bool() => world.catalogs.iter_mut().for_each(|known| known.index = None),
            15 => world.catalogs.clear(),
            _ => {}
        }
    }

    /// Loses all that is on its way up. Decisions still on their way down arrive late.
    fn reconnect(&mut self) {
        let resolver = ClusterView { namespaces: BTreeMap::new(), ..self.world.cluster.clone() };
        let down = std::mem::take(&mut self.stream.down);
        self.stream = Stream { resolver, down, ..Stream::default() };
        NAMESPACES.into_iter().for_each(|namespace| self.report(namespace));
    }

    fn report(&mut self, namespace: &str) {
        let view = self.world.view(namespace).clone();
        let old = self.stream.sent.insert(namespace.into(), view.clone()).unwrap_or_default();
        self.stream.up.push_back((namespace.into(), NamespaceEvent::between(&old, &view)));
    }

    fn resolve(&mut self) {
        let Some((namespace, event)) = self.stream.up.pop_front() else { return };
        for namespace in self.stream.resolver.apply(&namespace, event) {
            let decision = decide_on(&namespace, &self.stream.resolver, &self.world.catalogs);
            let view = self.stream.resolver.namespaces.get(&namespace).cloned().unwrap_or_default();
            decision.subscriptions.iter().for_each(|status| check_status(status, &view));
            self.stream.down.push((namespace, view, decision));
        }
    }

    /// Delivers decisions in any order, some twice and some never, and may stop part-way in one.
    fn deliver(&mut self) {
        let mut down = std::mem::take(&mut self.stream.down);
        self.rng.shuffle(&mut down);
        for message in down {
            let (namespace, view, decision) = &message;
            if self.rng.u8(..8) > 0 && self.world.view(namespace) == view {
                decision.plans.iter().for_each(|plan| self.check_plan(namespace, plan));
                let writes = if self.rng.u8(..6) == 0 { self.rng.usize(..3) } else { usize::MAX };
                self.world.apply(namespace, decision, writes);
            }
            if self.rng.u8(..4) == 0 {
                self.stream.down.push(message);
            }
        }
    }

    fn check_plan(&mut self, namespace: &str, plan: &NewPlan) {
        let view = self.world.view(namespace);
        for bundle in &plan.bundles {
            let same_package =
                |(name, _): &(&BundleName, _)| name.as_str().starts_with(bundle.package.as_str());
            let newest =
                view.csvs.iter().filter(same_package).rfind(|(_, other)| !other.incomplete);
            assert!(
                newest.is_none_or(|(name, _)| *name < bundle.name),
                "{} is no upgrade",
                bundle.name
            );

            let key = (namespace.to_owned(), bundle.name.clone());
            let asks = view
                .subscriptions
                .values()
                .filter(|subscription| subscription.package == bundle.package);
            let is_pinned =
                asks.into_iter().any(|subscription| !subscription.annotations.is_empty());
            let is_exempt = !plan.manual || is_pinned || bundle.generated_subscription.is_some();
            assert!(
                !plan.approved || is_exempt || self.allowed.contains(&key),
                "{key:?} is unapproved"
            );
            if plan.approved {
                self.allowed.insert(key);
            }
        }
    }
}

/// What must hold of every status, at any time.
fn check_status(status: &SubscriptionStatus, view: &NamespaceView) {
    let csv = status.installed_csv.as_ref().and_then(|name| view.csvs.get(name));
    let csv = csv.filter(|csv| !csv.incomplete);
    let runs = csv.is_some_and(|csv| csv.phase == Some(CsvPhase::Succeeded));
    assert_eq!(status.condition(ConditionKind::Ready).unwrap().holds, runs, "{status:?}");
    let unhealthy = [
        ConditionKind::InstallPlanPending,
        ConditionKind::InstallPlanFailed,
        ConditionKind::ResolutionFailed,
    ];
    let looks_healthy = unhealthy.into_iter().all(|kind| status.condition(kind).is_none());
    assert!(csv.is_some() || !looks_healthy, "it looks healthy to Argo CD: {status:?}");
}

/// Whether what a settled Subscription says of itself is so.
fn is_true(world: &World, namespace: &str, status: &SubscriptionStatus) -> bool {
    let view = &world.cluster.namespaces[namespace];
    let subscription = &view.subscriptions[&status.name];
    let plan = status.plan.as_ref().map(|plan| &view.plans[&plan.name]);
    let catalog = world.catalogs.first();
    // A plan cannot be split while its catalog is not there to solve against.
    let is_loading = catalog.is_some_and(|known| known.index.is_none());
    let is_wrong = |subscription: &SubscriptionView| {
        subscription.channel == Some(MISSING_CHANNEL.into()) || !subscription.annotations.is_empty()
    };
    let related = |other: &&SubscriptionView| {
        other.package == subscription.package
            || (subscription.package.as_str(), other.package.as_str()) == ("app", "db")
    };
    let is_so = |reason| match reason {
        Reason::RequiresApproval => {
            plan.is_some_and(|plan| !plan.approved)
                && view.subscriptions.values().any(|subscription| subscription.manual)
        }
        Reason::InstallPlanFailed => plan.is_some_and(|plan| {
            plan.blocked_by.iter().any(|bundle| {
                let is_kin = |package| {
                    ["app", "db"].contains(&package) && !bundle.as_str().starts_with("solo")
                };
                world.refused.contains(bundle)
                    && (bundle.as_str().starts_with(status.package.as_str())
                        || is_kin(status.package.as_str())
                        || is_loading)
            })
        }),
        Reason::OperatorFailed => {
            view.groups.len() != 1
                || view.groups.values().any(|group| group.targets.is_none())
                || status.installed_csv.as_ref().is_some_and(|csv| world.crashing.contains(csv))
        }
        Reason::NoOperatorGroup => view.groups.is_empty(),
        Reason::TooManyOperatorGroups => view.groups.len() > 1,
        Reason::CatalogMissing => catalog.is_none(),
        Reason::CatalogLoading | Reason::CatalogUnhealthy => is_loading,
        Reason::InstalledElsewhere => world.cluster.namespaces.iter().any(|(other, there)| {
            let is_global = |view: &NamespaceView| {
                view.groups.values().any(|group| group.targets == Some(Targets::All))
            };
            other != namespace && !there.csvs.is_empty() && (is_global(there) || is_global(view))
        }),
        Reason::ResolutionFailed => {
            matches!(subscription.package.as_str(), "orphan" | "unknown")
                || view.subscriptions.values().filter(related).any(is_wrong)
                || view
                    .subscriptions
                    .values()
                    .filter(related)
                    .filter(|subscription| subscription.package.as_str() == "db")
                    .count()
                    > 1
        }
        _ => false,
    };
    if reason(status) != Reason::Succeeded {
        return is_so(reason(status));
    }
    // It runs: then at the head of its channel, unless something true holds it back.
    let is_raised = |kind| status.condition(kind).is_some_and(|condition| condition.holds);
    let pending = status.condition(ConditionKind::InstallPlanPending);
    status.installed_csv.as_ref().is_some_and(|name| name.as_str().ends_with("3.0.0"))
        || pending.and_then(|condition| Reason::parse(&condition.reason)).is_some_and(is_so)
        || (is_raised(ConditionKind::InstallPlanFailed) && is_so(Reason::InstallPlanFailed))
        || (is_raised(ConditionKind::UpgradeHeld) && is_so(Reason::ResolutionFailed))
        || (is_raised(ConditionKind::ResolutionFailed)
            && (is_so(Reason::ResolutionFailed)
                || catalog.is_none()
                || is_so(Reason::InstalledElsewhere)))
        || is_so(Reason::CatalogLoading)
}

#[test]
fn every_subscription_ends_running_or_with_a_true_cause() {
    let mut endings = BTreeMap::<&str, u32>::new();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        (0..STEPS).for_each(|_| simulation.step());
        let mut world = simulation.world;
        world.settle();
        for (namespace, view) in &world.cluster.namespaces {
            for status in world.decide(namespace).subscriptions {
                check_status(&status, view);
                assert!(is_true(&world, namespace, &status), "seed {seed}: {status:?} in {view:?}");
                *endings.entry(reason(&status).as_str()).or_default() += 1;
            }
            let open = view.plans.values().filter(|plan| plan.is_open());
            let planned: Vec<_> = open.flat_map(|plan| plan.bundles.keys()).collect();
            let is_live = !view.subscriptions.is_empty() && view.groups.len() == 1;
            let is_unique = planned.iter().collect::<BTreeSet<_>>().len() == planned.len();
            assert!(is_unique || !is_live, "seed {seed}: a bundle is planned twice in {view:?}");
        }
    }
    // The simulation is only worth something while it reaches these.
    for ending in [
        "Succeeded",
        "RequiresApproval",
        "InstallPlanFailed",
        "OperatorFailed",
        "InstalledElsewhere",
    ] {
        assert!(endings.get(ending).is_some_and(|count| *count >= 5), "{ending} in {endings:?}");
    }
}

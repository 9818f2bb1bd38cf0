//! What the checker knows of one cluster, and whether that is really well or really failing.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use olmfleet_model::BundleName;
use olmfleet_model::annotations::ROLLBACK_TO;
use olmfleet_plan::Hold;

use super::super::catalog::{APP, Content, DB, bundle, major};
use super::super::site::{Health, Site};
use super::super::story::{Event, config_of};
use super::{Moment, Verdict, promise};
use crate::{Assignment, DeletionPolicy, Member, Order, Release};

/// How long a crash or a dead end must last, in seconds.
const LASTING: i64 = 5;

/// What runs on a cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct State {
    pub app: u8,
    /// If `app` needs it.
    pub db: Option<u8>,
    pub config: u8,
}

impl State {
    pub fn of(site: &Site, content: Content) -> Option<Self> {
        let pod = site.pods.get(APP)?;
        let db = site.pods.get(DB).filter(|_| content.need(major(&pod.bundle)).is_some());
        Some(Self {
            app: major(&pod.bundle),
            db: db.map(|pod| major(&pod.bundle)),
            config: pod.config,
        })
    }

    pub fn bundles(&self) -> impl Iterator<Item = BundleName> + use<> {
        [bundle(APP, self.app)].into_iter().chain(self.db.map(|db| bundle(DB, db)))
    }
}

/// The release that is behind something. From outside, it is sometimes one of several.
pub type Origin = RangeInclusive<u64>;

pub struct Told {
    pub assignment: Assignment,
    pub leaving: Option<DeletionPolicy>,
    pub rejected: BTreeSet<BundleName>,
    pub revision: String,
    pub order: Order,
    pub by: Origin,
    /// The state that a rollback must bring back.
    pub returns_to: Option<State>,
}

/// Times are in [`Moment::elapsed`], and begin anew with each telling.
#[derive(Default)]
pub struct Timers {
    pub first_done: Option<i64>,
    pub is_done: bool,
    /// Whether it has failed for real, and not recovered.
    pub has_failed: bool,
    undone: Option<i64>,
    broken: Option<i64>,
    /// Since when the same pods have run what they should.
    well: Option<i64>,
    /// The same, while also connected and at rest.
    recovered: Option<i64>,
    runs: Vec<u32>,
}

#[derive(Default)]
pub struct Record {
    pub told: Option<Told>,
    pub timers: Timers,
    /// What it has succeeded with, oldest first.
    pub successes: Vec<(Origin, State)>,
    /// The newest `app` and `db` that it has ever been given.
    pub given: (u8, u8),
    /// Each `!=` of its pin, with the pass since which it has had that.
    pub excluded: Option<(u8, u64)>,
    pub has_consent: bool,
    /// What it is to go back to, of which nothing was rejected when it was told.
    pub ways_back: BTreeSet<BundleName>,
}

/// What a member's assignment asks for, against what its pods do.
pub struct Comparison<'a> {
    member: &'a Member,
    site: &'a Site,
    hold: Hold,
    content: Content,
    latest: Content,
    state: Option<State>,
}

impl<'a> Comparison<'a> {
    pub fn new(moment: &'a Moment, cluster: usize) -> Option<Self> {
        let (member, site) = (moment.clusters[cluster].member.as_ref()?, &moment.sites[cluster]);
        let content = moment.library.content(member.assignment.catalog_digest);
        Some(Self {
            member,
            site,
            hold: member.hold(APP),
            latest: moment.content,
            content,
            state: State::of(site, content),
        })
    }

    fn target(&self) -> u8 {
        major(&self.member.assignment.target)
    }

    /// The `db` that it should get to.
    fn db(&self) -> u8 {
        let newest =
            (1..=self.content.db).rfind(|db| !self.hold.rejected.contains(&bundle(DB, *db)));
        self.hold.returns.get(DB).map(major).or(newest).unwrap_or(0)
    }

    /// A `db` that it is told to take back is this telling's doing, even if `app` needs none.
    fn pods(&self) -> impl Iterator<Item = &super::super::site::Pod> {
        let has_db = self.state.is_some_and(|state| state.db.is_some())
            || self.hold.returns.contains_key(DB);
        self.site.pods.iter().filter(move |(name, _)| has_db || **name == APP).map(|(_, pod)| pod)
    }

    /// Nothing takes a cluster back that is ahead, unless it is told to return.
    pub fn is_well(&self) -> bool {
        let told = &self.member.assignment;
        self.state.is_some_and(|State { app, db, config }| {
            app >= self.target()
                && (told.adopted_config || config == config_of(told))
                && db.is_some() == self.content.need(app).is_some()
                && db.is_none_or(|db| db >= self.db())
                && self.pods().all(|pod| pod.health == Health::Running)
        })
    }

    /// Whether it may have been asked for something that no upgrade gives.
    pub fn is_dead_end(&self) -> bool {
        let (app, pin) = (self.state.map_or(0, |state| state.app), &self.member.assignment.version);
        let returns = self.member.annotations().contains_key(ROLLBACK_TO);
        let installed_db = self.site.pods.get(DB).map_or(0, |pod| major(&pod.bundle));
        let db = if self.hold.returns.contains_key(DB) {
            self.db()
        } else {
            self.db().max(installed_db)
        };
        let is_pinned_below = app > self.target() && pin.is_some() && !returns;
        let ends_at = if returns { self.target() } else { self.target().max(app) };
        let is_withdrawn = (self.target() > self.content.app
            && (!returns || self.target() > self.latest.app))
            || self.db() > self.content.db.max(self.latest.db);
        is_pinned_below
            || is_withdrawn
            || pin.as_ref().is_some_and(|pin| pin.contains("!="))
            || self.content.need(ends_at).is_some_and(|need| db < need)
            || self.hold.rejected.contains(&self.member.assignment.target)
    }
}

/// For how long something has been so.
fn lasted(since: &mut Option<i64>, is_so: bool, now: i64) -> Option<i64> {
    *since = since.or(Some(now)).filter(|_| is_so);
    since.map(|since| now - since)
}

impl Record {
    /// Holds the rollout's word that a cluster is done against its pods. Returns whether it has
    /// just come back from a rollback.
    pub fn observe(
        &mut self,
        moment: &Moment,
        cluster: usize,
        latest: &Release,
    ) -> Result<bool, String> {
        let Some((truth, told)) = Comparison::new(moment, cluster).zip(self.told.as_ref()) else {
            return Ok(false);
        };
        let (member, site, timers, now) =
            (truth.member, truth.site, &mut self.timers, moment.elapsed);
        if member.revision != told.revision {
            return Ok(false);
        }
        let policy = &latest.spec.rollout;
        let runs: Vec<_> = truth.pods().map(|pod| pod.run).collect();
        if runs != timers.runs {
            (timers.well, timers.recovered, timers.runs) = (None, None, runs);
        }
        if matches!(moment.event, Some(Event::Jump(..0) | Event::Restart | Event::Edit { .. })) {
            timers.recovered = None;
        }
        let is_well = truth.is_well();
        let well_for = lasted(&mut timers.well, is_well, now);
        let is_dead_end = truth.is_dead_end();
        let is_recovering = is_well
            && !is_dead_end
            && moment.is_connected(cluster)
            && site.is_at_rest()
            && site.has_taken_up(member);
        let recovered_for = lasted(&mut timers.recovered, is_recovering, now);
        let crashes = site.pods.values().any(|pod| pod.health == Health::Crashing);
        let is_broken = lasted(&mut timers.broken, crashes || is_dead_end, now) >= Some(LASTING);
        let is_overdue = lasted(&mut timers.undone, !member.is_done(), now)
            >= Some(policy.progress_deadline.as_secs());
        let has_recovered = member.is_done() || recovered_for > Some(policy.stable_for.as_secs());
        timers.has_failed = (timers.has_failed || is_broken || is_overdue) && !has_recovered;

        let was_done = std::mem::replace(&mut timers.is_done, member.is_done());
        if was_done || !member.is_done() {
            return Ok(false);
        }
        timers.first_done.get_or_insert(now);
        let Some(state) = truth.state.filter(|_| member.leaving.is_none()) else {
            return has_left(member, site, cluster).map(|()| false);
        };
        let is_stable = well_for >= Some(policy.stable_for.as_secs());
        promise!(
            is_stable,
            "1, order: c{cluster} counts as done, and has been well for {well_for:?}s"
        );
        if let Some(before) = told.returns_to {
            promise!(
                state == before,
                "5, rollback: c{cluster} ran {before:?}, and is back at {state:?}"
            );
        }
        if self.successes.last().is_none_or(|(_, last)| *last != state) {
            self.successes.push((told.by.clone(), state));
        }
        Ok(told.returns_to.is_some())
    }

    pub fn note_telling(&mut self, moment: &Moment, cluster: usize, told: Told) {
        let (site, assignment) = (&moment.sites[cluster], &told.assignment);
        let content = moment.library.content(assignment.catalog_digest);
        let runs = site.is_at_rest() && site.pods.values().all(|pod| pod.health == Health::Running);
        match State::of(site, content) {
            Some(found) if self.told.is_none() => {
                self.successes.push((if runs { 0..=0 } else { 0..=u64::MAX }, found));
            }
            // It may have been done in the very pass that tells it anew.
            Some(found)
                if runs
                    && moment.action().is_none()
                    && self.successes.last().is_none_or(|last| last.1 != found) =>
            {
                self.successes.push((0..=u64::MAX, found));
            }
            _ => {}
        }
        self.given = (self.given.0.max(major(&assignment.target)), self.given.1.max(content.db));
        let excluded = assignment.version.as_ref().and_then(|pin| pin.split_once("!="));
        let excluded = excluded.map(|(_, version)| version.as_bytes()[0] - b'0');
        if excluded != self.excluded.map(|(version, _)| version) {
            self.excluded = excluded.map(|version| (version, moment.pass));
        }
        if let Some(member) = &moment.clusters[cluster].member {
            let own = member.annotations().remove(ROLLBACK_TO).map(BundleName::from);
            let named = member.hold(APP).returns.into_values().chain(own);
            let is_sound =
                |name: &BundleName| !told.rejected.contains(name) || self.ways_back.contains(name);
            self.ways_back = named.filter(is_sound).collect();
        }
        self.timers = Timers { undone: Some(moment.elapsed), ..Timers::default() };
        self.told = Some(told);
    }
}

fn has_left(member: &Member, site: &Site, cluster: usize) -> Verdict {
    let is_so = member.leaving.is_some() && site.has_taken_up(member);
    promise!(is_so, "1, order: c{cluster} counts as done, and has not acted");
    Ok(())
}

//! The agent's readiness and metrics.

mod counters;
mod exposition;
mod gauges;

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use kube_cache::{Api, ApiError};
use olmfleet_model::{ConditionKind, Decision};
use parking_lot::Mutex;

use self::counters::Counters;
use self::exposition::Page;
use crate::catalogs::Catalogs;
use crate::link::{Link, OUT_OF_TOUCH, Observer};
use crate::state::Caches;

/// Long enough for an API server to restart.
const OUT_OF_TOUCH_AFTER: Duration = Duration::from_secs(20);

/// What the metrics of a running agent are read from.
pub(crate) struct Subject {
    pub caches: Arc<Caches>,
    pub api: Api,
    pub link: Arc<Link>,
}

/// What the agent is doing.
#[derive(Clone, Default)]
pub(crate) enum Activity {
    #[default]
    Starting,
    /// Another agent manages the cluster.
    StandingBy,
    /// It could not take over if it had to.
    CannotClaim(ApiError),
    /// It leaves the cluster to these Deployments of OLM.
    Yielding(String),
    Running(Weak<Subject>),
}

/// A view of a running agent, for health checks and Prometheus. Clones share it.
#[derive(Clone, Default)]
pub struct Monitor {
    activity: Arc<Mutex<Activity>>,
    counters: Arc<Mutex<Counters>>,
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}

impl Monitor {
    /// Why the agent is not ready, if it is not. It needs no resolver to be ready.
    pub fn readiness(&self) -> Result<(), String> {
        if self.is_out_of_touch() {
            return Err(OUT_OF_TOUCH.into());
        }
        match &*self.activity.lock() {
            Activity::CannotClaim(error) => Err(format!("cannot claim the Lease: {error}")),
            Activity::StandingBy | Activity::Running(_) => Ok(()),
            Activity::Starting => Err("reading the cluster".into()),
            Activity::Yielding(deployments) => Err(format!("OLM is running: {deployments}")),
        }
    }

    /// The metrics, in Prometheus' text format.
    pub fn metrics(&self) -> String {
        let activity = self.activity.lock().clone();
        let subject =
            if let Activity::Running(subject) = &activity { subject.upgrade() } else { None };
        let mut page = Page::default();
        page.gauge("olmfleet_agent_active", "Whether this replica manages the cluster.")
            .sample(&[], u8::from(subject.is_some()));
        page.gauge("olmfleet_agent_olm_running", "Whether a running OLM holds the agent back.")
            .sample(&[], u8::from(matches!(activity, Activity::Yielding(_))));
        if let Some(subject) = subject {
            gauges::write(&subject.caches, &subject.link, &mut page);
            self.counters.lock().write(&subject.caches, &subject.api, &mut page);
        }
        page.finish()
    }

    pub(crate) fn set(&self, activity: Activity) {
        *self.activity.lock() = activity;
    }

    /// Reports on `subject` from now on.
    pub(crate) fn follow(&self, subject: &Arc<Subject>, catalogs: &Arc<Catalogs>) {
        counters::follow(&self.counters, &subject.caches, catalogs);
        self.set(Activity::Running(Arc::downgrade(subject)));
    }
}

impl Observer for Monitor {
    fn is_out_of_touch(&self) -> bool {
        let Activity::Running(subject) = self.activity.lock().clone() else { return false };
        let outdated = subject.upgrade().and_then(|subject| subject.api.outdated_for());
        outdated.is_some_and(|time| time > OUT_OF_TOUCH_AFTER)
    }

    fn resolved(&self, decision: &Decision, took: Duration) {
        let mut subscriptions = decision.subscriptions.iter();
        let failed = subscriptions.any(|s| s.condition(ConditionKind::ResolutionFailed).is_some());
        self.counters.lock().resolved(!failed, took);
    }
}

//! Taking an operator along a channel, so that each version runs before the next is approved.

use olmfleet_catalog::{Channel, Entry};
use olmfleet_testbed::*;

use crate::library::Library;
use crate::name;

/// The catalog that the resolver was started with.
pub const CATALOG: &str = "local";

/// In order of preference.
const MODES: [&str; 3] = ["AllNamespaces", "OwnNamespace", "SingleNamespace"];

/// From one bundle to the head of its channel.
#[derive(Clone)]
pub struct Route {
    pub package: String,
    pub channel: String,
    pub first: String,
    pub head: String,
    /// An install mode that every bundle on the way supports, if there is one.
    pub mode: &'static str,
}

impl Route {
    /// Starts at most `hops` before the head.
    pub fn new(library: &Library, channel: &Channel, hops: usize) -> Result<Self> {
        let way: Vec<&Entry> = channel.ordered().iter().take(hops.saturating_add(1)).collect();
        let mut modes = MODES.to_vec();
        for entry in &way {
            let content = library.content(&entry.bundle)?;
            let offered = items(&content.csv()["spec"]["installModes"]);
            let supports =
                |mode: &&str| offered.iter().any(|m| m["type"] == *mode && m["supported"] == true);
            if modes.iter().any(supports) {
                modes.retain(supports);
            }
        }
        let head = &channel.head().bundle;
        Ok(Self {
            package: head.package.to_string(),
            channel: channel.name.to_string(),
            first: way.last().map_or(&head.name, |entry| &entry.bundle.name).to_string(),
            head: head.name.to_string(),
            mode: modes[0],
        })
    }

    /// Creates the OperatorGroup and the Subscription.
    pub fn subscribe(&self, stage: &Stage) -> Result {
        match self.mode {
            "AllNamespaces" => stage.group(json!({}))?,
            "OwnNamespace" => stage.own_group()?,
            _ => stage.group(json!({"targetNamespaces": ["default"]}))?,
        };
        let spec = json!({
            "source": CATALOG,
            "sourceNamespace": "olm",
            "channel": self.channel,
            "startingCSV": self.first,
            "installPlanApproval": "Manual",
        });
        stage.subscribe_to(&self.package, spec).map(drop)
    }
}

/// What a namespace holds at one moment.
pub struct Scene {
    pub subscriptions: Vec<Value>,
    pub plans: Vec<Value>,
    pub csvs: Vec<Value>,
}

impl Scene {
    pub fn of(stage: &Stage) -> Result<Self> {
        Ok(Self {
            subscriptions: stage.list(SUBSCRIPTION, "")?,
            plans: stage.list(INSTALL_PLAN, "")?,
            csvs: stage.list(CSV, "!olm.copiedFrom")?,
        })
    }

    fn is_at_rest(&self) -> bool {
        let is_running =
            |p: &Value| p["spec"]["approved"] == true && p["status"]["phase"] != "Complete";
        self.csvs.iter().all(is_succeeded) && !self.plans.iter().any(is_running)
    }

    pub fn has_arrived(&self, route: &Route) -> bool {
        let is_latest = |s: &Value| {
            s["status"]["installedCSV"] == route.head && s["status"]["state"] == "AtLatestKnown"
        };
        self.is_at_rest()
            && self.csvs.iter().any(|csv| name(csv) == route.head)
            && self.subscriptions.iter().any(is_latest)
    }

    /// Approves a waiting plan if everything so far has succeeded, and returns it.
    pub fn advance(&self, stage: &Stage) -> Result<Option<&Value>> {
        let is_waiting = |plan: &&Value| plan["status"]["phase"] == "RequiresApproval";
        let Some(plan) = self.plans.iter().find(is_waiting).filter(|_| self.is_at_rest()) else {
            return Ok(None);
        };
        stage.patch(INSTALL_PLAN, name(plan), json!({"spec": {"approved": true}}))?;
        Ok(Some(plan))
    }

    /// Every message that says why something has not succeeded.
    pub fn complaints(&self) -> Vec<String> {
        let said = |subject: &str, entry: &Value| format!("{subject}: {}", text(&entry["message"]));
        let mut complaints = Vec::new();
        for csv in self.csvs.iter().filter(|csv| !is_succeeded(csv)) {
            let requirements = items(&csv["status"]["requirementStatus"]).iter();
            let unmet = requirements
                .filter(|r| !matches!(text(&r["status"]), "Present" | "DeploymentFound"));
            complaints.extend(
                unmet.map(|r| said(&format!("{} {}", text(&r["kind"]), text(&r["name"])), r)),
            );
            complaints.push(said(
                &format!("{} is {}", name(csv), csv["status"]["phase"]),
                &csv["status"],
            ));
        }
        for subscription in &self.subscriptions {
            let conditions = items(&subscription["status"]["conditions"]).iter();
            complaints.extend(
                conditions
                    .filter(|c| c["status"] == "True" && c["reason"] != "RequiresApproval")
                    .filter(|c| c["type"] != "ObjectsLeftOut")
                    .map(|c| said(text(&c["type"]), c)),
            );
        }
        complaints
    }
}

//! Taking a cluster over from OLM, and handing it back.
//!
//! Agents stand by while OLM's controllers run, so both directions scale those Deployments.

mod crds;
mod dry_run;
mod guard;
mod revert;
mod writes;

use std::time::Duration;

use kube_cache::{Api, Key, Path};
use olmfleet_lifecycle::labels;
use serde::Serialize;
use serde_json::{Value, json};

use crate::config::Config;
use crate::error::Error;

pub(crate) use self::crds::update_crds;
pub use self::dry_run::{Findings, ManualEdit};
use self::guard::CATALOG_OPERATOR;
pub(crate) use self::guard::Guard;
pub use self::writes::{Action, PlannedWrite};

/// Annotation on OLM's Deployments while the cluster is adopted: the replicas that each had.
const REPLICAS: &str = "olmfleet.io/replicas-before-adoption";

/// A change to the size of one of OLM's Deployments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Scaling {
    /// The Deployment's namespace.
    pub namespace: String,
    /// The Deployment's name.
    pub name: String,
    /// Its replicas before.
    pub from: u32,
    /// Its replicas afterwards.
    pub to: u32,
}

/// A cluster on which OLM is installed.
pub struct Takeover {
    config: Config,
    api: Api,
    guard: Guard,
}

impl Takeover {
    /// Finds OLM's controllers, running or not.
    pub async fn find(config: Config) -> Result<Self, Error> {
        let api = Api::connect(config.kubeconfig.as_deref()).await?;
        // A watch would try for ever; a person wants to hear that the cluster is out of reach.
        api.get::<Value>(&deployments().limit(1)).await?;
        let guard = Guard::start(&api, &config).await;
        if guard.controllers().is_empty() {
            return Err(Error::NoOlm);
        }
        Ok(Self { config, api, guard })
    }

    /// What [`Self::adopt`] would scale down.
    pub fn to_stop(&self) -> Vec<Scaling> {
        self.scalings(|_, _| 0)
    }

    /// What [`Self::revert`] would scale up.
    pub fn to_start(&self) -> Vec<Scaling> {
        self.scalings(|now, before| if now == 0 { before.unwrap_or(1) } else { now })
    }

    fn scalings(&self, wanted: impl Fn(u32, Option<u32>) -> u32) -> Vec<Scaling> {
        let all = self.guard.controllers().into_iter().map(|(Key { namespace, name }, found)| {
            let before = labels::annotation(&found.metadata, REPLICAS).and_then(|n| n.parse().ok());
            let from = found.spec.replicas;
            Scaling { namespace, name, from, to: wanted(from, before) }
        });
        all.filter(|scaling| scaling.from != scaling.to).collect()
    }

    /// What an agent would write on taking over. Nothing is changed.
    pub async fn dry_run(&self, limit: Duration) -> Result<Findings, Error> {
        let findings = tokio::time::timeout(limit, dry_run::run(&self.api, &self.config)).await;
        findings.map_err(|_| Error::CheckTimedOut(limit))?
    }

    /// What [`Self::revert`] would undo. Nothing is changed.
    pub async fn to_undo(&self) -> Result<Vec<PlannedWrite>, Error> {
        revert::preview(&self.api).await
    }

    /// Scales OLM's controllers down, and waits until their pods have stopped.
    pub async fn adopt(&self) -> Result<(), Error> {
        for scaling in self.to_stop() {
            self.scale(&scaling, Some(scaling.from.to_string())).await?;
        }
        self.guard.stopped().await;
        Ok(())
    }

    /// Scales OLM's controllers up again, at which agents stop, and undoes what OLM could not
    /// carry on with. Returns that.
    pub async fn revert(&self) -> Result<Vec<PlannedWrite>, Error> {
        // One controller stops the agent. The other would fail our plans, so it comes last.
        let (last, first): (Vec<_>, Vec<_>) =
            self.to_start().into_iter().partition(|scaling| scaling.name == CATALOG_OPERATOR);
        let is_alone = self.guard.controllers().iter().all(|(key, _)| key.name == CATALOG_OPERATOR);
        let (first, last) = if is_alone { (last, first) } else { (first, last) };
        for scaling in &first {
            self.scale(scaling, None).await?;
        }
        let undone = revert::run(&self.api).await?;
        for scaling in &last {
            self.scale(scaling, None).await?;
        }
        Ok(undone)
    }

    async fn scale(&self, scaling: &Scaling, remember: Option<String>) -> Result<(), Error> {
        let path = deployments().within(&scaling.namespace).named(&scaling.name);
        let annotations = json!({REPLICAS: remember});
        let patch =
            json!({"metadata": {"annotations": annotations}, "spec": {"replicas": scaling.to}});
        self.api.patch(&path, &patch).await?;
        Ok(())
    }
}

fn deployments() -> Path {
    Path::new("apps/v1", "deployments")
}

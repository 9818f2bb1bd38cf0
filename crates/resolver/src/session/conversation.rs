//! The loop of a session: take in what has arrived, decide what it affects, store, answer.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::OptionFuture;
use olmfleet_protocol::v1::{self as pb, agent_message, resolver_message::Kind};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::blobs::BlobRequest;
use super::catalogs::{ClusterCatalogs, agent_indexes};
use super::directives::Directives;
use super::lease::Fence;
use super::ledger::Ledger;
use super::record::Decided;
use super::uploads::Uploads;
use super::views::Views;
use super::{Inbox, Outbox};
use crate::error::{Error, Result};
use crate::labels::check_name;
use crate::limits::{Bucket, MAX_BLOB_REQUESTS, MESSAGE_RATE};
use crate::shared::Shared;

/// How many namespaces are decided in one turn at the solver and stored in one transaction.
const BATCH: usize = 32;
/// How many messages are taken in before deciding gets a turn.
const BURST: usize = 256;

pub struct Conversation<'a> {
    shared: &'a Arc<Shared>,
    fence: &'a Fence,
    outbox: &'a Outbox,
    blob_requests: mpsc::Sender<BlobRequest>,
    views: Views,
    uploads: Uploads<'a>,
    catalogs: ClusterCatalogs,
    /// What the agent was last told of them.
    told: Option<pb::CatalogStatuses>,
    directives: Directives,
    ledger: Ledger<'a>,
    /// Nothing is decided on part of a snapshot.
    snapshot_complete: bool,
    allowance: Bucket,
}

impl<'a> Conversation<'a> {
    pub async fn open(
        shared: &'a Arc<Shared>,
        fence: &'a Fence,
        hello: pb::Hello,
        outbox: &'a Outbox,
        blob_requests: mpsc::Sender<BlobRequest>,
    ) -> Result<Self> {
        check_name(&hello.global_namespace, "global catalog namespace")?;
        let resolver_version = env!("CARGO_PKG_VERSION").to_owned();
        let allowed = shared.config.allowed_registries.iter().map(ToString::to_string);
        let welcome = pb::Welcome { resolver_version, allowed_registries: allowed.collect() };
        outbox.send(Kind::Welcome(welcome)).await?;
        Ok(Self {
            shared,
            fence,
            outbox,
            blob_requests,
            views: Views::new(hello.global_namespace),
            uploads: Uploads::new(shared, fence),
            catalogs: ClusterCatalogs::default(),
            told: None,
            directives: Directives::default(),
            ledger: Ledger::open(shared, fence).await?,
            snapshot_complete: false,
            allowance: Bucket::full(),
        })
    }

    /// Ends well when the agent hangs up.
    pub async fn run(mut self, inbox: &mut Inbox) -> Result<()> {
        let mut feeds = self.shared.catalogs.subscribe();
        let directives_changed = self.shared.directives.subscribe(&self.fence.cluster);
        self.refresh_directives().await?;
        loop {
            let upload_deadline = OptionFuture::from(self.uploads.deadline().map(sleep_until));
            let more_to_decide = self.decidable().next().is_some();
            tokio::select! {
                first = inbox.message() => {
                    if !self.take_in(first, inbox).await? {
                        return Ok(());
                    }
                }
                Ok(()) = feeds.changed() => self.views.catalog_sources_changed = true,
                () = directives_changed.notified() => self.refresh_directives().await?,
                Some(()) = upload_deadline => self.uploads.tick()?,
                () = async {}, if more_to_decide => {}
            }
            self.refresh_catalogs().await?;
            self.decide().await?;
        }
    }

    /// Takes in a message and those right behind it, so that a burst is decided once. Returns
    /// whether the stream goes on.
    async fn take_in(
        &mut self,
        first: Result<Option<pb::AgentMessage>, tonic::Status>,
        inbox: &mut Inbox,
    ) -> Result<bool> {
        let ready = std::iter::from_fn(|| inbox.message().now_or_never());
        for message in std::iter::once(first).chain(ready).take(BURST) {
            let message = match message {
                Ok(Some(message)) => message,
                Err(status) if status.code() == tonic::Code::OutOfRange => {
                    return Err(Error::OverLimit(status.message().to_owned()));
                }
                Ok(None) | Err(_) => return Ok(false),
            };
            while let Err(later) = self.allowance.take(MESSAGE_RATE) {
                sleep_until(later).await;
            }
            OptionFuture::from(message.kind.map(|kind| self.handle(kind))).await.transpose()?;
        }
        Ok(true)
    }

    async fn handle(&mut self, message: agent_message::Kind) -> Result<()> {
        use agent_message::Kind::*;
        match message {
            Hello(_) => return Err(Error::Invalid("a stream has one Hello".into())),
            Event(event) => {
                self.shared.metrics.events.inc();
                self.views.apply(event)?;
            }
            SnapshotEnd(_) => {
                // What was not reported has gone while the agent was away.
                self.views.stale.extend(self.ledger.namespaces().map(str::to_owned));
                self.snapshot_complete = true;
            }
            Result(result) => self.ledger.report(result),
            AssignmentResult(result) => {
                self.directives.record(self.shared, self.fence, result).await?
            }
            BlobRequest(request) => self.queue_blob(&request.digest).await?,
            BlobChunk(chunk) => self.uploads.receive(&chunk).await?,
            BlobMissing(missing) => self.uploads.missing(&missing)?,
        }
        Ok(())
    }

    async fn queue_blob(&mut self, digest: &str) -> Result<()> {
        let digest = digest.parse().map_err(|_| Error::Invalid("a digest is malformed".into()))?;
        let offered = if self.snapshot_complete {
            self.refresh_catalogs().await?;
            self.catalogs.offers(&digest)
        } else {
            self.gather_catalogs().offers(&digest)
        };
        self.blob_requests.try_send(BlobRequest { digest, offered }).map_err(|_| {
            Error::OverLimit(format!("an agent may await at most {MAX_BLOB_REQUESTS} blobs"))
        })
    }

    fn gather_catalogs(&self) -> ClusterCatalogs {
        self.catalogs.gather(&self.views.cluster, self.shared, &self.uploads, &self.directives)
    }

    async fn refresh_directives(&mut self) -> Result<()> {
        let global_namespace = &self.views.cluster.global_namespace;
        let new = Directives::read(self.shared, &self.fence.cluster, global_namespace).await?;
        if new.message != self.directives.message {
            self.outbox.send(Kind::Directives(new.message.clone())).await?;
        }
        (self.directives, self.views.catalog_sources_changed) = (new, true);
        Ok(())
    }

    async fn refresh_catalogs(&mut self) -> Result<()> {
        if !self.snapshot_complete || !(self.views.catalog_sources_changed || self.uploads.changed)
        {
            return Ok(());
        }
        self.uploads.want(agent_indexes(&self.views.cluster), self.outbox).await?;
        (self.views.catalog_sources_changed, self.uploads.changed) = (false, false);
        let (new, view) = (self.gather_catalogs(), &self.views.cluster);
        let changed = new.differences(&self.catalogs);
        let everywhere = changed.contains(view.global_namespace.as_str());
        let affected = view.subscribed_namespaces().filter(|ns| everywhere || changed.contains(ns));
        self.views.stale.extend(affected.map(str::to_owned));
        self.catalogs = new;
        let statuses = self.catalogs.statuses();
        if self.told.as_ref() != Some(&statuses) {
            self.told = Some(statuses.clone());
            self.outbox.send(Kind::Catalogs(statuses)).await?;
        }
        Ok(())
    }

    fn decidable(&self) -> impl Iterator<Item = &String> {
        let stale = self.views.stale.iter().take_while(|_| self.snapshot_complete);
        stale.filter(|namespace| !self.catalogs.holds_up(namespace, &self.views.cluster))
    }

    async fn decide(&mut self) -> Result<()> {
        let namespaces: Vec<_> = self.decidable().take(BATCH).cloned().collect();
        let mut answers = Vec::new();
        for decided in self.solve(namespaces).await? {
            let (id, changed) = self.ledger.enter(&decided, &self.views, &self.catalogs.known);
            let (namespace, orders) = (decided.namespace, Some(decided.orders));
            self.views.stale.remove(&namespace);
            if let Some(view_digest) = self.views.answer(&namespace, changed) {
                answers.push(pb::NamespaceDecision { id, namespace, view_digest, orders });
            }
        }
        self.ledger.commit().await?;
        for answer in answers {
            self.outbox.send(Kind::Decision(answer)).await?;
        }
        Ok(())
    }

    async fn solve(&self, namespaces: Vec<String>) -> Result<Vec<Decided>> {
        if namespaces.is_empty() {
            return Ok(Vec::new());
        }
        let (shared, cluster) = (self.shared.clone(), self.fence.cluster.clone());
        let (view, catalogs) = (self.views.cluster.clone(), self.catalogs.known.clone());
        let decide = move |namespace: String| {
            let solve = |problem: &_| shared.solver.solve(problem);
            let decision = olmfleet_plan::decide(&namespace, &view, &catalogs, &solve);
            Decided::new(&cluster, namespace, &view, decision)
        };
        let started = Instant::now();
        let decided = self.shared.solver.run(|| namespaces.into_iter().map(decide).collect()).await;
        self.shared.metrics.decide_seconds.observe(started.elapsed().as_secs_f64());
        decided
    }
}

//! A cluster's views as its agent reported them, within the limits.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use olmfleet_plan::{ClusterView, NamespaceEvent, NamespaceView, ObjectKind};
use olmfleet_protocol::v1 as pb;
use prost::Message;

use crate::error::{Error, Result};
use crate::labels::check_name;
use crate::limits::{MAX_NAMESPACES, MAX_OBJECTS, MAX_VIEW_BYTES, MIB};

const MAX_DIGEST_BYTES: usize = 128;

pub struct Views {
    /// Shared only while a batch is being decided.
    pub cluster: Arc<ClusterView>,
    /// The namespaces that are to be decided again.
    pub stale: BTreeSet<String>,
    /// Whether a CatalogSource has changed since this was last cleared.
    pub catalog_sources_changed: bool,
    reports: HashMap<String, Report>,
    objects: usize,
    /// Bytes that have arrived since the views were last measured.
    unmeasured: u64,
}

struct Report {
    view_digest: String,
    answered: bool,
}

fn count(view: &NamespaceView) -> usize {
    let NamespaceView { subscriptions, csvs, groups, catalog_sources, plans, .. } = view;
    subscriptions.len() + csvs.len() + groups.len() + catalog_sources.len() + plans.len()
}

fn over(limit: String) -> Error {
    Error::OverLimit(format!("a cluster may report at most {limit}"))
}

impl Views {
    pub fn new(global_namespace: String) -> Self {
        Self {
            cluster: Arc::new(ClusterView { global_namespace, ..ClusterView::default() }),
            stale: BTreeSet::new(),
            catalog_sources_changed: true,
            reports: HashMap::new(),
            objects: 0,
            unmeasured: 0,
        }
    }

    pub fn apply(&mut self, mut message: pb::NamespaceEvent) -> Result<()> {
        self.unmeasured += message.encoded_len() as u64;
        let namespace = std::mem::take(&mut message.namespace);
        let view_digest = std::mem::take(&mut message.view_digest);
        check_name(&namespace, "namespace")?;
        if view_digest.len() > MAX_DIGEST_BYTES {
            return Err(Error::Invalid(format!("the view digest of {namespace} is too long")));
        }
        let malformed = |error| Error::Invalid(format!("an event of {namespace}: {error}"));
        let event = NamespaceEvent::try_from(message).map_err(malformed)?;
        self.catalog_sources_changed |= !event.changed.catalog_sources.is_empty()
            || event.removed.iter().any(|(kind, _)| *kind == ObjectKind::CatalogSource);
        let cluster = Arc::make_mut(&mut self.cluster);
        self.objects -= cluster.namespaces.get(&namespace).map_or(0, count);
        self.stale.extend(cluster.apply(&namespace, event));
        self.objects += cluster.namespaces.get(&namespace).map_or(0, count);
        self.reports.insert(namespace, Report { view_digest, answered: false });
        self.check_limits()
    }

    fn check_limits(&mut self) -> Result<()> {
        if self.reports.len() > MAX_NAMESPACES {
            return Err(over(format!("{MAX_NAMESPACES} namespaces with operator objects")));
        }
        if self.objects > MAX_OBJECTS {
            return Err(over(format!("{MAX_OBJECTS} objects")));
        }
        // Measuring takes as long as the views are large, so it is done only now and then.
        if self.unmeasured > MAX_VIEW_BYTES / 8 {
            self.unmeasured = 0;
            let size = |view| pb::NamespaceView::from(view).encoded_len() as u64;
            if self.cluster.namespaces.values().map(size).sum::<u64>() > MAX_VIEW_BYTES {
                return Err(over(format!("{} MiB of objects", MAX_VIEW_BYTES / MIB)));
            }
        }
        Ok(())
    }

    /// The digest of the view that a namespace's decision answers, or `None` if it was never reported.
    pub fn digest(&self, namespace: &str) -> Option<&str> {
        self.reports.get(namespace).map(|report| report.view_digest.as_str())
    }

    /// Notes that a namespace is decided. Returns its view's digest if the agent is to be told,
    /// which it is after each event of its own, and whenever the decision has changed.
    pub fn answer(&mut self, namespace: &str, decision_changed: bool) -> Option<String> {
        let report = self.reports.get_mut(namespace)?;
        let owed = !std::mem::replace(&mut report.answered, true);
        let digest = (owed || decision_changed).then(|| report.view_digest.clone());
        if !self.cluster.namespaces.contains_key(namespace) {
            self.reports.remove(namespace);
        }
        digest
    }
}

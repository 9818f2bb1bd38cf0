//! A cluster's views as its agent reported them, within the limits.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;
use std::sync::Arc;

use olmfleet_model::labels::check_name;
use olmfleet_model::{ClusterView, NamespaceEvent, NamespaceView};
use olmfleet_plan::Dependencies;
use olmfleet_protocol::v1 as pb;
use prost::Message;

use crate::engine::{BundleApisCache, PackedCluster, PackedView};
use crate::error::{Error, Result};
use crate::limits::{MAX_NAMESPACES, MAX_OBJECTS, MAX_VIEW_BYTES, MIB};

const MAX_DIGEST_BYTES: usize = 128;

pub struct Views<'a> {
    /// As of the last [`Views::pack`]. Shared only while a batch is being decided.
    pub packed: Arc<PackedCluster>,
    /// The cluster's CatalogSources, and no other object.
    pub sources: ClusterView,
    /// The namespaces that are to be decided again.
    pub stale: BTreeSet<String>,
    /// The namespaces whose decisions carry over from an earlier stream, and whose views are not here.
    pub resumed: BTreeSet<String>,
    /// Whether an operator may serve other APIs or namespaces than on that stream.
    pub has_changed_reach: bool,
    /// Whether a CatalogSource has changed since this was last cleared.
    pub catalog_sources_changed: bool,
    apis: &'a BundleApisCache,
    burst: Burst,
    reports: HashMap<String, Reported>,
    objects: usize,
    packed_bytes: usize,
}

/// What events have changed since the views were last packed.
#[derive(Default)]
struct Burst {
    views: BTreeMap<String, NamespaceView>,
    /// Whether an operator serves other APIs or namespaces than before.
    changes_reach: bool,
    bytes: u64,
}

struct Reported {
    view_digest: String,
    /// What its decision rests on, once it has been decided as it is now.
    dependencies: Option<Dependencies>,
}

fn over(limit: String) -> Error {
    Error::OverLimit(format!("a cluster may report at most {limit}"))
}

impl<'a> Views<'a> {
    pub fn new(global_namespace: String, apis: &'a BundleApisCache) -> Self {
        Self {
            sources: ClusterView { global_namespace: global_namespace.clone(), ..<_>::default() },
            packed: Arc::new(PackedCluster { global_namespace, ..<_>::default() }),
            stale: BTreeSet::new(),
            resumed: BTreeSet::new(),
            has_changed_reach: false,
            catalog_sources_changed: true,
            apis,
            burst: Burst::default(),
            reports: HashMap::new(),
            objects: 0,
            packed_bytes: 0,
        }
    }

    pub fn apply(&mut self, mut message: pb::NamespaceEvent) -> Result<()> {
        self.burst.bytes += message.encoded_len() as u64;
        let namespace = mem::take(&mut message.namespace);
        let view_digest = mem::take(&mut message.view_digest);
        check_name(&namespace, "namespace")?;
        // These become keys of approvals, and part of a command that people paste.
        for plan in message.changed.iter().flat_map(|view| view.plans.keys()) {
            olmfleet_model::labels::check_object_name(plan, "InstallPlan name")?;
        }
        if view_digest.len() > MAX_DIGEST_BYTES {
            return Err(Error::Invalid(format!("the view digest of {namespace} is too long")));
        }
        let malformed = |error| Error::Invalid(format!("an event of {namespace}: {error}"));
        let is_answered = message.answered;
        let event = NamespaceEvent::try_from(message).map_err(malformed)?;
        let changes_reach = self.change(&namespace, event)?;
        self.burst.changes_reach |= changes_reach;
        // A first event is a whole view, and what was there before is not known.
        let is_first = !self.reports.contains_key(&namespace);
        self.has_changed_reach |= if is_first { !is_answered } else { changes_reach };
        self.resumed.remove(&namespace);
        self.stale.insert(namespace.clone());
        self.reports.insert(namespace, Reported { view_digest, dependencies: None });
        if self.reports.len() > MAX_NAMESPACES {
            return Err(over(format!("{MAX_NAMESPACES} namespaces with operator objects")));
        }
        if self.objects > MAX_OBJECTS {
            return Err(over(format!("{MAX_OBJECTS} objects")));
        }
        // Their size is known only once they are packed.
        if self.burst.bytes > MAX_VIEW_BYTES / 8 { self.pack() } else { Ok(()) }
    }

    /// Returns whether an operator serves other APIs or namespaces now.
    fn change(&mut self, namespace: &str, event: NamespaceEvent) -> Result<bool> {
        let view = match self.burst.views.entry(namespace.to_owned()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => {
                let packed = self.packed.namespaces.get(namespace);
                place.insert(packed.map(|it| it.unpack()).transpose()?.unwrap_or_default())
            }
        };
        let changes_catalogs = event.changes_catalogs();
        let changes_reach = event.changes_reach(view);
        self.objects -= view.object_count();
        event.apply_to(view);
        self.objects += view.object_count();
        if changes_catalogs {
            self.catalog_sources_changed = true;
            self.sources.namespaces.remove(namespace);
            if !view.catalog_sources.is_empty() {
                let catalog_sources = view.catalog_sources.clone();
                let sources = NamespaceView { catalog_sources, ..NamespaceView::default() };
                self.sources.namespaces.insert(namespace.to_owned(), sources);
            }
        }
        Ok(changes_reach)
    }

    /// Ends a burst of events.
    pub fn pack(&mut self) -> Result<()> {
        let Burst { views, changes_reach, .. } = mem::take(&mut self.burst);
        let cluster = Arc::make_mut(&mut self.packed);
        for (name, view) in views {
            self.packed_bytes -= cluster.namespaces.remove(&name).map_or(0, |old| old.size());
            if !view.is_empty() {
                let packed = PackedView::new(view, self.apis);
                self.packed_bytes += packed.size();
                cluster.namespaces.insert(name, packed.into());
            }
        }
        if changes_reach {
            self.unsettle(|_, dependencies| dependencies.has_neighbours);
        }
        if self.packed_bytes as u64 > MAX_VIEW_BYTES {
            return Err(over(format!("{} MiB of objects", MAX_VIEW_BYTES / MIB)));
        }
        Ok(())
    }

    /// The digest of the view that a namespace's decision answers, or `None` if it was never reported.
    pub fn digest(&self, namespace: &str) -> Option<&str> {
        self.reports.get(namespace).map(|report| report.view_digest.as_str())
    }

    /// Makes stale the decisions that a change outside their namespaces may affect.
    pub fn unsettle(&mut self, affects: impl Fn(&str, &Dependencies) -> bool) {
        let dependencies = |namespace| self.reports.get(namespace)?.dependencies.as_ref();
        let subscribed = self.packed.subscribed_namespaces();
        let affected = subscribed.filter(|&it| dependencies(it).is_some_and(|on| affects(it, on)));
        self.stale.extend(affected.map(str::to_owned));
    }

    /// Whether any decision that was made on this stream has read the CSVs of other namespaces.
    pub fn has_neighbours(&self) -> bool {
        let mut decided = self.reports.values().filter_map(|report| report.dependencies.as_ref());
        decided.any(|dependencies| dependencies.has_neighbours)
    }

    /// Whether a namespace has been decided on this stream as it is now.
    pub fn is_answered(&self, namespace: &str) -> bool {
        self.reports.get(namespace).is_some_and(|report| report.dependencies.is_some())
    }

    /// Notes that a namespace is decided. Returns its view's digest if the agent is to be told,
    /// which it is after each event of its own, and whenever the decision has changed.
    pub fn answer(
        &mut self,
        namespace: &str,
        dependencies: Dependencies,
        has_changed: bool,
    ) -> Option<String> {
        self.stale.remove(namespace);
        let report = self.reports.get_mut(namespace)?;
        let owed = report.dependencies.replace(dependencies).is_none();
        let digest = (owed || has_changed).then(|| report.view_digest.clone());
        if !self.packed.namespaces.contains_key(namespace) {
            self.reports.remove(namespace);
        }
        digest
    }
}

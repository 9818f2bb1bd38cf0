//! What a session does with its turn at the solver.

use std::sync::Arc;
use std::time::{Duration, Instant};

use olmfleet_model::{ClusterView, Digest};
use olmfleet_plan::{Dependencies, KnownCatalog, decide_with_dependencies};

use super::Sessions;
use super::record::{Decided, Orders};
use crate::engine::PackedCluster;
use crate::error::Result;

pub struct Batch {
    pub sessions: Arc<Sessions>,
    pub cluster: String,
    pub views: Arc<PackedCluster>,
    pub catalogs: Arc<[KnownCatalog]>,
    /// Each with the fingerprint of its decision, if its view is the same as it was for that.
    pub namespaces: Vec<(String, Option<Digest>)>,
}

pub struct Verdict {
    pub namespace: String,
    pub dependencies: Dependencies,
    /// `None` if neither the view nor the decision is new.
    pub decided: Option<Decided>,
}

impl Batch {
    /// Decides the first namespace, and those that it can start on within `slice`.
    pub fn decide(self, slice: Duration) -> Result<Vec<Verdict>> {
        let Self { sessions, cluster, views, catalogs, namespaces } = self;
        let decide = |namespace: &str, view: &ClusterView| {
            decide_with_dependencies(namespace, view, &catalogs, &|problem| {
                sessions.engine.solver.solve(problem)
            })
        };
        // Few decisions look at other namespaces, so those stay packed until one does.
        let mut view = views.unpack(namespaces.iter().map(|(namespace, _)| namespace))?;
        let mut has_neighbours = views.namespaces.len() == view.namespaces.len();
        // Unpacking does not count, or a large cluster would repeat it for each namespace.
        let (mut verdicts, mut started) = (Vec::new(), Instant::now());
        for (namespace, last) in namespaces {
            let (mut decision, mut dependencies) = decide(&namespace, &view);
            if dependencies.has_neighbours && !has_neighbours {
                let unpacking = Instant::now();
                views.add_neighbours(&mut view)?;
                started += unpacking.elapsed();
                has_neighbours = true;
                (decision, dependencies) = decide(&namespace, &view);
            }
            let orders = Some(Orders::new(decision)).filter(|it| Some(it.fingerprint) != last);
            let decided = orders.map(|it| {
                Decided::new(&cluster, namespace.clone(), &view, it, &sessions.engine.apis)
            });
            verdicts.push(Verdict { namespace, dependencies, decided });
            if started.elapsed() >= slice {
                break;
            }
        }
        Ok(verdicts)
    }
}

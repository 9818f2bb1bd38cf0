//! Operators of other namespaces whose reach overlaps this one's. They are known from their
//! originals, never from copies.

use std::cell::Cell;
use std::collections::BTreeSet;

use olmfleet_model::{ClusterView, GroupView, Gvk, Targets};
use olmfleet_solve::Installed;

use crate::csv::{Csv, describe};

pub(crate) struct Neighbours<'a> {
    namespace: &'a str,
    /// This namespace's own targets, once they are known.
    targets: Option<&'a Targets>,
    cluster: &'a ClusterView,
    consulted: Cell<bool>,
}

pub(crate) struct Neighbour<'a> {
    pub namespace: &'a str,
    pub csv: Csv<'a>,
    provided: &'a BTreeSet<Gvk>,
    targets: &'a Targets,
}

impl<'a> Neighbours<'a> {
    pub fn of(namespace: &'a str, group: Option<&'a GroupView>, cluster: &'a ClusterView) -> Self {
        Self {
            namespace,
            targets: group.and_then(|group| group.targets.as_ref()),
            cluster,
            consulted: Cell::new(false),
        }
    }

    /// Whether any answer so far could have been different with other neighbours.
    pub fn were_consulted(&self) -> bool {
        self.consulted.get()
    }

    /// Those that serve every namespace that an operator here would: dependencies may rest on them.
    pub fn covering(&self) -> Vec<Installed> {
        let covers = |neighbour: &Neighbour| match (neighbour.targets, self.targets) {
            (Targets::All, _) => true,
            (theirs, Some(Targets::List(ours))) => ours.iter().all(|name| theirs.contains(name)),
            _ => false,
        };
        let covering = self.all().filter(covers).map(|neighbour| neighbour.csv);
        covering.map(|csv| describe(csv, None)).collect()
    }

    /// One that already serves any of `apis` where an operator here would, and that API.
    pub fn rival<'g>(&self, apis: &'g [Gvk]) -> Option<(Neighbour<'a>, &'g Gvk)> {
        self.all().find_map(|neighbour| {
            let shared = apis.iter().find(|api| neighbour.provided.contains(api))?;
            self.overlaps(&neighbour).then_some((neighbour, shared))
        })
    }

    /// As between OperatorGroups, an operator's own namespace counts among those that it reaches.
    fn overlaps(&self, neighbour: &Neighbour) -> bool {
        let reaches = |name: &str| name == neighbour.namespace || neighbour.targets.contains(name);
        reaches(self.namespace)
            || self.targets.is_some_and(|ours| match ours {
                Targets::All => true,
                Targets::List(names) => names.iter().any(|name| reaches(name)),
            })
    }

    fn all(&self) -> impl Iterator<Item = Neighbour<'a>> {
        self.consulted.set(true);
        let others = self.cluster.namespaces.iter().filter(|(name, _)| *name != self.namespace);
        others.flat_map(|(namespace, view)| {
            view.csvs.iter().filter_map(|(name, view)| {
                let (provided, targets) = view.reach()?;
                Some(Neighbour { namespace, csv: Csv { name, view }, provided, targets })
            })
        })
    }
}

//! Required APIs that no bundle provides, and that the cluster may serve all the same.
//!
//! A decision names those that the solver came across, and the next view answers for just these.

use std::collections::BTreeSet;

use olmfleet_catalog::Bundle;
use olmfleet_model::{ClusterApis, Gvk, Requirement};
use olmfleet_solve::Solution;

/// A catalog chooses how many there are. Those past this count as missing.
const MOST_ASKED: usize = 256;

/// What a decision asks the agent about.
#[derive(Default)]
pub(crate) struct Asked {
    pub apis: BTreeSet<Gvk>,
    /// Whether the view has no answer for some, so that the solution may be wrong.
    pub is_open: bool,
}

impl Asked {
    /// `read` are those that any solve for this decision has read.
    pub fn of(read: BTreeSet<Gvk>, known: &ClusterApis) -> Self {
        if !known.can_ask {
            return Self::default();
        }
        let mut apis: BTreeSet<_> = read.into_iter().take(MOST_ASKED).collect();
        let is_open = known.has_yet_to_answer(&apis);
        // A new answer may lead back to an earlier question, so none is dropped before the last.
        if is_open {
            apis.extend(known.served.iter().chain(&known.missing).cloned());
        }
        Self { apis, is_open }
    }
}

/// Whether a picked bundle counts on the cluster for an API.
pub(crate) fn are_needed_by(bundle: &Bundle, solution: &Solution) -> bool {
    bundle.properties.requires().iter().any(|requirement| {
        matches!(requirement, Requirement::Gvk(api) if solution.cluster_apis.contains(api))
    })
}

//! How far YAML aliases may expand an input, however many documents and files it has.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_saphyr::budget::BudgetReport;

use crate::limits;

/// What a node counts as, besides its text.
const NODE_BYTES: usize = 64;

/// What aliases may still add to one input. Clones draw on the same amount.
///
/// A document pays only for what it holds beyond its own length, so one without aliases is read
/// also when nothing is left.
#[derive(Debug, Clone)]
pub struct AliasBudget(Arc<AtomicUsize>);

/// The size of a document with its aliases expanded.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub nodes: usize,
    pub text: usize,
}

impl Extent {
    /// The most that a document of this length comes to by itself. Escapes and tags stand for
    /// more than they spell.
    fn without_aliases(length: usize) -> Self {
        Self { nodes: length + 8, text: 4 * length + 64 }
    }

    pub fn is_exceeded_by(self, report: &BudgetReport) -> bool {
        report.nodes > self.nodes || report.total_scalar_bytes > self.text
    }
}

impl Default for AliasBudget {
    fn default() -> Self {
        Self(Arc::new(limits::ALIAS_BYTES.into()))
    }
}

impl AliasBudget {
    /// For a document that has no use for aliases.
    pub(crate) fn none() -> Self {
        Self(Arc::default())
    }

    /// The most that the next document, of this length, may come to.
    pub(crate) fn allowance(&self, length: usize) -> Extent {
        let own = Extent::without_aliases(length);
        let left = self.0.load(Relaxed);
        Extent { nodes: own.nodes + left / NODE_BYTES, text: own.text + left }
    }

    /// Pays for a document of this length, whether or not it could be read to its end.
    pub(crate) fn spend(&self, length: usize, report: &BudgetReport) {
        let own = Extent::without_aliases(length);
        let added = report.nodes.saturating_sub(own.nodes) * NODE_BYTES
            + report.total_scalar_bytes.saturating_sub(own.text);
        self.0.update(Relaxed, Relaxed, |left| left.saturating_sub(added));
    }
}

//! What is remembered of a catalog once its blobs are stored.

use jiff::Timestamp;
use olmfleet_catalog::{Catalog, Loaded};
use olmfleet_model::{CatalogFailure, CatalogState, Digest};
use serde::{Deserialize, Serialize};

const PROBLEMS_SHOWN: usize = 3;
const LONGEST_MESSAGE: usize = 1000;

/// The blobs of one catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    /// Its index.
    pub index: Digest,
    /// Its package summaries.
    pub summary: Digest,
    /// Every blob, those two included.
    pub blobs: Vec<Digest>,
    /// The worst of the faults that loading worked around, or empty.
    pub warning: String,
}

impl From<&Loaded> for Stored {
    fn from(Loaded { catalog, digest }: &Loaded) -> Self {
        Self {
            index: *digest,
            summary: catalog.summaries(),
            blobs: catalog.blobs().chain([*digest]).collect(),
            warning: warning(catalog),
        }
    }
}

/// The worst of the faults that loading a catalog worked around, or nothing.
pub fn warning(catalog: &Catalog) -> String {
    let problems = catalog.problems();
    let shown = problems.iter().take(PROBLEMS_SHOWN);
    let mut lines: Vec<_> = shown.map(brief).collect();
    if problems.len() > PROBLEMS_SHOWN {
        lines.push(format!("and {} more", problems.len() - PROBLEMS_SHOWN));
    }
    lines.join("; ")
}

/// Brings `state` up to date with an attempt to load. A failure leaves the last good content.
pub fn record(state: &mut CatalogState, outcome: Result<&Stored, &String>, now: Timestamp) {
    match outcome {
        Ok(stored) => {
            let unchanged = state.index.is_none_or(|index| index == stored.index);
            *state = CatalogState {
                index: Some(stored.index),
                summary: Some(stored.summary),
                loaded_at: state.loaded_at.filter(|_| unchanged).or(Some(now)),
                warning: stored.warning.clone(),
                failure: None,
                image: String::new(),
            };
        }
        Err(message) => {
            let since = state.failure.as_ref().map_or(now, |failure| failure.since);
            state.failure = Some(CatalogFailure { since, message: brief(message) });
        }
    }
}

/// Messages quote what catalogs and servers say, and end up in statuses.
fn brief(message: &impl ToString) -> String {
    let mut text = message.to_string();
    if text.len() > LONGEST_MESSAGE {
        text.truncate(text.floor_char_boundary(LONGEST_MESSAGE));
        text.push('…');
    }
    text
}

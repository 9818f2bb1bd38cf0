//! How the CSVs of a namespace replace each other.

use olm_api::{CsvPhase, CsvReason};

use super::{Csv, cluster::name_of};

/// A CSV's place among the original CSVs of its namespace. Those being deleted do not count.
#[derive(Debug, Default)]
pub struct Chain<'a> {
    /// Those it replaces, nearest first.
    pub earlier: Vec<&'a Csv>,
    /// Those that replace it, nearest first.
    pub later: Vec<&'a Csv>,
    /// All the others.
    pub unrelated: Vec<&'a Csv>,
}

impl<'a> Chain<'a> {
    /// Follows `spec.replaces` both ways from `csv`.
    pub fn of(csv: &'a Csv, namespace: impl IntoIterator<Item = &'a Csv>) -> Self {
        let mut unrelated: Vec<&Csv> = (namespace.into_iter())
            .filter(|other| other.metadata.deletion_timestamp.is_none())
            .filter(|other| name_of(other) != name_of(csv))
            .collect();
        // Each is taken from the pool at most once, so a cycle ends.
        let mut earlier = Vec::new();
        let mut oldest = csv;
        while let Some(at) = unrelated.iter().position(|c| name_of(c) == oldest.spec.replaces) {
            oldest = unrelated.remove(at);
            earlier.push(oldest);
        }
        let mut line = vec![csv];
        let mut visited = 0;
        while let Some(&replaced) = line.get(visited) {
            line.extend(unrelated.extract_if(.., |c| c.spec.replaces == name_of(replaced)));
            visited += 1;
        }
        Self { earlier, later: line.split_off(1), unrelated }
    }
}

/// Whether a CSV has got as far as writing its objects.
pub fn has_installed(csv: &Csv) -> bool {
    let history = csv.status.conditions.iter().map(|entry| (&entry.phase, &entry.reason));
    history.chain([(&csv.status.phase, &csv.status.reason)]).any(|state| {
        matches!(
            state,
            (Some(CsvPhase::Installing | CsvPhase::Succeeded), _)
                | (_, Some(CsvReason::InstallCheckFailed))
        )
    })
}

/// Whether `csv` yields to `rival` when both claim one thing: what runs keeps running.
pub(super) fn yields_to(csv: &Csv, rival: &Csv) -> bool {
    fn rank(csv: &Csv) -> impl Ord {
        (!has_installed(csv), &csv.metadata.creation_timestamp, name_of(csv))
    }
    rank(rival) < rank(csv)
}

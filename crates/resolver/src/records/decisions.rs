//! A decision and its outcome, which are two records.

use olmfleet_protocol::v1::{self as pb, OutcomeState};
use olmfleet_store::{Store, Transaction};

use super::{DECISIONS, OUTCOMES};
use crate::clock::id_text;

/// Gives a decision its latest outcome. Format 1 kept that in the decision's own record.
pub async fn with_outcome(
    store: &Store,
    mut decision: pb::DecisionRecord,
) -> olmfleet_store::Result<pb::DecisionRecord> {
    let pending = pb::Outcome { state: OutcomeState::Pending.into(), ..<_>::default() };
    let own = decision.outcome.take().unwrap_or(pending);
    let later = store.get(&OUTCOMES, &decision.id).await?.map(|record| record.value);
    decision.outcome = Some(later.filter(|later| replaces(later, &own)).unwrap_or(own));
    Ok(decision)
}

/// Only a decision that was never applied is superseded.
pub fn replaces(new: &pb::Outcome, old: &pb::Outcome) -> bool {
    match new.state() {
        OutcomeState::Superseded => old.state() == OutcomeState::Pending,
        _ => (old.state, &old.message) != (new.state, &new.message),
    }
}

pub fn delete_decision(transaction: &mut Transaction, id: u64) {
    let key = id_text(id);
    transaction.delete(&DECISIONS, &key).delete(&OUTCOMES, &key);
}

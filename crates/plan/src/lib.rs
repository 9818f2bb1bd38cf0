//! From a namespace's view to a decision: statuses, plans, copy operations.

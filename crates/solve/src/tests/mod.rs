//! Tests of the whole solver.

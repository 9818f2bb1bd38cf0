//! From what was observed to the next phase and desired objects; CRD safety.

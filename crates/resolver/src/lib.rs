//! Agent streams, catalog refresh and the Fleet service.

//! Code generated from proto/, and conversions to the model.

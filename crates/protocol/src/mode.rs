//! An agent's mode, to and from the wire.

use olmfleet_model::OlmMode;

use crate::v1;

impl From<OlmMode> for v1::OlmMode {
    fn from(mode: OlmMode) -> Self {
        match mode {
            OlmMode::Replace => Self::Replace,
            OlmMode::Observe => Self::Observe,
            OlmMode::Steer => Self::Steer,
        }
    }
}

impl From<v1::OlmMode> for OlmMode {
    fn from(mode: v1::OlmMode) -> Self {
        match mode {
            v1::OlmMode::Unspecified | v1::OlmMode::Replace => Self::Replace,
            v1::OlmMode::Observe => Self::Observe,
            v1::OlmMode::Steer => Self::Steer,
        }
    }
}

impl v1::OlmMode {
    /// The mark on a record: none for the usual mode, so that its records stay as they were.
    pub fn mark(mode: OlmMode) -> Self {
        if mode == OlmMode::Replace { Self::Unspecified } else { mode.into() }
    }
}

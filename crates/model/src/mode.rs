//! Who installs a cluster's operators.

use std::fmt;

/// What an agent is to OLM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum OlmMode {
    /// It installs operators itself, while OLM does not run.
    #[default]
    Replace,
    /// It only reports what OLM does.
    Observe,
    /// It writes the fleet's Subscriptions, and approves OLM's plans for them.
    Steer,
}

impl fmt::Display for OlmMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Replace => "replace",
            Self::Observe => "observe",
            Self::Steer => "steer",
        })
    }
}

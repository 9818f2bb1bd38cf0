//! The values of `--olm`.

use olmfleet_model::OlmMode;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Olm {
    /// Install operators in OLM's place, while it does not run
    Replace,
    /// Only report and explain what OLM does
    Observe,
    /// Take part in rollouts by approving OLM's plans
    Steer,
}

impl From<Olm> for OlmMode {
    fn from(olm: Olm) -> Self {
        match olm {
            Olm::Replace => Self::Replace,
            Olm::Observe => Self::Observe,
            Olm::Steer => Self::Steer,
        }
    }
}

//! Crashes and outages: what the fault tests and `cargo soak` share.

mod outcome;
mod relay;
mod rig;
mod soak;

pub use relay::Relay;
pub use rig::Rig;
pub use soak::{Fault, Soak};

//! What a change would do to the fleet, worked out from the state that clusters last reported.
//!
//! ```text
//! standing   a namespace's view, once all that is under way there has ended well
//! forecast   the planner's decisions about a cluster, carried out on paper until it rests
//! impact     what the bundles on the way ask for: rights, CRD versions, images
//! ```

mod forecast;
mod impact;
mod standing;
#[cfg(test)]
mod tests;

pub use forecast::{Forecast, Hindrance, Outcome, Step};
pub use impact::{DroppedVersion, Impact, Needs};
pub use standing::standing;

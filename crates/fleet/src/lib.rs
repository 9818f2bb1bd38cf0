//! Fleet objects, label selectors, the course of a rollout, and previews. Nothing here does I/O.
//!
//! ```text
//! FleetSubscription + catalog digest ─► Release ─► an Assignment for each cluster
//!                                          │
//!                     Rollout ─ admits clusters to it, wave by wave, as Members
//! ```
//!
//! [`Rollout`] and [`Member`] are stored as JSON: their serialized names are a released format.

mod advance;
mod control;
pub mod labels;
mod member;
mod object;
mod policy;
pub mod preview;
mod release;
mod restore;
mod rollout;
#[cfg(test)]
mod tests;
mod waves;

pub use control::Action;
pub use member::{Cluster, Health, Member, Seen};
pub use object::{
    API_VERSION, CatalogSpec, DeletionPolicy, GroupSpec, Kind, Object, Override, Spec,
    SubscriptionSpec,
};
pub use policy::{Offline, Policy, Wave, Window};
pub use release::{Assignment, Release};
pub use rollout::{Phase, Rollout};
pub use waves::{Place, Stage};

/// Why input is refused, for the person who gave it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

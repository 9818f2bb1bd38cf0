//! What a Kubernetes controller runs on: a client, watch caches, a work queue and leader election.
//!
//! Unlike kube's reflector, a [`Cache`] shows each write of its [`Api`] by the time that the call
//! returns, and the client refuses to write while its caches may show different histories of the
//! cluster. A cache can also be filled with [`Cache::insert`], with no cluster at all.

mod api;
mod backoff;
mod cache;
mod epoch;
mod error;
pub mod leader;
mod meta;
mod pacing;
mod path;
mod queue;
mod source;
mod watch;

pub use api::{Api, ConnectError, DryRunObserver, Json};
pub use backoff::{Backoff, backoff};
pub use cache::{Cache, Cached};
pub use error::{ApiError, Optional};
pub use meta::{Meta, without_managed_fields};
pub use path::{Key, Path};
pub use queue::Queue;
pub use source::{Filter, Source};
pub use watch::WatchState;

//! Durable records behind one trait, and blobs by digest.
//!
//! A [`Backend`] is an ordered map with conditional transactions and a feed of changed keys:
//! [`Embedded`] for one process, [`Postgres`] for several, and a [`backup`] moves between them.
//! [`Store`] puts typed [`Table`]s on top, so a new kind of record needs no change to a backend.
//!
//! Every commit gets a [`Revision`] that is never used again, and a [`Transaction`] can demand that
//! a record is still at the revision that was read. Edits that conflict rather than overwrite,
//! leases and the fencing of a cluster's stream by its epoch are all that one mechanism.

mod backend;
pub mod backup;
mod compression;
mod embedded;
mod error;
mod postgres;
mod table;
#[cfg(test)]
mod tests;

pub use backend::{
    Backend, BlobInfo, Changes, Entry, MAX_KEY_BYTES, Order, Revision, Span, Transaction,
};
pub use compression::Dictionary;
pub use embedded::{Embedded, FORMAT};
pub use error::{Error, Result};
pub use postgres::{Database, Postgres};
pub use table::{Changed, Record, Scan, Store, Table, Watch};

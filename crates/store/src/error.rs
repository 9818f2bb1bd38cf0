//! Why the store could not do something.

use std::sync::Arc;

/// The result of a store operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the store could not do something.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A record was not at the expected revision. Nothing was written: read it and try again.
    #[error("{key} was changed by someone else")]
    Conflict {
        /// The record's table and key.
        key: String,
    },
    /// A later olmfleet wrote the store.
    #[error(
        "the store has format {found}, and this olmfleet reads formats up to {supported}; \
         run the newer olmfleet that wrote it"
    )]
    NewerFormat {
        /// The store's format.
        found: u32,
        /// The latest format that this build knows.
        supported: u32,
    },
    /// A later olmfleet wrote the backup.
    #[error(
        "the backup has format {found}, and this olmfleet reads formats up to {supported}; \
         restore it with the newer olmfleet that wrote it"
    )]
    NewerBackup {
        /// The backup's format.
        found: u32,
        /// The latest format that this build knows.
        supported: u32,
    },
    /// What was given as a backup is not one, or not all of one.
    #[error("the backup cannot be read: {0}")]
    BadBackup(String),
    /// A restore would overwrite something.
    #[error("it holds a store already, and a restore overwrites nothing")]
    NotEmpty,
    /// The URL or the TLS settings of a database make no sense.
    #[error("the database's address cannot be used: {0}")]
    BadAddress(String),
    /// A key is longer than [`crate::MAX_KEY_BYTES`]. Nothing was written.
    #[error("a name is too long to be stored")]
    KeyTooLong,
    /// Another process has the store open.
    #[error("it is in use by another process")]
    InUse,
    /// What was read is not what was written.
    #[error("the store is damaged: {0}")]
    Damaged(String),
    /// A write failed in a way that only opening the store again can recover from.
    #[error("the store has stopped taking writes: {0}")]
    Stopped(String),
    /// The disk or the database failed. A commit may or may not have happened.
    #[error("the store is unavailable: {0}")]
    Unavailable(Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Wraps a failure of the disk or the database.
    pub fn unavailable(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Unavailable(cause.into().into())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::unavailable(error)
    }
}

impl From<sled::Error> for Error {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Corruption { .. } => Self::Damaged(error.to_string()),
            other => Self::unavailable(other),
        }
    }
}

//! Why an image could not be pulled.

use std::io;
use std::path::PathBuf;

use super::credentials::UnusableLogin;
use super::refusal::Refusal;
use crate::limits::Exceeded;

/// Why an image could not be pulled or unpacked. No variant holds a credential.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum PullError {
    #[error("cannot use the CA file {}: {cause}", file.display())]
    CaFile { file: PathBuf, cause: String },
    #[error("cannot use the registry auth file {}: {cause}", file.display())]
    AuthFile { file: PathBuf, cause: String },
    #[error("{0} is not on the resolver's allow list; add it with --allow-registry")]
    NotAllowed(String),
    #[error("{0} would be reached without TLS; permit that with --registry-plain-http")]
    NotEncrypted(String),
    #[error("cannot reach {host}: {cause}")]
    Unreachable { host: String, cause: String },
    #[error(
        "{0} wants a password; name a pull secret for it in the CatalogSource's spec.secrets, or log in to it"
    )]
    NeedsCredentials(String),
    #[error("{registry} wants a password, and the login for it is unusable: {cause}")]
    UnusableLogin { registry: String, cause: UnusableLogin },
    #[error("{registry} refused the password{said}")]
    BadCredentials { registry: String, said: String },
    #[error("{0} has no such image")]
    NotFound(String),
    #[error(transparent)]
    Refused(Refusal),
    #[error("{0}; it is left alone for as long as it asked")]
    Busy(Refusal),
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))]
    Everywhere(Vec<PullError>),
    #[error("what the registry sent does not match the digest {0}")]
    Corrupt(olmfleet_model::Digest),
    #[error("the path {0:?} leaves the image")]
    PathEscapes(PathBuf),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Layout(String),
    #[error(transparent)]
    TooLarge(#[from] Exceeded),
    #[error("cannot unpack the image: {0}")]
    Io(#[from] io::Error),
}

//! Checks of names and labels, with the resolver's error.

use olmfleet_model::labels;
pub use olmfleet_model::labels::{Labels, Selector};

use crate::error::{Error, Result};

impl From<olmfleet_model::Invalid> for Error {
    fn from(invalid: olmfleet_model::Invalid) -> Self {
        Self::Invalid(invalid.0)
    }
}

/// `what` is the kind of name, such as "cluster name".
pub fn check_name(name: &str, what: &str) -> Result<()> {
    Ok(labels::check_name(name, what)?)
}

pub fn check_user_name(name: &str) -> Result<()> {
    Ok(labels::check_user_name(name)?)
}

pub fn check_labels(labels: &Labels) -> Result<()> {
    Ok(labels::check_labels(labels)?)
}

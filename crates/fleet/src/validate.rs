//! Refusing input, with a message for the person who gave it.

use olmfleet_model::Invalid;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Errors name the path of the field at fault, below `root`.
pub(crate) fn read<T: DeserializeOwned>(value: &Value, root: &str) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = format!("{root}.{}", error.path());
        match path.trim_matches('.') {
            "" => Invalid(error.inner().to_string()),
            path => Invalid(format!("{path}: {}", error.inner())),
        }
    })
}

pub(crate) fn require(holds: bool, message: &str) -> Result<(), Invalid> {
    holds.then_some(()).ok_or_else(|| Invalid(message.to_owned()))
}

//! The ways a request fails.

use std::error::Error;

use kube::core::response::{Status, StatusCause};

/// Why a request to the Kubernetes API failed. Each variant holds the server's own words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// The object, its namespace or its kind does not exist.
    #[error("{0}")]
    NotFound(String),
    /// An object of that name exists.
    #[error("{0}")]
    AlreadyExists(String),
    /// The object is no longer the one, or the revision, that the write named.
    #[error("{0}")]
    Conflict(String),
    /// A right is missing, or admission refused.
    #[error("{0}")]
    Forbidden(String),
    /// Nothing can be created in the namespace, because it is being deleted.
    #[error("{0}")]
    Terminating(String),
    /// The same request would be refused again.
    #[error("{0}")]
    Invalid(String),
    /// The revision that a watch or a paged list started from is too old.
    #[error("{0}")]
    Expired(String),
    /// A timeout, a lost connection or a server in trouble: worth trying again.
    #[error("{0}")]
    Transient(String),
}

/// The API server gives a reason for its own refusals, and for each of their causes. A policy's
/// denial has a cause without one, and a webhook's has none at all unless it chooses one.
fn is_denial(status: &Status) -> bool {
    has_cause(status, |cause| cause.reason.is_empty())
        || status.code != 0 && status.reason.is_empty()
}

fn has_cause(status: &Status, test: impl Fn(&StatusCause) -> bool) -> bool {
    status.details.iter().flat_map(|details| &details.causes).any(test)
}

impl ApiError {
    /// Reads a `Status` object. `code` is used when the body has none.
    pub(crate) fn from_status(code: u16, body: &[u8]) -> Self {
        let status: Status = serde_json::from_slice(body).unwrap_or_default();
        let code = if status.code == 0 { code } else { status.code };

        let message = match status.message.as_str() {
            "" => format!("the API server answered with status {code}"),
            message => message.to_owned(),
        };
        match code {
            404 => Self::NotFound(message),
            409 if status.is_already_exists() => Self::AlreadyExists(message),
            409 => Self::Conflict(message),
            403 if has_cause(&status, |cause| cause.reason == "NamespaceTerminating") => {
                Self::Terminating(message)
            }
            403 => Self::Forbidden(message),
            400 | 401 | 413 | 422 if is_denial(&status) => Self::Forbidden(message),
            410 => Self::Expired(message),
            // A UID in a patch is checked as an immutable field, not as a precondition.
            422 if has_cause(&status, |cause| cause.field == "metadata.uid") => {
                Self::Conflict(message)
            }
            400 | 405 | 406 | 413 | 415 | 422 => Self::Invalid(abridged(message)),
            _ => Self::Transient(message),
        }
    }

    pub(crate) fn unreachable(error: &(dyn Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(error), |&error| error.source()).last();
        Self::Transient(format!("cannot reach the API server: {}", cause.unwrap_or(error)))
    }
}

/// The refusal of a patch quotes the whole object, and gives its cause last.
fn abridged(message: String) -> String {
    const END: usize = 400;
    if message.len() <= 3 * END {
        return message;
    }
    let (head, tail) =
        (message.floor_char_boundary(END), message.ceil_char_boundary(message.len() - END));
    format!("{} ... {}", &message[..head], &message[tail..])
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::Invalid(format!("malformed object: {error}"))
    }
}

/// For requests about an object that may be gone.
pub trait Optional<T> {
    /// Turns [`ApiError::NotFound`] into `None`.
    fn optional(self) -> Result<Option<T>, ApiError>;
}

impl<T> Optional<T> for Result<T, ApiError> {
    fn optional(self) -> Result<Option<T>, ApiError> {
        match self {
            Err(ApiError::NotFound(_)) => Ok(None),
            other => other.map(Some),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_that_quotes_its_object_still_shows_its_cause() {
        let message = format!("patch: Invalid value: {}: quantities must match", "é".repeat(3000));
        let status = json!({"code": 422, "reason": "Invalid", "message": message});
        let shown = ApiError::from_status(422, status.to_string().as_bytes()).to_string();
        assert!(shown.len() < 1000 && shown.ends_with("quantities must match"), "{shown}");
    }

    #[test]
    fn a_cause_decides_and_the_words_do_not() {
        let error = |code: u16, cause| {
            let details = json!({"causes": [cause]});
            let status =
                json!({"code": code, "reason": "Some", "message": "no", "details": details});
            ApiError::from_status(code, status.to_string().as_bytes())
        };
        assert_eq!(
            error(403, json!({"reason": "NamespaceTerminating"})),
            ApiError::Terminating("no".into())
        );
        let uid = json!({"reason": "FieldValueInvalid", "field": "metadata.uid"});
        assert_eq!(error(422, uid), ApiError::Conflict("no".into()));
        let quoted = json!({"reason": "Other", "message": "because it is being terminated"});
        assert_eq!(error(403, quoted), ApiError::Forbidden("no".into()));
    }

    #[test]
    fn a_denial_by_admission_is_told_from_an_invalid_object() {
        let caused =
            |cause| json!({"code": 422, "reason": "Invalid", "details": {"causes": [cause]}});
        for (status, is_denial) in [
            (caused(json!({"message": "a policy says no"})), true),
            (json!({"code": 400, "message": "a webhook says no"}), true),
            (caused(json!({"reason": "FieldValueRequired", "field": "spec"})), false),
            (json!({"code": 422, "reason": "Invalid", "details": {}}), false),
            (json!({"code": 400, "reason": "BadRequest"}), false),
            (json!("a proxy's page"), false),
        ] {
            let error = ApiError::from_status(400, status.to_string().as_bytes());
            assert_eq!(matches!(error, ApiError::Forbidden(_)), is_denial, "{status}");
        }
    }
}

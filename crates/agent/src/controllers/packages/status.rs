//! Answers, and refusals in the form that Kubernetes clients read.

use axum::response::IntoResponse;
use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use http_body_util::Full;
use serde_json::{Value, json};

pub type Response = http::Response<Full<Bytes>>;

/// Why a request is not answered.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    BadRequest(String),
    #[error("only the Kubernetes API server may call this address")]
    Unauthorized,
    #[error("{0}")]
    Forbidden(String),
    #[error("the server could not find the requested resource")]
    NoSuchPath,
    #[error("packagemanifests.packages.operators.coreos.com {0:?} not found")]
    NotFound(String),
    #[error("packagemanifests.packages.operators.coreos.com supports only get and list")]
    MethodNotAllowed,
    #[error("{0}")]
    Unavailable(String),
}

impl IntoResponse for Refusal {
    fn into_response(self) -> axum::response::Response {
        let (code, reason) = match self {
            Refusal::BadRequest(_) => (StatusCode::BAD_REQUEST, "BadRequest"),
            Refusal::Unauthorized => (StatusCode::UNAUTHORIZED, "Unauthorized"),
            Refusal::Forbidden(_) => (StatusCode::FORBIDDEN, "Forbidden"),
            Refusal::NoSuchPath | Refusal::NotFound(_) => (StatusCode::NOT_FOUND, "NotFound"),
            Refusal::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed"),
            Refusal::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable"),
        };
        let mut response = json_response(&json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": code.as_u16(), "reason": reason, "message": self.to_string(),
        }));
        *response.status_mut() = code;
        response.into_response()
    }
}

pub fn json_response(body: &Value) -> Response {
    response("application/json", body.to_string())
}

/// Icons come from catalogs and are served at the API server's origin, where no script may run.
pub fn response(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    response.headers_mut().extend(
        [
            (header::CONTENT_TYPE, content_type),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CONTENT_SECURITY_POLICY, "sandbox"),
        ]
        .map(|(name, value)| (name, HeaderValue::from_static(value))),
    );
    response
}

//! What a registry says when it refuses a request, and how long it wants to be left alone.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use reqwest::header::{HeaderValue, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use serde_json::Value;

use super::config::host_of;
use super::http::document;

const LONGEST_TEXT: usize = 300;
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// An answer with an error status.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{host} answered {status}{said}")]
pub struct Refusal {
    host: String,
    pub(super) status: StatusCode,
    /// Empty, or a colon and the registry's own words.
    pub(super) said: String,
}

impl Refusal {
    pub(super) async fn of(response: Response) -> Self {
        let (host, status) = (host_of(response.url()), response.status());
        Self { host, status, said: said(&document(response).await.unwrap_or_default()) }
    }
}

/// Only a registry's kind of error is quoted: a tenant can name any server, and reads the status.
fn said(body: &[u8]) -> String {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let error = &body["errors"][0];
    let mut texts = ["message", "code"].into_iter().filter_map(|field| error[field].as_str());
    let Some(text) = texts.find(|text| !text.is_empty()) else { return String::new() };
    format!(": {}", text[..text.floor_char_boundary(LONGEST_TEXT)].replace(char::is_control, " "))
}

/// The pause that a busy server asks for, in seconds or as a date.
pub(super) fn retry_after(response: &Response) -> Option<Duration> {
    let busy = [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE];
    let header = response.headers().get(RETRY_AFTER).filter(|_| busy.contains(&response.status()));
    pause(header?.to_str().ok()?, Timestamp::now())
}

fn pause(header: &str, now: Timestamp) -> Option<Duration> {
    let asked = match header.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let end = DateTimeParser::new().parse_timestamp(header).ok()?;
            end.duration_since(now).try_into().unwrap_or_default()
        }
    };
    Some(asked.min(LONGEST_PAUSE))
}

/// A repository and the logins for it. Quotas are per account, so one must not hold up another.
pub(super) type Caller = (String, Vec<HeaderValue>);

/// The refusals that stand until their `Retry-After` has passed.
#[derive(Default)]
pub(super) struct Pauses(Mutex<HashMap<Caller, (Instant, Refusal)>>);

impl Pauses {
    pub fn begin(&self, caller: Caller, pause: Duration, refusal: Refusal) {
        let now = Instant::now();
        let mut pauses = self.0.lock();
        pauses.retain(|_, (end, _)| *end > now);
        pauses.insert(caller, (now + pause, refusal));
    }

    pub fn standing(&self, caller: &Caller) -> Option<Refusal> {
        let (end, refusal) = self.0.lock().get(caller)?.clone();
        (end > Instant::now()).then_some(refusal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_seconds_or_a_date_and_at_most_an_hour() {
        let now = "2026-10-21T07:28:00Z".parse().unwrap();
        for (header, seconds) in [
            ("120", Some(120)),
            ("18446744073709551615", Some(3600)),
            ("Wed, 21 Oct 2026 07:29:30 GMT", Some(90)),
            ("Wed, 21 Oct 2026 07:00:00 GMT", Some(0)),
            ("soon", None),
        ] {
            assert_eq!(pause(header, now), seconds.map(Duration::from_secs), "{header}");
        }
    }

    #[test]
    fn only_the_errors_of_a_registry_are_quoted() {
        assert_eq!(said(br#"{"errors": [{"code": "DENIED", "message": "a\nb"}]}"#), ": a b");
        assert_eq!(said(br#"{"errors": [{"code": "DENIED", "message": ""}]}"#), ": DENIED");
        assert_eq!(said(br#"{"message": "internal"}"#) + &said(b"<html>internal</html>"), "");
    }
}

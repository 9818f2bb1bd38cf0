//! Durations as people write them.

use jiff::{SignedDuration, Span, SpanRelativeTo};
use olmfleet_model::Invalid;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Reads a duration such as `90s`, `1h30m` or `2d`. A day has 24 hours.
pub fn parse_duration(text: &str) -> Result<SignedDuration, Invalid> {
    let duration = |span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours());
    text.parse().and_then(duration).map_err(|_| {
        Invalid(format!("\"{text:.40}\" is no duration: write it like 30s, 10m, 1h30m or 2d"))
    })
}

pub(crate) fn read<'de, D: Deserializer<'de>>(from: D) -> Result<SignedDuration, D::Error> {
    parse_duration(&String::deserialize(from)?).map_err(D::Error::custom)
}

pub(crate) fn read_optional<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<SignedDuration>, D::Error> {
    let text = Option::<String>::deserialize(from)?;
    text.as_deref().map(parse_duration).transpose().map_err(D::Error::custom)
}

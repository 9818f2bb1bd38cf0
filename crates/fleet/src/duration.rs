//! Durations in the fields of fleet objects.

use jiff::SignedDuration;
use olmfleet_model::parse_duration;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

pub(crate) fn read<'de, D: Deserializer<'de>>(from: D) -> Result<SignedDuration, D::Error> {
    parse_duration(&String::deserialize(from)?).map_err(D::Error::custom)
}

pub(crate) fn read_optional<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<SignedDuration>, D::Error> {
    let text = Option::<String>::deserialize(from)?;
    text.as_deref().map(parse_duration).transpose().map_err(D::Error::custom)
}

//! Durations as people write them.

use jiff::{SignedDuration, Span, SpanRelativeTo};

use crate::Invalid;

/// Reads a duration such as `90s`, `1h30m`, `2d` or `PT5M`, and any positive one that Go reads.
/// A day has 24 hours.
pub fn parse_duration(text: &str) -> Result<SignedDuration, Invalid> {
    span(text).or_else(|| sum_of_terms(text)).ok_or_else(|| {
        Invalid(format!("\"{text:.40}\" is no duration: write it like 30s, 10m, 1h30m or 2d"))
    })
}

fn span(text: &str) -> Option<SignedDuration> {
    text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()
}

/// CatalogSources are written for Go, which unlike jiff takes a bare `0`, terms in any order, and
/// a fraction in each term.
fn sum_of_terms(text: &str) -> Option<SignedDuration> {
    if text == "0" {
        return Some(SignedDuration::ZERO);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text;
    let mut sum = SignedDuration::ZERO;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let seconds = number.parse::<f64>().ok()? * span(&format!("1{unit}"))?.as_secs_f64();
        sum = sum.checked_add(SignedDuration::try_from_secs_f64(seconds).ok()?)?;
        if after.is_empty() {
            return Some(sum);
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_forms_of_jiff_and_of_go_are_read() {
        let of_jiff = [("1h30m", 5400), ("2d", 172_800), ("PT5M", 300), ("5 m", 300), ("-1m", -60)];
        let of_both = [("1.5m", 90), ("10m0s", 600), ("2000ms", 2), ("1000000µs", 1)];
        let of_go = [("0", 0), ("30m1h", 5400), ("1.5h30m", 7200), (".5m1m", 90), ("1.h", 3600)];
        for (text, seconds) in of_jiff.into_iter().chain(of_both).chain(of_go) {
            assert_eq!(parse_duration(text), Ok(SignedDuration::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn a_duration_needs_numbers_and_units_of_fixed_length() {
        for text in ["", "15", "m", "1m30", "1y", "1h-1m", "1..5h", "99999999999999999999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}

//! The one spelling that Kubernetes gives a quantity.

use serde_json::Value;

const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const NANOS: u128 = 1_000_000_000;

/// `0.5` becomes `500m`, and `1024Mi` becomes `1Gi`. One with a sign or an exponent stays as it is.
pub(super) fn canonical(amount: &Value) -> String {
    let text = amount.as_str().map_or_else(|| amount.to_string(), str::to_owned);
    respell(&text).unwrap_or(text)
}

fn respell(text: &str) -> Option<String> {
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let power = |suffixes: &[&str]| (0..).zip(suffixes).find(|s| *s.1 == suffix).map(|s| s.0);
    let (unit, is_binary) = match power(&DECIMAL) {
        Some(power) => (1000_u128.pow(power), false),
        None => (1024_u128.pow(power(&BINARY)?) * NANOS, true),
    };
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    Some(match digits.checked_mul(unit)?.div_ceil(scale) {
        0 => "0".to_owned(),
        nanos if is_binary && nanos >= 1024 * NANOS && nanos.is_multiple_of(NANOS) => {
            shorten(nanos / NANOS, 1024, &BINARY)
        }
        nanos => shorten(nanos, 1000, &DECIMAL),
    })
}

fn shorten(mut amount: u128, base: u128, suffixes: &[&str]) -> String {
    let mut power = 0;
    while amount.is_multiple_of(base) && power + 1 < suffixes.len() {
        amount /= base;
        power += 1;
    }
    format!("{amount}{}", suffixes[power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_take_the_largest_unit_that_leaves_no_fraction() {
        for (given, expected) in [
            ("1000m", "1"),
            ("0.25", "250m"),
            ("2000", "2k"),
            ("1024Mi", "1Gi"),
            ("1.5Gi", "1536Mi"),
            ("0.1Gi", "107374182400m"),
            ("0Mi", "0"),
            ("129e6", "129e6"),
            ("", ""),
        ] {
            assert_eq!(canonical(&given.into()), expected);
        }
    }
}

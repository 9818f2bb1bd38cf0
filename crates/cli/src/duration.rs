//! Durations as people type and read them.

use std::time::{Duration, SystemTime};

use olmfleet_model::parse_duration;
use prost_types::Timestamp;

/// Reads `90s`, `1h30m` or `30d`.
pub fn parse(text: &str) -> Result<Duration, &'static str> {
    let positive = parse_duration(text).ok().filter(|duration| duration.is_positive());
    positive
        .map(|duration| duration.unsigned_abs())
        .ok_or("expected a duration such as 90s, 2h or 30d")
}

/// How far a time is from now, such as `5m ago` or `in 89d`. Empty if it is unset.
pub fn relative(time: Option<Timestamp>) -> String {
    let Some(time) = time.and_then(|time| SystemTime::try_from(time).ok()) else {
        return String::new();
    };
    match time.elapsed() {
        Ok(past) => format!("{} ago", rough(past)),
        Err(future) => format!("in {}", rough(future.duration())),
    }
}

fn rough(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_typed_reads_back_in_its_largest_unit() {
        for (typed, shown) in [("90s", "90s"), ("1h30m", "90m"), ("36h", "36h"), ("30d", "30d")] {
            assert_eq!(rough(parse(typed).unwrap()), shown);
        }
        for bad in ["", "5", "0s", "-1h", "1y"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}

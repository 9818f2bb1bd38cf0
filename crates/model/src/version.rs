//! Semantic versions.

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    str::FromStr,
};

/// A SemVer 2 version. Build metadata is kept for display, and ignored by order and equality.
#[derive(Clone)]
pub struct Version(semver::Version);

/// Text that is not a version.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a semantic version such as 1.2.3: {cause}")]
pub struct InvalidVersion {
    text: String,
    cause: String,
}

impl Version {
    /// A release version.
    pub const fn new(major: u64, minor: u64, patch: u64) -> Self {
        Self(semver::Version::new(major, minor, patch))
    }

    /// Parses like [`str::parse`], but also takes a leading `v`, `1` or `1.2`, and leading zeros.
    pub fn parse_tolerant(text: &str) -> Result<Self, InvalidVersion> {
        let trimmed = text.trim();
        let bare = trimmed.strip_prefix('v').unwrap_or(trimmed);
        let (numbers, suffix) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
        let mut parts: Vec<&str> = numbers.split('.').map(without_leading_zeros).collect();
        if suffix.is_empty() && parts.len() < 3 {
            parts.resize(3, "0");
        }
        let strict = parts.join(".") + suffix;
        strict.parse().map_err(|error| InvalidVersion { text: text.into(), ..error })
    }

    /// The major, minor and patch numbers.
    pub fn numbers(&self) -> (u64, u64, u64) {
        (self.0.major, self.0.minor, self.0.patch)
    }
}

fn without_leading_zeros(number: &str) -> &str {
    match number.trim_start_matches('0') {
        "" if !number.is_empty() => "0",
        trimmed => trimmed,
    }
}

impl Default for Version {
    fn default() -> Self {
        Self::new(0, 0, 0)
    }
}

impl FromStr for Version {
    type Err = InvalidVersion;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        semver::Version::parse(text)
            .map(Self)
            .map_err(|error| InvalidVersion { text: text.into(), cause: error.to_string() })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp_precedence(&other.0)
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

impl Hash for Version {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.numbers(), &self.0.pre).hash(state);
    }
}

crate::text::stored_as_text!(Version);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn build_metadata_is_shown_but_not_compared() {
        let built: Version = "1.2.3+build.7".parse().unwrap();
        assert_eq!(built, Version::new(1, 2, 3));
        assert_eq!(built.to_string(), "1.2.3+build.7");
        assert!("1.2.3-rc.1".parse::<Version>().unwrap() < built);
    }

    #[test]
    fn tolerant_parsing_takes_what_strict_parsing_refuses() {
        for (text, meaning) in
            [("v1.2.3", "1.2.3"), ("1.2", "1.2.0"), (" 4 ", "4.0.0"), ("01.00.03-a", "1.0.3-a")]
        {
            assert!(text.parse::<Version>().is_err(), "{text}");
            assert_eq!(Version::parse_tolerant(text).unwrap().to_string(), meaning);
        }
        for bad in ["", "1.2-rc", "1..2", "latest", "1.2.3.4"] {
            assert!(Version::parse_tolerant(bad).is_err(), "{bad}");
        }
    }
}

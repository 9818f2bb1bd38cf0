//! Label selectors, built only from text that is a valid label key or value.

use std::fmt;

/// Text that no label can have. In a selector it would be syntax, as in `a!=b`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} cannot be part of a label")]
pub struct InvalidLabel(String);

/// Requirements that an object's labels must all meet. Never empty, so it never selects everything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector(String);

impl Selector {
    pub fn has(key: &str) -> Result<Self, InvalidLabel> {
        Ok(Self(label_key(key)?.to_owned()))
    }

    pub fn lacks(key: &str) -> Result<Self, InvalidLabel> {
        Ok(Self(format!("!{}", label_key(key)?)))
    }

    pub fn equals(key: &str, value: &str) -> Result<Self, InvalidLabel> {
        Ok(Self(format!("{}={}", label_key(key)?, label_value(value)?)))
    }

    pub fn and(self, other: Self) -> Self {
        Self(format!("{self},{other}"))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<InvalidLabel> for super::ApiError {
    fn from(error: InvalidLabel) -> Self {
        Self::Invalid(error.to_string())
    }
}

fn label_key(key: &str) -> Result<&str, InvalidLabel> {
    let is_valid = match key.split_once('/') {
        Some((prefix, name)) => is_name(prefix, 253) && is_name(name, 63),
        None => is_name(key, 63),
    };
    is_valid.then_some(key).ok_or_else(|| InvalidLabel(key.to_owned()))
}

fn label_value(value: &str) -> Result<&str, InvalidLabel> {
    let is_valid = value.is_empty() || is_name(value, 63);
    is_valid.then_some(value).ok_or_else(|| InvalidLabel(value.to_owned()))
}

fn is_name(text: &str, longest: usize) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || "-_.".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_never_becomes_syntax() {
        let selector = Selector::has("a.b/c").unwrap().and(Selector::equals("d", "e_f").unwrap());
        assert_eq!(selector.to_string(), "a.b/c,d=e_f");
        for text in ["a!=b", "a,!b", "a notin (b)", "!a", " ", "a/b/c", "é", &"a".repeat(64)] {
            assert!(Selector::has(text).is_err(), "{text}");
            assert!(Selector::equals("key", text).is_err(), "{text}");
        }
        assert!(Selector::has("").is_err());
    }
}

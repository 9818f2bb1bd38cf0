//! Content addresses.

use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::{fmt, io};

use sha2::{Digest as _, Sha256};

/// The SHA-256 of some content, written `sha256:<64 hex digits>`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

/// Text that is not a digest.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a digest of the form sha256:<64 hex digits>")]
pub struct InvalidDigest(String);

impl Digest {
    /// Hashes `content`.
    pub fn of(content: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(content).into())
    }

    /// Hashes all that `reader` gives.
    pub fn of_reader(mut reader: impl io::Read) -> io::Result<Self> {
        let mut hasher = Sha256::new();
        io::copy(&mut reader, &mut hasher)?;
        Ok(Self(hasher.finalize().into()))
    }

    /// Hashes whatever `value` feeds a hasher. That may differ from one build to the next.
    pub fn of_value(value: impl Hash) -> Self {
        struct Content(Vec<u8>);

        impl Hasher for Content {
            fn write(&mut self, bytes: &[u8]) {
                self.0.extend_from_slice(bytes);
            }

            fn finish(&self) -> u64 {
                self.0.len() as u64
            }
        }

        let mut content = Content(Vec::with_capacity(1024));
        value.hash(&mut content);
        Self::of(content.0)
    }

    /// The hash itself.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// The 64 hex digits, without the algorithm.
    pub fn hex(&self) -> String {
        self.with_hex(str::to_owned)
    }

    fn with_hex<T>(&self, read: impl FnOnce(&str) -> T) -> T {
        let mut digits = [0; 64];
        let encoded = hex::encode_to_slice(self.0, &mut digits).ok();
        read(encoded.and_then(|()| str::from_utf8(&digits).ok()).unwrap_or_default())
    }
}

impl From<[u8; 32]> for Digest {
    fn from(hash: [u8; 32]) -> Self {
        Self(hash)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_hex(|digits| f.write_str("sha256:").and_then(|()| f.write_str(digits)))
    }
}

impl FromStr for Digest {
    type Err = InvalidDigest;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut hash = [0; 32];
        text.strip_prefix("sha256:")
            .and_then(|digits| hex::decode_to_slice(digits, &mut hash).ok())
            .map(|()| Self(hash))
            .ok_or_else(|| InvalidDigest(text.into()))
    }
}

crate::text::stored_as_text!(Digest);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_written_like_an_oci_digest() {
        let text = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(Digest::of("abc").to_string(), text);
        assert_eq!(text.parse(), Ok(Digest::of("abc")));
        for bad in ["", "sha256:ba78", &text[7..], "sha256:../../etc/passwd"] {
            assert!(bad.parse::<Digest>().is_err(), "{bad}");
        }
    }
}

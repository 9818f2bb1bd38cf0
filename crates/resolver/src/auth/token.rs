//! Join tokens and bearer tokens: `olmfleet_KIND_SECRET_NAME`. Only their hashes are stored.

use olmfleet_model::Digest;

use crate::error::{Error, Result};

/// 128 random bits, as hex digits.
pub fn random_id() -> Result<String> {
    let mut bytes = [0; 16];
    let source = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    source.fill(&mut bytes).map_err(|_| Error::Internal("there is no randomness".into()))?;
    Ok(hex::encode(bytes))
}

#[derive(Clone, Copy)]
pub enum TokenKind {
    Join,
    User,
}

impl TokenKind {
    fn prefix(self) -> &'static str {
        match self {
            Self::Join => "olmfleet_join_",
            Self::User => "olmfleet_user_",
        }
    }
}

/// It is neither `Debug` nor `Display`, so that it cannot slip into a log.
#[derive(Clone)]
pub struct Token {
    text: String,
    /// The cluster or user that it claims to be for.
    pub name: String,
}

impl Token {
    pub fn generate(kind: TokenKind, name: &str) -> Result<Self> {
        Ok(Self { text: format!("{}{}_{name}", kind.prefix(), random_id()?), name: name.into() })
    }

    pub fn parse(kind: TokenKind, text: &str) -> Option<Self> {
        let text = text.trim();
        let (_secret, name) = text.strip_prefix(kind.prefix())?.split_once('_')?;
        Some(Self { text: text.into(), name: name.into() })
    }

    /// Comparing hashes takes no care: their timing tells nothing about a token.
    pub fn hash(&self) -> String {
        Digest::of(&self.text).to_string()
    }

    pub fn reveal(self) -> String {
        self.text
    }
}

//! Client certificates, as the resolver, agents and the command line all read them.

use std::fmt;
use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, KeyPair};
use x509_parser::prelude::{AttributeTypeAndValue, parse_x509_certificate, parse_x509_pem};

/// How long before it is made a certificate becomes valid, for peers whose clocks are behind.
pub const BACKDATING: Duration = Duration::from_mins(10);

/// A certificate or key that cannot be read or made.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidCertificate(String);

fn invalid(error: impl ToString) -> InvalidCertificate {
    InvalidCertificate(error.to_string())
}

/// A client certificate and its private key, both in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    /// The certificate.
    pub certificate: String,
    /// The key.
    pub key: String,
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").finish_non_exhaustive()
    }
}

/// Makes a private key. P-256 keeps handshakes cheap when a whole fleet connects at once.
pub fn generate_key_pair() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// Makes a private key, in PEM.
pub fn generate_key() -> Result<String, InvalidCertificate> {
    Ok(generate_key_pair().map_err(invalid)?.serialize_pem())
}

/// Makes a request to certify a private key. It names nobody: that is for the resolver to do.
pub fn request_for(key: &str) -> Result<String, InvalidCertificate> {
    let key = KeyPair::from_pem(key).map_err(invalid)?;
    CertificateParams::default().serialize_request(&key).and_then(|r| r.pem()).map_err(invalid)
}

/// What a certificate says. Reading it does not check its signature.
#[derive(Clone, Debug)]
pub struct CertificateInfo {
    /// The subject's common name.
    pub name: String,
    /// The subject's organizations.
    pub groups: Vec<String>,
    /// The subject's organizational unit.
    pub unit: String,
    /// The issuer's common name.
    pub issuer: String,
    /// The start of its validity.
    pub not_before: SystemTime,
    /// The end of its validity.
    pub not_after: SystemTime,
}

impl CertificateInfo {
    /// Reads the first certificate of a PEM file.
    pub fn from_pem(pem: &str) -> Result<Self, InvalidCertificate> {
        Self::from_der(&parse_x509_pem(pem.as_bytes()).map_err(invalid)?.1.contents)
    }

    /// Reads a certificate as TLS carries it.
    pub fn from_der(der: &[u8]) -> Result<Self, InvalidCertificate> {
        let (_, certificate) = parse_x509_certificate(der).map_err(invalid)?;
        let (subject, validity) = (certificate.subject(), certificate.validity());
        let text = |part: &AttributeTypeAndValue| part.as_str().ok().map(str::to_owned);
        Ok(Self {
            name: subject.iter_common_name().find_map(text).unwrap_or_default(),
            groups: subject.iter_organization().filter_map(text).collect(),
            unit: subject.iter_organizational_unit().find_map(text).unwrap_or_default(),
            issuer: certificate.issuer().iter_common_name().find_map(text).unwrap_or_default(),
            not_before: validity.not_before.to_datetime().into(),
            not_after: validity.not_after.to_datetime().into(),
        })
    }

    /// When a third of its life is over, which leaves two thirds to be offline in.
    pub fn renewal_time(&self) -> SystemTime {
        let issued = self.not_before + BACKDATING;
        issued + self.not_after.duration_since(issued).unwrap_or_default() / 3
    }
}

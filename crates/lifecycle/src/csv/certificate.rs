//! Serving certificates: issuing them, and judging those that exist.

use aws_lc_rs::{
    encoding::AsDer,
    signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair},
};
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

const LIFETIME: SignedDuration = SignedDuration::from_hours(730 * 24);
/// Early enough that an agent can be away for weeks.
const RENEW_BEFORE: SignedDuration = SignedDuration::from_hours(30 * 24);
/// Allows for an API server whose clock is behind ours.
const BACKDATE: SignedDuration = SignedDuration::from_mins(5);

/// A certificate could not be made.
#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    /// Generating or signing failed.
    #[error(transparent)]
    Signing(#[from] rcgen::Error),
    /// The key could not be written out.
    #[error("the private key could not be encoded")]
    Encoding,
    /// The clock is absurd.
    #[error(transparent)]
    Clock(#[from] time::error::ComponentRange),
}

/// A serving certificate, its key and the certificate of its CA, all in PEM.
pub(super) struct Credentials {
    pub(super) certificate: String,
    pub(super) key: String,
    pub(super) ca: String,
}

/// When a certificate was issued, and when it is to be renewed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Validity {
    pub(super) issued: Timestamp,
    pub(super) renew: Timestamp,
}

impl Credentials {
    /// Makes a CA and one certificate. The CA's key is not kept, so it can sign nothing else.
    pub(super) fn issue(
        hosts: &[String],
        now: Timestamp,
    ) -> Result<(Self, Validity), CertificateError> {
        let at = |time: Timestamp| time::OffsetDateTime::from_unix_timestamp(time.as_second());
        let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
        let params = |names: Vec<String>, common_name: String| {
            let mut params = CertificateParams::new(names)?;
            params.distinguished_name.push(DnType::CommonName, common_name);
            params.not_before = at(now - BACKDATE)?;
            params.not_after = at(now + LIFETIME)?;
            Ok::<_, CertificateError>(params)
        };
        let generate = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
        let (ca_key, key) = (generate()?, generate()?);
        let mut ca = params(Vec::new(), format!("olm-selfsigned-{}", now.as_second()))?;
        ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let mut leaf = params(hosts.to_vec(), "olm-serving".to_owned())?;
        leaf.use_authority_key_identifier_extension = true;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let credentials = Self {
            certificate: leaf.signed_by(&key, &Issuer::from_params(&ca, &ca_key))?.pem(),
            key: sec1_pem(&key).ok_or(CertificateError::Encoding)?,
            ca: ca.self_signed(&ca_key)?.pem(),
        };
        Ok((credentials, Validity { issued: now - BACKDATE, renew: now + LIFETIME - RENEW_BEFORE }))
    }

    /// The term, if the three parts belong together and the certificate names all of `hosts`.
    pub(super) fn term(&self, hosts: &[String]) -> Option<Validity> {
        let (leaf, ca) = (pem::parse(&self.certificate).ok()?, pem::parse(&self.ca).ok()?);
        let (_, leaf) = parse_x509_certificate(leaf.contents()).ok()?;
        let (_, ca) = parse_x509_certificate(ca.contents()).ok()?;
        leaf.verify_signature(Some(ca.public_key())).ok()?;
        let key = KeyPair::from_pem(&self.key).ok()?;
        let names = &leaf.subject_alternative_name().ok()??.value.general_names;
        let fits = key.public_key_raw() == &*leaf.public_key().subject_public_key.data
            && hosts.iter().all(|host| names.contains(&GeneralName::DNSName(host)));
        let expiry = leaf.validity().not_after.min(ca.validity().not_after).timestamp();
        fits.then_some(Validity {
            issued: Timestamp::from_second(leaf.validity().not_before.timestamp()).ok()?,
            renew: Timestamp::from_second(expiry).ok()?.checked_sub(RENEW_BEFORE).ok()?,
        })
    }
}

/// The `EC PRIVATE KEY` form, which is the one that operators have been given so far.
fn sec1_pem(key: &KeyPair) -> Option<String> {
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, key.serialized_der());
    let der = key.ok()?.private_key().as_der().ok()?;
    Some(encode(&pem::Pem::new("EC PRIVATE KEY", der.as_ref())))
}

fn encode(block: &pem::Pem) -> String {
    pem::encode_config(block, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

/// The first certificates of a bundle, without whatever else it holds.
pub(super) fn first_of(bundle: &str, count: usize) -> String {
    let blocks = pem::parse_many(bundle).unwrap_or_default();
    let valid = blocks.iter().filter(|block| parse_x509_certificate(block.contents()).is_ok());
    valid.take(count).map(encode).collect()
}

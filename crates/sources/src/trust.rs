//! Which TLS servers are believed: registries, and the resolver's database.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

/// The authorities that a server's certificate may come from.
///
/// A server may also present one of the given certificates itself. `openssl req -x509` marks what
/// it makes as an authority, which the usual verifier refuses in a server.
#[derive(Debug)]
pub struct Trust {
    roots: RootCertStore,
    given: Vec<CertificateDer<'static>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    /// Trusts only these certificates.
    pub fn new(given: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(given.iter().cloned());
        let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
        Self { roots, given, checks_name: true, algorithms }
    }

    /// Also trusts the system's authorities.
    pub fn with_system_roots(mut self) -> Self {
        self.roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        self
    }

    /// Takes a trusted certificate whichever host it names. Only for a private authority.
    pub fn for_any_name(self) -> Self {
        Self { checks_name: false, ..self }
    }

    /// Whether it has no authority at all.
    pub fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    /// The settings of a client that has no certificate of its own.
    pub fn into_client_config(self) -> Result<ClientConfig, Error> {
        let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let builder = builder.with_safe_default_protocol_versions()?.dangerous();
        Ok(builder.with_custom_certificate_verifier(Arc::new(self)).with_no_client_auth())
    }
}

/// What verifying a chain checks of the server's own certificate, apart from its issuer.
fn check_dates_and_purpose(der: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let (_, certificate) =
        x509_parser::parse_x509_certificate(der).map_err(|_| CertificateError::BadEncoding)?;
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    if now < certificate.validity().not_before.timestamp() {
        return Err(CertificateError::NotValidYet);
    }
    if now > certificate.validity().not_after.timestamp() {
        return Err(CertificateError::Expired);
    }
    match certificate.extended_key_usage().map_err(|_| CertificateError::BadEncoding)? {
        Some(purposes) if !purposes.value.server_auth => Err(CertificateError::InvalidPurpose),
        _ => Ok(()),
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(presented)?;
        if self.given.iter().any(|given| given[..] == presented[..]) {
            check_dates_and_purpose(presented, now)?;
        } else {
            let (roots, all) = (&self.roots, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, KeyPair, date_time_ymd,
    };

    use super::*;

    fn self_signed(edit: impl FnOnce(&mut CertificateParams)) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["db.example".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        edit(&mut params);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
    }

    fn verify(trust: &Trust, presented: &CertificateDer<'_>, host: &str) -> Result<(), Error> {
        let name = ServerName::try_from(host).unwrap();
        trust.verify_server_cert(presented, &[], &name, &[], UnixTime::now()).map(drop)
    }

    #[test]
    fn a_given_certificate_stands_only_for_itself_and_its_names() {
        let (given, lookalike) = (self_signed(|_| {}), self_signed(|_| {}));
        let trust = Trust::new(vec![given.clone()]);
        assert_eq!(verify(&trust, &given, "db.example"), Ok(()));
        assert!(verify(&trust, &given, "other.example").is_err());
        assert!(verify(&trust, &lookalike, "db.example").is_err());
        let trust = trust.for_any_name();
        assert_eq!(verify(&trust, &given, "other.example"), Ok(()));
        assert!(verify(&trust, &lookalike, "db.example").is_err());
    }

    #[test]
    fn a_given_certificate_must_be_in_date_and_for_a_server() {
        let for_clients = vec![ExtendedKeyUsagePurpose::ClientAuth];
        for (given, refusal) in [
            (self_signed(|p| p.not_after = date_time_ymd(2001, 1, 1)), CertificateError::Expired),
            (
                self_signed(|p| p.not_before = date_time_ymd(3001, 1, 1)),
                CertificateError::NotValidYet,
            ),
            (
                self_signed(|p| p.extended_key_usages = for_clients),
                CertificateError::InvalidPurpose,
            ),
        ] {
            let trust = Trust::new(vec![given.clone()]).for_any_name();
            assert_eq!(verify(&trust, &given, "db.example"), Err(refusal.into()));
        }
    }
}

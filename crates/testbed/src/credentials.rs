//! The keys, certificates and tokens of a control plane.

use std::fs;
use std::path::Path;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, PublicKeyData};

/// Writes what the API server reads, and returns a random token for each of `users`.
pub fn write<const N: usize>(dir: &Path, users: [&str; N]) -> Result<[String; N]> {
    let accounts = KeyPair::generate()?;
    fs::write(dir.join("accounts.key"), accounts.serialize_pem())?;
    fs::write(dir.join("accounts.pub"), accounts.public_key_pem())?;

    let cluster = authority(dir, "ca")?;
    issue(dir, "apiserver", &["127.0.0.1", "localhost"], &cluster)?;
    issue(dir, "front-proxy-client", &[], &authority(dir, "front-proxy-ca")?)?;

    // A public key that is thrown away at once is as good as any random bytes.
    let seed = KeyPair::generate()?;
    let tokens = users.map(|user| format!("{user}-{}", hex::encode(&seed.der_bytes()[1..17])));
    let line = |(user, token)| format!("{token},{user},{user},system:masters\n");
    fs::write(dir.join("tokens"), users.iter().zip(&tokens).map(line).collect::<String>())?;
    Ok(tokens)
}

pub fn authority(dir: &Path, name: &str) -> Result<Issuer<'static, KeyPair>> {
    let (mut params, key) = (named(name, &[])?, KeyPair::generate()?);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    fs::write(dir.join(format!("{name}.crt")), params.self_signed(&key)?.pem())?;
    Ok(Issuer::new(params, key))
}

/// Writes `NAME.crt` and `NAME.key` as `openssl req -x509` does: marked as its own authority.
pub fn self_signed(dir: &Path, name: &str, hosts: &[&str]) -> Result<()> {
    let (mut params, key) = (named(name, hosts)?, KeyPair::generate()?);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    fs::write(dir.join(format!("{name}.crt")), params.self_signed(&key)?.pem())?;
    Ok(fs::write(dir.join(format!("{name}.key")), key.serialize_pem())?)
}

pub fn issue(dir: &Path, name: &str, hosts: &[&str], issuer: &Issuer<KeyPair>) -> Result<()> {
    let key = KeyPair::generate()?;
    fs::write(dir.join(format!("{name}.crt")), named(name, hosts)?.signed_by(&key, issuer)?.pem())?;
    Ok(fs::write(dir.join(format!("{name}.key")), key.serialize_pem())?)
}

fn named(name: &str, hosts: &[&str]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts.iter().map(|&h| h.into()).collect::<Vec<_>>())?;
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

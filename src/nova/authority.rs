//! The certificate authorities for guests' consoles and migrations. Each host has its own certificates
//! issued when its libvirtd starts, by `scripts/certificates.sh`.
//!
//! Like the SSH keys they do not expire: nothing would be there to renew them.

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

/// A certificate and its private key, in PEM.
pub type Pair = (String, String);

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

pub fn create(name: &str) -> Result<Pair, rcgen::Error> {
    let (mut params, key) = (named(name), KeyPair::generate()?);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
}

pub fn issue_client(name: &str, (certificate, key): &Pair) -> Result<Pair, rcgen::Error> {
    let issuer = Issuer::from_ca_cert_pem(certificate, KeyPair::from_pem(key)?)?;
    let (mut params, key) = (named(name), KeyPair::generate()?);
    params.is_ca = IsCa::ExplicitNoCa;
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.use_authority_key_identifier_extension = true;
    Ok((params.signed_by(&key, &issuer)?.pem(), key.serialize_pem()))
}

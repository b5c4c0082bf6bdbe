//! Judges servers' certificates, and remembers them, so that a guest can be given just the roots that it needs.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_parser::certificate::X509Certificate;

use crate::clients::route;

type Certificate = CertificateDer<'static>;

/// A client certificate with its chain, and its key.
pub type Identity = (Vec<Certificate>, PrivateKeyDer<'static>);

#[derive(Debug)]
pub struct Trust {
    verify: bool,
    known: Vec<Certificate>,
    anchors: RootCertStore,
    provider: Arc<CryptoProvider>,
    /// The certificates that each host has shown.
    shown: Mutex<BTreeMap<String, HashSet<Certificate>>>,
}

impl Trust {
    /// Trusts these PEM certificates, and the system's too if `with_system`.
    pub fn new(certificates: &[String], with_system: bool, verify: bool) -> Arc<Self> {
        let mut known: Vec<_> =
            certificates.iter().filter_map(|pem| Certificate::from_pem_slice(pem.as_bytes()).ok()).collect();
        if with_system {
            known.extend(rustls_native_certs::load_native_certs().certs);
        }
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(known.iter().cloned());
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds without further tools")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        Arc::new(Self { verify, known, anchors, provider, shown: Mutex::default() })
    }

    pub fn client_config(self: &Arc<Self>, identity: Option<&Identity>) -> Result<ClientConfig, rustls::Error> {
        let builder = ClientConfig::builder_with_provider(Arc::clone(&self.provider))
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(self.clone());
        let mut config = match identity {
            Some((chain, key)) => builder.with_client_auth_cert(chain.clone(), key.clone_key())?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config)
    }

    pub fn has_met(&self, host: &str) -> bool {
        self.shown.lock().unwrap_or_else(PoisonError::into_inner).contains_key(route::bare(host))
    }

    /// The trusted certificates, in PEM, that the hosts met so far lead up to.
    pub fn roots_in_use(&self) -> Vec<String> {
        let shown = self.shown.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let shown: Vec<&Certificate> = shown.values().flatten().collect();
        let mut issuers: HashSet<Vec<u8>> =
            shown.iter().filter_map(|der| Some(parse(der)?.issuer().as_raw().to_vec())).collect();
        let mut unused: Vec<_> = self.known.iter().filter_map(|der| Some((der, parse(der)?))).collect();
        let mut roots = Vec::new();
        // A bundle may hold an intermediate too, which has an issuer of its own.
        while let Some(position) =
            unused.iter().position(|(der, it)| issuers.contains(it.subject().as_raw()) || shown.contains(der))
        {
            let (der, certificate) = unused.remove(position);
            issuers.insert(certificate.issuer().as_raw().to_vec());
            let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
            roots.push(pem::encode_config(&pem::Pem::new("CERTIFICATE", der.to_vec()), style));
        }
        roots
    }

    fn judge(&self, leaf: &CertificateDer, others: &[CertificateDer], now: UnixTime) -> Result<(), rustls::Error> {
        let certificate = parse(leaf).ok_or(CertificateError::BadEncoding)?;
        // As for OpenSSL and Go, a certificate that is itself trusted needs no chain, and may be marked as a CA.
        if self.known.iter().any(|known| known.as_ref() == leaf.as_ref()) {
            let (validity, now) = (certificate.validity(), now.as_secs().cast_signed());
            return match (validity.not_before.timestamp() <= now, now <= validity.not_after.timestamp()) {
                (false, _) => Err(CertificateError::NotValidYet.into()),
                (_, false) => Err(CertificateError::Expired.into()),
                _ => Ok(()),
            };
        }
        let algorithms = self.provider.signature_verification_algorithms.all;
        let is_self_signed = certificate.issuer() == certificate.subject();
        verify_server_cert_signed_by_trust_anchor(&leaf.try_into()?, &self.anchors, others, now, algorithms)
            .map_err(|error| if is_self_signed { CertificateError::UnknownIssuer.into() } else { error })
    }
}

fn parse<'a>(der: &'a CertificateDer) -> Option<X509Certificate<'a>> {
    x509_parser::parse_x509_certificate(der).ok().map(|(_, certificate)| certificate)
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.verify {
            self.judge(leaf, others, now)?;
            verify_server_name(&ParsedCertificate::try_from(leaf)?, host)?;
        }
        let chain = std::iter::once(leaf).chain(others).map(|der| der.clone().into_owned());
        let mut shown = self.shown.lock().unwrap_or_else(PoisonError::into_inner);
        shown.entry(host.to_str().into_owned()).or_default().extend(chain);
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if !self.verify {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, leaf, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if !self.verify {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, leaf, signature, &self.provider.signature_verification_algorithms)
    }

    /// With nothing to verify, a server's P-521 key is no obstacle.
    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = self.provider.signature_verification_algorithms.supported_schemes();
        schemes.extend((!self.verify).then_some(SignatureScheme::ECDSA_NISTP521_SHA512));
        schemes
    }
}

/// Why a handshake failed, as far as it makes a difference to the user.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Issuer,
    Name,
    Dates,
    Algorithm,
    /// The server broke off, and the protocol does not let it say why.
    NoAgreement,
    Other,
}

impl Fault {
    pub fn of(error: &rustls::Error) -> Self {
        use CertificateError::*;
        match error {
            rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => Self::Issuer,
            rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => Self::Name,
            rustls::Error::InvalidCertificate(
                Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
            ) => Self::Dates,
            rustls::Error::InvalidCertificate(
                UnsupportedSignatureAlgorithmContext { .. } | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
            ) => Self::Algorithm,
            rustls::Error::AlertReceived(rustls::AlertDescription::HandshakeFailure) => Self::NoAgreement,
            _ => Self::Other,
        }
    }

    /// Where the library's own words would not help.
    pub fn explanation(self) -> Option<&'static str> {
        match self {
            Self::Algorithm => Some("its chain has a P-521 key or a signature of a kind that upi cannot verify"),
            Self::NoAgreement => Some(
                "it refused the handshake, as it does if its key is P-521, which upi cannot verify, \
                 or if it wants a client certificate",
            ),
            _ => None,
        }
    }

    pub fn hint(self) -> &'static str {
        match self {
            Self::Issuer => {
                "set `cacert` in clouds.yaml (or OS_CACERT) to the CA that signed the cloud's certificate, \
                 or to that certificate if it is self-signed"
            }
            Self::Name => "use a host name or address that the certificate lists in its subjectAltName",
            Self::Dates => {
                "check this machine's clock; if it is right, the cloud's operator must renew the certificate"
            }
            Self::Algorithm => "ask the cloud's operator for a chain of RSA, P-256 or P-384 keys, signed with SHA-2",
            Self::NoAgreement => {
                "the server's key must be RSA, P-256 or P-384; `cert` and `key` in clouds.yaml give a client certificate"
            }
            Self::Other => "check the URL's host and scheme, and set `cert` and `key` if it wants a client certificate",
        }
    }
}

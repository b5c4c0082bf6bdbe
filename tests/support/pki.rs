//! The certificates of all tests, made once.

use std::sync::{Arc, LazyLock};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;

/// In the API's certificate, on the lab too. It resolves nowhere.
pub const API_NAME: &str = "api-int.lab.test";

pub struct Pki {
    pub cloud: Authority,
    pub cluster: Authority,
    /// Signs nothing. It stands first in bundles, so that a client must read past it.
    pub unrelated: Authority,
}

pub static PKI: LazyLock<Pki> = LazyLock::new(|| Pki {
    cloud: Authority::new("cloud-ca"),
    cluster: Authority::new("root-ca"),
    unrelated: Authority::new("unrelated-ca"),
});

/// P-256, as kubelets use. rcgen's default, P-384, would cost most of a test's time in a debug build.
pub fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

pub struct Authority {
    pub pem: String,
    pub issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    fn new(name: &str) -> Self {
        let (mut params, key) = (CertificateParams::default(), new_key());
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self { pem: params.self_signed(&key).unwrap().pem(), issuer: Issuer::new(params, key) }
    }

    /// A certificate for loopback, and its key.
    pub fn issue(&self, name: &str) -> (rcgen::Certificate, KeyPair) {
        let mut params = CertificateParams::new(["127.0.0.1", "localhost", API_NAME].map(String::from)).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        let key = new_key();
        (params.signed_by(&key, &self.issuer).unwrap(), key)
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        let (certificate, key) = self.issue("server");
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, which loopback does not need")]
        let provider = tokio_rustls::rustls::crypto::ring::default_provider();
        let config = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into());
        TlsAcceptor::from(Arc::new(config.unwrap()))
    }
}

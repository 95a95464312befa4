//! The broker's certificate and key, which can be read again while it runs, and what a client's certificate says.

use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::SystemTime;

use anyhow::{Context, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ProtocolVersion, RootCertStore, ServerConfig, ServerConnection};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use crate::stats::TlsSession;

/// The part of a client's certificate that names its user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LoginFrom {
    DistinguishedName,
    CommonName,
}

pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// The authorities whose client certificates are accepted.
    pub client_ca: Option<PathBuf>,
    pub require_client_certificate: bool,
    pub login_from: LoginFrom,
}

#[derive(Clone)]
struct Loaded {
    amqp: Arc<ServerConfig>,
    http: Arc<ServerConfig>,
    expiry: SystemTime,
}

pub struct Tls {
    files: TlsFiles,
    loaded: RwLock<Loaded>,
}

/// aws-lc has post-quantum key exchange and the quicker handshake. ring has the quicker AES on CPUs without AVX-512.
pub fn provider() -> Arc<CryptoProvider> {
    let cipher_suites = rustls::crypto::ring::DEFAULT_CIPHER_SUITES.into();
    CryptoProvider { cipher_suites, ..rustls::crypto::aws_lc_rs::default_provider() }.into()
}

pub fn read_certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = read.with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no certificate in PEM form", path.display());
    Ok(certificates)
}

pub fn read_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let key = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    // The parser's error would quote from the file.
    let key = PrivateKeyDer::from_pem_slice(&key).ok();
    key.with_context(|| format!("{} holds no unencrypted private key in PEM form", path.display()))
}

pub fn read_authorities(path: &Path) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    let (usable, _) = roots.add_parsable_certificates(read_certificates(path)?);
    ensure!(usable > 0, "{} holds no usable certificate", path.display());
    Ok(roots)
}

impl TlsFiles {
    fn load(&self) -> anyhow::Result<Loaded> {
        let (chain, [certificate, key_file]) =
            (read_certificates(&self.certificate)?, [&self.certificate, &self.key].map(|it| it.display()));
        let key = read_key(&self.key)?;
        let leaf = Certificate::from_der(&chain[0]).with_context(|| format!("{certificate} is malformed"))?;
        let expiry = SystemTime::UNIX_EPOCH + leaf.tbs_certificate().validity().not_after.to_unix_duration();
        // rustls's own comparison cannot read the certificates of version 1 that `openssl x509 -req` makes.
        let key = provider().key_provider.load_private_key(key).with_context(|| format!("cannot use {key_file}"))?;
        let certified = leaf.tbs_certificate().subject_public_key_info().to_der()?;
        ensure!(
            key.public_key().is_none_or(|own| *own == *certified),
            "{key_file} is not the key of the first certificate in {certificate}"
        );
        let resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
        let config = |verifier| -> anyhow::Result<_> {
            let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
            Ok(Arc::new(config.with_client_cert_verifier(verifier).with_cert_resolver(resolver.clone())))
        };
        let verifier = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let verifier = WebPkiClientVerifier::builder_with_provider(read_authorities(path)?.into(), provider());
                if self.require_client_certificate { verifier } else { verifier.allow_unauthenticated() }.build()?
            }
        };
        Ok(Loaded { amqp: config(verifier)?, http: config(WebPkiClientVerifier::no_client_auth())?, expiry })
    }
}

impl Tls {
    pub fn load(files: TlsFiles) -> anyhow::Result<Self> {
        Ok(Self { loaded: files.load()?.into(), files })
    }

    /// Reads the files again for new connections. After an error the old ones stay in use.
    pub fn reload(&self) -> anyhow::Result<()> {
        let loaded = self.files.load()?;
        *self.loaded.write().unwrap_or_else(PoisonError::into_inner) = loaded;
        Ok(())
    }

    fn loaded(&self) -> Loaded {
        self.loaded.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn amqp_config(&self) -> Arc<ServerConfig> {
        self.loaded().amqp
    }

    pub fn http_config(&self) -> Arc<ServerConfig> {
        self.loaded().http
    }

    pub fn expiry(&self) -> SystemTime {
        self.loaded().expiry
    }

    /// What a finished handshake has agreed and verified.
    pub fn describe(&self, session: &ServerConnection) -> TlsSession {
        let leaf = session.peer_certificates().and_then(|chain| Certificate::from_der(chain.first()?).ok());
        let leaf = leaf.as_ref().map(Certificate::tbs_certificate);
        let subject = leaf.map(|leaf| leaf.subject().to_string());
        let login = match self.files.login_from {
            LoginFrom::DistinguishedName => subject.clone(),
            LoginFrom::CommonName => {
                leaf.and_then(|leaf| Some(leaf.subject().common_name().ok()??.value().into_owned()))
            }
        };
        TlsSession {
            protocol: if session.protocol_version() == Some(ProtocolVersion::TLSv1_2) { "tlsv1.2" } else { "tlsv1.3" }
                .into(),
            cipher: session
                .negotiated_cipher_suite()
                .and_then(|suite| suite.suite().as_str())
                .unwrap_or_default()
                .into(),
            issuer: leaf.map(|leaf| leaf.issuer().to_string()),
            login: login.map(|name| name.as_str().into()),
            subject,
        }
    }
}

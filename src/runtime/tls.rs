//! What TLS connections trust and present, and the words for their failures.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, CertificateError, ClientConfig, ClientConnection, RootCertStore};

use super::pinning::{Pinned, public_key};
use crate::config::Options;
use crate::error::{Error, ErrorCode, Result};
use crate::system::trusted_authorities;

const PEM_MAX_BYTES: u64 = 16 << 20;

pub(super) struct Tls {
    config: Arc<ClientConfig>,
    server_name: Option<ServerName<'static>>,
}

impl Tls {
    /// Reads the files that the options name. None if connections are plain.
    pub fn new(options: &Options) -> Result<Option<Tls>> {
        let Options {
            tls_ca_file, tls_certificate_file, tls_key_file, tls_pinned_file, tls_server_name, ..
        } = options;
        if !options.tls {
            // Whoever set one of these expects encryption, and must not get plain text in silence.
            let texts = [tls_ca_file, tls_certificate_file, tls_key_file, tls_pinned_file, tls_server_name];
            let unused = !options.tls_verify || texts.iter().any(|text| !text.is_empty());
            return if unused { Err(invalid("the tls_ options need tls=true")) } else { Ok(None) };
        }
        // rustls deprecates ring for lacking post-quantum key exchange; its other provider is a large C build.
        #[allow(deprecated)]
        let provider = Arc::new(ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|cause| Error::new(ErrorCode::Internal, cause.to_string()))?;
        let pins = (!tls_pinned_file.is_empty())
            .then(|| certificates("tls_pinned_file", tls_pinned_file))
            .transpose()?;
        if pins.is_some() && !(tls_ca_file.is_empty() && options.tls_verify) {
            return Err(invalid("tls_pinned_file takes the place of tls_ca_file and of tls_verify=false"));
        }
        let builder = match pins {
            None if options.tls_verify => builder.with_root_certificates(authorities(tls_ca_file)?),
            pins => {
                builder.dangerous().with_custom_certificate_verifier(Arc::new(Pinned { pins, algorithms }))
            }
        };
        let config = match (tls_certificate_file.as_str(), tls_key_file.as_str()) {
            ("", "") => builder.with_no_client_auth(),
            ("", _) => return Err(invalid("tls_key_file needs tls_certificate_file")),
            (chain, key) => {
                let key = if key.is_empty() { chain } else { key };
                let chain_der = certificates("tls_certificate_file", chain)?;
                let key_der = PrivateKeyDer::from_pem_slice(&read("tls_key_file", key)?).map_err(|_| {
                    invalid(format!("tls_key_file: {key} holds no unencrypted private key in PEM form"))
                })?;
                let identity = certified_key(chain_der, key_der, &provider).map_err(|cause| {
                    invalid(format!("the certificate {chain} cannot be used with the key {key}: {cause}"))
                })?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
        };
        let server_name =
            (!tls_server_name.is_empty()).then(|| ServerName::try_from(tls_server_name.clone()));
        let server_name = server_name
            .transpose()
            .map_err(|_| invalid(format!("tls_server_name: {tls_server_name} is no host name or address")))?;
        Ok(Some(Tls { config: Arc::new(config), server_name }))
    }

    pub fn session(&self, host: &str) -> io::Result<ClientConnection> {
        let name = self.server_name.clone().map_or_else(|| ServerName::try_from(host.to_string()), Ok);
        ClientConnection::new(self.config.clone(), name.map_err(io::Error::other)?).map_err(io::Error::other)
    }
}

/// rustls would compare the two itself, but cannot read a certificate of version 1.
fn certified_key(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    provider: &CryptoProvider,
) -> std::result::Result<CertifiedKey, rustls::Error> {
    let key = provider.key_provider.load_private_key(key)?;
    match key.public_key() {
        Some(own) if own != public_key(&chain[0])? => Err(rustls::InconsistentKeys::KeyMismatch.into()),
        _ => Ok(CertifiedKey::new(chain, key)),
    }
}

/// Says what went wrong and which option bears on it, if `failure` came from TLS.
pub(super) fn explain(failure: &io::Error) -> Option<String> {
    use AlertDescription::*;
    Some(match failure.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(cause) => match cause {
            CertificateError::UnknownIssuer | CertificateError::BadSignature => {
                "untrusted certificate: no trusted authority has signed it (see tls_ca_file)".into()
            }
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
                format!("untrusted certificate: {cause} (see tls_server_name, or tls_pinned_file)")
            }
            CertificateError::ApplicationVerificationFailure => {
                "untrusted certificate: it is not in tls_pinned_file".into()
            }
            _ => format!(
                "untrusted certificate: {cause}; to trust one that has no alternative name or is of version 1, \
                 put it into tls_pinned_file"
            ),
        },
        rustls::Error::AlertReceived(
            alert @ (BadCertificate
            | CertificateRequired
            | CertificateUnknown
            | CertificateExpired
            | CertificateRevoked
            | UnknownCA
            | UnsupportedCertificate),
        ) => format!(
            "the server wants a client certificate that it trusts: {alert:?} (see tls_certificate_file)"
        ),
        other => format!("TLS failed: {other}"),
    })
}

fn authorities(file: &str) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match file {
        "" => trusted_authorities(),
        file => certificates("tls_ca_file", file)?,
    });
    match (roots.is_empty(), file) {
        (false, _) => Ok(roots),
        (true, "") => Err(invalid("this system has no trusted authorities; set tls_ca_file")),
        (true, file) => Err(invalid(format!("tls_ca_file: {file} holds no valid certificate"))),
    }
}

fn certificates(option: &str, file: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found: Option<Vec<_>> =
        CertificateDer::pem_slice_iter(&read(option, file)?).map(|next| next.ok()).collect();
    found
        .filter(|found| !found.is_empty())
        .ok_or_else(|| invalid(format!("{option}: {file} holds no certificate in PEM form")))
}

fn read(option: &str, file: &str) -> Result<Vec<u8>> {
    if file.contains("-----BEGIN") {
        return Err(invalid(format!("{option} takes a file's path, not its text")));
    }
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(PEM_MAX_BYTES).read_to_end(&mut bytes))
        .map_err(|cause| super::io_error(format_args!("read {file} ({option})"), cause))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn invalid(why: impl AsRef<str>) -> Error {
    Error::new(ErrorCode::InvalidOption, why)
}

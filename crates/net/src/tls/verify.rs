//! Checks the other end's certificate as rustls does, but for two things that Kafka's users count on: a certificate
//! that is itself in the trust store is trusted, even if it calls itself an authority; and a host name can be ignored.

use std::sync::Arc;

use highwater_common::config::security::ClientAuth;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::BasicConstraints;
use x509_cert::{Certificate, Version};

use super::{TlsError, pem};

type Certificates = Vec<CertificateDer<'static>>;

#[derive(Debug)]
struct Trust {
    certificates: Certificates,
    roots: Arc<RootCertStore>,
    provider: Arc<CryptoProvider>,
}

impl Trust {
    fn new(certificates: Certificates, provider: Arc<CryptoProvider>) -> Result<Self, TlsError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().filter(|it| may_sign(it)).cloned());
        if certificates.is_empty() {
            return Err(TlsError("there is no authority to trust; set ssl.truststore.location to a PEM file".into()));
        }
        Ok(Self { certificates, roots: Arc::new(roots), provider })
    }

    fn holds(&self, certificate: &CertificateDer<'_>, now: UnixTime) -> bool {
        let is_in_date = || pem::expiry(certificate).is_some_and(|at| at.0 / 1000 >= now.as_secs() as i64);
        self.certificates.contains(certificate) && is_in_date()
    }
}

/// rustls takes any trust anchor for an authority, so a client whose own certificate is listed could sign for others.
/// Certificates from before there were extensions cannot say what they are.
fn may_sign(certificate: &[u8]) -> bool {
    let Ok(Certificate { tbs_certificate: it, .. }) = Certificate::from_der(certificate) else { return false };
    it.version == Version::V1
        || matches!(it.get::<BasicConstraints>(), Ok(Some((_, BasicConstraints { ca: true, .. }))))
}

/// The methods that both verifiers have: that the other end holds its certificate's key.
macro_rules! verify_signatures {
    () => {
        verify_signatures!(verify_tls12_signature);
        verify_signatures!(verify_tls13_signature);

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.trust.provider.signature_verification_algorithms.supported_schemes()
        }
    };
    ($name:ident) => {
        fn $name(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            $name(message, certificate, signature, &self.trust.provider.signature_verification_algorithms)
        }
    };
}

#[derive(Debug)]
pub struct ServerVerifier {
    trust: Trust,
    ignores_host_name: bool,
}

impl ServerVerifier {
    pub fn new(
        trusted: Certificates,
        provider: Arc<CryptoProvider>,
        ignores_host_name: bool,
    ) -> Result<Arc<Self>, TlsError> {
        Ok(Arc::new(Self { trust: Trust::new(trusted, provider)?, ignores_host_name }))
    }
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, Trust { roots, provider, .. }) = (ParsedCertificate::try_from(certificate)?, &self.trust);
        if !self.trust.holds(certificate, now) {
            let algorithms = provider.signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms)?;
        }
        if !self.ignores_host_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

#[derive(Debug)]
pub struct ClientVerifier {
    trust: Trust,
    /// `None` if no authority is trusted.
    usual: Option<Arc<dyn ClientCertVerifier>>,
    /// A Java client shows only a certificate whose issuer is among these.
    hints: Vec<DistinguishedName>,
    is_required: bool,
}

impl ClientVerifier {
    pub fn new(trusted: Certificates, provider: Arc<CryptoProvider>, auth: ClientAuth) -> Result<Arc<Self>, TlsError> {
        let trust = Trust::new(trusted, provider.clone())?;
        let usual = WebPkiClientVerifier::builder_with_provider(trust.roots.clone(), provider).build().ok();
        let issuers = trust
            .certificates
            .iter()
            .filter(|it| !may_sign(it))
            .filter_map(|it| Some(Certificate::from_der(it).ok()?.tbs_certificate.issuer.to_der().ok()?.into()));
        let hints = trust.roots.subjects().into_iter().chain(issuers).collect();
        Ok(Arc::new(Self { trust, usual, hints, is_required: auth == ClientAuth::Required }))
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.trust.holds(certificate, now) {
            return Ok(ClientCertVerified::assertion());
        }
        self.usual.as_ref().ok_or(CertificateError::UnknownIssuer)?.verify_client_cert(certificate, chain, now)
    }

    verify_signatures!();
}

//! TLS for listeners and for dialling, from PEM files that are read again when they change.

mod pem;
mod principal;
mod reload;
mod verify;

use std::io;
use std::sync::Arc;

use highwater_common::authorize::Principal;
use highwater_common::config::security::{ClientAuth, ListenerSecurity, TlsConfig};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::ServerName;
use rustls::server::NoServerSessionStorage;
use rustls::{AlertDescription, CertificateError, ClientConfig, ServerConfig, SupportedProtocolVersion, version};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use self::pem::Material;
use self::principal::Rules;
use self::reload::Reloading;
pub use self::reload::certificate_expiries;
use self::verify::{ClientVerifier, ServerVerifier};
use crate::Stream;

/// What is wrong with the keys or the settings. It never quotes a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(String);

/// The listening end of TLS, or of none.
pub struct Acceptor(Option<(Arc<Reloading<ServerConfig>>, Option<Rules>)>);

impl Acceptor {
    pub fn new(listener: &str, security: &ListenerSecurity) -> Result<Self, TlsError> {
        let Some(config) = &security.tls else { return Ok(Self(None)) };
        let rules = Some(Rules::parse(&config.principal_rules)?).filter(|_| !config.names_nobody);
        Ok(Self(Some((Reloading::new(Some(listener), config, server_config)?, rules))))
    }

    /// Also gives the principal of the client's certificate, if it showed one that counts. The caller sets the deadline.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<(Stream, Option<Principal>)> {
        let Some((config, rules)) = &self.0 else { return Ok((socket.into(), None)) };
        let tls = TlsAcceptor::from(config.current()).accept(socket).await.map_err(explain)?;
        let certificate = tls.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let principal = rules.as_ref().zip(certificate).map(|(rules, it)| rules.principal(it)).transpose();
        let principal = principal.map_err(|why| io::Error::new(io::ErrorKind::InvalidData, TlsError(why)))?;
        Ok((Stream::Tls(Box::new(tls.into())), principal))
    }
}

/// The dialling end.
pub(crate) struct Connector(Arc<Reloading<ClientConfig>>);

impl Connector {
    pub fn new(config: &TlsConfig) -> Result<Self, TlsError> {
        Reloading::new(None, config, client_config).map(Self)
    }

    pub async fn connect(&self, socket: TcpStream, host: &str) -> io::Result<Stream> {
        let name = ServerName::try_from(if host.is_empty() { "localhost" } else { host }.to_owned());
        let name = name.map_err(|_| io::Error::other(format!("no certificate can be for the host {host:?}")))?;
        let tls = TlsConnector::from(self.0.current()).connect(name, socket).await.map_err(explain)?;
        Ok(Stream::Tls(Box::new(tls.into())))
    }
}

/// Whether TLS itself turned the peer down, or was turned down. Trying again will not help.
pub fn is_tls_refusal(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<TlsError>())
}

/// Says what to do about the failures that come of a wrong setting.
pub(crate) fn explain(error: io::Error) -> io::Error {
    use AlertDescription::{BadCertificate, CertificateRequired, CertificateUnknown, UnknownCA};
    use rustls::Error::*;
    let Some(cause) = error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) else { return error };
    let why = match cause {
        InvalidMessage(_) => "the other end does not speak TLS; see security.protocol at both ends".into(),
        NoCertificatesPresented => "the client has no certificate, and ssl.client.auth is required".into(),
        InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "the other end's certificate is from no authority in ssl.truststore.location".into()
        }
        AlertReceived(CertificateRequired) => "it asks for a certificate; set ssl.keystore.location".into(),
        AlertReceived(BadCertificate | CertificateUnknown | UnknownCA | AlertDescription::DecryptError) => {
            "the other end does not accept this end's certificate".into()
        }
        other => other.to_string(),
    };
    io::Error::new(io::ErrorKind::InvalidData, TlsError(format!("TLS failed: {why}")))
}

fn provider(config: &TlsConfig) -> Result<Arc<CryptoProvider>, TlsError> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
    let mut provider = ring::default_provider();
    let name = |suite: &rustls::SupportedCipherSuite| format!("{:?}", suite.suite()).replace("TLS13_", "TLS_");
    let known = Vec::from_iter(provider.cipher_suites.iter().map(name));
    if !config.cipher_suites.is_empty() {
        provider.cipher_suites.retain(|suite| config.cipher_suites.contains(&name(suite)));
    }
    if provider.cipher_suites.is_empty() {
        return Err(TlsError(format!("ssl.cipher.suites names none of {}", known.join(", "))));
    }
    Ok(Arc::new(provider))
}

fn versions(config: &TlsConfig) -> Vec<&'static SupportedProtocolVersion> {
    let all = [(&version::TLS13, config.without_tls13), (&version::TLS12, config.without_tls12)];
    all.into_iter().filter(|(_, is_off)| !is_off).map(|(version, _)| version).collect()
}

fn no_suite(_: rustls::Error) -> TlsError {
    TlsError("none of ssl.cipher.suites is for one of ssl.enabled.protocols".into())
}

fn server_config(config: &TlsConfig, material: Material) -> Result<ServerConfig, TlsError> {
    let provider = provider(config)?;
    let builder = ServerConfig::builder_with_provider(provider.clone());
    let builder = builder.with_protocol_versions(&versions(config)).map_err(no_suite)?;
    let builder = match config.client_auth {
        ClientAuth::None => builder.with_no_client_auth(),
        auth => builder.with_client_cert_verifier(ClientVerifier::new(material.trusted, provider, auth)?),
    };
    let identity =
        material.identity.ok_or_else(|| TlsError("a listener with TLS needs ssl.keystore.location".into()))?;
    let mut server = builder.with_single_cert(identity.chain, identity.key).map_err(pem::unusable(config))?;
    // A resumed session would let in a certificate that has expired since.
    (server.session_storage, server.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Ok(server)
}

fn client_config(config: &TlsConfig, material: Material) -> Result<ClientConfig, TlsError> {
    let provider = provider(config)?;
    let trusted =
        if config.trust.is_empty() { rustls_native_certs::load_native_certs().certs } else { material.trusted };
    let verifier = ServerVerifier::new(trusted, provider.clone(), config.ignores_host_name)?;
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&versions(config));
    let builder = builder.map_err(no_suite)?.dangerous().with_custom_certificate_verifier(verifier);
    let mut client = match material.identity {
        Some(it) => builder.with_client_auth_cert(it.chain, it.key).map_err(pem::unusable(config))?,
        None => builder.with_no_client_auth(),
    };
    client.resumption = rustls::client::Resumption::disabled();
    Ok(client)
}

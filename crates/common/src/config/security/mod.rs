//! TLS, SASL and authorization as they are configured, for a node and for a command. It opens no key file.

mod client;
pub mod jaas;
mod node;
mod scope;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

pub(super) use self::node::{inter_broker_name, security};
pub(super) use self::scope::{SecuritySettings, is_security_key};
use crate::authorize::Policy;
use crate::users::ScramHash;

/// A password or a key. It has no `Display`, and its `Debug` hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Protocol {
    pub tls: bool,
    pub sasl: bool,
}

impl Protocol {
    pub(super) const NAMES: &str = "PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL";

    pub(super) fn named(name: &str) -> Option<Self> {
        let all = [(false, false), (true, false), (false, true), (true, true)].map(|(tls, sasl)| Self { tls, sasl });
        all.into_iter().find(|it| it.name().eq_ignore_ascii_case(name.trim()))
    }

    pub fn name(self) -> &'static str {
        match (self.sasl, self.tls) {
            (false, false) => "PLAINTEXT",
            (false, true) => "SSL",
            (true, false) => "SASL_PLAINTEXT",
            (true, true) => "SASL_SSL",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mechanism {
    Plain,
    Scram(ScramHash),
}

impl Mechanism {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Scram(ScramHash::Sha256), Self::Scram(ScramHash::Sha512)];
    const NAMES: &str = "PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512";

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.to_string().eq_ignore_ascii_case(name))
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain => f.write_str("PLAIN"),
            Self::Scram(hash) => hash.fmt(f),
        }
    }
}

/// Keys or certificates, and the setting that gives them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pem {
    pub key: String,
    pub source: PemSource,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PemSource {
    File(PathBuf),
    Text(Secret),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientAuth {
    #[default]
    None,
    Requested,
    Required,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsConfig {
    /// A private key and its chain, in one piece or two. A client may have none.
    pub identity: Vec<Pem>,
    pub key_password: Option<Secret>,
    /// With none, a client trusts what the system does.
    pub trust: Vec<Pem>,
    pub client_auth: ClientAuth,
    pub without_tls12: bool,
    pub without_tls13: bool,
    /// By their IANA names. Empty is all.
    pub cipher_suites: Vec<String>,
    /// Whether a server's certificate may be for another name than the one dialled.
    pub ignores_host_name: bool,
    /// `ssl.principal.mapping.rules`.
    pub principal_rules: String,
    /// Whether a client's certificate only gets it as far as the login, which alone says who it is.
    pub names_nobody: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SaslConfig {
    /// Each with how long its sessions last, if they end.
    pub mechanisms: BTreeMap<Mechanism, Option<Duration>>,
    /// The users that the JAAS setting lists.
    pub plain_users: BTreeMap<String, Secret>,
}

/// How one listener takes connections.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListenerSecurity {
    pub tls: Option<TlsConfig>,
    pub sasl: Option<SaslConfig>,
    /// `connection.failed.authentication.delay.ms`.
    pub failure_delay: Duration,
}

impl ListenerSecurity {
    /// Whether nobody gets in without saying who they are.
    pub fn authenticates(&self) -> bool {
        self.sasl.is_some() || self.tls.as_ref().is_some_and(|tls| tls.client_auth == ClientAuth::Required)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: Secret,
}

/// How one kind of listener is dialled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DialSecurity {
    pub tls: Option<TlsConfig>,
    pub login: Option<Login>,
}

/// Who a process is to the listeners that it dials.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dialling {
    pub brokers: DialSecurity,
    pub controllers: DialSecurity,
    /// An admin listener's address says whether it has TLS. If this has, no password goes to one without.
    pub admins: DialSecurity,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SecurityConfig {
    /// Of the node's own listeners, by name.
    pub listeners: BTreeMap<String, ListenerSecurity>,
    pub admin: ListenerSecurity,
    pub dialling: Dialling,
    pub policy: Policy,
    /// `sasl.server.max.receive.size`.
    pub max_unauthenticated_bytes: usize,
    /// `admin.metrics.token`.
    pub metrics_token: Option<Secret>,
    /// `admin.allow.remote.changes`.
    pub allows_remote_changes: bool,
    /// `audit.log.file`.
    pub audit_file: Option<PathBuf>,
    /// `audit.log.max.bytes`.
    pub audit_max_bytes: u64,
}

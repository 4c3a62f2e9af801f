//! Who this process is to the listeners that it dials.

use std::io;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use highwater_common::Address;
use highwater_common::config::security::{DialSecurity, Dialling, Login, TlsConfig};
use parking_lot::RwLock;
use tokio::net::TcpStream;
use tokio::time::{self, Instant};

use crate::tls::Connector;
use crate::{Stream, TlsError, dial};

static DIALLERS: LazyLock<RwLock<Arc<Diallers>>> = LazyLock::new(RwLock::default);

#[derive(Default)]
pub struct Diallers {
    pub brokers: Dialler,
    pub controllers: Dialler,
    pub admins: Dialler,
}

#[derive(Default)]
pub struct Dialler {
    tls: Option<Connector>,
    login: Option<Login>,
}

/// Holds for every connection that is opened from now on. A process is one node or one command.
pub fn dial_as(Dialling { brokers, controllers, admins }: &Dialling) -> Result<(), TlsError> {
    let (brokers, controllers, admins) = (Dialler::new(brokers)?, Dialler::new(controllers)?, Dialler::new(admins)?);
    *DIALLERS.write() = Arc::new(Diallers { brokers, controllers, admins });
    Ok(())
}

pub fn diallers() -> Arc<Diallers> {
    DIALLERS.read().clone()
}

impl Dialler {
    pub fn new(security: &DialSecurity) -> Result<Self, TlsError> {
        Ok(Self { tls: security.tls.as_ref().map(Connector::new).transpose()?, login: security.login.clone() })
    }

    pub fn login(&self) -> Option<&Login> {
        self.login.as_ref()
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Connects, with TLS if that is configured. Logging in is the protocol's job.
    pub async fn connect(&self, address: &Address, timeout: Duration) -> io::Result<Stream> {
        let deadline = Instant::now() + timeout;
        let socket = dial(address, timeout).await?;
        let Some(tls) = &self.tls else { return Ok(socket.into()) };
        let timed_out = |_| io::Error::new(io::ErrorKind::TimedOut, "the TLS handshake timed out");
        time::timeout_at(deadline, tls.connect(socket, &address.host)).await.map_err(timed_out)?
    }

    /// Speaks TLS whether or not it is configured. If it is not, the system's authorities are trusted.
    pub async fn secure(&self, socket: TcpStream, host: &str) -> io::Result<Stream> {
        static SYSTEM: OnceLock<Result<Connector, TlsError>> = OnceLock::new();
        let system = || SYSTEM.get_or_init(|| Connector::new(&TlsConfig::default())).as_ref();
        let tls = self.tls.as_ref().map_or_else(system, Ok).map_err(|error| io::Error::other(error.clone()))?;
        tls.connect(socket, host).await
    }
}

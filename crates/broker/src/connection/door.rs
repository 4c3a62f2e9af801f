//! Lets a connection in: the limits on connections, TLS, and the first login.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use highwater_common::authorize::{Operation, Principal, Resource};
use highwater_common::config::security::{ListenerSecurity, SecurityConfig};
use highwater_net::{Acceptor, Census, Full, Seat, TlsError};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use super::login::{self, Session};
use super::{Closed, Link};
use crate::api::Caller;
use crate::node::Node;

/// For TLS and SASL together.
pub const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
/// Beyond the limits, the inter-broker listener has room for followers, so that clients cannot stop replication. A
/// connection there has a moment to show that it is one.
const SPARE_SEATS: usize = 64;
const SPARE_SEATS_FOR_ONE_ADDRESS: usize = 8;
const PROBATION: Duration = Duration::from_secs(1);
/// Under TLS, what the kernel holds for a client that does not read is a copy, which this bounds.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 256 << 10;

/// One listener.
pub struct Door {
    pub name: Arc<str>,
    pub security: ListenerSecurity,
    acceptor: Acceptor,
    spare: Census,
}

pub struct Ticket {
    _seat: Seat,
    /// The limit that the connection is beyond, if it has a spare seat.
    beyond: Option<&'static str>,
}

pub(super) struct Entered<'a> {
    pub link: Link<'a>,
    pub caller: Caller,
    pub session: Option<Session>,
}

impl Door {
    pub fn new(name: &str, config: &SecurityConfig) -> Result<Self, TlsError> {
        let security = config.listeners.get(name).cloned().unwrap_or_default();
        Ok(Self { name: name.into(), acceptor: Acceptor::new(name, &security)?, security, spare: Census::default() })
    }

    pub fn admit(&self, node: &Node, address: IpAddr) -> Result<Ticket, Closed> {
        let limits = &node.live().connections;
        let limit = match node.connections.admit(address, limits.total.min(node.files.connections), limits.of(address))
        {
            Ok(seat) => return Ok(Ticket { _seat: seat, beyond: None }),
            Err(Full::Address) => "max.connections.per.ip",
            Err(Full::Total) if limits.total < node.files.connections => "max.connections",
            Err(Full::Total) => "what the open-file limit leaves for connections",
        };
        let most = if *self.name == node.config.inter_broker_listener { SPARE_SEATS } else { 0 };
        let seat = self.spare.admit(address, most, SPARE_SEATS_FOR_ONE_ADDRESS).map_err(|_| Closed::TooMany(limit))?;
        Ok(Ticket { _seat: seat, beyond: Some(limit) })
    }

    pub(super) async fn enter<'a>(
        &self,
        node: &'a Node,
        socket: TcpStream,
        peer: SocketAddr,
        ticket: &Ticket,
    ) -> Result<Entered<'a>, Closed> {
        let delay = node.quotas.admit_connection(node, peer.ip()).ok_or(Closed::TooMany("connection_creation_rate"))?;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let (patience, late) = match ticket.beyond {
            Some(limit) => (PROBATION, Closed::TooMany(limit)),
            None => (LOGIN_TIMEOUT, Closed::Unauthenticated("it did not authenticate in time".into())),
        };
        timeout_at(Instant::now() + patience, self.identify(node, socket, peer, ticket)).await.unwrap_or(Err(late))
    }

    async fn identify<'a>(
        &self,
        node: &'a Node,
        socket: TcpStream,
        peer: SocketAddr,
        ticket: &Ticket,
    ) -> Result<Entered<'a>, Closed> {
        #[cfg(target_os = "linux")]
        if self.security.tls.is_some() {
            socket2::SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT_BYTES)?;
        }
        let (stream, certified) = self.acceptor.accept(socket).await?;
        let mut link = Link::new(node, stream);
        if let Some(limit) = ticket.beyond
            && !link.reader.opens_as_follower(&mut link.stream).await?
        {
            return Err(Closed::TooMany(limit));
        }
        let session = login::first(node, &self.security, &mut link).await?;
        let principal = session.as_ref().map(Session::principal).or(certified).unwrap_or_else(Principal::anonymous);
        let caller = Caller { principal, peer, listener: self.name.clone(), muted_until: Default::default() };
        link.reader.may_follow = caller.may(node, Operation::ClusterAction, Resource::Cluster);
        match ticket.beyond {
            Some(limit) if !link.reader.may_follow => Err(Closed::TooMany(limit)),
            _ => Ok(Entered { link, caller, session }),
        }
    }
}

//! Binding, accepting and dialling TCP sockets. Knows nothing of what is said over them.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::OnceLock;
use std::time::Duration;

use highwater_common::Address;
use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{self, Instant};

/// The kernel caps it at `net.core.somaxconn`.
const BACKLOG: i32 = 4096;
const FIRST_ACCEPT_BACKOFF: Duration = Duration::from_millis(5);
const MAX_ACCEPT_BACKOFF: Duration = Duration::from_millis(500);

static OVERRIDES: OnceLock<Vec<(Address, Address)>> = OnceLock::new();

/// From now on, [`dial`] goes to the second address of a pair when it is given the first. A process runs one node, so
/// this is set once.
pub fn override_addresses(pairs: Vec<(Address, Address)>) {
    OVERRIDES.set(pairs).expect("the overrides are set once");
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unresolved(String);

/// Whether a [`dial`] failed for want of an IP address for the host.
pub fn is_unresolved(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Unresolved>())
}

/// Connects to `address`, resolving its host afresh and trying each of its IP addresses in turn.
///
/// The error is `ConnectionRefused` only if every one of them refused, since callers take that for a dead process.
pub async fn dial(address: &Address, timeout: Duration) -> io::Result<TcpStream> {
    let deadline = Instant::now() + timeout;
    let address = OVERRIDES.get().into_iter().flatten().find(|(from, _)| from == address).map_or(address, |(_, to)| to);
    let host = if address.host.is_empty() { "localhost" } else { &address.host };
    let resolved = time::timeout_at(deadline, tokio::net::lookup_host((host, address.port))).await;
    let late = |_| io::Error::new(ErrorKind::TimedOut, Unresolved(format!("resolving {host} timed out")));
    let unknown = |error| io::Error::other(Unresolved(format!("cannot resolve {host}: {error}")));
    let resolved = resolved.map_err(late)?.map_err(unknown)?;
    dial_any(&resolved.collect::<Vec<_>>(), deadline).await
}

async fn dial_any(candidates: &[SocketAddr], deadline: Instant) -> io::Result<TcpStream> {
    let mut failure: Option<io::Error> = None;
    for (tried, candidate) in candidates.iter().enumerate() {
        // A silent address leaves time for those after it.
        let share = deadline.saturating_duration_since(Instant::now()) / (candidates.len() - tried) as u32;
        let error = match time::timeout(share, connect(*candidate)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => error,
            Err(_) => io::Error::new(ErrorKind::TimedOut, "connecting timed out"),
        };
        if failure.as_ref().is_none_or(|earlier| weight(&error) > weight(earlier)) {
            failure = Some(error);
        }
    }
    Err(failure.unwrap_or_else(|| io::Error::other("the host has no address")))
}

/// Which of several failures speaks for the dial. An address that this machine cannot use at all, such as `::1`
/// with IPv6 off, says nothing of the peer; any other doubt outweighs a refusal.
fn weight(error: &io::Error) -> u8 {
    match error.kind() {
        ErrorKind::AddrNotAvailable => 0,
        ErrorKind::ConnectionRefused => 1,
        _ => 2,
    }
}

async fn connect(peer: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(peer).await?;
    // Dialling a closed local port in the ephemeral range can pick that very port, and TCP then joins it to itself.
    if stream.local_addr()? == peer {
        socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        return Err(ErrorKind::ConnectionRefused.into());
    }
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// A socket that is bound but not listening: its port is known while connections are still refused.
#[derive(Debug)]
pub struct Bound {
    socket: Socket,
    port: u16,
}

impl Bound {
    /// Binds `address`. An empty host means every interface, of both IP versions where the machine has both.
    pub fn new(address: &Address) -> io::Result<Self> {
        let mut candidates: Vec<SocketAddr> = if address.host.is_empty() {
            vec![(Ipv6Addr::UNSPECIFIED, address.port).into(), (Ipv4Addr::UNSPECIFIED, address.port).into()]
        } else {
            (address.host.as_str(), address.port).to_socket_addrs()?.collect()
        };
        if !address.host.is_empty() {
            // As the JVM does: `localhost` is 127.0.0.1 to most clients.
            candidates.sort_by_key(SocketAddr::is_ipv6);
        }
        let mut failure = io::Error::other("the host has no address");
        for candidate in candidates {
            match Self::bind(candidate) {
                Ok(bound) => return Ok(bound),
                // Binding another address of the same host would hide that a second process serves this port.
                Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, Some(Protocol::TCP))?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        // A restarted node takes its port back while connections of its last run linger in TIME_WAIT.
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        let port = socket.local_addr()?.as_socket().expect("a TCP socket has an IP address").port();
        Ok(Self { socket, port })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Starts to take connections, on the runtime that calls this.
    pub fn listen(self) -> io::Result<TcpListener> {
        self.socket.listen(BACKLOG)?;
        TcpListener::from_std(self.socket.into())
    }
}

/// The next connection. A shortage of descriptors or memory is logged once and waited out. Safe to cancel.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    let mut backoff = FIRST_ACCEPT_BACKOFF;
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                // This fails only for a peer that has gone already.
                if stream.set_nodelay(true).is_ok() {
                    return (stream, SocketAddr::new(peer.ip().to_canonical(), peer.port()));
                }
            }
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
            Err(error) => {
                if backoff == FIRST_ACCEPT_BACKOFF {
                    tracing::warn!("cannot accept a connection, and will keep trying: {error}");
                }
                time::sleep(backoff).await;
                backoff = MAX_ACCEPT_BACKOFF.min(backoff * 2);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(10);

    fn at(host: &str, port: u16) -> Address {
        Address { host: host.into(), port }
    }

    #[tokio::test]
    async fn a_bound_port_refuses_until_it_listens() {
        let bound = Bound::new(&at("127.0.0.1", 0)).unwrap();
        let address = at("localhost", bound.port());
        assert_eq!(dial(&address, PATIENCE).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);

        let listener = bound.listen().unwrap();
        let dialled = dial(&address, PATIENCE).await.unwrap();
        let (accepted, peer) = accept(&listener).await;
        assert_eq!(peer, dialled.local_addr().unwrap());
        assert!(dialled.nodelay().unwrap() && accepted.nodelay().unwrap());
    }

    #[tokio::test]
    async fn a_refusal_by_one_address_leads_on_to_the_next() {
        let closed = Bound::new(&at("127.0.0.1", 0)).unwrap();
        let open = Bound::new(&at("127.0.0.1", 0)).unwrap().listen().unwrap();
        let candidates = [(Ipv4Addr::LOCALHOST, closed.port()).into(), open.local_addr().unwrap()];
        let stream = dial_any(&candidates, Instant::now() + PATIENCE).await.unwrap();
        assert_eq!(stream.peer_addr().unwrap(), candidates[1]);
    }

    #[tokio::test]
    async fn a_port_that_is_served_cannot_be_bound_again() {
        let listener = Bound::new(&at("127.0.0.1", 0)).unwrap().listen().unwrap();
        let taken = at("localhost", listener.local_addr().unwrap().port());
        assert_eq!(Bound::new(&taken).unwrap_err().kind(), ErrorKind::AddrInUse);
    }
}

//! Why a connection ends, and who is told.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use highwater_common::events::Audit;
use highwater_common::quota::Allowance;
use highwater_wire::{Malformed, Unencodable};
use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tracing::{debug, error, info};

use crate::node::Node;

#[derive(Debug, thiserror::Error)]
pub enum Closed {
    #[error("the client closed it")]
    ByClient,
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("{0}")]
    BadFrame(String),
    #[error("{0}")]
    Malformed(#[from] Malformed),
    #[error("a produce request with acks=0 failed with {0}, and closing is the only way to say so")]
    Unacknowledged(ResponseError),
    #[error("records could not be read while they were being sent: {0}")]
    Unreadable(ResponseError),
    #[error("{0}")]
    Unencodable(#[from] Unencodable),
    #[error("{0}")]
    Unauthenticated(String),
    #[error("it would pass {0}")]
    TooMany(&'static str),
    #[error("a request stayed half-sent for too long")]
    HalfSent,
    #[error("the broker's memory for {0} stayed full")]
    NoMemory(&'static str),
    #[error("it kept some of the broker's memory for {0} and made no progress, while others waited for it")]
    Hoarding(&'static str),
}

/// The connections that this broker has closed for a reason of its own.
pub struct Closures {
    by_reason: Mutex<BTreeMap<&'static str, u64>>,
    /// A client that is turned away comes back many times a second.
    log_lines: Mutex<Allowance>,
}

impl Default for Closures {
    fn default() -> Self {
        let reasons = ["authentication", "bad_request", "connection_limit", "half_sent", "idle", "memory"];
        let lines = Allowance::new(Instant::now(), 1.0.try_into().expect("it is a rate"), Duration::from_secs(100));
        Self { by_reason: Mutex::new(reasons.map(|reason| (reason, 0)).into()), log_lines: Mutex::new(lines) }
    }
}

impl Closures {
    pub fn counts(&self) -> BTreeMap<&'static str, u64> {
        self.by_reason.lock().clone()
    }

    fn may_log(&self) -> bool {
        let (now, mut lines) = (Instant::now(), self.log_lines.lock());
        lines.debt(now).is_zero().then(|| lines.spend(now, 1.0)).is_some()
    }
}

impl Closed {
    pub fn report(&self, node: &Node, listener: &str, peer: SocketAddr) {
        let reason = match self {
            Self::Io(error) if highwater_net::is_tls_refusal(error) => Some("authentication"),
            Self::Unauthenticated(_) => Some("authentication"),
            Self::BadFrame(_) | Self::Malformed(_) => Some("bad_request"),
            Self::TooMany(_) => Some("connection_limit"),
            Self::HalfSent => Some("half_sent"),
            Self::Idle => Some("idle"),
            Self::NoMemory(_) | Self::Hoarding(_) => Some("memory"),
            Self::ByClient | Self::Io(_) | Self::Unacknowledged(_) | Self::Unreadable(_) | Self::Unencodable(_) => None,
        };
        if let Some(reason) = reason {
            *node.closures.by_reason.lock().entry(reason).or_default() += 1;
        }
        let is_refused_login = reason == Some("authentication");
        if is_refused_login {
            node.timeline.audit(Audit::failed_login(peer.ip(), listener, self));
        }
        let is_usual = matches!(self, Self::ByClient | Self::Io(_) | Self::Idle) && !is_refused_login;
        match self {
            _ if is_usual || !node.closures.may_log() => debug!("closed the connection from {peer}: {self}"),
            Self::Unencodable(_) => error!("closed the connection from {peer}: {self}"),
            _ => info!("closed the connection from {peer}: {self}"),
        }
    }
}

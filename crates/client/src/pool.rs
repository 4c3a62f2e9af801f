//! Keeps idle connections for reuse, and remembers which addresses have just failed. Chooses none of them.
//!
//! A call has its connection to itself, so a long poll never delays another task's request.

use std::collections::HashMap;
use std::time::Duration;

use highwater_common::Address;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Connection, Error};

pub const MAX_IDLE_PER_BROKER: usize = 8;
/// How long a broker has to accept a connection or to describe the cluster, before another is tried.
pub const PATIENCE: Duration = Duration::from_secs(2);
/// How long an address that has failed is tried after all others.
const SUSPICION: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Pool {
    client_id: String,
    peers: Mutex<HashMap<Address, Peer>>,
}

#[derive(Debug, Default)]
struct Peer {
    idle: Vec<Connection>,
    failed: Option<Instant>,
}

impl Pool {
    pub fn new(client_id: &str) -> Self {
        Self { client_id: client_id.to_owned(), peers: Mutex::default() }
    }

    pub async fn take(&self, address: &Address, deadline: Instant) -> Result<Connection, Error> {
        let idle = |peer: &mut Peer| std::iter::from_fn(|| peer.idle.pop()).find(Connection::is_idle);
        if let Some(connection) = self.peers.lock().get_mut(address).and_then(idle) {
            return Ok(connection);
        }
        let timeout = PATIENCE.min(deadline.saturating_duration_since(Instant::now()));
        Connection::open(address, &self.client_id, timeout).await.inspect_err(|_| self.note_failure(address))
    }

    /// Takes a connection back, after whatever became of its request.
    pub fn give(&self, connection: Connection) {
        if !connection.is_idle() {
            return self.note_failure(connection.address());
        }
        let mut peers = self.peers.lock();
        let peer = peers.entry(connection.address().clone()).or_default();
        peer.failed = None;
        if peer.idle.len() < MAX_IDLE_PER_BROKER {
            peer.idle.push(connection);
        }
    }

    fn note_failure(&self, address: &Address) {
        self.peers.lock().insert(address.clone(), Peer { idle: Vec::new(), failed: Some(Instant::now()) });
    }

    /// When the address last failed, if that is recent.
    pub fn suspected_since(&self, address: &Address) -> Option<Instant> {
        self.peers.lock().get(address)?.failed.filter(|failed| failed.elapsed() < SUSPICION)
    }
}

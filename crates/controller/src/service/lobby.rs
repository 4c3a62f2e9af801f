//! The connections that have not shown a cluster identity, or not yet.
//!
//! When it is full the oldest leaves, so a node, whose login takes milliseconds, always gets through.

use std::collections::VecDeque;
use std::net::IpAddr;

use parking_lot::Mutex;
use tokio::sync::oneshot;

const MAX_GUESTS: usize = 1024;
const MAX_GUESTS_FROM_ONE_ADDRESS: usize = 256;

#[derive(Default)]
pub struct Lobby(Mutex<VecDeque<(IpAddr, oneshot::Sender<()>)>>);

/// Completes when its connection must leave. Dropping it frees the place.
pub type Place = oneshot::Receiver<()>;

impl Lobby {
    pub fn enter(&self, address: IpAddr) -> Place {
        let ((dismiss, place), mut guests) = (oneshot::channel(), self.0.lock());
        guests.retain(|(_, dismiss)| !dismiss.is_closed());
        let neighbours = Vec::from_iter((0..guests.len()).filter(|at| guests[*at].0 == address));
        if neighbours.len() >= MAX_GUESTS_FROM_ONE_ADDRESS {
            guests.remove(neighbours[0]);
        } else if guests.len() >= MAX_GUESTS {
            guests.pop_front();
        }
        guests.push_back((address, dismiss));
        place
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;

    #[test]
    fn a_crowd_from_one_address_pushes_out_only_its_own_oldest() {
        let lobby = Lobby::default();
        let mut places = Vec::from_iter((0..300).map(|at| lobby.enter([10, 0, 0, u8::from(at > 0)].into())));
        let dismissed = (0..300).filter(|at| places[*at].try_recv() == Err(TryRecvError::Closed));
        assert!(dismissed.eq(1..300 - MAX_GUESTS_FROM_ONE_ADDRESS));
    }
}

//! Counts open connections, in all and by address.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Debug, Default)]
pub struct Census(Arc<Mutex<Counts>>);

#[derive(Debug, Default)]
struct Counts {
    total: usize,
    by_address: HashMap<IpAddr, usize>,
}

/// Counts as one connection until it is dropped.
#[derive(Debug)]
pub struct Seat(Census, IpAddr);

/// Which limit a connection would pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Full {
    Total,
    Address,
}

impl Census {
    pub fn admit(&self, address: IpAddr, most_in_all: usize, most_from_it: usize) -> Result<Seat, Full> {
        let mut counts = self.0.lock();
        if counts.by_address.get(&address).copied().unwrap_or(0) >= most_from_it {
            return Err(Full::Address);
        }
        if counts.total >= most_in_all {
            return Err(Full::Total);
        }
        counts.total += 1;
        *counts.by_address.entry(address).or_default() += 1;
        Ok(Seat(self.clone(), address))
    }

    pub fn total(&self) -> usize {
        self.0.lock().total
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut counts = self.0.0.lock();
        counts.total -= 1;
        let left = counts.by_address.remove(&self.1).expect("it was counted") - 1;
        counts.by_address.extend((left > 0).then_some((self.1, left)));
    }
}

//! Both ends of the protocol, against stand-ins on loopback.

mod client;
mod golden;
mod listener;
mod secured;

use std::time::{Duration, Instant};

use highwater_common::{Address, ClusterId};
use tokio::net::TcpListener;

use crate::Bound;

const PATIENCE: Duration = Duration::from_secs(15);

fn patiently() -> Instant {
    Instant::now() + PATIENCE
}

fn cluster() -> ClusterId {
    "MkU3OEVBNTcwNTJENDM2Qg".parse().unwrap()
}

/// A port that refuses connections.
fn reserve() -> (Bound, Address) {
    let bound = Bound::new(&"127.0.0.1:0".parse().unwrap()).unwrap();
    let address = Address { host: "127.0.0.1".into(), port: bound.port() };
    (bound, address)
}

fn listen() -> (TcpListener, Address) {
    let (bound, address) = reserve();
    (bound.listen().unwrap(), address)
}

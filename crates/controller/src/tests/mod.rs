//! Whole quorums on loopback, each controller on a thread of its own, with stand-ins for brokers.

mod brokers;
mod disk;
mod failures;
mod founding;
mod links;
mod recovery;
mod rig;
mod snapshots;
mod storms;
mod voters;

use std::time::{Duration, Instant};

pub(crate) use self::disk::WatchedDisk;
pub(crate) use self::rig::reserve;

const PATIENCE: Duration = Duration::from_secs(30);

fn patiently() -> Instant {
    Instant::now() + PATIENCE
}

pub(crate) async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = patiently();
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

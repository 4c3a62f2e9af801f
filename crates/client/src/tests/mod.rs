//! The crate's tests, against a mock cluster on loopback.

mod cluster;
mod connection;
mod consumer;
mod mock;
mod producer;

use std::time::{Duration, Instant};

const GENEROUS: Duration = Duration::from_secs(15);

fn generous() -> Instant {
    Instant::now() + GENEROUS
}

/// For a call that is meant to run out of time.
fn brief() -> Instant {
    Instant::now() + Duration::from_millis(600)
}

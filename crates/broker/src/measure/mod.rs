//! What a broker counts of itself, the load that follows from that, and its metrics.
//!
//! Requests only add to atomic counters. All else is worked out by a periodic task, or when somebody asks.

mod disk;
mod families;
pub mod load;
mod meters;
mod metrics;
mod tally;
mod window;

pub use disk::{DiskTimes, TimedDisk};
pub use meters::{Counter, Meters, Timed, Traffic};

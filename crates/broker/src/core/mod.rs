//! The data plane's decisions: roles, the high watermark, the ISR, and who may be acknowledged.
//!
//! Nothing here does I/O, reads a clock or knows of tokio. It is told what the log holds and what time it is.

mod acks;
mod follower;
mod leading;
mod refused;
mod replica;
mod session;
#[cfg(test)]
mod tests;
mod throttle;

pub use acks::Outcome;
pub use follower::{FetchPosition, Holding};
pub use leading::{FollowerLag, Review};
pub use refused::{RefusedSequences, Sequenced};
pub use replica::{Pace, Replica, truncation_point};
pub use session::{Session, Standing};
pub use throttle::Throttle;

//! The broker's long-running tasks. They do the I/O, and leave the decisions to [`crate::core`].

pub mod chores;
pub mod cleaner;
mod fetcher;
pub mod handover;
pub mod isr;
pub mod listener;
pub mod membership;
pub mod metadata;
mod producer_ids;
pub mod recover;
pub mod repair;
pub mod retention;
mod roles;
pub mod scrub;
pub mod space;
pub mod syncs;

use std::time::Duration;

pub use fetcher::{FOLLOWER_CLIENT_ID, Fetchers, connect, tagged_offset};
pub use producer_ids::ProducerIds;
pub use repair::REPAIRER;

/// How long one call to the controller is given before it is made afresh.
const CONTROL_CALL: Duration = Duration::from_secs(2);
/// The pause before a call that the controller refused is made again.
const CONTROL_RETRY: Duration = Duration::from_millis(250);

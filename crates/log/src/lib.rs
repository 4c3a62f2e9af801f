//! Partitions on disk: segments, indexes, epoch history, producer state and recovery. `docs/storage.md` has the formats.
//!
//! Everything is synchronous, is told the time, and goes through [`Disk`](highwater_common::disk::Disk). A [`Log`] is
//! meant to sit under a mutex that network threads take. So an append that may wait for the device is announced by
//! [`Log::append_may_wait`], and other routine work is handed out to run outside the lock: [`ReadPlan`], [`TimeSearch`],
//! [`Upkeep`] and [`Removal`]. Truncating, closing, deleting and setting aside always wait. The high watermark is the
//! caller's.
//!
//! This crate is internal and offers no stable Rust API.

mod append;
mod cache;
mod checkpoint;
mod dir;
mod epochs;
mod fault;
mod files;
mod folder;
mod index;
mod log;
mod producers;
mod read;
mod recovery;
mod scan;
mod segment;
#[cfg(test)]
mod tests;
mod time_search;
mod truncate;
mod upkeep;
mod walk;

pub use append::{AppendError, Appended, ReplicateError};
pub use dir::{ClosedLog, DirOptions, LogDir};
pub use fault::Fault;
pub use log::Log;
pub use producers::MAX_PRODUCERS;
pub use read::{ReadError, ReadPlan, Slice, Wait};
pub use scan::{Recovered, Scanned};
pub use time_search::{TimeSearch, TimeTarget, TimedOffset};
pub use truncate::Removal;
pub use upkeep::{Upkeep, UpkeepDone};

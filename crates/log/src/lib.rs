//! Partitions on disk: segments, indexes, epoch history, producers, transactions and recovery.
//! `docs/storage.md` has the formats.
//!
//! Everything is synchronous, is told the time, and goes through [`Disk`](highwater_common::disk::Disk). A [`Log`] is
//! meant to sit under a mutex that network threads take. So an append that may wait for the device is announced by
//! [`Log::append_may_wait_at`], and other routine work is handed out to run outside the lock: [`ReadPlan`],
//! [`Aborts`], [`TimeSearch`], [`Upkeep`], [`Flush`], [`Trim`], [`Rewrite`], [`Scrub`], [`Repair`] and [`Removal`].
//! Truncating, closing, deleting and setting aside always wait. The high watermark is the caller's.
//!
//! This crate is internal and offers no stable Rust API.

mod append;
mod budget;
mod cache;
mod checkpoint;
mod cleaned;
mod coherent;
mod compact;
mod damage;
mod dir;
mod epochs;
mod fault;
mod files;
mod flush;
mod folder;
mod index;
mod label;
mod log;
mod producers;
mod read;
mod reader;
mod recovery;
mod repair;
mod retention;
mod rewrite;
mod room;
mod scan;
mod segment;
mod swap;
#[cfg(test)]
mod tests;
mod time_search;
mod transactions;
mod truncate;
mod trust;
mod upkeep;
mod walk;

pub use append::{AppendError, Appended, ReplicateError};
pub use cleaned::Cleaned;
pub use compact::{Compaction, CompactionLimits, CompactionStats, CompactionStep, Urgency};
pub use damage::{Damage, Loss, Scrub, Scrubbed};
pub use dir::{ClosedLog, DirOptions, LogDir};
pub use fault::Fault;
pub use flush::{Flush, FlushDone};
pub use log::Log;
pub use producers::{LastMarker, ProducerState};
pub use read::{ReadError, ReadPlan, Slice, Wait};
pub use repair::Repair;
pub use retention::{MAX_TRIMMED_SEGMENTS, Trim};
pub use rewrite::{Batches, Replacement, Rewrite, RewriteError, SegmentInfo};
pub use room::BALLAST_BYTES;
pub use scan::{Recovered, RecoveryProgress, Scanned};
pub use swap::Retired;
pub use time_search::{TimeSearch, TimeTarget, TimedOffset};
pub use transactions::{Aborted, Aborts, OpenTransaction};
pub use truncate::Removal;
pub use upkeep::{Upkeep, UpkeepDone};

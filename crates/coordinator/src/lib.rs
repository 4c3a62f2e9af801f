//! Groups, offsets and transactions, as state machines without I/O.
//!
//! A [`Shard`] is the state of one partition of `__consumer_offsets`. Its driver builds it with a [`Loader`], passes it
//! requests and the time, appends the records that come out, and holds each reply until the write that it names is
//! committed. If an append fails or leadership moves, the driver fails every open ticket and loads the shard again.
//! [`transactions`] has the same for `__transaction_state`.
//!
//! This crate is internal and offers no stable Rust API.

mod classic;
mod consumer;
mod context;
mod group;
mod insight;
pub mod limits;
mod load;
mod message;
mod offsets;
mod pending;
mod records;
mod shard;
#[cfg(test)]
mod tests;
pub mod transactions;
mod viewer;

pub use context::{Caller, Effects, Now, Producer, Reply, Ticket, WriteId};
pub use insight::{
    GroupFigures, GroupInsight, GroupProtocol, MemberInsight, OffsetInsight, OffsetSample, Rebalance, Rebalanced,
};
pub use load::{LoadError, Loader, Replay};
pub use message::{Failure, Request, Response, merge_offset_fetch, split_offset_fetch};
pub use records::RecordError;
pub use shard::Shard;
pub use viewer::Viewer;

/// The partition that holds a group or a transactional id. It is Kafka's choice: Java's string hash, made positive.
pub fn partition_for(key: &str, partitions: i32) -> i32 {
    let hash = key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partitions
}

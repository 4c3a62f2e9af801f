//! The transaction coordinator: one partition of `__transaction_state` is a [`Shard`].
//!
//! It is driven like a shard of groups, with one duty more. Once the record of a decision is committed, the driver
//! writes the decision's marker to every partition of the transaction, and then says so with [`Shard::marked`].

mod list;
mod message;
mod record;
mod shard;
mod state;
#[cfg(test)]
mod tests;

pub use list::{Filter, Listed};
pub use message::{Decision, Effects, Ended, Partitions, Request, Response};
pub use shard::{Ids, Loader, Shard};
pub use state::{Phase, Transaction};

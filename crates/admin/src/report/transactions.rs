//! Transactions, as their coordinators know them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Unreachable;

reports! {
    pub struct Transactions {
        /// The open ones first, the oldest of them first.
        pub transactions: Vec<Transaction>,
        /// How many there are on all pages.
        pub total: usize,
        /// How many more a broker has than the 10,000 that are described of each.
        pub omitted: usize,
        /// Ages are as of then.
        pub observed_at_ms: i64,
        /// How many partitions of `__transaction_state` have no leader. Their transactions are missing.
        pub offline_partitions: usize,
        pub unreachable: Vec<Unreachable>,
    }

    /// A transactional id, which may hold any text, and its present or last transaction.
    pub struct Transaction {
        pub transactional_id: String,
        /// Under Kafka's name for it.
        pub state: String,
        /// Whether readers of committed records may be waiting for it.
        pub open: bool,
        pub producer_id: i64,
        pub producer_epoch: i16,
        pub coordinator_id: Option<i32>,
        pub started_at_ms: Option<i64>,
        pub timeout_ms: i64,
        /// Each topic's partitions, while it is open.
        pub partitions: BTreeMap<String, Vec<i32>>,
    }

    /// The open transaction at which a reader of committed records waits.
    pub struct Holdup {
        /// Where it starts, which is the partition's last stable offset.
        pub offset: i64,
        pub producer_id: Option<i64>,
        /// Null if no coordinator that answers has that producer, or if the caller may not describe the id.
        pub transactional_id: Option<String>,
    }
}

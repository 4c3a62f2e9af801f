//! A small Kafka client, for followers, the command line and the drills. It works against Apache Kafka too.
//!
//! A [`Connection`] talks to one broker and never retries. A [`Cluster`] finds brokers and retries until a deadline.
//! [`Producer`], [`Transactor`], [`Consumer`] and [`Member`] are built on it. A deadline may be an `Instant` of either
//! std or tokio.
//!
//! This crate is internal and offers no stable Rust API.

mod aborted;
mod access;
mod backoff;
mod cluster;
mod connection;
mod consumer;
mod coordinator;
mod elect;
mod error;
mod groups;
mod member;
mod metadata;
mod offsets;
mod partitioner;
mod peek;
mod pool;
mod producer;
mod replicas;
mod settings;
#[cfg(test)]
mod tests;
mod topics;
mod transactions;
mod transactor;

pub use access::{QuotaRates, UserMechanisms};
pub use cluster::Cluster;
pub use connection::{Connection, MAX_RESPONSE_BYTES, Pending};
pub use consumer::{ConsumedRecord, Consumer, ConsumerOptions};
pub use coordinator::GroupRequest;
pub use elect::Elected;
pub use error::Error;
pub use groups::{Commits, Group, GroupMember};
pub use member::Member;
pub use metadata::{Broker, Metadata, Partition, Topic};
pub use offsets::{ListedOffset, OffsetQuery};
pub use partitioner::partition_for_key;
pub use peek::Peek;
pub use producer::{Acks, Delivery, Message, Outcome, Producer, ProducerOptions, Totals};
pub use replicas::{LogDir, Move, Reassignment};
pub use settings::{ConfigEntry, ConfigResource, ConfigSource};
pub use topics::{CreatedTopic, NewTopic};
pub use transactions::{OpenProducer, Transaction, TransactionFilter};
pub use transactor::Transactor;

/// A Kafka string, or one of the types that wrap one.
fn text<T: From<kafka_protocol::protocol::StrBytes>>(text: &str) -> T {
    kafka_protocol::protocol::StrBytes::from_string(text.to_owned()).into()
}

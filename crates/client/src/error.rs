//! What can go wrong, and whether trying again can help. Text from a server is escaped before it is shown.

use std::io;
use std::sync::Arc;

use highwater_common::{Address, NodeId, Offset};
use highwater_wire::batch::BatchError;
use highwater_wire::{Malformed, Unencodable};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: Address, cause: Arc<io::Error> },
    #[error("{address} does not speak the Kafka protocol: {cause}")]
    NotKafka { address: Address, cause: String },
    #[error(
        "{address} hung up on its first request: it is stopping or full, or wants TLS or a login (--command-config)"
    )]
    HungUp { address: Address },
    #[error("cannot log in at {address}: {why}")]
    Login { address: Address, why: String },
    #[error("the connection to {address} broke during {api:?}: {cause}")]
    Broken { address: Address, api: ApiKey, cause: Arc<io::Error> },
    #[error("{address} did not answer {api:?} in time")]
    Timeout { address: Address, api: ApiKey },
    #[error("{address} answered {api:?} with a frame of {bytes} bytes, and the limit is {limit}")]
    FrameTooLarge { address: Address, api: ApiKey, bytes: usize, limit: usize },
    #[error("{address} sent a malformed answer to {api:?}: {cause}")]
    Malformed { address: Address, api: ApiKey, cause: Malformed },
    #[error("{address} serves no version of {api:?} that this client speaks")]
    Unsupported { address: Address, api: ApiKey },
    #[error("cannot send to {address}: {cause}")]
    Unencodable { address: Address, cause: Unencodable },
    /// The broker answered with an error code.
    #[error("{address} could not {action}: {error}{}", detail(message))]
    Server { address: Address, action: String, error: ResponseError, message: Option<String> },
    #[error("{address} was asked to {action}, and left that out of its answer")]
    Unanswered { address: Address, action: String },
    #[error("{address} sent a damaged batch at offset {offset} of partition {partition} of {topic:?}: {cause}")]
    Batch { address: Address, topic: String, partition: i32, offset: Offset, cause: BatchError },
    #[error("no bootstrap server is given")]
    NoBootstrap,
    #[error("the cluster lists no live broker {0}")]
    UnknownNode(NodeId),
    #[error("topic {topic:?} has no partition {partition}: it has {count}, numbered from 0")]
    UnknownPartition { topic: String, partition: i32, count: usize },
    #[error("partition {partition} of {topic:?} has no leader")]
    NoLeader { topic: String, partition: i32 },
    #[error("the deadline passed while {0}")]
    Expired(&'static str),
    #[error("a record of {bytes} bytes does not fit in the producer's buffer of {limit}")]
    RecordTooLarge { bytes: usize, limit: usize },
    #[error("the producer was stopped before the broker answered")]
    Stopped,
}

fn detail(message: &Option<String>) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    message.as_ref().map_or_else(String::new, |text| format!(" ({})", text.chars().map(escape).collect::<String>()))
}

impl Error {
    /// The broker's error code, if it sent one.
    pub fn code(&self) -> Option<ResponseError> {
        match self {
            Self::Server { error, .. } => Some(*error),
            _ => None,
        }
    }

    /// Whether a connection was accepted and then not understood, as between a listener with TLS and a client without.
    pub fn is_other_protocol(&self) -> bool {
        use io::ErrorKind::{ConnectionReset, UnexpectedEof};
        match self {
            Self::Connect { cause, .. } => matches!(cause.kind(), UnexpectedEof | ConnectionReset),
            other => matches!(other, Self::NotKafka { .. } | Self::HungUp { .. }),
        }
    }

    pub fn is_unknown_topic(&self) -> bool {
        matches!(self.code(), Some(ResponseError::UnknownTopicOrPartition | ResponseError::UnknownTopicId))
    }

    /// Whether a group has dropped the member, whose partitions may be another's by now.
    pub fn is_fenced(&self) -> bool {
        matches!(self.code(), Some(ResponseError::UnknownMemberId | ResponseError::FencedMemberEpoch))
    }

    /// Whether the same request may succeed later, or at another broker.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Server { error, .. } => error.is_retriable() || *error == ResponseError::ConcurrentTransactions,
            Self::Connect { .. }
            | Self::HungUp { .. }
            | Self::Broken { .. }
            | Self::Timeout { .. }
            | Self::UnknownNode(_)
            | Self::NoLeader { .. }
            | Self::Expired(_) => true,
            _ => false,
        }
    }
}

/// What a broker was asked to do, for the errors in its answer.
pub(crate) struct Asked<'a>(pub &'a Address, pub std::fmt::Arguments<'a>);

impl Asked<'_> {
    pub fn check(&self, code: i16, message: Option<&str>) -> Result<(), Error> {
        let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
        let message = message.filter(|text| !text.is_empty()).map(str::to_owned);
        Err(Error::Server { address: self.0.clone(), action: self.1.to_string(), error, message })
    }

    pub fn answer<T>(&self, entry: Option<T>) -> Result<T, Error> {
        entry.ok_or_else(|| Error::Unanswered { address: self.0.clone(), action: self.1.to_string() })
    }
}

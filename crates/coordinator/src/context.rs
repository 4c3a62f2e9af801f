//! What goes into a shard and comes out of it, and the view that one group has of both while it takes a step.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use highwater_common::config::{ConsumerTiming, GroupConfig};
use highwater_common::metadata::Image;
use highwater_common::{ProducerId, Timestamp};
use kafka_protocol::protocol::StrBytes;
use rand::Rng;
use rand_chacha::ChaCha8Rng;
use uuid::Uuid;

use crate::insight::{History, Rebalanced};
use crate::limits::{MAX_STRING_BYTES, RECORD_OVERHEAD};
use crate::message::Response;
use crate::records::{Identity, Key, Value};

/// Names a request until its reply. The driver chooses it.
pub type Ticket = u64;

/// Counts a shard's writes from 1. Zero is before the first, and so always committed.
pub type WriteId = u64;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
}

/// One incarnation of a transactional producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: i16,
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub client_id: StrBytes,
    pub host: IpAddr,
    /// The version of the request. The reply encodes at it.
    pub version: i16,
    /// For a heartbeat that subscribes, unless the caller may describe every topic.
    pub viewer: Option<crate::Viewer>,
}

impl Caller {
    pub(crate) fn identity(&self, instance_id: Option<&StrBytes>) -> Identity {
        let client_id = owned(prefix(&self.client_id, MAX_STRING_BYTES));
        // The slash is how Java prints an address, and what tools expect.
        let host = StrBytes::from_string(format!("/{}", self.host.to_canonical()));
        Identity { instance_id: instance_id.map(|id| owned(id)), client_id, host }
    }
}

#[derive(Debug, Default)]
pub struct Effects {
    /// Keys and values to append as one batch; a missing value is a tombstone. Unless empty, they are the next write.
    pub records: Vec<(Bytes, Option<Bytes>)>,
    /// Those of a [`Request::TxnOffsetCommit`](crate::Request::TxnOffsetCommit) belong in its producer's transaction.
    pub transaction: Option<Producer>,
    pub replies: Vec<Reply>,
    /// The rebalances that have ended.
    pub rebalances: Vec<Rebalanced>,
}

#[derive(Debug)]
pub struct Reply<R = Response> {
    pub ticket: Ticket,
    pub response: R,
    /// The write that must be committed before this is sent.
    pub after: WriteId,
}

/// The effects of one call, as they build up.
#[derive(Default)]
pub(crate) struct Output {
    pub effects: Effects,
    pub bytes: usize,
}

pub(crate) struct Context<'a> {
    pub now: Now,
    pub image: &'a Image,
    pub config: &'a GroupConfig,
    pub group_id: &'a StrBytes,
    pub history: &'a mut History,
    pub random: &'a mut ChaCha8Rng,
    pub output: &'a mut Output,
    /// When the group must next look at its deadlines. It may be early, so putting a deadline off costs nothing.
    pub wake_at: &'a mut Option<Instant>,
}

/// Stands for the group's last write until its step is over.
pub(crate) const GROUPS_LAST_WRITE: WriteId = WriteId::MAX;

impl Context<'_> {
    pub fn consumer_timing(&self) -> ConsumerTiming {
        self.config.consumer_timing(self.image.group_settings(self.group_id))
    }

    pub fn write(&mut self, key: Key, value: &impl Value) {
        self.append(key, Some(value.encode()));
    }

    pub fn erase(&mut self, key: Key) {
        self.append(key, None);
    }

    fn append(&mut self, key: Key, value: Option<Bytes>) {
        let key = key.encode(self.group_id);
        self.output.bytes += RECORD_OVERHEAD + key.len() + value.as_ref().map_or(0, Bytes::len);
        self.output.effects.records.push((key, value));
    }

    /// Replies once all that the group has written is committed.
    pub fn reply(&mut self, ticket: Ticket, response: Response) {
        self.output.effects.replies.push(Reply { ticket, response, after: GROUPS_LAST_WRITE });
    }

    /// For a reply that promises nothing which a failover could take back.
    pub fn reply_at_once(&mut self, ticket: Ticket, response: Response) {
        self.output.effects.replies.push(Reply { ticket, response, after: 0 });
    }

    /// The instant after `wait`, at which the group will be woken.
    pub fn deadline(&mut self, wait: Duration) -> Instant {
        let deadline = self.now.instant + wait;
        self.wake_by(deadline);
        deadline
    }

    /// Whether `deadline` has passed. If not, the group will be woken for it.
    pub fn is_due(&mut self, deadline: Instant) -> bool {
        let due = deadline <= self.now.instant;
        if !due {
            self.wake_by(deadline);
        }
        due
    }

    fn wake_by(&mut self, deadline: Instant) {
        *self.wake_at = Some(self.wake_at.map_or(deadline, |earlier| earlier.min(deadline)));
    }

    pub fn mint_id(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random.random()).into_uuid()
    }
}

/// A copy to keep. A decoded string is a slice of its request, and would hold on to all of that.
pub(crate) fn owned(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// At most `bytes` of `text`.
pub(crate) fn prefix(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// `None` if negative, which is how the protocol leaves a duration out.
pub(crate) fn millis(count: i32) -> Option<Duration> {
    u64::try_from(count).ok().map(Duration::from_millis)
}

pub(crate) fn to_millis(duration: Duration) -> i32 {
    i32::try_from(duration.as_millis()).unwrap_or(i32::MAX)
}

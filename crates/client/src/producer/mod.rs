//! Gathers records into batches, and accounts for every one of them. Getting a batch to its leader is in `lane`.
//!
//! A partition has one batch in flight, and what is sent meanwhile forms the next. So a lone record leaves at once, a
//! flood leaves in full batches, and retries cannot reorder anything.

mod lane;

use std::collections::{HashMap, VecDeque};
use std::future::IntoFuture;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use highwater_common::{NodeId, Offset, Timestamp};
use highwater_wire::batch::{BatchBuilder, Codec, HEADER_BYTES, Header, Sequence};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use crate::pool::PATIENCE;
use crate::{Cluster, Error, Topic, partition_for_key};

/// When the leader answers. The discriminants are the protocol's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    None = 0,
    Leader = 1,
    All = -1,
}

#[derive(Clone, Debug)]
pub struct ProducerOptions {
    pub acks: Acks,
    pub codec: Codec,
    /// Without it a retry can store a batch twice. It does not apply to [`Acks::None`], which learns of no failure.
    pub idempotent: bool,
    /// Whether to ask the cluster to create a topic that it does not know.
    pub create_topic: bool,
    /// The size before compression at which a batch is full, if the topic's `max.message.bytes` is not lower.
    pub batch_bytes: usize,
    /// How much may wait for its outcome before [`Producer::send`] waits too.
    pub buffer_bytes: u32,
    /// How long one attempt may take.
    pub request_timeout: Duration,
    /// How long after its first record a batch is given up. It also limits [`Producer::open`].
    pub delivery_timeout: Duration,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            codec: Codec::None,
            idempotent: true,
            create_topic: false,
            batch_bytes: 512 << 10,
            buffer_bytes: 32 << 20,
            request_timeout: Duration::from_secs(5),
            delivery_timeout: Duration::from_secs(30),
        }
    }
}

/// A record to send. Its bytes are copied before [`Producer::send`] returns.
#[derive(Clone, Copy, Debug, Default)]
pub struct Message<'a> {
    /// If none, the key decides. Records with neither fill a batch for one partition after another.
    pub partition: Option<i32>,
    /// If none, the time of sending.
    pub timestamp: Option<Timestamp>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
}

/// How a send ended.
#[derive(Clone, Debug)]
pub enum Outcome {
    Acknowledged(Offset),
    /// Written to the socket with [`Acks::None`], which promises nothing more.
    Sent,
    /// Every attempt provably failed before an append, so the record is not in the log and never will be.
    Refused(Error),
    /// Some attempt may have been appended.
    Unknown(Error),
}

/// How many records have ended in each way.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub acknowledged: u64,
    pub sent: u64,
    pub refused: u64,
    pub unknown: u64,
    pub first_error: Option<Error>,
}

/// The outcome of one send, to be awaited. Dropping it does not stop the send.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub partition: i32,
    /// The record's place in its batch.
    index: i32,
    /// That of the batch's first record.
    outcome: watch::Receiver<Option<Outcome>>,
}

impl Delivery {
    /// The outcome, if the send has ended.
    pub fn peek(&self) -> Option<Outcome> {
        self.outcome.borrow().clone().map(|outcome| match outcome {
            Outcome::Acknowledged(base) => Outcome::Acknowledged(Offset(base.0.saturating_add(self.index.into()))),
            other => other,
        })
    }
}

impl IntoFuture for Delivery {
    type Output = Outcome;
    type IntoFuture = Pin<Box<dyn Future<Output = Outcome> + Send>>;

    fn into_future(mut self) -> Self::IntoFuture {
        Box::pin(async move {
            // This fails only if the runtime has dropped the task that was sending.
            let _ = self.outcome.wait_for(Option::is_some).await;
            self.peek().unwrap_or(Outcome::Unknown(Error::Stopped))
        })
    }
}

/// Writes to one topic. Clones share their batches, and any number of tasks may use them.
#[derive(Clone, Debug)]
pub struct Producer(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    cluster: Cluster,
    /// As it was at the start: keys keep their partitions for the life of the producer.
    topic: Topic,
    options: ProducerOptions,
    /// One permit for each byte of `buffer_bytes`.
    room: Semaphore,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    lanes: HashMap<i32, Lane>,
    /// Limits the requests in flight to each leader, and with them the connections.
    turns: HashMap<NodeId, Arc<Semaphore>>,
    /// Where each partition's sequence starts.
    first_sequence: Option<Sequence>,
    /// The partition that records without a key go to, and how many bytes it has had.
    sticky: (usize, usize),
    totals: Totals,
}

#[derive(Debug)]
struct Lane {
    waiting: VecDeque<Waiting>,
    /// Whether a task is sending them. An idle partition has none.
    running: bool,
    next_sequence: Option<Sequence>,
}

#[derive(Debug)]
struct Waiting {
    batch: BatchBuilder,
    deadline: Instant,
    permits: usize,
    outcome: watch::Sender<Option<Outcome>>,
}

impl Producer {
    /// Finds the topic, and gets a producer id if one is needed.
    pub async fn open(cluster: &Cluster, topic: &str, mut options: ProducerOptions) -> Result<Self, Error> {
        let deadline = Instant::now() + options.delivery_timeout;
        let topic = match options.create_topic {
            true => cluster.topic_or_create(topic, deadline).await?,
            false => cluster.topic(topic, deadline).await?,
        };
        options.idempotent &= options.acks != Acks::None;
        let first_sequence = if options.idempotent { Some(lane::new_id(cluster, deadline).await?) } else { None };
        // The right to write does not include the right to read settings, so this may fail.
        let configs = cluster.topic_configs(&topic.name, deadline.min(Instant::now() + PATIENCE)).await;
        let limit = configs.into_iter().flatten().find(|entry| entry.name == "max.message.bytes");
        if let Some(limit) = limit.and_then(|entry| entry.value?.parse::<usize>().ok()) {
            // Compressing noise makes it a little larger.
            options.batch_bytes = options.batch_bytes.min((limit - limit / 16).saturating_sub(64));
        }
        let sticky = (Timestamp::now().0 as usize % topic.partitions.len(), 0);
        let state = Mutex::new(State { first_sequence, sticky, ..State::default() });
        let room = Semaphore::new(options.buffer_bytes as usize);
        Ok(Self(Arc::new(Shared { cluster: cluster.clone(), topic, options, room, state })))
    }

    pub fn topic(&self) -> &Topic {
        &self.0.topic
    }

    /// Queues a record, waiting only while the buffer is full. If it fails or is cancelled, nothing is queued.
    pub async fn send(&self, message: Message<'_>) -> Result<Delivery, Error> {
        let Shared { topic, options, room, state, .. } = &*self.0;
        let keyed = || message.key.map(|key| partition_for_key(key, topic.partitions.len() as i32));
        let chosen = message.partition.or_else(keyed).map(|index| topic.partition(index)).transpose()?;
        let bytes = BatchBuilder::max_record_bytes(message.key, message.value, message.headers);
        let limit = (options.buffer_bytes as usize).min(i32::MAX as usize - HEADER_BYTES);
        if bytes > limit {
            return Err(Error::RecordTooLarge { bytes, limit });
        }
        room.acquire_many(bytes as u32).await.expect("the semaphore is never closed").forget();

        let state = &mut *state.lock();
        let partition = chosen.unwrap_or_else(|| {
            let (at, filled) = &mut state.sticky;
            if *filled >= options.batch_bytes {
                (*at, *filled) = ((*at + 1) % topic.partitions.len(), 0);
            }
            *filled += bytes;
            &topic.partitions[*at]
        });
        let idle = || Lane { waiting: VecDeque::new(), running: false, next_sequence: state.first_sequence };
        let lane = state.lanes.entry(partition.index).or_insert_with(idle);
        if lane.waiting.back().is_none_or(|last| last.batch.len_bytes() + bytes > options.batch_bytes) {
            let (batch, deadline) = (BatchBuilder::new(options.codec), Instant::now() + options.delivery_timeout);
            lane.waiting.push_back(Waiting { batch, deadline, permits: 0, outcome: watch::Sender::new(None) });
        }
        let last = lane.waiting.back_mut().expect("a batch has room");
        let index = last.batch.record_count();
        last.batch.push(message.timestamp.unwrap_or_else(Timestamp::now), message.key, message.value, message.headers);
        last.permits += bytes;
        if !std::mem::replace(&mut lane.running, true) {
            tokio::spawn(lane::run(self.0.clone(), partition.index, lane.next_sequence));
        }
        Ok(Delivery { partition: partition.index, index, outcome: last.outcome.subscribe() })
    }

    /// The outcomes so far.
    pub fn totals(&self) -> Totals {
        self.0.state.lock().totals.clone()
    }

    /// Waits until every record sent so far has its outcome, which takes at most the delivery timeout.
    pub async fn flush(&self) -> Totals {
        let _all = self.0.room.acquire_many(self.0.options.buffer_bytes).await;
        self.totals()
    }
}

//! Reads assigned partitions of one topic in order, through changes of leader. It joins no group, and commits
//! nothing.
//!
//! Each leader has one fetch in flight, on a task of its own, so a quiet or dead broker delays no other's records.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use highwater_common::{Address, NodeId, Offset, Timestamp};
use highwater_wire::batch::{BatchError, Codec, batches};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::task::JoinSet;
use tokio::time::{self, Instant};

use crate::aborted::Aborted;
use crate::backoff::MAX_PAUSE;
use crate::error::Asked;
use crate::pool::PATIENCE;
use crate::{Cluster, Error, Topic, text};

/// One poll decodes no further batch once its records take this much memory.
const POLL_BYTES: usize = 4 << 20;
/// At this much it stops inside a batch, which the next poll decompresses again.
const MAX_POLL_BYTES: usize = 32 << 20;

#[derive(Clone, Debug)]
pub struct ConsumerOptions {
    /// How long a leader holds a fetch that finds no records.
    pub max_wait: Duration,
    /// The size of one fetch, and of one partition's share. The first batch comes whatever its size.
    pub fetch_bytes: i32,
    pub partition_bytes: i32,
    /// How long a partition may stay unreadable before polling fails. It also limits [`Consumer::open`].
    pub retry_for: Duration,
    /// A record's further headers are left out. Two bytes of a batch can make a header of 64.
    pub max_headers: usize,
    /// Whether to skip aborted transactions, and wait for open ones.
    pub read_committed: bool,
}

impl Default for ConsumerOptions {
    fn default() -> Self {
        let (max_wait, retry_for) = (Duration::from_millis(500), Duration::from_secs(30));
        Self {
            max_wait,
            fetch_bytes: 16 << 20,
            partition_bytes: 1 << 20,
            retry_for,
            max_headers: usize::MAX,
            read_committed: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumedRecord {
    pub partition: i32,
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

#[derive(Debug)]
pub struct Consumer {
    cluster: Cluster,
    topic: Arc<Topic>,
    options: ConsumerOptions,
    assigned: BTreeMap<i32, Assigned>,
    tasks: JoinSet<Done>,
    fetching_from: BTreeSet<NodeId>,
    looking_up: bool,
    /// Turns the order of partitions in a fetch, since a leader fills it from the front.
    round: usize,
}

#[derive(Debug)]
struct Assigned {
    position: Offset,
    high_watermark: Option<Offset>,
    failing_since: Option<Instant>,
    state: State,
}

#[derive(Debug)]
enum State {
    Ready,
    Fetching,
    Fetched {
        from: Address,
        records: Bytes,
        aborted: Aborted,
    },
    /// Waits for newer metadata.
    Lost,
    /// Waits to be reported, once the records before it have been.
    Failed(Error),
}

#[derive(Debug)]
enum Done {
    Fetch { leader: NodeId, address: Address, asked: Vec<(i32, Offset)>, answer: Result<FetchResponse, Error> },
    Lookup(Result<Arc<Topic>, Error>),
}

impl Consumer {
    /// Finds the topic. No partition is assigned yet.
    pub async fn open(cluster: &Cluster, topic: &str, options: ConsumerOptions) -> Result<Self, Error> {
        Ok(Self {
            cluster: cluster.clone(),
            topic: Arc::new(cluster.topic(topic, Instant::now() + options.retry_for).await?),
            options,
            assigned: BTreeMap::new(),
            tasks: JoinSet::new(),
            fetching_from: BTreeSet::new(),
            looking_up: false,
            round: 0,
        })
    }

    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    /// Reads a partition from `position` on, whether or not it was assigned before.
    pub fn assign(&mut self, partition: i32, position: Offset) -> Result<(), Error> {
        self.topic.partition(partition)?;
        let fresh = Assigned { position, high_watermark: None, failing_since: None, state: State::Ready };
        self.assigned.insert(partition, fresh);
        Ok(())
    }

    pub fn unassign(&mut self, partition: i32) {
        self.assigned.remove(&partition);
    }

    /// The offset after all that has been returned or skipped.
    pub fn position(&self, partition: i32) -> Option<Offset> {
        Some(self.assigned.get(&partition)?.position)
    }

    /// As of the last fetch.
    pub fn high_watermark(&self, partition: i32) -> Option<Offset> {
        self.assigned.get(&partition)?.high_watermark
    }

    /// Waits until some position moves or the deadline passes, so the result may be empty. Safe to cancel.
    ///
    /// An error loses no record and moves no position: the next poll tries again.
    pub async fn poll(&mut self, deadline: impl Into<Instant>) -> Result<Vec<ConsumedRecord>, Error> {
        let deadline = deadline.into();
        loop {
            let records = self.drain();
            if records.is_none() {
                self.take_failure()?;
            }
            self.dispatch();
            if let Some(records) = records {
                return Ok(records);
            }
            match time::timeout_at(deadline, self.tasks.join_next()).await {
                Ok(Some(done)) => self.absorb(done.expect("a fetch neither panics nor is aborted")),
                Ok(None) => {
                    self.take_failure()?;
                    time::sleep_until(deadline).await;
                    return Ok(Vec::new());
                }
                Err(_) => return Ok(Vec::new()),
            }
        }
    }

    fn take_failure(&mut self) -> Result<(), Error> {
        for assigned in self.assigned.values_mut() {
            if let State::Failed(error) = &assigned.state {
                let error = error.clone();
                (assigned.state, assigned.failing_since) = (State::Lost, None);
                return Err(error);
            }
        }
        Ok(())
    }

    /// Decodes fetched batches. `None` if no position moves.
    fn drain(&mut self) -> Option<Vec<ConsumedRecord>> {
        let (mut out, mut bytes, mut moved) = (Vec::new(), 0, false);
        for (&partition, Assigned { position, state, .. }) in &mut self.assigned {
            while let (State::Fetched { from, records, aborted }, true) = (&mut *state, bytes < POLL_BYTES) {
                let kept = out.len();
                match read_batch(partition, records, aborted, *position, self.options.max_headers, &mut out, &mut bytes)
                {
                    Ok(Some(next)) => (moved, *position) = (moved || next > *position, next.max(*position)),
                    Ok(None) => *state = State::Ready,
                    Err(cause) => {
                        out.truncate(kept);
                        let (address, topic) = (from.clone(), self.topic.name.clone());
                        *state = State::Failed(Error::Batch { address, topic, partition, offset: *position, cause });
                    }
                }
            }
        }
        moved.then_some(out)
    }

    fn dispatch(&mut self) {
        // Until all are drained, a fetch would hold a leader's connection for only some of its partitions.
        if self.assigned.values().any(|assigned| matches!(assigned.state, State::Fetched { .. })) {
            return;
        }
        let mut by_leader = BTreeMap::<_, Vec<FetchPartition>>::new();
        for (&index, assigned) in self.assigned.iter_mut().filter(|(_, a)| matches!(a.state, State::Ready)) {
            let route = self.topic.leader(index).and_then(|leader| {
                Ok((leader, self.cluster.address_of(leader)?, self.topic.partition(index)?.leader_epoch))
            });
            match route {
                Ok((leader, ..)) if self.fetching_from.contains(&leader) => {}
                Ok((leader, address, epoch)) => {
                    assigned.state = State::Fetching;
                    let wanted = FetchPartition::default()
                        .with_partition(index)
                        .with_current_leader_epoch(epoch.0)
                        .with_fetch_offset(assigned.position.0)
                        .with_partition_max_bytes(self.options.partition_bytes);
                    by_leader.entry((leader, address)).or_default().push(wanted);
                }
                Err(error) => assigned.fail(error, self.options.retry_for),
            }
        }
        for ((leader, address), partitions) in by_leader {
            self.fetch(leader, address, partitions);
        }
        if !self.looking_up && self.assigned.values().any(|assigned| matches!(assigned.state, State::Lost)) {
            self.looking_up = true;
            let (cluster, topic) = (self.cluster.clone(), self.topic.clone());
            self.tasks.spawn(async move {
                time::sleep(MAX_PAUSE / 2).await;
                let now = Instant::now();
                Done::Lookup(cluster.route(&topic.name, Some(now), now + 2 * PATIENCE).await)
            });
        }
    }

    fn fetch(&mut self, leader: NodeId, address: Address, mut partitions: Vec<FetchPartition>) {
        self.round += 1;
        let first = self.round % partitions.len();
        partitions.rotate_left(first);
        let asked = partitions.iter().map(|wanted| (wanted.partition, Offset(wanted.fetch_offset))).collect();
        let topic = FetchTopic::default().with_topic(text(&self.topic.name)).with_topic_id(self.topic.id.0);
        let request = FetchRequest::default()
            .with_max_wait_ms(self.options.max_wait.as_millis().try_into().unwrap_or(i32::MAX))
            .with_min_bytes(1)
            .with_isolation_level(self.options.read_committed.into())
            .with_max_bytes(self.options.fetch_bytes)
            .with_topics(vec![topic.with_partitions(partitions)]);
        let (cluster, deadline) = (self.cluster.clone(), Instant::now() + self.options.max_wait + 2 * PATIENCE);
        self.fetching_from.insert(leader);
        self.tasks.spawn(async move {
            let answer = cluster.call_at::<FetchRequest, _>(&address, deadline, |_| request).await;
            Done::Fetch { leader, address, asked, answer }
        });
    }

    fn absorb(&mut self, done: Done) {
        let retry_for = self.options.retry_for;
        match done {
            Done::Lookup(found) => {
                self.looking_up = false;
                for assigned in self.assigned.values_mut().filter(|assigned| matches!(assigned.state, State::Lost)) {
                    match &found {
                        Ok(_) => assigned.state = State::Ready,
                        Err(error) => assigned.fail(error.clone(), retry_for),
                    }
                }
                if let Ok(topic) = found {
                    self.topic = topic;
                }
            }
            Done::Fetch { leader, address, asked, answer } => {
                self.fetching_from.remove(&leader);
                let parts = answer.iter().flat_map(|answer| &answer.responses).flat_map(|topic| &topic.partitions);
                let parts: BTreeMap<_, _> = parts.map(|part| (part.partition_index, part)).collect();
                for (index, offset) in asked {
                    // A partition that has been assigned again meanwhile wants something else.
                    let current = |a: &&mut Assigned| matches!(a.state, State::Fetching) && a.position == offset;
                    let Some(assigned) = self.assigned.get_mut(&index).filter(current) else { continue };
                    let name = &self.topic.name;
                    let asked = Asked(&address, format_args!("read partition {index} of {name:?} at offset {offset}"));
                    let part = answer.as_ref().map_err(Error::clone).and_then(|answer| {
                        asked.check(answer.error_code, None)?;
                        let part = asked.answer(parts.get(&index))?;
                        asked.check(part.error_code, None).map(|()| part)
                    });
                    match part {
                        Ok(part) => {
                            (assigned.high_watermark, assigned.failing_since) =
                                (Some(Offset(part.high_watermark)), None);
                            let records = part.records.clone().unwrap_or_default();
                            assigned.state =
                                State::Fetched { from: address.clone(), records, aborted: Aborted::of(part) };
                        }
                        Err(error) => assigned.fail(error, retry_for),
                    }
                }
            }
        }
    }
}

impl Assigned {
    fn fail(&mut self, error: Error, retry_for: Duration) {
        let patient = error.is_retriable() && self.failing_since.get_or_insert_with(Instant::now).elapsed() < retry_for;
        self.state = if patient { State::Lost } else { State::Failed(error) };
    }
}

/// Takes the first batch off `fetched`, and adds its records from `position` on to `out`, and their size to `bytes`.
/// Returns the offset after the batch, which compaction can put well past its last record. A batch that
/// holds too much stays, and the offset is then that of its first record that is left.
fn read_batch(
    partition: i32,
    fetched: &mut Bytes,
    aborted: &mut Aborted,
    position: Offset,
    max_headers: usize,
    out: &mut Vec<ConsumedRecord>,
    bytes: &mut usize,
) -> Result<Option<Offset>, BatchError> {
    let Some(batch) = batches(fetched).next().transpose()? else { return Ok(None) };
    batch.verify_crc()?;
    let header = batch.header;
    if !aborted.hides(&batch) {
        let left = batch.for_each_record(|record| {
            if *bytes >= MAX_POLL_BYTES {
                return ControlFlow::Break(record.offset);
            }
            if record.offset >= position {
                *bytes += size_of::<ConsumedRecord>();
                let mut keep = |field: &[u8]| {
                    *bytes += size_of::<Bytes>() + field.len();
                    if header.codec() == Codec::None { fetched.slice_ref(field) } else { Bytes::copy_from_slice(field) }
                };
                let (key, value) = (record.key.map(&mut keep), record.value.map(&mut keep));
                let headers = record
                    .headers
                    .take(max_headers)
                    .map(|header| (keep(header.key), header.value.map(&mut keep)))
                    .collect();
                let (offset, timestamp) = (record.offset, record.timestamp);
                out.push(ConsumedRecord { partition, offset, timestamp, key, value, headers });
            }
            ControlFlow::Continue(())
        })?;
        if left.is_some() {
            return Ok(left);
        }
    }
    fetched.advance(header.size as usize);
    Ok(Some(header.next_offset()))
}

//! A shard's writes on their way to being committed, and the replies that wait for them.
//!
//! Requests that arrive together share an append and its replication.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use bytes::Bytes;
use highwater_common::Offset;
use highwater_coordinator::{Now, Producer, Reply, Ticket, WriteId};
use highwater_wire::batch::{BatchBuilder, Codec};
use kafka_protocol::ResponseError;
use tokio::sync::oneshot;

use super::{Answer, Ended, Led};
use crate::core::Outcome;

/// A batch is appended once it holds this much.
const BATCH_BYTES: usize = 512 << 10;
/// Beyond this many appends that wait for the high watermark, the latest are tracked as one.
const MAX_UNCOMMITTED: usize = 1024;

/// Keys and values. A missing value is a tombstone.
type Records = [(Bytes, Option<Bytes>)];

pub struct Journal<R> {
    pub partition: Led,
    last_ticket: Ticket,
    open: HashMap<Ticket, Answer<R>>,
    /// The records of the writes since the last append.
    batch: BatchBuilder,
    last_write: WriteId,
    pub(super) committed: WriteId,
    /// Each append's last write and end, oldest first.
    uncommitted: VecDeque<(WriteId, Offset)>,
    pub(super) oldest_commit: Option<oneshot::Receiver<Outcome>>,
    /// Replies that wait for a write, each with its deadline, oldest first.
    held: VecDeque<(Instant, Reply<Result<R, ResponseError>>)>,
}

impl<R> Journal<R> {
    pub(super) fn new(partition: Led) -> Self {
        Self {
            partition,
            last_ticket: 0,
            open: HashMap::new(),
            batch: BatchBuilder::new(Codec::None),
            last_write: 0,
            committed: 0,
            uncommitted: VecDeque::new(),
            oldest_commit: None,
            held: VecDeque::new(),
        }
    }

    pub fn ticket(&mut self, answer: Answer<R>) -> Ticket {
        self.last_ticket += 1;
        self.open.insert(self.last_ticket, answer);
        self.last_ticket
    }

    /// Unless there are none, the records are the shard's next write.
    pub fn write(&mut self, now: Now, records: &Records) -> Result<(), Ended> {
        let bytes = records.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Bytes::len));
        // A large write shares no batch, or the two might not fit a segment.
        if self.batch.len_bytes() + bytes.sum::<usize>() > BATCH_BYTES {
            self.append(now)?;
        }
        self.last_write += WriteId::from(!records.is_empty());
        records.iter().for_each(|(key, value)| self.batch.push(now.wall, Some(key), value.as_deref(), &[]));
        if self.batch.len_bytes() >= BATCH_BYTES { self.append(now) } else { Ok(()) }
    }

    /// The same for records that count only if their producer's transaction commits.
    pub fn write_in_transaction(&mut self, now: Now, producer: Producer, records: &Records) -> Result<(), Ended> {
        self.append(now)?;
        self.batch = BatchBuilder::new(Codec::None).producer(producer.id, producer.epoch, -1).transactional();
        self.write(now, records)?;
        self.append(now)
    }

    /// Appends the writes so far.
    pub fn append(&mut self, now: Now) -> Result<(), Ended> {
        if !self.batch.is_empty() {
            let batch = std::mem::replace(&mut self.batch, BatchBuilder::new(Codec::None));
            let end = self.partition.append(now, batch.into_valid())?;
            self.track(end);
        }
        Ok(())
    }

    /// Counts as the next write a marker that follows all earlier ones in the log, and ends at `end`.
    pub fn note_marker(&mut self, end: Offset) {
        self.last_write += 1;
        self.track(end);
    }

    fn track(&mut self, end: Offset) {
        self.uncommitted.truncate(MAX_UNCOMMITTED - 1);
        self.uncommitted.push_back((self.last_write, end));
    }

    pub fn reply(&mut self, now: Now, reply: Reply<Result<R, ResponseError>>) {
        match reply.after <= self.committed {
            true => self.answer(reply.ticket, reply.response),
            false => self.held.push_back((now.instant + self.partition.node.config.groups.commit_timeout, reply)),
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.held.front().map(|(at, _)| *at)
    }

    /// Sends the replies whose writes have committed, and fails those that have waited too long.
    pub(super) fn release(&mut self, now: Instant) -> Result<(), Ended> {
        if self.oldest_commit.is_none() && !self.uncommitted.is_empty() {
            let high_watermark = self.partition.high_watermark()?;
            while let Some((write, _)) = self.uncommitted.pop_front_if(|(_, end)| *end <= high_watermark) {
                self.committed = write;
            }
            self.oldest_commit = self.uncommitted.front().map(|&(_, end)| self.partition.await_commit(end));
            for _ in 0..self.held.len() {
                match self.held.pop_front().expect("counted") {
                    (_, reply) if reply.after <= self.committed => self.answer(reply.ticket, reply.response),
                    waiting => self.held.push_back(waiting),
                }
            }
        }
        while let Some((_, reply)) = self.held.pop_front_if(|(deadline, _)| *deadline <= now) {
            self.answer(reply.ticket, Err(ResponseError::RequestTimedOut));
        }
        Ok(())
    }

    fn answer(&mut self, ticket: Ticket, result: Result<R, ResponseError>) {
        // Its connection may have closed.
        let _ = self.open.remove(&ticket).expect("a ticket gets one reply").send(result);
    }
}

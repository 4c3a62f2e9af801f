//! One shard's task, for one leader epoch. Requests that arrive together share an append and its replication.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::{LeaderEpoch, Offset, Timestamp};
use highwater_coordinator::{Effects, Now, Reply, Request, Response, Shard, Ticket, WriteId};
use highwater_wire::batch::{self, BatchBuilder, Codec, Rules};
use kafka_protocol::ResponseError;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep_until;
use tracing::{debug, error};

use super::{Answer, Message, figures, load};
use crate::core::Outcome;
use crate::hosted::Hosted;
use crate::node::Node;
use crate::partition::WriteError;
use crate::progress::off_thread_if;

/// Most loads take less, and their requests just wait. After it, they are told that the load is in progress.
const LOAD_GRACE: Duration = Duration::from_millis(500);
const RELOAD_PAUSE: Duration = Duration::from_secs(10);
const MAX_REQUESTS_IN_TURN: usize = 256;
/// A batch is appended once it holds this much.
const BATCH_BYTES: usize = 512 << 10;
/// Beyond this many appends that wait for the high watermark, the latest are tracked as one.
const MAX_UNCOMMITTED: usize = 1024;

/// In a cluster with more partitions, matching patterns and assigning can take too long for a network thread.
const MAX_INLINE_PARTITIONS: usize = 10_000;

/// Why a shard's state is thrown away.
enum Ended {
    EpochOver,
    Failed(String),
}

pub async fn run(node: Arc<Node>, hosted: Arc<Hosted>, epoch: LeaderEpoch, mut inbox: mpsc::Receiver<Message>) {
    let partition = Led { node, hosted, epoch };
    let index = partition.hosted.id.index;
    loop {
        let refusing = refuse_all(&mut inbox, LOAD_GRACE, ResponseError::CoordinatorLoadInProgress);
        let loaded = tokio::select! {
            loaded = partition.load() => loaded,
            () = refusing => return,
        };
        let ended = match loaded {
            Ok(shard) => Serving::new(&partition, shard).run(&mut inbox).await,
            Err(ended) => ended,
        };
        match ended {
            Ended::Failed(why) if partition.high_watermark().is_ok() => {
                error!("the groups in partition {index} of the offsets topic are unavailable: {why}");
                let refusing = refuse_all(&mut inbox, Duration::ZERO, ResponseError::CoordinatorNotAvailable);
                let _ = tokio::time::timeout(RELOAD_PAUSE, refusing).await;
            }
            _ => return debug!("no longer coordinating partition {index} of the offsets topic"),
        }
    }
}

async fn refuse_all(inbox: &mut mpsc::Receiver<Message>, after: Duration, error: ResponseError) {
    tokio::time::sleep(after).await;
    while let Some(message) = inbox.recv().await {
        message.refuse(error);
    }
}

fn now() -> Now {
    Now { instant: Instant::now(), wall: Timestamp::now() }
}

/// The shard's partition. Every use of it checks that the epoch is still the shard's.
struct Led {
    node: Arc<Node>,
    hosted: Arc<Hosted>,
    epoch: LeaderEpoch,
}

impl Led {
    async fn load(&self) -> Result<Shard, Ended> {
        let (node, hosted) = (self.node.clone(), self.hosted.clone());
        let end = hosted.look(|partition| partition.log.end());
        let loader = match end {
            Offset(0) => load::replay(&node, &hosted),
            _ => {
                tokio::task::spawn_blocking(move || load::replay(&node, &hosted)).await.map_err(|_| Ended::EpochOver)?
            }
        };
        let loader = loader.map_err(Ended::Failed)?;
        // No client may see what a further failover could still take back.
        while self.high_watermark()? < end {
            let _ = self.await_commit(end).await;
        }
        Ok(loader.finish(now()))
    }

    fn high_watermark(&self) -> Result<Offset, Ended> {
        let look = self.hosted.look(|it| it.replica.leading(Some(self.epoch)).map(|_| it.replica.high_watermark()));
        look.map_err(|_| Ended::EpochOver)
    }

    /// Completes when it is worth looking at the high watermark again.
    fn await_commit(&self, until: Offset) -> oneshot::Receiver<Outcome> {
        let (ack, outcome) = oneshot::channel();
        self.hosted.change(|partition| partition.replica.await_commit(until, ack));
        outcome
    }

    /// Appends even below the minimum ISR, since the shard has already changed. Gives the log's new end.
    fn append(&self, now: Now, builder: BatchBuilder) -> Result<Offset, Ended> {
        let batch = batch::validate(builder.finish(), &Rules::UNLIMITED).expect("a batch of our own making is valid");
        let appended = self.hosted.change(|partition| {
            partition.replica.leading(Some(self.epoch)).map_err(|error| WriteError::Refused(error, None))?;
            let bytes = batch.header().size as usize;
            let may_wait = partition.log.append_may_wait_at(bytes, now.wall);
            let appended =
                self.node.progress.track(may_wait, || partition.append(now.instant, now.wall, batch, false, None));
            appended.inspect(|appended| self.hosted.note_produced(*appended, bytes))
        });
        appended.map(|appended| appended.next).map_err(|error| match error {
            WriteError::Refused(error, message) => Ended::Failed(message.unwrap_or_else(|| error.to_string())),
            WriteError::Fault(fault) => Ended::Failed(self.node.disk_failed(&fault).to_string()),
        })
    }
}

struct Serving<'a> {
    partition: &'a Led,
    shard: Shard,
    last_ticket: Ticket,
    open: HashMap<Ticket, Answer<Response>>,
    /// The records of the writes since the last append.
    batch: BatchBuilder,
    last_write: WriteId,
    committed: WriteId,
    /// Each append's last write and end, oldest first.
    uncommitted: VecDeque<(WriteId, Offset)>,
    oldest_commit: Option<oneshot::Receiver<Outcome>>,
    /// Replies that wait for a write, each with its deadline, oldest first.
    held: VecDeque<(Instant, Reply)>,
}

impl<'a> Serving<'a> {
    fn new(partition: &'a Led, shard: Shard) -> Self {
        Self {
            partition,
            shard,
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

    async fn run(mut self, inbox: &mut mpsc::Receiver<Message>) -> Ended {
        let mut messages = Vec::new();
        let mut timer = std::pin::pin!(sleep_until(Instant::now().into()));
        loop {
            let due = self.shard.next_deadline().into_iter().chain(self.held.front().map(|(at, _)| *at)).min();
            // Waking early costs one idle turn, which is less than moving the timer for every request.
            if let Some(due) = due.filter(|&due| timer.is_elapsed() || due < timer.deadline().into_std()) {
                timer.as_mut().reset(due.into());
            }
            let (oldest_commit, mut has_settled) = (self.oldest_commit.as_mut(), false);
            tokio::select! {
                biased;
                Some(_) = async { Some(oldest_commit?.await) } => has_settled = true,
                () = &mut timer, if due.is_some() => {}
                count = inbox.recv_many(&mut messages, MAX_REQUESTS_IN_TURN) => if count == 0 {
                    return Ended::EpochOver;
                },
            }
            self.oldest_commit.take_if(|_| has_settled);
            if let Err(ended) = self.turn(now(), &mut messages) {
                return ended;
            }
        }
    }

    fn turn(&mut self, now: Now, messages: &mut Vec<Message>) -> Result<(), Ended> {
        let Led { node, hosted, .. } = self.partition;
        let can_commit = messages.is_empty() || hosted.look(|partition| partition.replica.admit_write(true).is_ok());
        for message in messages.drain(..) {
            match message {
                Message::Inspect(group, answer) => {
                    drop(answer.send(Ok(self.shard.inspect(&group, now, &node.image.read()))))
                }
                Message::Figures(room, answer) => drop(answer.send(Ok(self.shard.figures(&node.image.read(), room)))),
                // Refusing these up front keeps their groups' offsets readable meanwhile.
                Message::Request(_, request, answer) if !can_commit && changes_offsets(&request) => {
                    let _ = answer.send(Err(ResponseError::CoordinatorNotAvailable));
                }
                Message::Request(caller, request, answer) => {
                    self.last_ticket += 1;
                    self.open.insert(self.last_ticket, answer);
                    let may_be_long = matches!(&*request, Request::ConsumerGroupHeartbeat(heartbeat)
                        if is_large(node) || heartbeat.subscribed_topic_regex.as_ref().is_some_and(|it| !it.is_empty()));
                    let handle = || self.shard.handle(now, &node.image.read(), &caller, self.last_ticket, *request);
                    let effects = off_thread_if(may_be_long, handle);
                    self.carry_out(now, effects)?;
                }
            }
        }
        if self.shard.next_deadline().is_some_and(|due| due <= now.instant) {
            let effects = off_thread_if(is_large(node), || self.shard.tick(now, &node.image.read()));
            self.carry_out(now, effects)?;
        }
        self.append(now)?;
        self.release(now.instant)
    }

    fn carry_out(&mut self, now: Now, Effects { records, replies, rebalances }: Effects) -> Result<(), Ended> {
        rebalances.into_iter().for_each(|ended| self.partition.node.timeline.record(figures::event(now.wall, ended)));
        self.last_write += WriteId::from(!records.is_empty());
        records.iter().for_each(|(key, value)| self.batch.push(now.wall, Some(key), value.as_deref(), &[]));
        let deadline = now.instant + self.partition.node.config.groups.commit_timeout;
        for reply in replies {
            match reply.after <= self.committed {
                true => self.answer(reply.ticket, Ok(reply.response)),
                false => self.held.push_back((deadline, reply)),
            }
        }
        if self.batch.len_bytes() >= BATCH_BYTES { self.append(now) } else { Ok(()) }
    }

    fn append(&mut self, now: Now) -> Result<(), Ended> {
        if !self.batch.is_empty() {
            let end = self.partition.append(now, std::mem::replace(&mut self.batch, BatchBuilder::new(Codec::None)))?;
            self.uncommitted.truncate(MAX_UNCOMMITTED - 1);
            self.uncommitted.push_back((self.last_write, end));
        }
        Ok(())
    }

    /// Sends the replies whose writes have committed, and fails those that have waited too long.
    fn release(&mut self, now: Instant) -> Result<(), Ended> {
        if self.oldest_commit.is_none() && !self.uncommitted.is_empty() {
            let high_watermark = self.partition.high_watermark()?;
            while let Some((write, _)) = self.uncommitted.pop_front_if(|(_, end)| *end <= high_watermark) {
                self.committed = write;
            }
            self.oldest_commit = self.uncommitted.front().map(|&(_, end)| self.partition.await_commit(end));
            for _ in 0..self.held.len() {
                match self.held.pop_front().expect("counted") {
                    (_, reply) if reply.after <= self.committed => self.answer(reply.ticket, Ok(reply.response)),
                    waiting => self.held.push_back(waiting),
                }
            }
        }
        while let Some((_, reply)) = self.held.pop_front_if(|(deadline, _)| *deadline <= now) {
            self.answer(reply.ticket, Err(ResponseError::RequestTimedOut));
        }
        Ok(())
    }

    fn answer(&mut self, ticket: Ticket, result: Result<Response, ResponseError>) {
        // Its connection may have closed.
        let _ = self.open.remove(&ticket).expect("a ticket gets one reply").send(result);
    }
}

fn is_large(node: &Node) -> bool {
    node.image.read().partition_count() > MAX_INLINE_PARTITIONS
}

fn changes_offsets(request: &Request) -> bool {
    matches!(request, Request::OffsetCommit(_) | Request::OffsetDelete(_) | Request::DeleteGroups(_))
}

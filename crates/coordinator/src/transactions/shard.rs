//! The transactional ids of one partition, their timers, and the requests that wait for their markers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use highwater_common::config::TransactionConfig;
use highwater_common::{LeaderEpoch, Offset, ProducerId};
use highwater_wire::batch::{Batch, Marker};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::list::{Filter, Listed};
use super::message::{Decision, Effects, Request, Response};
use super::record::{decode_key, encode_key};
use super::state::{Phase, Step, Transaction};
use crate::context::{Now, Reply, Ticket, WriteId, owned};
use crate::limits::{ID_UNIT_BYTES, MAX_MARKER_WAIT, MAX_MARKER_WAITERS, TICK_BYTES, TICK_GROUPS};
use crate::load::{LoadError, Replay, each_record};

/// Gives a producer id that was never given before, if one is at hand.
pub type Ids<'a> = &'a mut dyn FnMut() -> Option<ProducerId>;

/// Keeps the last value of each key, so every compacted form of the log gives the same state.
#[derive(Default)]
pub struct Loader(BTreeMap<StrBytes, Transaction>);

impl Replay for Loader {
    fn replay_batch(&mut self, batch: &Batch<'_>) -> Result<(), LoadError> {
        each_record(batch, |key, value| {
            if let Some(id) = decode_key(key)? {
                match value {
                    Some(value) => self.0.insert(id, Transaction::decode(value)?),
                    None => self.0.remove(&id),
                };
            }
            Ok(())
        })
    }
}

impl Loader {
    /// `epoch` is the partition's leader epoch, and `end` its log's. The first tick takes up the decided transactions.
    pub fn finish(self, config: TransactionConfig, epoch: LeaderEpoch, end: Offset, now: Now) -> Shard {
        let (ids, timers) = Default::default();
        let (first_number, last_write, last_removal) = (end.0 as u64, 0, 0);
        let mut shard =
            Shard { config, epoch, first_number, ids, timers, last_write, last_removal, weight: 0, others: 0 };
        for (id, transaction) in self.0 {
            let wake_at = now.instant + transaction.time_left(now.wall, &shard.config).unwrap_or_default();
            shard.timers.insert((wake_at, id.clone()));
            shard.admit(id, transaction).wake_at = Some(wake_at);
        }
        shard
    }
}

/// State changes at once, before its records are committed. Replies and markers wait instead.
pub struct Shard {
    config: TransactionConfig,
    epoch: LeaderEpoch,
    /// A decision's number is this plus its write's. Each write has a record, so numbers also rise over a reload.
    first_number: u64,
    ids: BTreeMap<StrBytes, Box<Slot>>,
    /// One entry for each id that has a `wake_at`.
    timers: BTreeSet<(Instant, StrBytes)>,
    last_write: WriteId,
    /// What an answer about an id that does not exist depends on.
    last_removal: WriteId,
    weight: usize,
    /// The weight of the broker's other shards.
    others: usize,
}

struct Slot {
    /// The copy that the shard owns.
    id: StrBytes,
    transaction: Transaction,
    /// The decision whose markers are being written.
    marking: Option<u64>,
    /// Oldest first, each with its deadline.
    waiting: Vec<(Instant, Ticket, Request)>,
    /// It may be early, so putting a deadline off costs nothing.
    wake_at: Option<Instant>,
    last_write: WriteId,
}

/// What the replies of one step are, before it is known which write they wait for.
type Answers = Vec<(Ticket, Result<Response, ResponseError>)>;

fn weight_of(id: &str) -> usize {
    id.len().div_ceil(ID_UNIT_BYTES)
}

impl Slot {
    /// A request that meets a transaction between its decision and its markers waits here. Kafka has its client poll.
    fn take(&mut self, step: &mut Step, deadline: Instant, ticket: Ticket, request: Request, answers: &mut Answers) {
        match self.transaction.handle(step, &request).transpose() {
            Some(result) => answers.push((ticket, result)),
            None if self.waiting.len() < MAX_MARKER_WAITERS => self.waiting.push((deadline, ticket, request)),
            None => answers.push((ticket, Err(ResponseError::ConcurrentTransactions))),
        }
    }
}

impl Shard {
    /// `ticket` gets exactly one reply, in these effects or in later ones.
    pub fn handle(&mut self, now: Now, mint: Ids, id: &StrBytes, ticket: Ticket, request: Request) -> Effects {
        let mut effects = Effects::default();
        if self.ids.contains_key(id) {
            let deadline = now.instant + MAX_MARKER_WAIT;
            self.step(now, mint, id, &mut effects, |slot, step, answers| {
                slot.take(step, deadline, ticket, request, answers)
            });
        } else if let Err(error) = self.create(now, mint, id, ticket, &request, &mut effects) {
            effects.replies.push(Reply { ticket, response: Err(error), after: self.last_removal });
        }
        self.finish(effects)
    }

    fn create(
        &mut self,
        now: Now,
        mint: Ids,
        id: &StrBytes,
        ticket: Ticket,
        request: &Request,
        effects: &mut Effects,
    ) -> Result<(), ResponseError> {
        let (timeout_ms, held) = match *request {
            Request::Init { timeout_ms, held } => (timeout_ms, held),
            Request::Describe => return Err(ResponseError::TransactionalIdNotFound),
            _ => return Err(ResponseError::InvalidProducerIdMapping),
        };
        if self.others + self.weight + weight_of(id) > self.config.max_ids {
            return Err(ResponseError::PolicyViolation);
        }
        let mut first = Step { now: now.wall, config: &self.config, mint, written: Vec::new(), ended: Vec::new() };
        let (transaction, written) = (Transaction::new(&mut first, timeout_ms, held)?, first.written);
        self.admit(owned(id), transaction);
        self.step(now, mint, id, effects, |slot, step, answers| {
            step.written = written;
            answers.push((ticket, Ok(Response::Producer(slot.transaction.producer))));
        });
        Ok(())
    }

    fn admit(&mut self, id: StrBytes, transaction: Transaction) -> &mut Slot {
        self.weight += weight_of(&id);

        let slot =
            Slot { id: id.clone(), transaction, marking: None, waiting: Vec::new(), wake_at: None, last_write: 0 };
        self.ids.entry(id).or_insert(Box::new(slot))
    }

    /// Hears that every partition of a decision has committed its marker. Word of any but the current one changes nothing.
    pub fn marked(&mut self, now: Now, mint: Ids, id: &StrBytes, number: u64) -> Effects {
        let mut effects = Effects::default();
        if self.ids.get(id).is_some_and(|slot| slot.marking == Some(number)) {
            self.step(now, mint, id, &mut effects, |slot, step, answers| {
                slot.marking = None;
                slot.transaction.complete(step);
                for (deadline, ticket, request) in std::mem::take(&mut slot.waiting) {
                    slot.take(step, deadline, ticket, request, answers);
                }
            });
        }
        self.finish(effects)
    }

    /// Acts on the deadlines that have passed. It may leave some to the next tick, which is then due at once.
    pub fn tick(&mut self, now: Now) -> Effects {
        let (mut effects, mut bytes) = (Effects::default(), 0);
        for _ in 0..TICK_GROUPS {
            let due = self.timers.first().filter(|(at, _)| *at <= now.instant && bytes < TICK_BYTES);
            let Some((_, id)) = due.cloned() else { break };
            let written = effects.records.len();
            self.wake(now, &id, &mut effects);
            for (key, value) in &effects.records[written..] {
                bytes += key.len() + value.as_ref().map_or(0, |value| value.len());
            }
        }
        self.finish(effects)
    }

    fn wake(&mut self, now: Now, id: &StrBytes, effects: &mut Effects) {
        let slot = self.ids.get_mut(id).expect("a timer has its id");
        self.timers.remove(&(slot.wake_at.take().expect("an id has its timer"), id.clone()));
        let is_over = slot.transaction.time_left(now.wall, &self.config).is_some_and(|left| left.is_zero());
        if is_over && !slot.transaction.phase.is_open() {
            self.ids.remove(id);
            (self.weight, self.last_removal) = (self.weight - weight_of(id), self.last_write + 1);
            return effects.records.push((encode_key(id), None));
        }
        self.step(now, &mut || None, id, effects, |slot, step, answers| {
            if is_over {
                slot.transaction.time_out(step);
            }
            let overdue = slot.waiting.extract_if(.., |(deadline, ..)| *deadline <= now.instant);
            answers.extend(overdue.map(|(_, ticket, _)| (ticket, Err(ResponseError::ConcurrentTransactions))));
        });
    }

    /// Lets one id act, and then does the shard's bookkeeping for it.
    fn step(
        &mut self,
        now: Now,
        mint: Ids,
        id: &StrBytes,
        effects: &mut Effects,
        act: impl FnOnce(&mut Slot, &mut Step, &mut Answers),
    ) {
        let slot = self.ids.get_mut(id).expect("the caller has found it");
        let mut step = Step { now: now.wall, config: &self.config, mint, written: Vec::new(), ended: Vec::new() };
        let mut answers = Answers::new();
        act(slot, &mut step, &mut answers);

        // Only an id's last value counts, and all of them might not fit a batch.
        if let Some(value) = step.written.pop() {
            effects.records.push((encode_key(id), Some(value)));
            slot.last_write = self.last_write + 1;
        }
        let Slot { ref id, ref transaction, ref mut marking, ref waiting, ref mut wake_at, last_write: after } = **slot;
        effects.replies.extend(answers.into_iter().map(|(ticket, response)| Reply { ticket, response, after }));
        effects.ended.extend(step.ended.into_iter().map(|ended| (id.clone(), ended)));

        if let (Phase::Prepare { commits }, None) = (transaction.phase, *marking) {
            let (producer, number) = (transaction.producer, *marking.insert(self.first_number + after));
            let (producer_id, producer_epoch, coordinator_epoch) = (producer.id, producer.epoch, self.epoch.0);
            let marker = Marker { producer_id, producer_epoch, commits, coordinator_epoch };
            let partitions = transaction.partitions.clone();
            effects.decisions.push(Decision { id: id.clone(), number, marker, partitions, after });
        }

        let left = transaction.time_left(now.wall, &self.config).map(|left| now.instant + left);
        let due = left.into_iter().chain(waiting.first().map(|(deadline, ..)| *deadline)).min();
        if let Some(due) = due.filter(|&due| wake_at.is_none_or(|at| due < at)) {
            wake_at.replace(due).inspect(|at| _ = self.timers.remove(&(*at, id.clone())));
            self.timers.insert((due, id.clone()));
        }
    }

    fn finish(&mut self, effects: Effects) -> Effects {
        self.last_write += WriteId::from(!effects.records.is_empty());
        effects
    }

    /// When [`Self::tick`] is next due. Any call may change it.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// As they are now, which includes what is not yet committed.
    pub fn list(&self, filter: &Filter, now: Now) -> Vec<Listed> {
        let passing = self.ids.values().filter(|slot| filter.passes(&slot.id, &slot.transaction, now.wall));
        let listed = |slot: &Slot| Listed {
            id: slot.id.clone(),
            producer: slot.transaction.producer.id,
            phase: slot.transaction.phase,
        };
        passing.map(|slot| listed(slot)).collect()
    }

    /// How much of `max.transactional.ids.per.broker` it takes.
    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Hears how much of that limit the broker's other shards take.
    pub fn set_others(&mut self, weight: usize) {
        self.others = weight;
    }
}

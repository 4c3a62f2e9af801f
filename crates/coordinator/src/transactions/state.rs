//! One transactional id, and the rules by which it changes. Timers, waiting and writing are the shard's.

use std::time::Duration;

use highwater_common::config::TransactionConfig;
use highwater_common::{ProducerId, Timestamp};
use kafka_protocol::ResponseError;

use super::message::{Ended, Partitions, Request, Response};
use crate::context::{Producer, millis, owned};
use crate::limits::MAX_TRANSACTION_BYTES;

/// No producer is given this epoch, so that there is always one left to fence it with.
const LAST_EPOCH: i16 = i16::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The producer has begun no transaction yet.
    Empty,
    Ongoing,
    /// The outcome is decided, and its markers are being written.
    Prepare {
        commits: bool,
    },
    Complete {
        commits: bool,
    },
}

impl Phase {
    /// Kafka's names, by the numbers that its records give them. The last two are never stored, and never occur here.
    pub const NAMES: [&str; 8] = [
        "Empty",
        "Ongoing",
        "PrepareCommit",
        "PrepareAbort",
        "CompleteCommit",
        "CompleteAbort",
        "Dead",
        "PrepareEpochFence",
    ];
    pub(super) const STORED: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::Prepare { commits: true },
        Self::Prepare { commits: false },
        Self::Complete { commits: true },
        Self::Complete { commits: false },
    ];

    pub(super) fn number(self) -> usize {
        Self::STORED.iter().position(|phase| *phase == self).expect("every phase is listed")
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self.number()]
    }

    /// Whether its partitions may be waiting for a marker.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Ongoing | Self::Prepare { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub producer: Producer,
    /// Who it was before its epoch rose for its own sake, until it begins a transaction. It may not have heard, and ask again.
    pub(super) former: Option<Producer>,
    pub timeout: Duration,
    pub phase: Phase,
    pub partitions: Partitions,
    pub started: Option<Timestamp>,
    pub(super) updated: Timestamp,
    /// Whether its last transaction ended by KIP-890.
    pub(super) bumps_epoch: bool,
}

/// What a step can draw on, and what it leaves for the shard to do.
pub(super) struct Step<'a> {
    pub now: Timestamp,
    pub config: &'a TransactionConfig,
    pub mint: &'a mut dyn FnMut() -> Option<ProducerId>,
    /// The value of each record to write.
    pub written: Vec<bytes::Bytes>,
    pub ended: Vec<Ended>,
}

impl Step<'_> {
    fn fresh_producer(&mut self) -> Result<Producer, ResponseError> {
        (self.mint)().map(|id| Producer { id, epoch: 0 }).ok_or(ResponseError::CoordinatorLoadInProgress)
    }

    fn timeout(&self, timeout_ms: i32) -> Result<Duration, ResponseError> {
        let is_valid = |timeout: &Duration| !timeout.is_zero() && *timeout <= self.config.max_timeout;
        millis(timeout_ms).filter(is_valid).ok_or(ResponseError::InvalidTransactionTimeout)
    }
}

/// `None` has the request made again once the markers are written.
type Outcome = Result<Option<Response>, ResponseError>;

impl Transaction {
    /// An id that has expired starts afresh, whatever its producer `held`.
    pub(super) fn new(step: &mut Step, timeout_ms: i32, held: Option<Producer>) -> Result<Self, ResponseError> {
        let (timeout, producer) = (step.timeout(timeout_ms)?, step.fresh_producer()?);
        let (phase, partitions, updated) = (Phase::Empty, Partitions::new(), step.now);
        let mut new =
            Self { producer, former: held, timeout, phase, partitions, started: None, updated, bumps_epoch: false };
        new.save(step);
        Ok(new)
    }

    pub(super) fn handle(&mut self, step: &mut Step, request: &Request) -> Outcome {
        match *request {
            Request::Init { timeout_ms, held } => self.init(step, timeout_ms, held),
            Request::Add(producer, ref partitions) => self.add(step, producer, partitions),
            Request::Verify(producer, ref partitions) => {
                self.check(producer)?;
                Ok(Some(Response::Missing(self.missing(partitions))))
            }
            Request::End { producer, commits, bumps_epoch } => self.end(step, producer, commits, bumps_epoch),
            Request::Describe => Ok(Some(Response::Described(Box::new(self.clone())))),
        }
    }

    fn check(&self, producer: Producer) -> Result<(), ResponseError> {
        if producer.id != self.producer.id {
            Err(ResponseError::InvalidProducerIdMapping)
        } else if producer.epoch != self.producer.epoch || producer.epoch == LAST_EPOCH {
            Err(ResponseError::ProducerFenced)
        } else {
            Ok(())
        }
    }

    fn init(&mut self, step: &mut Step, timeout_ms: i32, held: Option<Producer>) -> Outcome {
        let timeout = step.timeout(timeout_ms)?;
        let is_retry = held.is_some() && held == self.former;
        if held.is_some_and(|held| !is_retry && self.check(held).is_err()) {
            return Err(ResponseError::ProducerFenced);
        }
        if self.phase == Phase::Ongoing {
            self.decide(step, Ended::Fenced, true, held);
        }
        if self.phase.is_open() {
            return Ok(None);
        }
        let epoch = self.producer.epoch.saturating_add((!is_retry).into());
        self.producer = if epoch == LAST_EPOCH { step.fresh_producer()? } else { Producer { epoch, ..self.producer } };
        (self.former, self.timeout, self.phase, self.started) = (held, timeout, Phase::Empty, None);
        self.save(step);
        Ok(Some(Response::Producer(self.producer)))
    }

    fn missing(&self, asked: &Partitions) -> Partitions {
        let missing = asked.iter().filter_map(|(topic, indexes)| {
            let present = self.partitions.get(topic).filter(|_| self.phase == Phase::Ongoing);
            let absent = indexes.iter().filter(|index| !present.is_some_and(|present| present.contains(index)));
            let absent = absent.copied().collect::<std::collections::BTreeSet<_>>();
            (!absent.is_empty()).then(|| (owned(topic), absent))
        });
        missing.collect()
    }

    fn add(&mut self, step: &mut Step, producer: Producer, partitions: &Partitions) -> Outcome {
        self.check(producer)?;
        if let Phase::Prepare { .. } = self.phase {
            return Ok(None);
        }
        let new = self.missing(partitions);
        let all = || self.partitions.iter().chain(&new);
        let count: usize = all().map(|(_, indexes)| indexes.len()).sum();
        let name_bytes: usize = all().map(|(topic, _)| topic.len() + 8).sum();
        if !new.is_empty() && (count > step.config.max_partitions || name_bytes + 4 * count > MAX_TRANSACTION_BYTES) {
            return Err(ResponseError::PolicyViolation);
        }
        if self.phase != Phase::Ongoing {
            (self.phase, self.former, self.started) = (Phase::Ongoing, None, Some(step.now));
        } else if new.is_empty() {
            return Ok(Some(Response::Missing(new)));
        }
        new.into_iter().for_each(|(topic, indexes)| self.partitions.entry(topic).or_default().extend(indexes));
        self.save(step);
        Ok(Some(Response::Missing(Partitions::new())))
    }

    fn end(&mut self, step: &mut Step, producer: Producer, commits: bool, bumps_epoch: bool) -> Outcome {
        // With a bump, the epoch tells a retry from the end of the next transaction. Without, nothing does.
        let is_former = bumps_epoch && Some(producer) == self.former;
        if !is_former {
            self.check(producer)?;
        }
        let ended = if commits { Ended::Committed } else { Ended::Aborted };
        match self.phase {
            Phase::Prepare { commits: decided } | Phase::Complete { commits: decided } if is_former || !bumps_epoch => {
                if decided != commits {
                    // It has timed out. Clients recover from being fenced, and take the other error for a bug of their own.
                    let is_fenced = is_former && commits;
                    return Err(if is_fenced { ResponseError::ProducerFenced } else { ResponseError::InvalidTxnState });
                }
            }
            Phase::Empty if is_former => return Err(ResponseError::ProducerFenced),
            Phase::Prepare { .. } => return Ok(None),
            Phase::Empty | Phase::Complete { .. } if commits || !bumps_epoch => {
                return Err(ResponseError::InvalidTxnState);
            }
            // A producer may abort what the coordinator has not heard of. The bump fences whatever is still on its way.
            Phase::Ongoing | Phase::Empty | Phase::Complete { .. } => {
                self.bumps_epoch = bumps_epoch;
                self.decide(step, ended, bumps_epoch, bumps_epoch.then_some(producer));
            }
        }
        if self.producer.epoch == LAST_EPOCH {
            // The markers need the old id.
            if self.phase.is_open() {
                return Ok(None);
            }
            self.producer = step.fresh_producer()?;
            self.save(step);
        }
        Ok(Some(Response::Producer(self.producer)))
    }

    /// Its producer is fenced, and may come back by asking for its next epoch.
    pub(super) fn time_out(&mut self, step: &mut Step) {
        self.decide(step, Ended::TimedOut, true, Some(self.producer));
    }

    fn decide(&mut self, step: &mut Step, ended: Ended, bumps_epoch: bool, former: Option<Producer>) {
        if self.phase == Phase::Ongoing {
            step.ended.push(ended);
        }
        self.producer.epoch += i16::from(bumps_epoch);
        (self.phase, self.former) = (Phase::Prepare { commits: ended == Ended::Committed }, former);
        if self.partitions.is_empty() { self.complete(step) } else { self.save(step) }
    }

    pub(super) fn complete(&mut self, step: &mut Step) {
        let Phase::Prepare { commits } = self.phase else { unreachable!("only a decided transaction has markers") };
        (self.phase, self.partitions) = (Phase::Complete { commits }, Partitions::new());
        self.save(step);
    }

    fn save(&mut self, step: &mut Step) {
        self.updated = step.now;
        step.written.push(self.encode());
    }

    /// How long until it times out or expires. A clock that is behind the last coordinator's adds nothing to that.
    pub(super) fn time_left(&self, now: Timestamp, config: &TransactionConfig) -> Option<Duration> {
        let (since, allowed) = match self.phase {
            Phase::Prepare { .. } => return None,
            Phase::Ongoing => (self.started.unwrap_or(self.updated), self.timeout),
            Phase::Empty | Phase::Complete { .. } => (self.updated, config.id_expiration),
        };
        Some(allowed.saturating_sub(Duration::from_millis(now.0.saturating_sub(since.0).max(0) as u64)))
    }
}

//! One partition on one broker: its role, its writes, its upkeep, and all that follows a change to it.

use bytes::Bytes;
use highwater_broker::core::Review;
use highwater_broker::partition::{Partition, WriteError};
use highwater_common::control::{IsrProposal, LogReport};
use highwater_common::{Offset, PartitionId, metadata};
use highwater_log::{Log, Upkeep, UpkeepDone};
use highwater_wire::batch::{self, Rules};
use kafka_protocol::ResponseError;

use super::groups::Coordinator;
use super::replication::{Fetching, Parked};
use super::{Node, Step};
use crate::env::{Env, Pending};
use crate::message::{Call, Message};
use crate::plan::{Bug, TOPIC};
use crate::reached::Path;

/// An answer that is sent once the high watermark allows.
pub type Waiter = (Call, Message);

pub struct Hosted {
    pub partition: Partition<Waiter>,
    pub(super) log_report: Option<LogReport>,
    pub(super) fetching: Fetching,
    pub(super) parked: Vec<Parked>,
    pub(super) proposal: Option<(Pending, IsrProposal)>,
    pub(super) coordinator: Option<Coordinator>,
    upkeep: Option<Job>,
}

/// Each stage takes a tick, so that anything may come between two.
enum Job {
    Planned(Box<Upkeep>),
    Done(UpkeepDone),
}

impl Hosted {
    pub(super) fn new(log: Log, high_watermark: Offset) -> Self {
        Self {
            partition: Partition::new(log, high_watermark),
            log_report: None,
            fetching: Fetching::default(),
            parked: Vec::new(),
            proposal: None,
            coordinator: None,
            upkeep: None,
        }
    }

    pub(super) fn id(&self) -> PartitionId {
        self.partition.log.id()
    }

    pub(super) fn awaits(&self, call: Call) -> bool {
        self.fetching.awaits(call) || self.proposal.as_ref().is_some_and(|(pending, _)| pending.call == call)
    }

    pub(super) fn assign(&mut self, env: &mut Env, node: &Node, state: Option<&metadata::Partition>) -> Step {
        let Partition { replica, log } = &mut self.partition;
        let lax = state.filter(|_| env.bug == Some(Bug::MoveHighWatermarkBelowMinIsr));
        let lax = lax.map(|state| metadata::Partition { min_isr: 1, ..state.clone() });
        let followed = replica.following();
        replica.on_metadata(env.instant(), node.id, lax.as_ref().or(state), log.end());
        if replica.following() != followed {
            if env.bug == Some(Bug::TruncateToHighWatermark) && replica.following().is_some() {
                log.truncate_to(replica.high_watermark())?;
            }
            self.drop_fetch();
        }
        let leaderless = state.filter(|state| state.leader.is_none());
        self.log_report = leaderless.map(|state| self.partition.log_report(state.leader_epoch));
        if self.id().topic != TOPIC {
            self.assign_coordinator(env)?;
        }
        self.fetch(env, node);
        self.settle(env, node)
    }

    pub(super) fn receive(&mut self, env: &mut Env, node: &Node, call: Call, message: Message) -> Step {
        match message {
            Message::Produce { batch, acks_all, .. } => self.produce(env, node, call, batch, acks_all)?,
            Message::Fetch(fetch) => self.serve_fetch(env, node, call, fetch)?,
            Message::CommitOffset(offset) => self.coordinate(env, node, call, Some(offset))?,
            Message::FetchOffset => self.coordinate(env, node, call, None)?,
            Message::IsrAltered { accepted } => self.end_proposal(env, accepted),
            answer => self.absorb(env, node, answer)?,
        }
        self.settle(env, node)
    }

    pub(super) fn tick(&mut self, env: &mut Env, node: &Node) -> Step {
        let log = &mut self.partition.log;
        self.upkeep = match self.upkeep.take() {
            None => log.upkeep().map(|job| Job::Planned(Box::new(job))),
            Some(Job::Planned(job)) => Some(Job::Done(job.run()?)),
            Some(Job::Done(done)) => {
                log.finish_upkeep(done);
                None
            }
        };
        self.fetch(env, node);
        self.expire_proposal(env);
        if self.partition.replica.next_review() == Review::Later {
            self.review(env, node);
        }
        self.settle(env, node)
    }

    fn produce(&mut self, env: &mut Env, node: &Node, call: Call, batch: Bytes, acks_all: bool) -> Step {
        let batch = batch::validate(batch, &Rules::UNLIMITED).expect("the producers make valid batches");
        let is_under_min_isr = || node.image.partition(self.id()).is_some_and(|state| state.is_under_min_isr());
        let appended = match env.bug == Some(Bug::MoveHighWatermarkBelowMinIsr) && acks_all && is_under_min_isr() {
            true => Err(WriteError::Refused(ResponseError::NotEnoughReplicas, None)),
            false => self.partition.append(env.instant(), env.wall(), batch, acks_all, None),
        };
        match appended {
            Ok(appended) => {
                env.checker.reached.note_if(appended.duplicate, Path::RetryRecognised);
                let answer = Message::Produced { base: appended.base };
                match acks_all {
                    true => self.partition.replica.await_commit(appended.next, (call, answer)),
                    false => env.answer(node.actor(), call, answer),
                }
            }
            Err(WriteError::Refused(error, _)) => {
                env.checker.reached.note_if(error == ResponseError::NotEnoughReplicas, Path::BelowMinIsr);
                env.answer(node.actor(), call, Message::Refused(error));
            }
            Err(WriteError::Fault(fault)) => return Err(fault.into()),
        }
        Ok(())
    }

    /// The checkers see each change before any client can.
    fn settle(&mut self, env: &mut Env, node: &Node) -> Step {
        if self.partition.replica.next_review() == Review::Now {
            self.review(env, node);
        }
        self.partition.assert_invariants();
        env.checker.observe(env.now, node.id, node.acting_as, &node.image, &self.partition)?;
        for ((call, answer), outcome) in self.partition.replica.drain_settled() {
            env.answer(node.actor(), call, outcome.map_or_else(Message::Refused, |()| answer));
        }
        self.wake_fetches(env, node)
    }
}

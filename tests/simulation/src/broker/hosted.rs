//! One partition on one broker: its role, its writes, its upkeep, and all that follows a change to it.

use bytes::Bytes;
use highwater_broker::core::Review;
use highwater_broker::partition::{Partition, WriteError};
use highwater_common::control::{IsrProposal, LogReport};
use highwater_common::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use highwater_common::{Offset, PartitionId, metadata};
use highwater_log::Log;
use highwater_wire::batch::{self, Rules};
use kafka_protocol::ResponseError;

use super::chores::Chores;
use super::groups::Coordinator;
use super::replication::{Fetching, Parked};
use super::transactions::Transactions;
use super::writes::Vouching;
use super::{Node, Step};
use crate::env::{Env, Pending};
use crate::message::{Call, Message};
use crate::plan::Bug;
use crate::reached::Path;
use crate::story::tell;

/// An answer that is sent once the high watermark allows.
pub type Waiter = (Call, Message);

pub struct Hosted {
    pub partition: Partition<Waiter>,
    pub(super) log_report: Option<LogReport>,
    pub(super) fetching: Fetching,
    pub(super) parked: Vec<Parked>,
    pub(super) proposal: Option<(Pending, IsrProposal)>,
    pub(super) coordinator: Option<Coordinator>,
    pub(super) transactions: Option<Transactions>,
    pub(super) vouching: Vec<Vouching>,
    pub(super) chores: Chores,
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
            transactions: None,
            vouching: Vec::new(),
            chores: Chores::default(),
        }
    }

    pub(super) fn id(&self) -> PartitionId {
        self.partition.log.id()
    }

    pub(super) fn awaits(&self, call: Call) -> bool {
        self.fetching.awaits(call)
            || self.awaits_verdict(call)
            || self.awaits_marker(call)
            || self.proposal.as_ref().is_some_and(|(pending, _)| pending.call == call)
    }

    pub(super) fn assign(&mut self, env: &mut Env, node: &Node, state: Option<&metadata::Partition>) -> Step {
        let is_added = |state: &metadata::Partition| state.reassignment.iter().any(|it| it.adding.contains(&node.id));
        let state = state.filter(|state| !(env.bug == Some(Bug::NeverCopy) && is_added(state)));
        let lax = state.filter(|_| env.bug == Some(Bug::MoveHighWatermarkBelowMinIsr));
        let lax = lax.map(|state| metadata::Partition { min_isr: 1, ..state.clone() });
        // A replica that does not know that it is being added keeps whatever log it has.
        let unaware = state.filter(|_| env.bug == Some(Bug::KeepOutdatedLog));
        let unaware = unaware.map(|state| metadata::Partition { reassignment: None, ..state.clone() });
        let (followed, end) = (self.partition.replica.following(), self.partition.log.end());
        self.partition.take_role(env.instant(), node.id, lax.as_ref().or(unaware.as_ref()).or(state))?;
        env.checker.reached.note_if(self.partition.log.end() < end, Path::OutdatedLogDropped);
        let Partition { replica, log } = &mut self.partition;
        if replica.following() != followed {
            if env.bug == Some(Bug::TruncateToHighWatermark) && replica.following().is_some() {
                log.truncate_to(replica.high_watermark())?;
                self.partition.note_cut();
            }
            self.drop_fetch();
        }
        let leaderless = state.filter(|state| state.leader.is_none());
        self.log_report = leaderless.map(|state| self.partition.log_report(state.leader_epoch));
        if **self.partition.log.topic() == *OFFSETS_TOPIC {
            self.assign_coordinator(env, &node.image)?;
        } else if **self.partition.log.topic() == *TRANSACTIONS_TOPIC {
            self.assign_transactions(env)?;
        }
        self.fetch(env, node);
        self.settle(env, node)
    }

    /// Gives up its role for good, and answers those who wait. It does not touch the disk.
    pub(super) fn retire(&mut self, env: &mut Env, node: &Node) {
        let Partition { replica, log } = &mut self.partition;
        replica.on_metadata(env.instant(), node.id, None, log.end());
        for ((call, _), _) in replica.drain_settled() {
            env.answer(node.actor(), call, Message::Refused(ResponseError::NotLeaderOrFollower));
        }
    }

    pub(super) fn receive(&mut self, env: &mut Env, node: &Node, call: Call, message: Message) -> Step {
        match message {
            Message::Produce { batch, acks_all, .. } => self.produce(env, node, call, batch, acks_all)?,
            Message::DeleteRecords { below, .. } => {
                let start = self.partition.log.start();
                let outcome = self.partition.delete_before(Some(below));
                if self.partition.log.start() > start {
                    tell!(env, "{}: broker {} deletes all below {below}", self.partition.name(), node.id);
                    env.checker.reached.note(Path::RecordsDeleted);
                }
                env.answer(node.actor(), call, outcome.map_or_else(Message::Refused, |_| Message::RecordsDeleted));
            }
            Message::Fetch(fetch) => self.serve_fetch(env, node, call, fetch)?,
            Message::CommitOffset(offset) => self.coordinate(env, node, call, Some(offset))?,
            Message::FetchOffset => self.coordinate(env, node, call, None)?,
            Message::IsrAltered { accepted } => self.end_proposal(env, accepted),
            Message::FetchStableOffset(group, epoch) => self.fetch_stable_offset(env, node, call, group, epoch)?,
            Message::Coordinate { id, request, about } => {
                self.coordinate_transaction(env, node, call, &id, request, about)?
            }
            Message::Write(write) => self.write(env, node, call, write)?,
            Message::Mark(_, order) => self.mark(env, node, call, order)?,
            answer if self.awaits_verdict(call) => self.hear_verdict(env, node, call, answer)?,
            answer if self.awaits_marker(call) => self.hear_of_marker(call, &answer),
            answer => self.absorb(env, node, answer)?,
        }
        self.settle(env, node)
    }

    pub(super) fn tick(&mut self, env: &mut Env, node: &Node) -> Step {
        self.do_chores(env, node)?;
        self.fetch(env, node);
        self.expire_proposal(env);
        self.vouching.retain(|it| it.is_awaited(env));
        if self.partition.replica.next_review() == Review::Later {
            self.review(env, node);
        }
        self.settle(env, node)
    }

    pub(super) fn produce(&mut self, env: &mut Env, node: &Node, call: Call, batch: Bytes, acks_all: bool) -> Step {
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
        self.advance_transactions(env, node)?;
        self.flush(env, node)?;
        if self.partition.replica.next_review() == Review::Now {
            self.review(env, node);
        }
        env.checker.observe(env.now, node.id, node.acting_as, &node.image, &self.partition)?;
        for ((call, answer), outcome) in self.partition.replica.drain_settled() {
            env.answer(node.actor(), call, outcome.map_or_else(Message::Refused, |()| answer));
        }
        self.wake_fetches(env, node)
    }
}

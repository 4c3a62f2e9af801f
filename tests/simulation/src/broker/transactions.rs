//! Runs the shipped transaction [`Shard`] on its partition, and sends its decisions' markers.

use std::collections::BTreeMap;

use highwater_broker::partition::Order;
use highwater_common::config::TransactionConfig;
use highwater_common::{LeaderEpoch, Offset, PartitionId, ProducerId};
use highwater_coordinator::Ticket;
use highwater_coordinator::transactions::{Decision, Effects, Ended, Loader, Request, Shard};
use highwater_wire::batch::{BatchBuilder, Codec};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::groups::{append, now, replay};
use super::{Hosted, Node, Step};
use crate::env::{Env, Pending};
use crate::message::{Actor, Call, Message};
use crate::plan::Bug;
use crate::reached::Path;
use crate::story::tell;

/// One leader epoch's shard.
pub struct Transactions {
    epoch: LeaderEpoch,
    shard: Shard,
    /// Where each write ends, by its id. The first is what was loaded.
    ends: Vec<Offset>,
    calls: BTreeMap<Ticket, Call>,
    deliveries: Vec<Delivery>,
}

/// A decision with the partitions that are still to commit its marker, and the calls to their leaders.
struct Delivery {
    decision: Decision,
    sent: BTreeMap<(StrBytes, i32), Pending>,
}

impl Hosted {
    pub(super) fn assign_transactions(&mut self, env: &mut Env) -> Step {
        let led = self.partition.replica.leading(None).ok().map(|leading| leading.epoch());
        self.transactions.take_if(|transactions| Some(transactions.epoch) != led);
        let Some(epoch) = led.filter(|_| self.transactions.is_none()) else { return Ok(()) };
        let (log, mut loader) = (&self.partition.log, Loader::default());
        replay(log, &mut loader)?;
        let shard = loader.finish(TransactionConfig::default(), epoch, log.end(), now(env));
        self.transactions =
            Some(Transactions { epoch, shard, ends: vec![log.end()], calls: BTreeMap::new(), deliveries: Vec::new() });
        Ok(())
    }

    fn loaded_shard(&mut self) -> Option<&mut Transactions> {
        self.transactions.as_mut().filter(|it| it.ends[0] <= self.partition.replica.high_watermark())
    }

    pub(super) fn coordinate_transaction(
        &mut self,
        env: &mut Env,
        node: &Node,
        call: Call,
        id: &StrBytes,
        request: Request,
        about: Option<PartitionId>,
    ) -> Step {
        // Nothing but a connection's order keeps the older protocol from ending the wrong transaction.
        let is_late =
            matches!(request, Request::End { bumps_epoch: false, .. }) && env.checker.transactions.is_outdated(call);
        if is_late && env.bug != Some(Bug::DeliverLateEnd) {
            return Ok(());
        }
        let may_ask = about.is_none_or(|id| node.image.partition(id).is_some())
            && (!request.may_write() || self.partition.replica.admit_write(true).is_ok());
        let Some(Transactions { shard, calls, .. }) = self.loaded_shard().filter(|_| may_ask) else {
            env.answer(node.actor(), call, Message::Refused(ResponseError::CoordinatorNotAvailable));
            return Ok(());
        };
        let ticket = env.mint();
        calls.insert(ticket, call);
        let effects = shard.handle(now(env), &mut || Some(ProducerId(env.mint() as i64)), id, ticket, request);
        self.carry_out(env, effects)
    }

    fn carry_out(&mut self, env: &mut Env, Effects { records, replies, decisions, ended }: Effects) -> Step {
        let Transactions { ends, calls, deliveries, .. } = self.transactions.as_mut().expect("they are its effects");
        if let Err(fatal) = append(env, &mut self.partition, BatchBuilder::new(Codec::None), &records, ends) {
            self.transactions = None;
            return Err(fatal);
        }
        for (id, ended) in ended {
            tell!(env, "the transaction of {id} is decided: {ended:?}");
            env.checker.reached.note(match ended {
                Ended::Committed => Path::TransactionCommitted,
                Ended::Aborted => Path::TransactionAborted,
                Ended::Fenced => Path::TransactionFenced,
                Ended::TimedOut => Path::TransactionTimedOut,
            });
        }
        for decision in decisions {
            env.checker.reached.note_if(decision.after == 0, Path::DecisionResumed);
            if decision.after > 0 || env.bug != Some(Bug::ForgetDecisions) {
                deliveries.push(Delivery { decision, sent: BTreeMap::new() });
            }
        }
        for reply in replies {
            let call = calls.remove(&reply.ticket).expect("a ticket gets one reply");
            let answer = reply.response.map_or_else(Message::Refused, Message::Coordinated);
            self.partition.replica.await_commit(ends[reply.after as usize], (call, answer));
        }
        Ok(())
    }

    /// Acts on deadlines, sends the markers that are due, and completes the decisions that have all theirs.
    pub(super) fn advance_transactions(&mut self, env: &mut Env, node: &Node) -> Step {
        let high_watermark = self.partition.replica.high_watermark();
        while let Some(Transactions { shard, ends, deliveries, .. }) = self.loaded_shard() {
            let is_due = |it: &Delivery| ends[it.decision.after as usize] <= high_watermark;
            deliveries.iter_mut().filter(|it| is_due(it)).for_each(|delivery| delivery.send(env, node));
            let effects = match deliveries.extract_if(.., |it| it.decision.partitions.is_empty()).next() {
                Some(Delivery { decision, .. }) => {
                    shard.marked(now(env), &mut || Some(ProducerId(env.mint() as i64)), &decision.id, decision.number)
                }
                None if shard.next_deadline().is_some_and(|due| due <= env.instant()) => shard.tick(now(env)),
                None => break,
            };
            self.carry_out(env, effects)?;
        }
        Ok(())
    }

    pub(super) fn awaits_marker(&self, call: Call) -> bool {
        self.transactions.iter().flat_map(|it| &it.deliveries).flat_map(|it| it.sent.values()).any(|it| it.call == call)
    }

    /// A refusal is left to time out, which paces the retries.
    pub(super) fn hear_of_marker(&mut self, call: Call, answer: &Message) {
        if !matches!(answer, Message::Marked | Message::Refused(ResponseError::InvalidProducerEpoch)) {
            return;
        }
        for Delivery { decision, sent } in self.transactions.iter_mut().flat_map(|it| &mut it.deliveries) {
            for ((topic, index), _) in sent.extract_if(.., |_, pending| pending.call == call) {
                decision.partitions.get_mut(&topic).map(|indexes| indexes.remove(&index));
            }
        }
    }
}

impl Delivery {
    fn send(&mut self, env: &mut Env, node: &Node) {
        let Self { decision: Decision { number, marker, partitions, .. }, sent } = self;
        sent.retain(|_, pending| env.now < pending.deadline);
        partitions.retain(|name, indexes| {
            let Some(topic) = node.image.topic_named(name) else { return false };
            for &index in indexes.iter() {
                let state = topic.partition(index).expect("a topic is made again with as many partitions");
                let Some(leader) = state.leader.filter(|_| !sent.contains_key(&(name.clone(), index))) else {
                    continue;
                };
                let is_named = env.bug != Some(Bug::RepeatMarkers);
                let (decision, leader_epoch) = is_named.then_some((*number, state.leader_epoch)).unzip();
                let order = Order { marker: *marker, decision, leader_epoch, topic: Some(topic.id) };
                let message = Message::Mark(PartitionId { topic: topic.id, index }, order);
                sent.insert((name.clone(), index), env.call(node.actor(), Actor::Broker(leader), message));
            }
            !indexes.is_empty()
        });
    }
}

//! A leader's side of transactions: has the coordinator vouch for a write, appends it, and appends markers.

use highwater_broker::partition::{Guard, Order, WriteError};
use highwater_coordinator::transactions::{Partitions, Request, Response};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::{Hosted, Node, Step};
use crate::env::{Env, Pending, offsets_partition, transactions_partition};
use crate::message::{Actor, Call, Content, Message, Write};
use crate::plan::Bug;
use crate::reached::Path;

/// A write that waits for its coordinator's word.
pub struct Vouching {
    asked: Pending,
    call: Call,
    write: Write,
    guard: Guard,
}

impl Vouching {
    pub fn is_awaited(&self, env: &Env) -> bool {
        env.now < self.asked.deadline
    }
}

fn refuse(env: &mut Env, node: &Node, call: Call, error: WriteError) -> Step {
    match error {
        WriteError::Refused(error, _) => env.answer(node.actor(), call, Message::Refused(error)),
        WriteError::Fault(fault) => return Err(fault.into()),
    }
    Ok(())
}

impl Hosted {
    pub(super) fn write(&mut self, env: &mut Env, node: &Node, call: Call, write: Write) -> Step {
        let guard = self.partition.guard(write.producer);
        let Some(guard) = guard.filter(|_| write.adds || env.bug != Some(Bug::SkipVerification)) else {
            return self.admit(env, node, call, write, guard);
        };
        let topic = StrBytes::from_string(self.partition.topic().to_string());
        let partitions = Partitions::from([(topic, [write.partition.index].into())]);
        let request = if write.adds { Request::Add } else { Request::Verify }(write.producer, partitions);
        let message = Message::Coordinate { id: write.id.clone(), request, about: Some(write.partition) };
        if let Some(coordinator) = transactions_partition(&node.image).and_then(|id| node.image.partition(id)?.leader) {
            let asked = env.call(node.actor(), Actor::Broker(coordinator), message);
            self.vouching.push(Vouching { asked, call, write, guard });
        }
        Ok(())
    }

    pub(super) fn awaits_verdict(&self, call: Call) -> bool {
        self.vouching.iter().any(|it| it.asked.call == call)
    }

    pub(super) fn hear_verdict(&mut self, env: &mut Env, node: &Node, asked: Call, answer: Message) -> Step {
        let waiting = self.vouching.extract_if(.., |it| it.asked.call == asked).next();
        let Vouching { call, write, guard, .. } = waiting.expect("the verdict is awaited");
        let error = match answer {
            Message::Coordinated(Response::Missing(missing)) if missing.is_empty() => {
                return self.admit(env, node, call, write, Some(guard));
            }
            Message::Refused(error) => error,
            _ => ResponseError::TransactionAbortable,
        };
        env.checker.reached.note_if(!error.is_retriable(), Path::WriteNotVouched);
        refuse(env, node, call, error.into())
    }

    fn admit(&mut self, env: &mut Env, node: &Node, call: Call, write: Write, guard: Option<Guard>) -> Step {
        if let Err(error) = self.partition.admit_transactional(write.producer, guard) {
            env.checker
                .reached
                .note_if(matches!(error, WriteError::Refused(ResponseError::NotEnoughReplicas, _)), Path::GuardBroken);
            return refuse(env, node, call, error);
        }
        match write.content {
            Content::Batch(batch) => self.produce(env, node, call, batch, true),
            Content::Offset(offset) if self.coordinates(true) => {
                self.commit_in_transaction(env, node, call, &write, offset)
            }
            Content::Offset(_) => refuse(env, node, call, ResponseError::CoordinatorNotAvailable.into()),
        }
    }

    pub(super) fn mark(&mut self, env: &mut Env, node: &Node, call: Call, order: Order) -> Step {
        if offsets_partition(&node.image) == Some(self.id()) && !self.coordinates(false) {
            return refuse(env, node, call, ResponseError::NotLeaderOrFollower.into());
        }
        let appended = match self.partition.append_marker(env.instant(), env.wall(), order) {
            Ok(appended) => appended,
            Err(error) => return refuse(env, node, call, error),
        };
        env.checker.reached.note_if(appended.duplicate, Path::MarkerRecognised);
        if !appended.duplicate {
            self.note_marker(order.marker, appended.next);
        }
        self.partition.replica.await_commit(appended.next, (call, Message::Marked));
        Ok(())
    }
}

//! Registers, and sends heartbeats with log reports.

use std::time::Duration;

use highwater_broker::core::Session;
use highwater_common::control::{Heartbeat, Reason, Register};
use highwater_common::metadata::{FEATURE_LEVEL, Registration};
use highwater_common::{BrokerEpoch, DirectoryId, IncarnationId, NodeId, PartitionId};
use uuid::Uuid;

use super::{Broker, Step};
use crate::env::{Env, Pending};
use crate::message::{Actor, Call, Message};
use crate::reached::Path;

pub struct Membership {
    directories: Vec<DirectoryId>,
    /// Until it is accepted.
    registering: Option<Box<Register>>,
    pending: Option<Pending>,
    next_call: Duration,
    stopping: bool,
}

fn registration(
    env: &mut Env,
    id: NodeId,
    directories: Vec<DirectoryId>,
    clean_stop: Option<BrokerEpoch>,
) -> Box<Register> {
    let registration = Registration {
        id,
        incarnation: IncarnationId(Uuid::from_u128(env.mint().into())),
        directories,
        rack: None,
        endpoints: Vec::new(),
        inter_broker_listener: String::new(),
        admin: None,
        min_isr: (env.plan.min_isr_moves && env.one_in(4)).then_some(env.plan.min_isr + 1),
        feature_level: FEATURE_LEVEL,
    };
    // Holdings count only after a forced recovery.
    Box::new(Register { registration, clean_stop, holdings: Vec::new() })
}

impl Membership {
    pub fn new(env: &mut Env, id: NodeId, directories: Vec<DirectoryId>, clean_stop: Option<BrokerEpoch>) -> Self {
        let registering = Some(registration(env, id, directories.clone(), clean_stop));
        Self { directories, registering, pending: None, next_call: env.now, stopping: false }
    }
}

impl Broker {
    /// Makes the next call, if it is due and the last one is over.
    pub(super) fn keep_membership(&mut self, env: &mut Env) {
        let Self { node, membership, hosted, folders, .. } = self;
        if env.now < membership.next_call || membership.pending.is_some_and(|pending| env.now < pending.deadline) {
            return;
        }
        let request = match (&membership.registering, node.session) {
            (None, Some(Session { broker, epoch, .. })) => {
                let serving = node.acting_as == Some(epoch) && !membership.stopping;
                let logs = hosted.values().filter(|_| serving).filter_map(|it| it.log_report.clone()).collect();
                let is_shown = |id| node.image.partition(id).is_some_and(|it| it.offline.contains(&broker));
                let is_news = |id: &PartitionId| folders.is_offline(*id) && !is_shown(*id);
                Message::Heartbeat(Box::new(Heartbeat {
                    broker,
                    epoch,
                    serving,
                    logs,
                    offline: node.image.hosted_on(broker).filter(is_news).collect(),
                }))
            }
            (request, _) => Message::Register(request.clone().expect("a broker without a session registers")),
        };
        membership.pending = Some(env.call(node.actor(), Actor::Controller, request));
        membership.next_call = env.now + env.plan.session_timeout / 5;
    }

    pub(super) fn beat_soon(&mut self, env: &mut Env) {
        self.membership.next_call = env.now;
        self.keep_membership(env);
    }

    /// The start of a clean stop.
    pub fn say_farewell(&mut self, env: &mut Env) {
        (self.membership.stopping, self.membership.pending) = (true, None);
        self.beat_soon(env);
    }

    pub(super) fn on_membership(&mut self, env: &mut Env, call: Call, answer: Message) -> Step {
        let Self { node, membership, .. } = self;
        if membership.pending.take_if(|pending| pending.call == call).is_none() {
            return Ok(());
        }
        match answer {
            Message::Registered(Ok(epoch)) => {
                membership.registering = None;
                node.session = Some(Session { broker: node.id, directory: membership.directories[0], epoch });
                self.poll_metadata(env);
                return self.take_roles(env, None);
            }
            Message::Heard(Err(refusal)) if refusal.reason == Reason::StaleBrokerEpoch => {
                env.checker.reached.note(Path::RegisteredAgain);
                membership.registering = Some(registration(env, node.id, membership.directories.clone(), None));
            }
            _ => {}
        }
        self.keep_membership(env);
        Ok(())
    }
}

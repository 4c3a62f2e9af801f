//! The one thread that decides. It feeds the [`Decider`] in order of urgency, and never waits for a commit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use highwater_common::control::{
    AllocateProducerIds, AlterIsr, AlterQuotas, AlterSettings, AlterUsers, CancelPlan, CreateAcls, CreatePartitions,
    CreateTopics, Decided, DeleteAcls, DeleteTopics, ElectLeaders, Heartbeat, Reassign, Refusal, Register, Registered,
    ReportLoad, StartPlan, UnregisterBroker,
};
use highwater_common::{BrokerEpoch, MetadataOffset, NodeId, QuorumId, Timestamp};
use highwater_net::Call;
use highwater_net::protocol::{Declined, Response};
use prometheus::Histogram;
use tokio::sync::{mpsc, oneshot};

use super::batches::Batches;
use super::loads::Loads;
use super::probe::Probes;
use crate::decide::Decider;
use crate::quorum::Decision;

/// More are declined, and their callers ask again.
const MAX_DEFERRED: usize = 1024;
const MAX_EVENTS_AT_ONCE: usize = 4096;

type Reply = oneshot::Sender<Response>;
/// Makes the response, given the offset from which an image shows what was decided.
type Respond = Box<dyn FnOnce(MetadataOffset) -> Response>;
type Outcome = Result<Respond, Refusal>;

pub enum Event {
    Request(Job, Reply),
    Tick,
    Committed(MetadataOffset),
    Suspect(NodeId, BrokerEpoch),
    Refused(NodeId, BrokerEpoch),
}

pub enum Proposal {
    Commit(Decision),
    /// There is nothing to write, but a deposed controller must not answer from its stale state.
    Confirm,
}

/// A request, and how to decide it.
pub struct Job {
    kind: Kind,
    decide: Box<dyn FnOnce(&mut Decider) -> Outcome + Send>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Urgent, and answered at once if it is accepted and decides nothing.
    Heartbeat,
    Urgent,
    /// Waits for all that is urgent, and for room in the next entry. It is what an operator needs in an emergency:
    /// to move a leader, or to rein in a client.
    Pressing,
    /// Waits for all that is pressing too.
    Deferrable,
}

impl Job {
    pub fn heartbeat(request: Heartbeat) -> Self {
        let decide = |decider: &mut Decider, request: &_| decider.heartbeat(Instant::now(), request);
        Self::new(Kind::Heartbeat, request, decide, |(), _| ())
    }

    pub fn register(request: Register, quorum: QuorumId) -> Self {
        let decide = move |decider: &mut Decider, request: &_| {
            decider.register(Instant::now(), request).map(|epoch| Registered { epoch, quorum })
        };
        Self::new(Kind::Urgent, request, decide, |registered, _| registered)
    }

    pub fn alter_isr(request: AlterIsr) -> Self {
        Self::new(Kind::Urgent, request, Decider::alter_isr, decided)
    }

    pub fn allocate_producer_ids(request: AllocateProducerIds) -> Self {
        Self::new(Kind::Urgent, request, Decider::allocate_producer_ids, |block, _| block)
    }

    pub fn create_topics(request: CreateTopics) -> Self {
        Self::new(Kind::Deferrable, request, |decider, request| Ok(decider.create_topics(request)), decided)
    }

    pub fn delete_topics(request: DeleteTopics) -> Self {
        Self::new(Kind::Deferrable, request, |decider, request| Ok(decider.delete_topics(request)), decided)
    }

    pub fn elect_leaders(request: ElectLeaders) -> Self {
        let decide = |decider: &mut Decider, request: &_| Ok(decider.elect_leaders(Instant::now(), request));
        Self::new(Kind::Pressing, request, decide, decided)
    }

    pub fn create_acls(request: CreateAcls) -> Self {
        Self::new(Kind::Pressing, request, |decider, request| Ok(decider.create_acls(request)), decided)
    }

    pub fn delete_acls(request: DeleteAcls) -> Self {
        Self::new(Kind::Pressing, request, |decider, request| Ok(decider.delete_acls(request)), decided)
    }

    pub fn alter_users(request: AlterUsers) -> Self {
        Self::new(Kind::Pressing, request, |decider, request| Ok(decider.alter_users(request)), decided)
    }

    pub fn alter_quotas(request: AlterQuotas) -> Self {
        Self::new(Kind::Pressing, request, |decider, request| Ok(decider.alter_quotas(request)), decided)
    }

    pub fn alter_settings(request: AlterSettings) -> Self {
        let decide = |decider: &mut Decider, request: &_| Ok(decider.alter_settings(Instant::now(), request));
        Self::new(Kind::Deferrable, request, decide, decided)
    }

    pub fn create_partitions(request: CreatePartitions) -> Self {
        Self::new(Kind::Deferrable, request, |decider, request| Ok(decider.create_partitions(request)), decided)
    }

    pub fn reassign(request: Reassign) -> Self {
        Self::new(Kind::Deferrable, request, |decider, request| Ok(decider.reassign(request)), decided)
    }

    pub fn unregister_broker(request: UnregisterBroker) -> Self {
        let decide = |decider: &mut Decider, request: &_| decider.unregister_broker(Instant::now(), request);
        Self::new(Kind::Deferrable, request, decide, decided)
    }

    pub fn report_load(request: ReportLoad, loads: Arc<Loads>) -> Self {
        let decide = move |decider: &mut Decider, request: &_| decider.note_load(request).map(|()| loads.keep(request));
        Self::new(Kind::Heartbeat, request, decide, |(), _| ())
    }

    pub fn start_plan(request: StartPlan) -> Self {
        let decide = |decider: &mut Decider, request: &StartPlan| decider.start_plan(&request.plan, Timestamp::now());
        Self::new(Kind::Deferrable, request, decide, decided)
    }

    pub fn cancel_plan(request: CancelPlan) -> Self {
        let decide = |decider: &mut Decider, request: &_| {
            decider.cancel_plan(*request, Timestamp::now());
            Ok(())
        };
        Self::new(Kind::Deferrable, request, decide, decided)
    }

    /// Counts the time from now until the desk gets to it, or drops it.
    pub fn timed(self, waits: &Histogram) -> Self {
        let timer = waits.start_timer();
        let decide = move |decider: &mut Decider| {
            timer.observe_duration();
            (self.decide)(decider)
        };
        Self { kind: self.kind, decide: Box::new(decide) }
    }

    fn new<C: Call + Send + 'static, T: 'static>(
        kind: Kind,
        request: C,
        decide: impl FnOnce(&mut Decider, &C) -> Result<T, Refusal> + Send + 'static,
        reply: fn(T, MetadataOffset) -> C::Reply,
    ) -> Self {
        let decide = move |decider: &mut Decider| -> Outcome {
            let value = decide(decider, &request)?;
            Ok(Box::new(move |offset| Response::to::<C>(&Ok(reply(value, offset)))))
        };
        Self { kind, decide: Box::new(decide) }
    }
}

fn decided<T>(value: T, visible_at: MetadataOffset) -> Decided<T> {
    Decided { value, visible_at }
}

pub struct Desk {
    decider: Decider,
    term: u64,
    batches: Batches<(Outcome, Reply)>,
    /// The pressing, and then the deferrable.
    deferred: [VecDeque<(Job, Reply)>; 2],
    outbox: mpsc::Sender<Proposal>,
    probes: Probes,
}

impl Desk {
    pub fn new(decider: Decider, term: u64, outbox: mpsc::Sender<Proposal>, probes: Probes) -> Self {
        Self { decider, term, batches: Batches::new(), deferred: Default::default(), outbox, probes }
    }

    /// Runs until the outbox is closed. Whoever still waits then finds their reply dropped.
    pub fn run(mut self, mut inbox: mpsc::Receiver<Event>) {
        // A broker may have died together with the controller before this one.
        for broker in self.decider.image().brokers().filter(|broker| !broker.fenced) {
            self.probes.start(broker);
        }
        let mut events = Vec::new();
        while !self.outbox.is_closed() {
            // Ticks, refused dials and the decider's own start leave their records to here.
            self.batches.add(self.decider.take_records());
            self.propose();
            let can_go_on = self.deferred.iter().any(|queue| !queue.is_empty()) && self.batches.has_room();
            if !can_go_on || !inbox.is_empty() {
                inbox.blocking_recv_many(&mut events, MAX_EVENTS_AT_ONCE);
            }
            // Heartbeats that are already here count before the sessions are looked at.
            events.sort_by_key(|event| matches!(event, Event::Tick));
            events.drain(..).for_each(|event| self.handle(event));
            if self.batches.has_room()
                && let Some((job, reply)) = self.deferred.iter_mut().find_map(VecDeque::pop_front)
                && !reply.is_closed()
            {
                self.decide(job, reply);
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Request(job, reply) if matches!(job.kind, Kind::Heartbeat | Kind::Urgent) => self.decide(job, reply),
            Event::Request(job, reply) => {
                let queue = &mut self.deferred[usize::from(job.kind == Kind::Deferrable)];
                if queue.len() < MAX_DEFERRED {
                    return queue.push_back((job, reply));
                }
                let why = format!("{MAX_DEFERRED} changes are waiting already");
                let _ = reply.send(Response::declined(Declined::NotActive { leader: None, why }));
            }
            Event::Tick => {
                self.decider.tick(Instant::now());
                if self.batches.has_room() {
                    self.decider.carry_out_plan(Instant::now(), Timestamp::now());
                }
            }
            Event::Committed(offset) => {
                self.batches.committed().into_iter().for_each(|(outcome, reply)| answer(outcome, reply, offset));
            }
            Event::Suspect(broker, epoch) => {
                let current = self.decider.image().broker(broker);
                if let Some(broker) = current.filter(|broker| broker.epoch == epoch) {
                    self.probes.start(broker);
                }
            }
            Event::Refused(broker, epoch) => self.decider.connection_refused(broker, epoch),
        }
    }

    fn decide(&mut self, job: Job, reply: Reply) {
        self.batches.add(self.decider.take_records());
        let outcome = (job.decide)(&mut self.decider);
        let records = self.decider.take_records();
        if job.kind == Kind::Heartbeat && outcome.is_ok() && records.is_empty() {
            return answer(outcome, reply, self.decider.image().offset());
        }
        self.batches.add(records);
        self.batches.wait((outcome, reply));
    }

    fn propose(&mut self) {
        let proposal = match self.batches.send() {
            None => return,
            Some(records) if records.is_empty() => Proposal::Confirm,
            Some(records) => Proposal::Commit(Decision::new(self.term, Timestamp::now(), &records)),
        };
        // With one batch out at a time there is room, so this fails only once the spell is over.
        let _ = self.outbox.try_send(proposal);
    }
}

fn answer(outcome: Outcome, reply: Reply, offset: MetadataOffset) {
    let _ = reply.send(match outcome {
        Ok(respond) => respond(offset),
        Err(refusal) => Response::declined(Declined::Refused(refusal)),
    });
}

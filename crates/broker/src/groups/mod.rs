//! The group coordinator, as a [`Machine`] on each partition of the offsets topic.

mod figures;

use std::time::{Duration, Instant};

use highwater_common::metadata::OFFSETS_TOPIC;
use highwater_coordinator::{
    Caller, Effects, GroupFigures, GroupInsight, Loader, Now, Reply, Request, Response, Shard,
};
use kafka_protocol::ResponseError;

use crate::node::Node;
use crate::partition::{Guard, Order};
use crate::progress::off_thread_if;
use crate::shards::{Answer, Door, Ended, Journal, Led, Machine};
use crate::transactions::Marking;

/// With no pause at all, the first of many members that start together has a generation to itself before the next one
/// arrives. Undoing that takes a heartbeat interval, and two with a cooperative assignor.
const MIN_INITIAL_DELAY: Duration = Duration::from_millis(100);
/// In a cluster with more partitions, matching patterns and assigning can take too long for a network thread.
const MAX_INLINE_PARTITIONS: usize = 10_000;

pub enum Message {
    /// With the guard of a TxnOffsetCommit that opens its transaction in the partition.
    Request(Caller, Box<Request>, Option<Guard>, Answer<Response>),
    /// The shard appends its partition's markers itself, so that it takes them in the log's order.
    Mark(Order, Answer<Marking>),
    Inspect(String, Answer<Option<GroupInsight>>),
    Figures(usize, Answer<(Vec<GroupFigures>, usize)>),
}

pub struct Groups(Shard);

impl Machine for Groups {
    const TOPIC: &str = OFFSETS_TOPIC;
    type Loader = Loader;
    type Message = Message;
    type Response = Response;

    fn loader(node: &Node) -> Loader {
        let mut config = node.config.groups.clone();
        config.initial_rebalance_delay = config.initial_rebalance_delay.max(MIN_INITIAL_DELAY);
        Loader::new(config, rand::random())
    }

    fn start(mut loader: Loader, partition: &Led, _: Door<Self>, now: Now) -> Self {
        loader.keep_open(|producer| partition.hosted.look(|it| it.log.open_transaction(producer).is_some()));
        Self(loader.finish(now, &partition.node.image.read()))
    }

    fn refuse(message: Message, error: ResponseError) {
        match message {
            Message::Request(.., answer) => drop(answer.send(Err(error))),
            Message::Mark(_, answer) => drop(answer.send(Err(error))),
            Message::Inspect(_, answer) => drop(answer.send(Err(error))),
            Message::Figures(_, answer) => drop(answer.send(Err(error))),
        }
    }

    fn take(&mut self, journal: &mut Journal<Response>, now: Now, message: Message) -> Result<(), Ended> {
        let image = &journal.partition.node.image;
        match message {
            Message::Inspect(group, answer) => drop(answer.send(Ok(self.0.inspect(&group, now, &image.read())))),
            Message::Figures(room, answer) => drop(answer.send(Ok(self.0.figures(&image.read(), room)))),
            Message::Mark(order, answer) => {
                journal.append(now)?;
                let Led { node, hosted, epoch } = &journal.partition;
                // In a later epoch another shard has read the log already, and would not know of the marker.
                let marking = match order.leader_epoch {
                    Some(named) if named != *epoch => Err(ResponseError::NotLeaderOrFollower),
                    _ => node.append_marker(hosted, Order { leader_epoch: Some(*epoch), ..order }),
                };
                if let Some(end) = marking.as_ref().ok().and_then(Marking::new_end) {
                    self.0.end_transaction(order.marker.producer_id, order.marker.commits);
                    journal.note_marker(end);
                }
                let _ = answer.send(marking);
            }
            Message::Request(caller, request, guard, answer) => {
                if let Err(error) = admit(&journal.partition, &request, guard) {
                    let _ = answer.send(Err(error));
                    return Ok(());
                }
                let (ticket, node) = (journal.ticket(answer), &journal.partition.node);
                let may_be_long = matches!(&*request, Request::ConsumerGroupHeartbeat(heartbeat)
                    if is_large(node) || heartbeat.subscribed_topic_regex.as_ref().is_some_and(|it| !it.is_empty()));
                let effects =
                    off_thread_if(may_be_long, || self.0.handle(now, &node.image.read(), &caller, ticket, *request));
                carry_out(journal, now, effects)?;
            }
        }
        Ok(())
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.0.next_deadline()
    }

    fn tick(&mut self, journal: &mut Journal<Response>, now: Now) -> Result<(), Ended> {
        let node = &journal.partition.node;
        let effects = off_thread_if(is_large(node), || self.0.tick(now, &node.image.read()));
        carry_out(journal, now, effects)
    }

    fn weight(&self) -> usize {
        self.0.group_count()
    }

    fn set_others(&mut self, groups: usize) {
        self.0.set_others(groups);
    }
}

/// Refusing up front what could not commit keeps its group's offsets readable meanwhile.
fn admit(partition: &Led, request: &Request, guard: Option<Guard>) -> Result<(), ResponseError> {
    use Request::*;
    let changes_offsets = matches!(request, OffsetCommit(_) | TxnOffsetCommit(..) | OffsetDelete(_) | DeleteGroups(_));
    if changes_offsets && !partition.can_commit() {
        return Err(ResponseError::CoordinatorNotAvailable);
    }
    let TxnOffsetCommit(producer, _) = request else { return Ok(()) };
    let admitted = partition.hosted.look(|partition| partition.admit_transactional(*producer, guard));
    admitted.map_err(|error| match partition.node.write_failed(error).0 {
        error if error.is_retriable() => ResponseError::CoordinatorLoadInProgress,
        error => error,
    })
}

fn carry_out(journal: &mut Journal<Response>, now: Now, effects: Effects) -> Result<(), Ended> {
    let Effects { records, transaction, replies, rebalances } = effects;
    rebalances.into_iter().for_each(|ended| journal.partition.node.timeline.record(figures::event(now.wall, ended)));
    for Reply { ticket, response, after } in replies {
        journal.reply(now, Reply { ticket, response: Ok(response), after });
    }
    match transaction {
        Some(producer) => journal.write_in_transaction(now, producer, &records),
        None => journal.write(now, &records),
    }
}

fn is_large(node: &Node) -> bool {
    node.image.read().partition_count() > MAX_INLINE_PARTITIONS
}

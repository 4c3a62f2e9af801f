//! The transaction coordinator, as a [`Machine`] on each partition of `__transaction_state`, and its dealings with the
//! leaders of a transaction's partitions: they ask it before they open one (`vouch`), and it sends them `markers`.

mod markers;
mod peers;
mod vouch;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use highwater_common::metadata::TRANSACTIONS_TOPIC;
use highwater_coordinator::transactions::{self, Decision, Effects, Filter, Listed, Loader, Request, Response, Shard};
use highwater_coordinator::{Now, WriteId};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use tokio::task::JoinSet;
use tracing::info;

pub use self::markers::{Marking, is_by_hand, orders_of};
pub use self::peers::Peers;
pub use self::vouch::Claim;
use crate::node::Node;
use crate::progress::off_thread_if;
use crate::shards::{Answer, Awaited, Door, Ended, Journal, Led, Machine};

/// Listing more ids can take too long for a network thread.
const MAX_INLINE_IDS: usize = 1_000;

pub enum Message {
    Request(StrBytes, Request, Answer<Response>),
    /// Every partition of an id's decision has committed its marker.
    Marked(StrBytes, u64),
    List(Arc<Filter>, Answer<Vec<Listed>>),
}

pub struct Transactions {
    shard: Shard,
    door: Door<Self>,
    /// Those whose records are not committed yet, oldest first.
    decided: VecDeque<Decision>,
    /// A task for each decision whose markers are being written. They end with the shard.
    deliveries: JoinSet<()>,
}

impl Node {
    /// Queues a request at the id's shard, if that is on this broker.
    pub async fn coordinate(&self, id: &StrBytes, request: Request) -> Result<Awaited<Response>, ResponseError> {
        if id.is_empty() || id.len() > highwater_coordinator::limits::MAX_STRING_BYTES {
            return Err(ResponseError::InvalidRequest);
        }
        Ok(self.transactions.of(self, id)?.ask(|answer| Message::Request(id.clone(), request, answer)).await)
    }
}

impl Machine for Transactions {
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    type Loader = Loader;
    type Message = Message;
    type Response = Response;

    fn loader(_: &Node) -> Loader {
        Loader::default()
    }

    fn start(loader: Loader, partition: &Led, door: Door<Self>, now: Now) -> Self {
        let shard = loader.finish(partition.node.config.transactions.clone(), partition.epoch, partition.end(), now);
        Self { shard, door, decided: VecDeque::new(), deliveries: JoinSet::new() }
    }

    fn refuse(message: Message, error: ResponseError) {
        match message {
            Message::Request(.., answer) => drop(answer.send(Err(error))),
            Message::List(_, answer) => drop(answer.send(Err(error))),
            Message::Marked(..) => {}
        }
    }

    fn take(&mut self, journal: &mut Journal<Response>, now: Now, message: Message) -> Result<(), Ended> {
        let effects = match message {
            Message::List(filter, answer) => {
                let listed = off_thread_if(self.shard.weight() > MAX_INLINE_IDS, || self.shard.list(&filter, now));
                let _ = answer.send(Ok(listed));
                return Ok(());
            }
            Message::Request(_, request, answer) if request.may_write() && !journal.partition.can_commit() => {
                let _ = answer.send(Err(ResponseError::CoordinatorNotAvailable));
                return Ok(());
            }
            Message::Request(id, request, answer) => {
                let (ticket, ids) = (journal.ticket(answer), &journal.partition.node.producer_ids);
                self.shard.handle(now, &mut || ids.take(), &id, ticket, request)
            }
            Message::Marked(id, number) => {
                self.shard.marked(now, &mut || journal.partition.node.producer_ids.take(), &id, number)
            }
        };
        self.carry_out(journal, now, effects)
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.shard.next_deadline()
    }

    fn tick(&mut self, journal: &mut Journal<Response>, now: Now) -> Result<(), Ended> {
        let effects = self.shard.tick(now);
        self.carry_out(journal, now, effects)
    }

    fn on_committed(&mut self, partition: &Led, write: WriteId) {
        while self.deliveries.try_join_next().is_some() {}
        while let Some(decision) = self.decided.pop_front_if(|decision| decision.after <= write) {
            let (node, door) = (partition.node.clone(), self.door.clone());
            self.deliveries.spawn(async move {
                let (id, number) = (decision.id.clone(), decision.number);
                markers::deliver(&node, decision).await;
                door.tell(Message::Marked(id, number)).await;
            });
        }
    }

    fn weight(&self) -> usize {
        self.shard.weight()
    }

    fn set_others(&mut self, weight: usize) {
        self.shard.set_others(weight);
    }
}

impl Transactions {
    fn carry_out(&mut self, journal: &mut Journal<Response>, now: Now, effects: Effects) -> Result<(), Ended> {
        let Effects { records, replies, decisions, ended } = effects;
        for (id, ended) in ended {
            journal.partition.node.meters.transactions[ended as usize].add(1);
            if ended == transactions::Ended::TimedOut {
                info!(
                    "aborting the transaction of {:?}, which has outlasted its timeout",
                    &id[..id.floor_char_boundary(200)]
                );
            }
        }
        self.decided.extend(decisions);
        replies.into_iter().for_each(|reply| journal.reply(now, reply));
        journal.write(now, &records)
    }
}

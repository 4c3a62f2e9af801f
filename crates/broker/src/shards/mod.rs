//! Runs a coordinator: a task for each partition of its internal topic that this broker leads.
//!
//! What groups and transactions do is `highwater_coordinator`'s business. This module loads its shards, writes their
//! records, and holds their replies until those records are committed.

mod journal;
mod led;
mod task;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use highwater_common::metadata::{Image, Partition};
use highwater_common::{LeaderEpoch, PartitionId};
use highwater_coordinator::{Now, Replay, WriteId, partition_for};
use kafka_protocol::ResponseError;
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

pub use self::journal::Journal;
pub use self::led::{Ended, Led};
use crate::hosted::Hosted;
use crate::node::Node;

/// How many requests wait for one shard. Beyond it, their connections wait.
const QUEUE: usize = 1024;

pub type Answer<T> = oneshot::Sender<Result<T, ResponseError>>;

/// One kind of shard, as its task drives it.
pub trait Machine: Sized + Send + 'static {
    const TOPIC: &str;
    type Loader: Replay + Send + 'static;
    type Message: Send + 'static;
    type Response: Send;

    fn loader(node: &Node) -> Self::Loader;
    /// All that the loader has read is committed.
    fn start(loader: Self::Loader, partition: &Led, door: Door<Self>, now: Now) -> Self;
    fn refuse(message: Self::Message, error: ResponseError);
    fn take(&mut self, journal: &mut Journal<Self::Response>, now: Now, message: Self::Message) -> Result<(), Ended>;
    fn next_deadline(&self) -> Option<Instant>;
    fn tick(&mut self, journal: &mut Journal<Self::Response>, now: Now) -> Result<(), Ended>;
    /// Hears at the end of each turn how far its writes are committed.
    fn on_committed(&mut self, _: &Led, _: WriteId) {}
    /// How much it takes of the broker's limit on what it coordinates.
    fn weight(&self) -> usize;
    fn set_others(&mut self, weight: usize);
}

pub struct Shards<M: Machine> {
    running: RwLock<BTreeMap<i32, Running<M>>>,
    /// The sum of their weights.
    weight: Arc<AtomicUsize>,
}

impl<M: Machine> Default for Shards<M> {
    fn default() -> Self {
        Self { running: RwLock::default(), weight: Arc::default() }
    }
}

/// Dropping it ends the task, and whoever waits for it is sent to find the new coordinator.
struct Running<M: Machine> {
    epoch: LeaderEpoch,
    door: Door<M>,
    _task: JoinSet<()>,
}

/// The way in to one shard.
pub struct Door<M: Machine>(mpsc::Sender<M::Message>);

impl<M: Machine> Clone for Door<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The partition of an internal topic that holds a group or a transactional id.
pub fn home<'i>(image: &'i Image, topic: &str, key: &str) -> Option<(PartitionId, &'i Partition)> {
    let topic = image.topic_named(topic)?;
    let index = partition_for(key, topic.partitions.len() as i32);
    Some((PartitionId { topic: topic.id, index }, topic.partition(index)?))
}

impl<M: Machine> Shards<M> {
    /// If the partition is of this coordinator's topic, runs its shard for as long as this broker leads it in `epoch`.
    pub fn assign(&self, node: &Arc<Node>, hosted: &Arc<Hosted>, epoch: Option<LeaderEpoch>) {
        if *hosted.topic != *M::TOPIC {
            return;
        }
        let (running, index) = (&mut *self.running.write(), hosted.id.index);
        match epoch {
            None => drop(running.remove(&index)),
            Some(epoch) if running.get(&index).is_some_and(|shard| shard.epoch == epoch) => {}
            Some(epoch) => {
                let (sender, inbox) = mpsc::channel(QUEUE);
                let (door, mut task) = (Door(sender), JoinSet::new());
                let partition = Led { node: node.clone(), hosted: hosted.clone(), epoch };
                task.spawn(task::run(partition, door.clone(), inbox, self.weight.clone()));
                running.insert(index, Running { epoch, door, _task: task });
            }
        }
    }

    pub fn stop(&self) {
        self.running.write().clear();
    }

    pub fn all(&self) -> Vec<Door<M>> {
        self.running.read().values().map(|shard| shard.door.clone()).collect()
    }

    pub fn at(&self, index: i32) -> Option<Door<M>> {
        self.running.read().get(&index).map(|shard| shard.door.clone())
    }

    /// The shard of a group or a transactional id.
    pub fn of(&self, node: &Node, key: &str) -> Result<Door<M>, ResponseError> {
        let id = home(&node.image.read(), M::TOPIC, key).map(|(id, _)| id);
        self.at(id.ok_or(ResponseError::CoordinatorNotAvailable)?.index).ok_or(ResponseError::NotCoordinator)
    }

    pub fn weight(&self) -> usize {
        self.weight.load(std::sync::atomic::Ordering::Relaxed)
    }
}

impl<M: Machine> Door<M> {
    /// Queues a message. Its answer is awaited apart, so that several can be under way.
    pub async fn ask<T>(&self, message: impl FnOnce(Answer<T>) -> M::Message) -> Awaited<T> {
        let (answer, awaited) = oneshot::channel();
        self.tell(message(answer)).await;
        Awaited(awaited)
    }

    pub async fn tell(&self, message: M::Message) {
        // If the task has ended, the message is dropped, and that is the answer.
        let _ = self.0.send(message).await;
    }
}

pub struct Awaited<T>(oneshot::Receiver<Result<T, ResponseError>>);

impl<T> Awaited<T> {
    pub async fn answer(self) -> Result<T, ResponseError> {
        self.0.await.unwrap_or(Err(ResponseError::NotCoordinator))
    }
}

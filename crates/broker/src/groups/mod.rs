//! Runs the group coordinator: a task for each partition of the offsets topic that this broker leads.
//!
//! What groups do is `highwater_coordinator`'s business. This module loads its shards, writes their records, and holds
//! their replies until those records are committed.

mod figures;
mod load;
mod task;

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_common::LeaderEpoch;
use highwater_common::metadata::OFFSETS_TOPIC;
use highwater_coordinator::{Caller, GroupFigures, GroupInsight, Request, Response, partition_for};
use kafka_protocol::ResponseError;
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::hosted::Hosted;
use crate::node::Node;

/// How many requests wait for one shard. Beyond it, their connections wait.
const QUEUE: usize = 1024;

type Answer<T> = oneshot::Sender<Result<T, ResponseError>>;

enum Message {
    Request(Caller, Box<Request>, Answer<Response>),
    Inspect(String, Answer<Option<GroupInsight>>),
    Figures(usize, Answer<(Vec<GroupFigures>, usize)>),
}

impl Message {
    fn refuse(self, error: ResponseError) {
        match self {
            Self::Request(.., answer) => drop(answer.send(Err(error))),
            Self::Inspect(_, answer) => drop(answer.send(Err(error))),
            Self::Figures(_, answer) => drop(answer.send(Err(error))),
        }
    }
}

#[derive(Default)]
pub struct Shards(RwLock<BTreeMap<i32, Running>>);

/// Dropping it ends the task, and whoever waits for it is sent to find the new coordinator.
struct Running {
    epoch: LeaderEpoch,
    door: Door,
    _task: JoinSet<()>,
}

/// The way in to one shard.
#[derive(Clone)]
pub struct Door(mpsc::Sender<Message>);

impl Shards {
    /// Runs the partition's shard for as long as this broker leads it in `epoch`.
    pub fn assign(&self, node: &Arc<Node>, hosted: &Arc<Hosted>, epoch: Option<LeaderEpoch>) {
        let (running, index) = (&mut *self.0.write(), hosted.id.index);
        match epoch {
            None => drop(running.remove(&index)),
            Some(epoch) if running.get(&index).is_some_and(|shard| shard.epoch == epoch) => {}
            Some(epoch) => {
                let (sender, inbox) = mpsc::channel(QUEUE);
                let mut task = JoinSet::new();
                task.spawn(task::run(node.clone(), hosted.clone(), epoch, inbox));
                running.insert(index, Running { epoch, door: Door(sender), _task: task });
            }
        }
    }

    pub fn stop(&self) {
        self.0.write().clear();
    }

    pub fn all(&self) -> Vec<Door> {
        self.0.read().values().map(|shard| shard.door.clone()).collect()
    }

    pub fn of_group(&self, node: &Node, group: &str) -> Result<Door, ResponseError> {
        let partitions = node.image.read().topic_named(OFFSETS_TOPIC).map(|topic| topic.partitions.len() as i32);
        let index = partition_for(group, partitions.ok_or(ResponseError::CoordinatorNotAvailable)?);
        self.0.read().get(&index).map(|shard| shard.door.clone()).ok_or(ResponseError::NotCoordinator)
    }
}

impl Door {
    /// Queues the request. Its answer is awaited apart, so that several can be under way.
    pub async fn submit(&self, caller: Caller, request: Request) -> Awaited<Response> {
        self.send(|answer| Message::Request(caller, Box::new(request), answer)).await
    }

    pub async fn inspect(&self, group: &str) -> Result<Option<GroupInsight>, ResponseError> {
        self.send(|answer| Message::Inspect(group.to_owned(), answer)).await.answer().await
    }

    async fn send<T>(&self, message: impl FnOnce(Answer<T>) -> Message) -> Awaited<T> {
        let (answer, awaited) = oneshot::channel();
        // If the task has ended, the message is dropped, and that is the answer.
        let _ = self.0.send(message(answer)).await;
        Awaited(awaited)
    }
}

pub struct Awaited<T>(oneshot::Receiver<Result<T, ResponseError>>);

impl<T> Awaited<T> {
    pub async fn answer(self) -> Result<T, ResponseError> {
        self.0.await.unwrap_or(Err(ResponseError::NotCoordinator))
    }
}

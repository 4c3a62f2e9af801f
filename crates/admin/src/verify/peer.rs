//! What a verification asks of one broker: answered here for this node, and by HTTP for the others.

use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::{AdminAddress, NodeId, Offset, PartitionId};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::report::{Checksum, Holdings, LocalReplica, Node};
use crate::survey::PATIENCE;
use crate::{Inspect, peers};

/// How long an answer may wait for a disk.
const DISK_PATIENCE: Duration = Duration::from_secs(5);
/// Bounds the threads and the memory that these requests take, also while a disk hangs.
static READING: Semaphore = Semaphore::const_new(4);

/// Runs `read` off the thread that serves health.
async fn blocking<I: Inspect, T: Send + 'static>(
    node: &Arc<I>,
    read: impl FnOnce(&I) -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    let node = node.clone();
    let done = tokio::time::timeout(DISK_PATIENCE, async {
        let turn = READING.acquire().await.expect("the semaphore stays open");
        tokio::task::spawn_blocking(move || (read(&node), turn).0).await.map_err(|error| error.to_string())?
    });
    done.await.map_err(|_| "its disk did not answer in time")?
}

pub(crate) async fn holdings(node: &Arc<impl Inspect>, topic: Option<String>) -> Result<Holdings, String> {
    blocking(node, move |node| node.holdings(topic.as_deref())).await
}

pub(crate) async fn set_aside(node: &Arc<impl Inspect>, topic: Option<String>) -> Result<Vec<String>, String> {
    blocking(node, move |node| node.set_aside(topic.as_deref())).await
}

pub(crate) async fn checksum(
    node: &Arc<impl Inspect>,
    id: PartitionId,
    from: i64,
    until: i64,
) -> Result<Checksum, String> {
    blocking(node, move |node| node.checksum(id, Offset(from), Offset(until))).await
}

pub(super) struct Peer<'a, I> {
    pub id: NodeId,
    pub admin: Option<AdminAddress>,
    /// The node that verifies.
    pub own: &'a Arc<I>,
    /// What that says of itself, which is too costly to ask for each request.
    pub verifier: &'a Node,
    pub is_own: bool,
}

impl<I: Inspect> Peer<'_, I> {
    async fn get<T: DeserializeOwned>(&self, route: String, patience: Duration) -> Result<T, String> {
        let peer = peers::Peer { id: self.id, admin: self.admin.clone() };
        peer.get(self.verifier, &format!("/api/v1/node/{route}"), Instant::now() + patience).await
    }

    pub async fn holdings(&self, topic: Option<&str>) -> Result<Holdings, String> {
        match self.is_own {
            true => holdings(self.own, topic.map(str::to_owned)).await,
            false => self.get(format!("holdings?{}", topic_query(topic)), PATIENCE).await,
        }
    }

    pub async fn set_aside(&self, topic: Option<&str>) -> Result<Vec<String>, String> {
        match self.is_own {
            true => set_aside(self.own, topic.map(str::to_owned)).await,
            false => self.get(format!("set-aside?{}", topic_query(topic)), DISK_PATIENCE).await,
        }
    }

    /// Its replica as it is now.
    pub async fn replica(&self, PartitionId { topic, index }: PartitionId) -> Option<LocalReplica> {
        let said = match self.is_own {
            true => crate::topics::local_replicas(&**self.own, topic, index..=index),
            false => self.get(format!("replicas/{topic}?first={index}&last={index}"), PATIENCE).await.ok()?,
        };
        said.replicas.into_iter().next()
    }

    /// Whether it has not been moved away, or deleted with its topic.
    pub fn is_assigned(&self, id: PartitionId) -> bool {
        self.own.with_image(|image| image.partition(id).is_some_and(|it| it.replicas.contains(&self.id))) != Ok(false)
    }

    pub async fn checksum(&self, id: PartitionId, from: i64, until: i64) -> Result<Checksum, String> {
        let PartitionId { topic, index } = id;
        match self.is_own {
            true => checksum(self.own, id, from, until).await,
            false => self.get(format!("checksum/{topic}/{index}?from={from}&until={until}"), DISK_PATIENCE).await,
        }
    }
}

/// A valid name needs no escaping.
pub(crate) fn topic_query(topic: Option<&str>) -> String {
    topic.map_or_else(String::new, |topic| format!("topic={topic}"))
}

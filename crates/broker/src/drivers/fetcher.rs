//! Replicates from one leader, over one connection and one fetch session. A round costs what changed in it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_client::Connection;
use highwater_common::{BrokerEpoch, EpochEnd, LeaderEpoch, NodeId, Offset, PartitionId, Timestamp, TopicId};
use highwater_log::ReplicateError;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic, ReplicaState};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{ApiVersionsRequest, BrokerId, FetchRequest, FetchResponse};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tracing::{debug, warn};

use super::chores;
use crate::hosted::Hosted;
use crate::node::Node;
use crate::partition::{Cursor, Replicated};

/// How a follower's client id starts, by which a leader gives its requests memory before it has read them.
pub const FOLLOWER_CLIENT_ID: &str = "highwater-follower-";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a reply may take beyond the time that the leader is asked to wait.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
/// Most refusals mean that the leader is a moment behind in the metadata, so the first pauses are short.
const MIN_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// Failures in a row after which they are worth a warning: some seconds' worth.
const PERSISTENT_FAILURES: u32 = 14;

/// Dropping it ends the task.
pub struct Fetcher {
    news: Arc<News>,
    _task: JoinSet<()>,
}

/// Partitions that have started or stopped following this leader, or follow it in a new epoch.
#[derive(Default)]
struct News {
    partitions: Mutex<BTreeMap<PartitionId, Arc<Hosted>>>,
    arrived: Notify,
}

impl Fetcher {
    pub fn spawn(node: Arc<Node>, leader: NodeId) -> Self {
        let news = Arc::<News>::default();
        let mut task = JoinSet::new();
        let (followed, changed, paused) = Default::default();
        task.spawn(Task { node, leader, news: news.clone(), followed, changed, paused }.run());
        Self { news, _task: task }
    }

    /// Takes effect at the next [`Self::wake`], or sooner.
    pub fn reconsider(&self, hosted: &Arc<Hosted>) {
        self.news.partitions.lock().insert(hosted.id, hosted.clone());
    }

    pub fn wake(&self) {
        if !self.news.partitions.lock().is_empty() {
            self.news.arrived.notify_one();
        }
    }
}

struct Task {
    node: Arc<Node>,
    leader: NodeId,
    news: Arc<News>,
    followed: HashMap<PartitionId, Followed>,
    /// Those whose entries in the leader's session may be out of date.
    changed: BTreeSet<PartitionId>,
    /// Those left out after a failure, by when they are tried again.
    paused: BTreeSet<(Instant, PartitionId)>,
}

struct Followed {
    hosted: Arc<Hosted>,
    /// What the leader's session holds.
    asked: Option<Cursor>,
    failures: u32,
    paused_until: Option<Instant>,
}

/// A connection to one incarnation of the leader, from one of ours.
struct Link {
    connection: Connection,
    leaders_epoch: BrokerEpoch,
    our_epoch: BrokerEpoch,
    session_id: i32,
    session_epoch: i32,
}

fn pause_after(failures: u32) -> Duration {
    MIN_PAUSE.saturating_mul(1 << failures.min(16)).min(MAX_PAUSE)
}

impl Task {
    async fn run(mut self) {
        let mut failures = 0;
        loop {
            self.take_news();
            if self.followed.is_empty() {
                self.news.arrived.notified().await;
                continue;
            }
            if let Err(why) = self.follow(&mut failures).await {
                failures += 1;
                match failures {
                    PERSISTENT_FAILURES => warn!("cannot replicate from broker {}: {why}", self.leader),
                    _ => debug!("cannot replicate from broker {}: {why}", self.leader),
                }
                let _ = tokio::time::timeout(pause_after(failures), self.news.arrived.notified()).await;
            }
        }
    }

    /// Fetches over one connection, until it fails or nothing is left to fetch.
    async fn follow(&mut self, failures: &mut u32) -> Result<(), String> {
        let mut link = self.connect().await?;
        self.changed = self.followed.keys().copied().collect();
        self.followed.values_mut().for_each(|followed| followed.asked = None);
        loop {
            self.take_news();
            let request = self.next_request(&link);
            if self.followed.is_empty() {
                return Ok(());
            }
            if request.topics.is_empty() && link.session_id == 0 {
                self.change_of_plan().await;
                continue;
            }
            let response = self.exchange(&mut link, &request).await?;
            if let Some(error) = ResponseError::try_from_code(response.error_code) {
                return Err(format!("it answered {error}"));
            }
            (link.session_id, link.session_epoch) = match response.session_id {
                0 if self.followed.values().any(|it| it.asked.is_some()) => return Err("it gave no session".into()),
                // Forgetting its last partition has ended the session.
                0 => (0, 0),
                id => (id, link.session_epoch.checked_add(1).unwrap_or(1)),
            };
            *failures = 0;
            self.absorb(response);
        }
    }

    async fn connect(&self) -> Result<Link, String> {
        let node = &self.node;
        let (address, leaders_epoch) = {
            let image = node.image.read();
            let leader = image.broker(self.leader).ok_or("it is not registered")?;
            let address = leader.registration.inter_broker_address().ok_or("it has no inter-broker listener")?;
            (address.clone(), leader.epoch)
        };
        let our_epoch = node.broker_epoch().ok_or("this broker is not registered")?;
        let client_id = format!("{FOLLOWER_CLIENT_ID}{}", node.id);
        let connection = Connection::open(&address, &client_id, CONNECT_TIMEOUT).await.map_err(|e| e.to_string())?;
        Ok(Link { connection, leaders_epoch, our_epoch, session_id: 0, session_epoch: 0 })
    }

    fn is_outdated(&self, link: &Link) -> bool {
        let leaders_epoch = self.node.image.read().broker(self.leader).map(|leader| leader.epoch);
        (leaders_epoch, self.node.broker_epoch()) != (Some(link.leaders_epoch), Some(link.our_epoch))
    }

    fn take_news(&mut self) {
        for (id, hosted) in std::mem::take(&mut *self.news.partitions.lock()) {
            let known = self.followed.remove(&id);
            if let Some(until) = known.as_ref().and_then(|known| known.paused_until) {
                self.paused.remove(&(until, id));
            }
            let asked = known.and_then(|known| known.asked);
            self.followed.insert(id, Followed { hosted, asked, failures: 0, paused_until: None });
            self.changed.insert(id);
        }
        while let Some(&(_, id)) = self.paused.first().filter(|(until, _)| *until <= Instant::now()) {
            self.paused.pop_first();
            self.followed.get_mut(&id).expect("a paused partition is followed").paused_until = None;
            self.changed.insert(id);
        }
    }

    /// Completes when the session should be told of other partitions.
    async fn change_of_plan(&self) {
        match self.paused.first() {
            Some(&(until, _)) => drop(tokio::time::timeout_at(until.into(), self.news.arrived.notified()).await),
            None => self.news.arrived.notified().await,
        }
    }

    fn next_request(&mut self, link: &Link) -> FetchRequest {
        let config = &self.node.config;
        let me = ReplicaState::default().with_replica_id(BrokerId(self.node.id.0)).with_replica_epoch(link.our_epoch.0);
        let mut request = FetchRequest::default()
            .with_replica_state(me)
            .with_max_wait_ms(config.replica_fetch_wait_max.as_millis() as i32)
            .with_min_bytes(1)
            .with_max_bytes(config.replica_fetch_response_max_bytes as i32)
            .with_session_id(link.session_id)
            .with_session_epoch(link.session_epoch);
        for id in std::mem::take(&mut self.changed) {
            let Some(followed) = self.followed.get_mut(&id) else { continue };
            let is_paused = followed.paused_until.is_some();
            let cursor = if is_paused { None } else { followed.hosted.look(|it| it.cursor_at(self.leader)) };
            let topic = id.topic.0;
            match (std::mem::replace(&mut followed.asked, cursor), cursor) {
                (_, Some(cursor)) => {
                    if request.topics.last().is_none_or(|last| last.topic_id != topic) {
                        request.topics.push(FetchTopic::default().with_topic_id(topic));
                    }
                    let partition = FetchPartition::default()
                        .with_partition(id.index)
                        .with_current_leader_epoch(cursor.leader_epoch.map_or(-1, |epoch| epoch.0))
                        .with_fetch_offset(cursor.offset.0)
                        .with_last_fetched_epoch(cursor.last_epoch.map_or(-1, |epoch| epoch.0))
                        .with_partition_max_bytes(config.replica_fetch_max_bytes as i32);
                    request.topics.last_mut().expect("just pushed").partitions.push(partition);
                }
                (Some(_), None) => {
                    let forgotten = &mut request.forgotten_topics_data;
                    if forgotten.last().is_none_or(|last| last.topic_id != topic) {
                        forgotten.push(ForgottenTopic::default().with_topic_id(topic));
                    }
                    forgotten.last_mut().expect("just pushed").partitions.push(id.index);
                }
                (None, None) => {}
            }
            if cursor.is_none() && !is_paused {
                self.followed.remove(&id);
            }
        }
        request
    }

    async fn exchange(&self, link: &mut Link, request: &FetchRequest) -> Result<FetchResponse, String> {
        let deadline = Instant::now() + self.node.config.replica_fetch_wait_max + REPLY_TIMEOUT;
        let pending = link.connection.send(request, deadline).await.map_err(|error| error.to_string())?;
        let mut has_nudged = false;
        loop {
            let response = tokio::select! {
                biased;
                response = link.connection.receive(&pending, deadline) => Some(response),
                () = self.change_of_plan(), if !has_nudged => None,
                () = self.news.arrived.notified(), if has_nudged => None,
            };
            if self.is_outdated(link) {
                return Err("one of the two brokers has registered again".into());
            }
            if let Some(response) = response {
                return response.map_err(|error| error.to_string());
            }
            // Any further request ends the leader's long poll. Its own answer is skipped.
            if !std::mem::replace(&mut has_nudged, true) {
                let nudge = link.connection.send(&ApiVersionsRequest::default(), deadline).await;
                drop(nudge.map_err(|error| error.to_string())?);
            }
        }
    }

    fn absorb(&mut self, response: FetchResponse) {
        let wall = Timestamp::now();
        let has_cuts = response.responses.iter().flat_map(|topic| &topic.partitions).any(is_diverging);
        for topic in response.responses {
            for data in topic.partitions {
                let id = PartitionId { topic: TopicId(topic.topic_id), index: data.partition_index };
                let Some(followed) = self.followed.get_mut(&id) else { continue };
                let Some(asked) = followed.asked else { continue };
                match replicate(&self.node, &followed.hosted, wall, self.leader, asked, &data) {
                    Ok(has_moved) => {
                        followed.failures = 0;
                        self.changed.extend(has_moved.then_some(id));
                    }
                    Err(why) if followed.paused_until.is_none() => {
                        followed.failures += 1;
                        if followed.failures == PERSISTENT_FAILURES {
                            warn!(
                                "cannot replicate {}-{} from broker {}: {why}",
                                followed.hosted.topic, id.index, self.leader
                            );
                        }
                        self.paused.insert((
                            *followed.paused_until.insert(Instant::now() + pause_after(followed.failures)),
                            id,
                        ));
                        self.changed.insert(id);
                    }
                    Err(_) => {}
                }
            }
        }
        // After an unclean election a cut can lower a high watermark, and the saved one must not outlive that.
        if has_cuts && let Err(fault) = self.node.progress.track(true, || chores::save_high_watermarks(&self.node)) {
            self.node.disk_failed(&fault);
        }
    }
}

fn is_diverging(data: &PartitionData) -> bool {
    data.diverging_epoch.epoch >= 0
}

/// Applies the leader's answer for one partition, and says whether it was meant to move the log's end.
fn replicate(
    node: &Node,
    hosted: &Arc<Hosted>,
    wall: Timestamp,
    leader: NodeId,
    asked: Cursor,
    data: &PartitionData,
) -> Result<bool, String> {
    if let Some(error) = ResponseError::try_from_code(data.error_code) {
        return Err(format!("it answered {error}"));
    }
    let batches = data.records.as_deref().unwrap_or_default();
    let diverging = &data.diverging_epoch;
    let is_diverging = is_diverging(data);
    let answer = match is_diverging {
        true => {
            Replicated::Diverging(EpochEnd { epoch: LeaderEpoch(diverging.epoch), end: Offset(diverging.end_offset) })
        }
        false => Replicated::Records { batches, high_watermark: Offset(data.high_watermark) },
    };
    let result = hosted.change(|partition| {
        let may_wait = is_diverging || (!batches.is_empty() && partition.log.append_may_wait(batches.len()));
        node.progress.track(may_wait, || partition.replicate(wall, leader, asked, answer))
    });
    if let Err(ReplicateError::Fault(fault)) = &result {
        node.disk_failed(fault);
    }
    result.map(|()| is_diverging || !batches.is_empty()).map_err(|error| error.to_string())
}

//! Replicates from one leader, over one connection and one fetch session. A round costs what changed in it.

mod answer;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_client::Connection;
use highwater_common::{BrokerEpoch, NodeId, Offset, PartitionId, Timestamp, TopicId};
use highwater_wire::fetch_reply::COMPACTED_TAG;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic, ReplicaState};
use kafka_protocol::messages::{ApiVersionsRequest, BrokerId, FetchRequest, FetchResponse};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;
use tracing::{debug, warn};

pub use self::answer::tagged_offset;
use super::chores;
use crate::core::Holding;
use crate::hosted::Hosted;
use crate::node::Node;
use crate::partition::Cursor;
use crate::throttles::Side;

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
const WARNING_INTERVAL: Duration = Duration::from_mins(1);

/// How long a round waits for the syncs that its topics ask for. A partition that is slower sits out.
const MAX_SYNC_WAIT: Duration = Duration::from_secs(1);

/// One task for each broker that has led a partition of ours.
#[derive(Default)]
pub struct Fetchers(Mutex<HashMap<NodeId, Fetcher>>);

/// Dropping it ends the task.
type Fetcher = (Arc<News>, JoinSet<()>);

/// Partitions that have started or stopped following this leader, follow it in a new epoch, or have something to tell it.
#[derive(Default)]
struct News {
    partitions: Mutex<BTreeMap<PartitionId, Arc<Hosted>>>,
    arrived: Notify,
}

impl Fetchers {
    /// Takes effect at the next [`Self::wake`], or sooner.
    pub fn reconsider(&self, node: &Arc<Node>, leader: NodeId, hosted: &Arc<Hosted>) {
        let spawn = || {
            let (news, mut task) = (Arc::<News>::default(), JoinSet::new());
            let (followed, changed, paused, warned) = Default::default();
            task.spawn(
                Task { node: node.clone(), leader, news: news.clone(), followed, changed, paused, warned }.run(),
            );
            (news, task)
        };
        self.0.lock().entry(leader).or_insert_with(spawn).0.partitions.lock().insert(hosted.id, hosted.clone());
    }

    pub fn wake(&self) {
        for (news, _) in self.0.lock().values().filter(|(news, _)| !news.partitions.lock().is_empty()) {
            news.arrived.notify_one();
        }
    }

    /// Has a follower tell its leader how far it has let go of old records.
    pub fn restate(&self, hosted: &Arc<Hosted>) {
        let Some((leader, _)) = hosted.look(|partition| partition.replica.following()) else { return };
        if let Some((news, _)) = self.0.lock().get(&leader) {
            news.partitions.lock().insert(hosted.id, hosted.clone());
            news.arrived.notify_one();
        }
    }

    pub fn stop(&self) {
        self.0.lock().clear();
    }
}

/// Dials another broker as a follower, and gives the epoch that it is registered under.
pub async fn connect(node: &Node, other: NodeId) -> Result<(Connection, BrokerEpoch), String> {
    let (address, epoch) = {
        let image = node.image.read();
        let broker = image.broker(other).ok_or("it is not registered")?;
        // This broker's TLS and login are for its own choice of listener, which differs while that is being changed.
        let address = broker.registration.address(&node.config.inter_broker_listener);
        (
            address.or(broker.registration.inter_broker_address()).ok_or("it has no inter-broker listener")?.clone(),
            broker.epoch,
        )
    };
    let client_id = format!("{FOLLOWER_CLIENT_ID}{}", node.id);
    let connection = Connection::open(&address, &client_id, CONNECT_TIMEOUT).await.map_err(|e| e.to_string())?;
    Ok((connection, epoch))
}

/// What a follower does next about one partition.
enum Next {
    Ask { cursor: Cursor, holding: Holding, max_bytes: usize },
    SitOut { until: Instant },
    Stop,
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
    /// The last warning about a partition.
    warned: Option<(Instant, String)>,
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
            self.await_syncs().await;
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
        let our_epoch = self.node.broker_epoch().ok_or("this broker is not registered")?;
        let (connection, leaders_epoch) = connect(&self.node, self.leader).await?;
        Ok(Link { connection, leaders_epoch, our_epoch, session_id: 0, session_epoch: 0 })
    }

    /// The next request tells the leader what is here, and where a topic asks for it, that must be synced by then.
    async fn await_syncs(&self) {
        let changed = self.changed.iter().filter_map(|id| self.followed.get(id)).filter(|it| it.paused_until.is_none());
        let waits = changed.filter(|followed| followed.hosted.config().syncs_before_commit()).map(|followed| {
            let (ack, synced) = oneshot::channel();
            followed.hosted.change(|partition| partition.replica.await_sync(partition.log.end(), ack));
            synced
        });
        for (synced, deadline) in
            Vec::from_iter(waits).into_iter().zip(std::iter::repeat(Instant::now() + MAX_SYNC_WAIT))
        {
            let _ = tokio::time::timeout_at(deadline.into(), synced).await;
        }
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
        let (config, now) = (&self.node.config, Instant::now());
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
            let next = match followed.paused_until {
                Some(until) => Next::SitOut { until },
                None => next_for(&self.node, self.leader, &followed.hosted, now),
            };
            let (topic, was_asked) = (id.topic.0, followed.asked.take().is_some());
            match next {
                Next::Ask { cursor, holding, max_bytes } => {
                    followed.asked = Some(cursor);
                    if request.topics.last().is_none_or(|last| last.topic_id != topic) {
                        request.topics.push(FetchTopic::default().with_topic_id(topic));
                    }
                    let mut partition = FetchPartition::default()
                        .with_partition(id.index)
                        .with_current_leader_epoch(cursor.leader_epoch.map_or(-1, |epoch| epoch.0))
                        .with_fetch_offset(cursor.offset.0)
                        .with_last_fetched_epoch(cursor.last_epoch.map_or(-1, |epoch| epoch.0))
                        .with_log_start_offset(holding.log_start.0)
                        .with_partition_max_bytes(max_bytes as i32);
                    if holding.cleaned_to > Offset(0) {
                        partition
                            .unknown_tagged_fields
                            .insert(COMPACTED_TAG, holding.cleaned_to.0.to_be_bytes().to_vec().into());
                    }
                    request.topics.last_mut().expect("just pushed").partitions.push(partition);
                    continue;
                }
                Next::SitOut { until } => drop(self.paused.insert((*followed.paused_until.insert(until), id))),
                Next::Stop => drop(self.followed.remove(&id)),
            }
            if was_asked {
                let forgotten = &mut request.forgotten_topics_data;
                if forgotten.last().is_none_or(|last| last.topic_id != topic) {
                    forgotten.push(ForgottenTopic::default().with_topic_id(topic));
                }
                forgotten.last_mut().expect("just pushed").partitions.push(id.index);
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
        let has_cuts = response.responses.iter().flat_map(|topic| &topic.partitions).any(answer::is_diverging);
        for topic in response.responses {
            for data in topic.partitions {
                let id = PartitionId { topic: TopicId(topic.topic_id), index: data.partition_index };
                let Some(followed) = self.followed.get_mut(&id) else { continue };
                let Some(asked) = followed.asked else { continue };
                match answer::apply(&self.node, &followed.hosted, wall, self.leader, asked, &data) {
                    Ok(has_moved) => {
                        followed.failures = 0;
                        self.changed.extend(has_moved.then_some(id));
                    }
                    Err(why) if followed.paused_until.is_none() => {
                        followed.failures += 1;
                        // One cause tends to befall all of a leader's partitions.
                        let is_new = |(at, told): &(Instant, String)| *told != why || at.elapsed() > WARNING_INTERVAL;
                        if followed.failures == PERSISTENT_FAILURES && self.warned.as_ref().is_none_or(is_new) {
                            let (topic, index, leader) = (&followed.hosted.topic, id.index, self.leader);
                            warn!("cannot replicate {topic}-{index}, and perhaps others, from broker {leader}: {why}");
                            self.warned = Some((Instant::now(), why));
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
        if has_cuts {
            self.node.progress.track(true, || chores::save_high_watermarks(&self.node));
        }
    }
}

fn next_for(node: &Node, leader: NodeId, hosted: &Hosted, now: Instant) -> Next {
    hosted.look(|partition| {
        let Some((cursor, pace)) = partition.cursor_at(leader).zip(partition.replica.pace()) else { return Next::Stop };
        if partition.owes_sync() {
            return Next::SitOut { until: now + MIN_PAUSE };
        }
        let brakes = node.throttles.brakes(node, Side::Follower, partition.log.config(), hosted.id.index, pace);
        // One that has all that is committed is about to join the ISR, and the high watermark may wait for it.
        match brakes.hold_until(now).filter(|_| !partition.replica.has_caught_up()) {
            Some(until) => Next::SitOut { until },
            None => {
                let max_bytes = brakes.portion().min(node.config.replica_fetch_max_bytes as usize);
                Next::Ask { cursor, holding: partition.holding(), max_bytes }
            }
        }
    })
}

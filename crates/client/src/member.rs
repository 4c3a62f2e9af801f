//! One member of a KIP-848 group that reads one topic. Fetching, and when to send heartbeats, are left to the caller.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use highwater_common::{IncarnationId, Offset, TopicId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use tokio::time::Instant;

use crate::error::Asked;
use crate::{Cluster, Error, Topic, text};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// How long the member may take to give up a partition: the Java client's default.
const REBALANCE_TIMEOUT_MS: i32 = 300_000;
const MIN_HEARTBEAT_INTERVAL_MS: i32 = 10;

#[derive(Debug)]
pub struct Member {
    cluster: Cluster,
    group: String,
    topic: (String, TopicId),
    id: String,
    epoch: i32,
    owned: BTreeSet<i32>,
    target: BTreeSet<i32>,
    due: Instant,
}

impl Member {
    /// It joins with its first heartbeat.
    pub fn new(cluster: &Cluster, group: &str, topic: &Topic) -> Self {
        Self {
            cluster: cluster.clone(),
            group: group.to_owned(),
            topic: (topic.name.clone(), topic.id),
            id: IncarnationId::random().to_string(),
            epoch: JOINING,
            owned: BTreeSet::new(),
            target: BTreeSet::new(),
            due: Instant::now(),
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// When the next heartbeat should be sent.
    pub fn due(&self) -> Instant {
        self.due
    }

    /// The partitions that the coordinator wants it to have, if they are not those that it has.
    pub fn reassignment(&self) -> Option<&BTreeSet<i32>> {
        (self.target != self.owned).then_some(&self.target)
    }

    /// The next heartbeat says that it reads these and no others. Commit the others first.
    pub fn own(&mut self, partitions: BTreeSet<i32>) {
        (self.owned, self.due) = (partitions, Instant::now());
    }

    /// Gives up everything after an error that [`Error::is_fenced`]. The next heartbeat joins again.
    pub fn start_over(&mut self) {
        (self.epoch, self.target) = (JOINING, BTreeSet::new());
        self.own(BTreeSet::new());
    }

    /// Every heartbeat says all, so that an answer that is lost or cancelled is made up for by the next.
    pub async fn heartbeat(&mut self, deadline: impl Into<Instant>) -> Result<(), Error> {
        let owned = Vec::from_iter(self.owned.iter().copied());
        let owned = TopicPartitions::default().with_topic_id(self.topic.1.0).with_partitions(owned);
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_member_epoch(self.epoch)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_subscribed_topic_names(Some(vec![text(&self.topic.0)]))
            .with_topic_partitions(Some(if self.owned.is_empty() { Vec::new() } else { vec![owned] }));
        self.send(request, deadline.into()).await
    }

    pub async fn commit(&mut self, offsets: &BTreeMap<i32, Offset>, deadline: impl Into<Instant>) -> Result<(), Error> {
        let deadline = deadline.into();
        let commits = offsets.iter().map(|(index, offset)| ((self.topic.0.clone(), *index), *offset)).collect();
        match self.cluster.commit_as(&self.group, (&self.id, self.epoch), &commits, deadline).await {
            // The answer that raised the epoch did not arrive.
            Err(error) if error.code() == Some(ResponseError::StaleMemberEpoch) => self.heartbeat(deadline).await?,
            done => return done,
        }
        self.cluster.commit_as(&self.group, (&self.id, self.epoch), &commits, deadline).await
    }

    /// Frees its partitions at once, instead of at the end of its session.
    pub async fn leave(mut self, deadline: impl Into<Instant>) -> Result<(), Error> {
        match self.send(ConsumerGroupHeartbeatRequest::default().with_member_epoch(LEAVING), deadline.into()).await {
            Err(error) if error.is_fenced() || error.code() == Some(ResponseError::GroupIdNotFound) => Ok(()),
            done => done,
        }
    }

    async fn send(&mut self, request: ConsumerGroupHeartbeatRequest, deadline: Instant) -> Result<(), Error> {
        let (group, request) = (&self.group, request.with_group_id(text(&self.group)).with_member_id(text(&self.id)));
        let (from, answer) =
            self.cluster.ask_coordinator::<ConsumerGroupHeartbeatRequest, _>(group, deadline, |_| &request).await?;
        Asked(&from, format_args!("take a member into group {group:?}"))
            .check(answer.error_code, answer.error_message.as_deref())?;
        let interval = answer.heartbeat_interval_ms.max(MIN_HEARTBEAT_INTERVAL_MS).unsigned_abs();
        (self.epoch, self.due) = (answer.member_epoch, Instant::now() + Duration::from_millis(interval.into()));
        if let Some(assignment) = answer.assignment {
            let ours = assignment.topic_partitions.into_iter().filter(|it| it.topic_id == self.topic.1.0);
            self.target = ours.flat_map(|it| it.partitions).collect();
        }
        Ok(())
    }
}

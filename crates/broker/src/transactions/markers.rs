//! Both ends of a marker's way: a coordinator that sends it until every partition has it, and a leader that appends it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::metadata::OFFSETS_TOPIC;
use highwater_common::{LeaderEpoch, NodeId, Offset, ProducerId, Timestamp, TopicId};
use highwater_coordinator::transactions::{Decision, Partitions};
use highwater_log::Appended;
use highwater_wire::batch::Marker;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::write_txn_markers_response::WritableTxnMarkerResult;
use kafka_protocol::messages::{TopicName, WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use kafka_protocol::protocol::StrBytes;
use tokio::sync::oneshot;
use tokio::time::timeout_at;
use tracing::warn;

use super::peers::{Call, TOPIC_ID_TAG, tagged_topic};
use crate::core::Outcome;
use crate::groups;
use crate::hosted::Hosted;
use crate::node::Node;
use crate::partition::Order;

/// Highwater's own tagged fields of WriteTxnMarkers, far above Kafka's, for what an [`Order`] has beyond its marker: a
/// marker's decision, and a leader epoch for each of a topic's partitions.
const DECISION_TAG: i32 = 10_000;
const LEADER_EPOCHS_TAG: i32 = 10_000;
const MARKER_BYTES: usize = 78;
/// How long a leader waits for a marker to commit before it has the coordinator ask again.
const COMMIT_WAIT: Duration = Duration::from_secs(2);
/// Most refusals mean that one broker is a moment behind in the metadata, so the first pauses are short.
const MIN_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(250);
/// How long a decision waits for its markers before that is worth a warning.
const PATIENCE: Duration = Duration::from_secs(30);

/// A marker that is in the log, and may not be committed yet.
pub struct Marking {
    appended: Appended,
    deadline: Instant,
    outcome: oneshot::Receiver<Outcome>,
}

impl Marking {
    /// The log's end after the marker, unless it was there already.
    pub fn new_end(&self) -> Option<Offset> {
        (!self.appended.duplicate).then_some(self.appended.next)
    }

    pub async fn committed(self) -> Outcome {
        let outcome =
            timeout_at(self.deadline.into(), self.outcome).await.map_err(|_| ResponseError::RequestTimedOut)?;
        outcome.unwrap_or(Err(ResponseError::NotLeaderOrFollower))
    }
}

impl Node {
    pub async fn mark(&self, topic: &str, index: i32, order: Order) -> Result<Marking, ResponseError> {
        if topic != OFFSETS_TOPIC {
            return self.append_marker(&self.replica_named(topic, index)?, order);
        }
        let door = self.groups.at(index).ok_or(ResponseError::NotLeaderOrFollower)?;
        let marking = door.ask(|answer| groups::Message::Mark(order, answer)).await.answer().await;
        marking.map_err(|error| match error {
            ResponseError::NotCoordinator => ResponseError::NotLeaderOrFollower,
            ResponseError::CoordinatorLoadInProgress | ResponseError::CoordinatorNotAvailable => {
                ResponseError::RequestTimedOut
            }
            other => other,
        })
    }

    /// It is taken on a disk that has no room for producers, since retention and compaction wait for it.
    pub fn append_marker(&self, hosted: &Arc<Hosted>, order: Order) -> Result<Marking, ResponseError> {
        let (now, wall) = (Instant::now(), Timestamp::now());
        let marking = hosted.change(|partition| {
            let may_wait = partition.log.append_may_wait_at(MARKER_BYTES, wall);
            let appended = self.progress.track(may_wait, || partition.append_marker(now, wall, order))?;
            let (ack, outcome) = oneshot::channel();
            partition.replica.await_commit(appended.next, ack);
            Ok(Marking { appended, deadline: now + COMMIT_WAIT, outcome })
        });
        marking.map_err(|error| self.write_failed(error).0)
    }
}

/// What a request orders for each of a topic's partitions.
pub fn orders_of(entry: &WritableTxnMarker, topic: &WritableTxnMarkerTopic) -> impl Iterator<Item = (i32, Order)> {
    let &WritableTxnMarker { producer_id, producer_epoch, transaction_result: commits, coordinator_epoch, .. } = entry;
    let marker = Marker { producer_id: ProducerId(producer_id.0), producer_epoch, commits, coordinator_epoch };
    let decision = entry.unknown_tagged_fields.get(&DECISION_TAG).and_then(|tag| tag.first_chunk().copied());
    let (epochs, _) = topic.unknown_tagged_fields.get(&LEADER_EPOCHS_TAG).map_or(&[][..], |tag| tag).as_chunks();
    let id = tagged_topic(&topic.unknown_tagged_fields);
    topic.partition_indexes.iter().enumerate().map(move |(nth, &index)| {
        let leader_epoch = epochs.get(nth).map(|epoch| LeaderEpoch(i32::from_be_bytes(*epoch)));
        (index, Order { marker, decision: decision.map(u64::from_be_bytes), leader_epoch, topic: id })
    })
}

/// Whether an operator has sent it, and not a coordinator.
pub fn is_by_hand(entry: &WritableTxnMarker) -> bool {
    !entry.unknown_tagged_fields.contains_key(&DECISION_TAG)
}

impl Call for WritableTxnMarker {
    type Request = WriteTxnMarkersRequest;
    type Result = WritableTxnMarkerResult;

    fn request(markers: Vec<Self>) -> WriteTxnMarkersRequest {
        WriteTxnMarkersRequest::default().with_markers(markers)
    }

    fn results(response: WriteTxnMarkersResponse) -> Vec<WritableTxnMarkerResult> {
        response.markers
    }
}

/// The partitions that each broker leads, by topic, each with its leader epoch.
type Routes = BTreeMap<NodeId, Led>;
type Led = BTreeMap<(StrBytes, TopicId), Vec<(i32, LeaderEpoch)>>;

/// Completes once each of the decision's partitions has committed the marker, or has been deleted.
pub async fn deliver(node: &Arc<Node>, mut decision: Decision) {
    let (mut applied, mut pause) = (node.applied.subscribe(), MIN_PAUSE);
    let mut warn_at = Some(Instant::now() + PATIENCE);
    loop {
        applied.mark_unchanged();
        let (routes, mut marked) = (route(node, &mut decision.partitions), Vec::new());
        // A leader that hangs is not waited for once it has been replaced.
        let rerouted = async {
            while applied.changed().await.is_ok() && route(node, &mut decision.partitions.clone()) == routes {}
        };
        tokio::select! {
            biased;
            () = async {
                attempt(node, &decision, &routes, &mut marked).await;
                if marked.len() < decision.partitions.values().map(|indexes| indexes.len()).sum() {
                    tokio::time::sleep(pause).await;
                }
            } => pause = MAX_PAUSE.min(pause * 2),
            () = rerouted => pause = MIN_PAUSE,
        }
        for (topic, index) in marked {
            decision.partitions.get_mut(&topic).map(|indexes| indexes.remove(&index));
        }
        let mut left = decision.partitions.iter().filter_map(|(topic, indexes)| Some((topic, indexes.first()?)));
        let Some((topic, index)) = left.next() else { return };
        if warn_at.take_if(|at| *at <= Instant::now()).is_some() {
            let id = &decision.id[..decision.id.floor_char_boundary(200)];
            warn!("the transaction of {id:?} cannot end until {topic}-{index} commits its marker");
        }
    }
}

/// Drops from `partitions` those that no longer exist.
fn route(node: &Node, partitions: &mut Partitions) -> Routes {
    let (image, mut routes) = (node.image.read(), Routes::new());
    for (name, indexes) in partitions {
        let topic = image.topic_named(name);
        indexes.retain(|&index| {
            let Some((id, partition)) = topic.and_then(|topic| Some((topic.id, topic.partition(index)?))) else {
                return false;
            };
            if let Some(leader) = partition.leader {
                routes
                    .entry(leader)
                    .or_default()
                    .entry((name.clone(), id))
                    .or_default()
                    .push((index, partition.leader_epoch));
            }
            true
        });
    }
    routes
}

/// Sends to all leaders at once, and adds to `marked` as they answer.
async fn attempt(node: &Arc<Node>, decision: &Decision, routes: &Routes, marked: &mut Vec<(StrBytes, i32)>) {
    // A partition that knows a later epoch of the producer has nothing of this one left to end.
    let is_done = |error| matches!(error, None | Some(ResponseError::InvalidProducerEpoch));
    let others = routes.iter().filter(|(leader, _)| **leader != node.id);
    let calls =
        Vec::from_iter(others.map(|(&leader, topics)| node.peers.markers.call(node, leader, entry(decision, topics))));
    let mut markings = Vec::new();
    for ((topic, id), partitions) in routes.get(&node.id).into_iter().flatten() {
        for &(index, epoch) in partitions {
            let order = Order {
                marker: decision.marker,
                decision: Some(decision.number),
                leader_epoch: Some(epoch),
                topic: Some(*id),
            };
            markings.push((topic, index, node.mark(topic, index, order).await));
        }
    }
    for (topic, index, marking) in markings {
        if is_done(async { marking?.committed().await }.await.err()) {
            marked.push((topic.clone(), index));
        }
    }
    for call in calls {
        for topic in call.await.into_iter().flat_map(|result| result.topics) {
            let done = topic.partitions.iter().filter(|it| is_done(ResponseError::try_from_code(it.error_code)));
            marked.extend(done.map(|partition| (topic.name.0.clone(), partition.partition_index)));
        }
    }
}

fn entry(decision: &Decision, topics: &Led) -> WritableTxnMarker {
    let topics = topics.iter().map(|((name, id), partitions)| {
        WritableTxnMarkerTopic::default()
            .with_name(TopicName(name.clone()))
            .with_unknown_tagged_field(TOPIC_ID_TAG, id.0.as_bytes().to_vec().into())
            .with_partition_indexes(partitions.iter().map(|(index, _)| *index).collect())
            .with_unknown_tagged_field(
                LEADER_EPOCHS_TAG,
                partitions.iter().flat_map(|(_, epoch)| epoch.0.to_be_bytes()).collect(),
            )
    });
    let Marker { producer_id, producer_epoch, commits, coordinator_epoch } = decision.marker;
    WritableTxnMarker::default()
        .with_producer_id(producer_id.0.into())
        .with_producer_epoch(producer_epoch)
        .with_transaction_result(commits)
        .with_coordinator_epoch(coordinator_epoch)
        .with_topics(topics.collect())
        .with_unknown_tagged_field(DECISION_TAG, decision.number.to_be_bytes().to_vec().into())
}

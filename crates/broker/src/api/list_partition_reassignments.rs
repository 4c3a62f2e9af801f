//! ListPartitionReassignments: the partitions whose replicas are changing, from this broker's image.

use std::collections::{BTreeMap, HashSet};

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use super::Call;
use super::translate::{broker_ids, topic_name};

pub fn handle(call: &Call<'_>, request: ListPartitionReassignmentsRequest) -> ListPartitionReassignmentsResponse {
    let asked: Option<HashSet<_>> = request.topics.as_ref().map(|topics| {
        topics.iter().flat_map(|t| t.partition_indexes.iter().map(|&index| (t.name.as_str(), index))).collect()
    });
    let image = call.node.image.read();
    let moves = image.reassigning().filter_map(|id| {
        let (name, partition) = (&*image.topic(id.topic)?.name, image.partition(id)?);
        let reassignment = partition.reassignment.as_ref()?;
        let described = OngoingPartitionReassignment::default()
            .with_partition_index(id.index)
            .with_replicas(broker_ids(&partition.replicas))
            .with_adding_replicas(broker_ids(&reassignment.adding))
            .with_removing_replicas(broker_ids(&reassignment.removing));
        asked.as_ref().is_none_or(|asked| asked.contains(&(name, id.index))).then_some((name, described))
    });
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    moves.for_each(|(name, described)| topics.entry(name).or_default().push(described));
    let topics = topics
        .into_iter()
        .map(|(name, moves)| OngoingTopicReassignment::default().with_name(topic_name(name)).with_partitions(moves));
    ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics.collect())
}

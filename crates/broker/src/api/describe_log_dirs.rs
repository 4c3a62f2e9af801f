//! DescribeLogDirs: the size of each replica here, and the room left for them.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::Call;
use super::translate::{text, topic_name};

pub fn handle(call: &Call<'_>, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    let node = call.node;
    let mut replicas = match &request.topics {
        None => node.all_hosted(),
        Some(topics) => {
            let asked: BTreeSet<_> =
                topics.iter().flat_map(|t| t.partitions.iter().map(|&index| (t.topic.as_str(), index))).collect();
            asked.into_iter().filter_map(|(topic, index)| node.replica_named(topic, index).ok()).collect()
        }
    };
    replicas.sort_by_key(|hosted| hosted.id.index);
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for hosted in &replicas {
        let size = hosted.look(|partition| partition.log.size_bytes());
        let partition = DescribeLogDirsPartition::default().with_partition_index(hosted.id.index);
        topics.entry(&*hosted.topic).or_default().push(partition.with_partition_size(size as i64));
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        DescribeLogDirsTopic::default().with_name(topic_name(name)).with_partitions(partitions)
    });

    let path = std::path::absolute(&node.config.log_dirs[0]).unwrap_or_else(|_| node.config.log_dirs[0].clone());
    let mut result = DescribeLogDirsResult::default().with_log_dir(text(path.display())).with_topics(topics.collect());
    if let Some(Ok(space)) = node.dir.get().map(|dir| node.progress.track(true, || dir.space())) {
        (result.total_bytes, result.usable_bytes) = (space.total_bytes as i64, space.usable_bytes as i64);
    }
    DescribeLogDirsResponse::default().with_results(vec![result])
}

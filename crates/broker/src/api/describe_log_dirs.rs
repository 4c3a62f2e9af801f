//! DescribeLogDirs: the size of each replica in each folder, and the room left for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::Call;
use super::translate::{text, topic_name};
use crate::folders::Folder;
use crate::hosted::Hosted;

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
    let results = node.folders.iter().map(|folder| describe(folder, &replicas));
    DescribeLogDirsResponse::default().with_results(results.collect())
}

fn describe(folder: &Arc<Folder>, replicas: &[Arc<Hosted>]) -> DescribeLogDirsResult {
    let status = folder.status();
    let mut result = DescribeLogDirsResult::default().with_log_dir(text(status.path.display()));
    if let Err(error) = folder.check() {
        return result.with_error_code(error.code());
    }
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for hosted in replicas.iter().filter(|hosted| Arc::ptr_eq(&hosted.folder, folder)) {
        let size = hosted.look(|partition| partition.log.size_bytes());
        let partition = DescribeLogDirsPartition::default().with_partition_index(hosted.id.index);
        topics.entry(&*hosted.topic).or_default().push(partition.with_partition_size(size as i64));
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        DescribeLogDirsTopic::default().with_name(topic_name(name)).with_partitions(partitions)
    });
    (result.total_bytes, result.usable_bytes) = (status.total_bytes as i64, status.free_bytes as i64);
    result.with_topics(topics.collect())
}

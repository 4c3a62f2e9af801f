//! AlterReplicaLogDirs. Replicas do not move between a broker's folders, so only the folder that one is in is accepted.
//!
//! That is what `kafka-reassign-partitions` asks for when it undoes a reassignment.

use std::path::Path;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};

use super::Call;
use crate::folders::Folder;
use crate::node::Node;

pub fn handle(call: &Call<'_>, request: AlterReplicaLogDirsRequest) -> AlterReplicaLogDirsResponse {
    let results = request.dirs.iter().flat_map(|dir| {
        let folder = call.node.folders.iter().find(|folder| folder.status().path == Path::new(dir.path.as_str()));
        dir.topics.iter().map(move |topic| {
            let partitions = topic.partitions.iter().map(|&index| {
                let placed = folder.ok_or(ResponseError::LogDirNotFound);
                let error = placed.and_then(|folder| check(call.node, &topic.name, index, folder)).err();
                let result = AlterReplicaLogDirPartitionResult::default().with_partition_index(index);
                result.with_error_code(error.map_or(0, |error| error.code()))
            });
            let result = AlterReplicaLogDirTopicResult::default().with_topic_name(topic.name.clone());
            result.with_partitions(partitions.collect())
        })
    });
    AlterReplicaLogDirsResponse::default().with_results(results.collect())
}

fn check(node: &Node, topic: &str, index: i32, folder: &Arc<Folder>) -> Result<(), ResponseError> {
    // The tool asks again on this error, until the reassignment has brought the replica here.
    let hosted = node.replica_named(topic, index).map_err(|error| match error {
        ResponseError::KafkaStorageError => error,
        _ => ResponseError::ReplicaNotAvailable,
    })?;
    Arc::ptr_eq(&hosted.folder, folder).then_some(()).ok_or(ResponseError::InvalidReplicaAssignment)
}

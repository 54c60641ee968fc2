//! AlterReplicaLogDirs. It chooses the directory of a replica that is yet to come, and confirms that
//! of one that is here. A replica does not move between a broker's own directories.

use std::path::Path;
use std::sync::Arc;

use highwater_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use highwater_protocol::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};
use highwater_protocol::{ErrorCode, Frame, PartitionId, WireError};
use highwater_storage::LogDirectory;
use tracing::warn;

use crate::api::Context;

pub(in crate::api) fn answer(
    context: &Context,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    let directories = context.parts.partitions.directories.iter();
    let directories =
        Vec::from_iter(directories.map(|it| (std::path::absolute(it.path()).ok(), it)));
    respond(request, |path, topic, index| {
        let mut known = directories.iter();
        let found = known.find(|(known, _)| known.as_deref() == Some(Path::new(path)));
        let (_, directory) = found.ok_or(ErrorCode::LogDirNotFound)?;
        place(context, topic, index, directory)
    })
}

fn place(
    context: &Context,
    topic: &str,
    index: i32,
    directory: &Arc<LogDirectory>,
) -> Result<(), ErrorCode> {
    let topic = context.view.image.topic_named(topic);
    let topic = topic.filter(|topic| topic.partition(index).is_some());
    let topic = topic.ok_or(ErrorCode::UnknownTopicOrPartition)?.id;
    let (partitions, id) = (&context.parts.partitions, PartitionId { topic, index });
    match partitions.get(id) {
        Some(replica) if Arc::ptr_eq(&replica.directory, directory) => Ok(()),
        Some(replica) => {
            let (from, to) = (replica.directory.path(), directory.path());
            warn!(
                "refused to move {replica} from {from:?} to {to:?}: a replica stays in its directory"
            );
            Err(ErrorCode::InvalidReplicaAssignment)
        }
        None => {
            // Kafka's tool asks again on this error, until the replica is here.
            partitions.prefer_directory(id, directory.clone());
            Err(ErrorCode::ReplicaNotAvailable)
        }
    }
}

pub(in crate::api) fn deny(
    context: &Context,
    request: AlterReplicaLogDirsRequest,
) -> Result<Frame, WireError> {
    let response = respond(request, |_, _, _| {
        Err(ErrorCode::ClusterAuthorizationFailed)
    });
    context.encode(&response)
}

/// `decide` is given a directory's path, a topic's name and a partition's index.
fn respond(
    request: AlterReplicaLogDirsRequest,
    decide: impl Fn(&str, &str, i32) -> Result<(), ErrorCode>,
) -> AlterReplicaLogDirsResponse {
    let mut response = AlterReplicaLogDirsResponse::default();
    for directory in request.dirs {
        for topic in directory.topics {
            let results = topic.partitions.iter().map(|&index| {
                let error = decide(directory.path.as_str(), topic.name.as_str(), index).err();
                AlterReplicaLogDirPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(error.map_or(0, |error| error.code()))
            });
            let result =
                AlterReplicaLogDirTopicResult::default().with_partitions(results.collect());
            response.results.push(result.with_topic_name(topic.name));
        }
    }
    response
}

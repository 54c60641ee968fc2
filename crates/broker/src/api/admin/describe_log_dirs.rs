//! DescribeLogDirs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use highwater_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use highwater_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use highwater_protocol::{ErrorCode, Frame, WireError, text};

use crate::api::Context;

const FIRST_VERSION_WITH_ERROR: i16 = 3;
const FIRST_VERSION_WITH_SPACE: i16 = 4;

pub(in crate::api) async fn answer(
    context: Context,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let mut partitions = context.parts.partitions.all();
    if let Some(topics) = &request.topics {
        let mut wanted = BTreeMap::<&str, BTreeSet<i32>>::new();
        for topic in topics {
            wanted
                .entry(&topic.topic)
                .or_default()
                .extend(&topic.partitions);
        }
        partitions.retain(|partition| {
            let indexes = wanted.get(&*partition.topic);
            indexes.is_some_and(|indexes| indexes.contains(&partition.id.index))
        });
    }

    let mut response = DescribeLogDirsResponse::default();
    for directory in &context.parts.partitions.directories {
        let path =
            std::path::absolute(directory.path()).unwrap_or_else(|_| directory.path().into());
        let mut result =
            DescribeLogDirsResult::default().with_log_dir(text(&path.to_string_lossy()));
        for replicas in partitions.chunk_by(|a, b| a.id.topic == b.id.topic) {
            let here = replicas
                .iter()
                .filter(|replica| Arc::ptr_eq(&replica.directory, directory));
            let described: Vec<_> = here
                .map(|replica| {
                    DescribeLogDirsPartition::default()
                        .with_partition_index(replica.id.index)
                        .with_partition_size(replica.size() as i64)
                })
                .collect();
            if !described.is_empty() {
                let topic =
                    DescribeLogDirsTopic::default().with_name(text(&replicas[0].topic).into());
                result.topics.push(topic.with_partitions(described));
            }
        }

        let measured = directory.clone();
        if context.version() >= FIRST_VERSION_WITH_SPACE
            && let Some((total, usable)) = context
                .parts
                .broker
                .host
                .blocking(move || measured.space())
                .await
        {
            let wire = |bytes: u64| i64::try_from(bytes).unwrap_or(i64::MAX);
            (result.total_bytes, result.usable_bytes) = (wire(total), wire(usable));
        }
        response.results.push(result);
    }
    response
}

pub(in crate::api) fn deny(
    context: &Context,
    _: DescribeLogDirsRequest,
) -> Result<Frame, WireError> {
    let error = ErrorCode::ClusterAuthorizationFailed.code();
    let mut response = DescribeLogDirsResponse::default();
    if context.version() >= FIRST_VERSION_WITH_ERROR {
        response.error_code = error;
    }
    context.encode(&response)
}

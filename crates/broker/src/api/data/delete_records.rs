//! DeleteRecords.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::deletions::Deletion;
use highwater_protocol::messages::delete_records_request::DeleteRecordsPartition;
use highwater_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use highwater_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use highwater_protocol::produce::TopicRef;
use highwater_protocol::{ErrorCode, Offset};
use tokio::time::Instant;

use crate::api::Context;
use crate::partition::{Commit, Partition};
use crate::state::InternalTopic;

const UP_TO_THE_WATERMARK: i64 = -1;

pub(in crate::api) async fn answer(
    context: Context,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let deadline = Instant::now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let mut begun = Vec::new();
    for topic in &request.topics {
        let name = TopicRef::Name(topic.name.as_str().into());
        begun.extend(
            topic
                .partitions
                .iter()
                .map(|asked| begin(&context, &name, asked)),
        );
    }

    let (mut begun, mut response) = (begun.into_iter(), DeleteRecordsResponse::default());
    for topic in request.topics {
        let mut answers = DeleteRecordsTopicResult::default().with_name(topic.name);
        for (asked, begun) in topic.partitions.iter().zip(&mut begun) {
            let finish = async {
                let (partition, commit) = begun?;
                commit.wait(deadline).await?;
                partition.low_watermark(&context.parts.metadata.image())
            };
            let finished = finish.await;
            answers.partitions.push(
                DeleteRecordsPartitionResult::default()
                    .with_partition_index(asked.partition_index)
                    .with_low_watermark(Offset::to_wire(finished.ok()))
                    .with_error_code(finished.err().map_or(0, |error| error.code())),
            );
        }
        response.topics.push(answers);
    }
    response
}

fn begin(
    context: &Context,
    topic: &TopicRef,
    asked: &DeleteRecordsPartition,
) -> Result<(Arc<Partition>, Commit), ErrorCode> {
    let image = &context.view.image;
    let partition = context.partition(topic, asked.partition_index)?;
    if InternalTopic::named(&context.view.image, &partition.topic).is_some() {
        return Err(ErrorCode::InvalidTopicException);
    }
    let offset = match asked.offset {
        UP_TO_THE_WATERMARK => None,
        offset => Some(Offset::from_wire(offset).ok_or(ErrorCode::OffsetOutOfRange)?),
    };
    let (commit, moved_to) = partition.delete_records(image, offset)?;
    if let Some(start) = moved_to {
        let (topic, index) = (&*partition.topic, partition.id.index);
        context.note_deletions(&[Deletion::Records(topic, index, start)]);
    }
    Ok((partition, commit))
}

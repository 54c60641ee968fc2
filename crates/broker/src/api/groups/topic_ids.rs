//! Lets the newest versions of the requests about offsets name a topic by its id.
//!
//! A request arrives with ids in place of its names, as [`newer`] explains. They are exchanged for
//! the names before the group sees it, and back again in the response, both by the same metadata.

use std::sync::Arc;

use highwater_groups::refuse;
use highwater_metadata::{Image, Topic};
use highwater_protocol::messages::offset_commit_response::OffsetCommitResponseTopic;
use highwater_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use highwater_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use highwater_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse, TopicName};
use highwater_protocol::{ErrorCode, newer, text};

use super::bounds;
use crate::api::Context;

/// Of OffsetCommit and OffsetFetch.
pub(super) const FIRST_VERSION: i16 = 10;
pub(super) const FIRST_TRANSACTIONAL_VERSION: i16 = 6;

/// Gives a topic its name, unless its id is unknown.
fn name<'a>(image: &'a Image, name: &mut TopicName) -> Option<&'a Topic> {
    let topic = image.topic(newer::topic_id(name)?)?;
    *name = text(&topic.name).into();
    Some(topic)
}

/// Gives a topic its id again. Returns false if it has none.
fn identify(image: &Image, name: &mut TopicName) -> bool {
    let id = image.topic_named(name.as_str()).map(|topic| topic.id);
    id.map(|id| *name = newer::topic_name(id)).is_some()
}

/// Answers a commit that names its topics by id, with a handler that knows them by name.
pub(super) async fn commit<F: Future<Output = OffsetCommitResponse>>(
    context: &Context,
    request: Arc<OffsetCommitRequest>,
    by_name: impl FnOnce(Arc<OffsetCommitRequest>) -> F,
) -> OffsetCommitResponse {
    if let Err(error) = context.permit.group(&request.group_id).map(drop) {
        return refuse::commit(&request, error);
    }
    let (image, mut request) = (&context.view.image, Arc::unwrap_or_clone(request));
    let unknown = name_commits(image, &mut request);
    // A name may be much longer than an id, and each partition's record holds it.
    let mut response = match bounds::offset_commit(&request) {
        Ok(()) => by_name(Arc::new(request)).await,
        Err(_) => refuse::commit(&request, ErrorCode::InvalidCommitOffsetSize),
    };
    (response.topics).retain_mut(|topic| identify(image, &mut topic.name));
    response.topics.splice(..0, unknown);
    response
}

/// Takes out the topics that are unknown, and returns their answers.
fn name_commits(
    image: &Image,
    request: &mut OffsetCommitRequest,
) -> Vec<OffsetCommitResponseTopic> {
    let unknown = request.topics.extract_if(.., |topic| {
        let known = name(image, &mut topic.name);
        // The group checks it again, in case another topic has taken the name by then.
        known.map(|known| topic.topic_id = known.id.0).is_none()
    });
    let unknown = OffsetCommitRequest::default().with_topics(unknown.collect());
    refuse::commit(&unknown, ErrorCode::UnknownTopicId).topics
}

/// As [`name_commits`].
pub(super) fn name_fetches(
    image: &Image,
    request: &mut OffsetFetchRequestGroup,
) -> Vec<OffsetFetchResponseTopics> {
    let Some(topics) = &mut request.topics else {
        return Vec::new();
    };
    let unknown = topics.extract_if(.., |topic| name(image, &mut topic.name).is_none());
    let answers = unknown.map(|topic| {
        let partitions = topic.partition_indexes.iter().map(|&index| {
            OffsetFetchResponsePartitions::default()
                .with_partition_index(index)
                .with_committed_offset(-1)
                .with_error_code(ErrorCode::UnknownTopicId.code())
        });
        OffsetFetchResponseTopics::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    answers.collect()
}

pub(super) fn identify_fetches(
    image: &Image,
    response: &mut OffsetFetchResponseGroup,
    unknown: Vec<OffsetFetchResponseTopics>,
) {
    (response.topics).retain_mut(|topic| identify(image, &mut topic.name));
    if response.error_code == 0 {
        response.topics.extend(unknown);
    }
}

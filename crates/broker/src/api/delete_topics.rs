//! DeleteTopics.

use highwater_metadata::control::{DeleteTopics, TopicSelector};
use highwater_protocol::messages::delete_topics_request::DeleteTopicState;
use highwater_protocol::messages::delete_topics_response::DeletableTopicResult;
use highwater_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use highwater_protocol::{ErrorCode, Refusal, TopicId, text};

use super::{Context, forward};

const FIRST_VERSION_WITH_DISABLED_ERROR: i16 = 3;

pub(super) async fn answer(context: Context, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let named = request
        .topic_names
        .into_iter()
        .map(|name| DeleteTopicState::default().with_name(Some(name)));
    let asked = forward::without_repeats(named.chain(request.topics), |topic| {
        (topic.name.clone(), topic.topic_id)
    });
    let selectors = asked
        .iter()
        .map(|(topic, is_repeated)| selector(topic, *is_repeated))
        .collect();
    let results = forward::decide(
        &context,
        selectors,
        |topics| DeleteTopics { topics },
        forward::deadline(request.timeout_ms),
    )
    .await;

    let answers = asked.into_iter().zip(results).map(|((topic, _), result)| {
        let answer = DeletableTopicResult::default();
        let refusal = match result {
            Ok((id, name)) => {
                return answer
                    .with_topic_id(id.0)
                    .with_name(Some(text(&name).into()));
            }
            Err(refusal) => refusal,
        };
        let is_unspeakable = refusal.is(ErrorCode::TopicDeletionDisabled)
            && context.version() < FIRST_VERSION_WITH_DISABLED_ERROR;
        let code = if is_unspeakable {
            ErrorCode::InvalidRequest.code()
        } else {
            refusal.code()
        };
        answer
            .with_name(topic.name)
            .with_topic_id(topic.topic_id)
            .with_error_code(code)
            .with_error_message(refusal.message())
    });
    DeleteTopicsResponse::default().with_responses(answers.collect())
}

fn selector(topic: &DeleteTopicState, is_repeated: bool) -> Result<TopicSelector, Refusal> {
    let fault = match (&topic.name, topic.topic_id.is_nil()) {
        _ if is_repeated => "The request names this topic twice.",
        (Some(name), true) => return Ok(TopicSelector::Name(name.to_string())),
        (None, false) => return Ok(TopicSelector::Id(TopicId(topic.topic_id))),
        _ => "Give either the topic's name or its id.",
    };
    Err(Refusal::new(ErrorCode::InvalidRequest, fault))
}

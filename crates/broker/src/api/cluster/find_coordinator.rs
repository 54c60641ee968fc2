//! FindCoordinator. The first request for a kind of key creates the topic that holds such keys.

use highwater_metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use highwater_protocol::messages::find_coordinator_response::Coordinator;
use highwater_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use highwater_protocol::{ErrorCode, PartitionId, Refusal, StrBytes};

use crate::api::transactions::check_enabled;
use crate::api::view::Address;
use crate::api::{Context, denied};
use crate::coordinator::{Groups, Transactions, partition_of};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
pub(in crate::api) const FIRST_VERSION_WITH_MANY_KEYS: i16 = 4;

pub(in crate::api) fn answer(
    context: &Context,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let describe = |key: StrBytes| {
        let found = find(context, request.key_type, &key);
        let coordinator = Coordinator::default().with_key(key);
        match found {
            Ok(broker) => coordinator
                .with_node_id(broker.id)
                .with_host(broker.host)
                .with_port(broker.port),
            Err(refusal) => coordinator
                .with_node_id((-1).into())
                .with_port(-1)
                .with_error_code(refusal.code())
                .with_error_message(refusal.message()),
        }
    };
    let response = FindCoordinatorResponse::default();
    if context.version() >= FIRST_VERSION_WITH_MANY_KEYS {
        return response
            .with_coordinators(request.coordinator_keys.into_iter().map(describe).collect());
    }
    let found = describe(request.key);
    response
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

/// The topic that holds such keys, and if it exists, the partition whose leader coordinates this one.
pub(in crate::api) fn home_of(
    context: &Context,
    key_type: i8,
    key: &str,
) -> Result<(&'static str, Option<PartitionId>), Refusal> {
    let view = &context.view;
    Ok(match key_type {
        GROUP => {
            let group = context.permit.group(key).map_err(denied)?;
            (OFFSETS_TOPIC, partition_of::<Groups>(&view.image, group))
        }
        TRANSACTION => {
            let id = context.permit.transactional_id(key).map_err(denied)?;
            check_enabled(context)?;
            (
                TRANSACTIONS_TOPIC,
                partition_of::<Transactions>(&view.image, id),
            )
        }
        _ => {
            return Err(Refusal::new(
                ErrorCode::InvalidRequest,
                format!("Coordinator type {key_type} is not supported."),
            ));
        }
    })
}

fn find(context: &Context, key_type: i8, key: &str) -> Result<Address, Refusal> {
    let view = &context.view;
    let (topic, partition) = home_of(context, key_type, key)?;
    let unavailable = |cause: String| Refusal::new(ErrorCode::CoordinatorNotAvailable, cause);
    let Some(partition) = partition else {
        context.parts.controller.queue_auto_create(topic);
        return Err(unavailable(format!("Topic {topic} does not exist yet.")));
    };
    let leader = view
        .image
        .partition(partition)
        .and_then(|state| view.live_address(state.leader?));
    leader.ok_or_else(|| unavailable(format!("{topic}-{} has no leader.", partition.index)))
}

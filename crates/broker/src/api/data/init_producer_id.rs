//! InitProducerId, for idempotent producers. Each call gets a new id, as in Kafka.

use std::time::Duration;

use highwater_protocol::ErrorCode;
use highwater_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use tokio::time::timeout;

use crate::api::Context;

const BLOCK_TIMEOUT: Duration = Duration::from_secs(1);

pub(in crate::api) async fn answer(
    context: Context,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    let error = match request.transactional_id {
        Some(id) if id.is_empty() => ErrorCode::InvalidRequest,
        Some(_) => ErrorCode::TransactionalIdAuthorizationFailed,
        None if !context.permit.allows_any_topic() => ErrorCode::ClusterAuthorizationFailed,
        None if (request.producer_id.0 == -1) != (request.producer_epoch == -1) => {
            ErrorCode::InvalidRequest
        }
        None => {
            // An id below this would be allowed to start at any sequence number.
            let lowest = context.view.image.producers_forgotten_below();
            match timeout(
                BLOCK_TIMEOUT,
                context.parts.controller.producer_ids.take(lowest),
            )
            .await
            {
                Ok(id) => return response.with_producer_id(id.into()).with_producer_epoch(0),
                Err(_) => ErrorCode::CoordinatorLoadInProgress,
            }
        }
    };
    response
        .with_error_code(error.code())
        .with_producer_epoch(-1)
}

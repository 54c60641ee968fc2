//! UnregisterBroker.

use highwater_metadata::control::UnregisterBrokers;
use highwater_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use highwater_protocol::{ErrorCode, Frame, NodeId, WireError};

use super::forward;
use crate::api::Context;

pub(in crate::api) async fn answer(
    context: Context,
    request: UnregisterBrokerRequest,
) -> UnregisterBrokerResponse {
    let brokers = vec![Ok(NodeId(request.broker_id.0))];
    let results = forward::decide(&context, brokers, UnregisterBrokers, forward::deadline(0)).await;
    let (code, message) = forward::error_fields(results.into_iter().collect());
    UnregisterBrokerResponse::default()
        .with_error_code(code)
        .with_error_message(message)
}

pub(in crate::api) fn deny(
    context: &Context,
    _: UnregisterBrokerRequest,
) -> Result<Frame, WireError> {
    let error = ErrorCode::ClusterAuthorizationFailed.code();
    let response = UnregisterBrokerResponse::default().with_error_code(error);
    context.encode(&response)
}

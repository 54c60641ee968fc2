//! UnregisterBroker.

use highwater_metadata::control::UnregisterBrokers;
use highwater_protocol::NodeId;
use highwater_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::forward;
use crate::api::Context;

pub(super) async fn answer(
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

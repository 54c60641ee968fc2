//! DescribeCluster.

use highwater_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use highwater_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use highwater_protocol::{ErrorCode, Refusal};

use crate::api::{Context, OPERATIONS_NOT_ASKED};

const BROKER_ENDPOINTS: i8 = 1;
pub(in crate::api) const CONTROLLER_ENDPOINTS: i8 = 2;

pub(in crate::api) fn answer(
    context: &Context,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let response = DescribeClusterResponse::default();
    if let Err(refusal) = check_endpoint_type(&request, BROKER_ENDPOINTS) {
        return response
            .with_error_code(refusal.code())
            .with_error_message(refusal.message());
    }

    let view = &context.view;
    let shown = view
        .image
        .brokers()
        .filter(|broker| request.include_fenced_brokers || !broker.is_fenced());
    let brokers = shown.filter_map(|broker| {
        let address = view.address(broker)?;
        let described = DescribeClusterBroker::default()
            .with_broker_id(address.id)
            .with_host(address.host);
        Some(
            described
                .with_port(address.port)
                .with_rack(address.rack)
                .with_is_fenced(broker.is_fenced()),
        )
    });
    response
        .with_cluster_id(view.cluster_id())
        .with_controller_id(view.controller_id(context.parts.broker.id))
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(operations(context, &request))
}

/// `own` is the type of the endpoint that the request has reached.
pub(in crate::api) fn check_endpoint_type(
    request: &DescribeClusterRequest,
    own: i8,
) -> Result<(), Refusal> {
    let error = match request.endpoint_type {
        asked if asked == own => return Ok(()),
        BROKER_ENDPOINTS | CONTROLLER_ENDPOINTS => ErrorCode::MismatchedEndpointType,
        _ => ErrorCode::UnsupportedEndpointType,
    };
    let message = match own {
        BROKER_ENDPOINTS => "This is a broker's endpoint.",
        _ => "This is a controller's endpoint.",
    };
    Err(Refusal::new(error, message))
}

pub(in crate::api) fn operations(context: &Context, request: &DescribeClusterRequest) -> i32 {
    match request.include_cluster_authorized_operations {
        true => context.permit.caller.operations_on_cluster(),
        false => OPERATIONS_NOT_ASKED,
    }
}

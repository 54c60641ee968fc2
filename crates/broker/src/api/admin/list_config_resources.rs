//! ListConfigResources.

use highwater_protocol::messages::list_config_resources_response::ConfigResource;
use highwater_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};
use highwater_protocol::{ErrorCode, Frame, WireError, text};

use super::describe_configs::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};
use crate::api::Context;

/// Earlier versions list only client metrics, of which there are none.
const FIRST_VERSION_WITH_TYPES: i16 = 1;

pub(in crate::api) fn answer(
    context: &Context,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let (types, image) = (&request.resource_types, &context.view.image);
    let response = ListConfigResourcesResponse::default();
    let is_known = |kind| [TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP].contains(kind);
    if !types.iter().all(is_known) {
        return response.with_error_code(ErrorCode::UnsupportedVersion.code());
    }
    let is_asked = |kind| {
        context.version() >= FIRST_VERSION_WITH_TYPES && (types.is_empty() || types.contains(&kind))
    };
    let resource = |kind, name: &str| {
        ConfigResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
    };

    let mut resources = Vec::new();
    if is_asked(GROUP) {
        resources.extend(image.groups_with_configs().map(|id| resource(GROUP, id)));
    }
    for kind in [BROKER_LOGGER, BROKER]
        .into_iter()
        .filter(|&kind| is_asked(kind))
    {
        let ids = image.brokers().map(|broker| broker.registration.id);
        let live = ids.filter(|&id| context.view.is_live(id));
        resources.extend(live.map(|id| resource(kind, &id.to_string())));
    }
    if is_asked(TOPIC) {
        resources.extend(image.topics().map(|topic| resource(TOPIC, &topic.name)));
    }
    response.with_config_resources(resources)
}

pub(in crate::api) fn deny(
    context: &Context,
    _: ListConfigResourcesRequest,
) -> Result<Frame, WireError> {
    let error = ErrorCode::ClusterAuthorizationFailed.code();
    let response = ListConfigResourcesResponse::default().with_error_code(error);
    context.encode(&response)
}

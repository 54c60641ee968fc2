//! DescribeConfigs, for topics, groups, this broker, its loggers and the cluster's defaults.

use highwater_metadata::settings::{
    Described, describe_broker, describe_cluster, describe_listeners, describe_topic_on, group,
};
use highwater_metadata::{Configs, check_topic_name};
use highwater_protocol::messages::describe_configs_request::DescribeConfigsResource;
use highwater_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use highwater_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use highwater_protocol::{ErrorCode, Refusal, text};

use super::{forward, live_configs};
use crate::api::{Context, denied};

pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
pub(super) const BROKER_LOGGER: i8 = 8;
pub(super) const CLIENT_METRICS: i8 = 16;
pub(super) const GROUP: i8 = 32;

pub(in crate::api) fn answer(
    context: &Context,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    // Answering each repeat would let a small request claim a huge response.
    let asked = forward::without_repeats(&request.resources, |resource| {
        (resource.resource_type, &resource.resource_name)
    });
    let results = asked.into_iter().map(|(resource, _)| {
        let result = DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone());
        let settings = match settings_of(context, resource) {
            Ok(settings) => settings,
            Err(refusal) => {
                return result
                    .with_error_code(refusal.code())
                    .with_error_message(refusal.message());
            }
        };
        let mut configs = Vec::from_iter(settings.into_iter().map(|it| describe(&request, it)));
        configs.extend(
            of_listeners(context, resource)
                .into_iter()
                .map(|(name, setting)| {
                    let mut described = describe(&request, setting).with_name(text(&name));
                    (described.synonyms.iter_mut()).for_each(|synonym| synonym.name = text(&name));
                    described
                }),
        );
        if let Some(names) = resource
            .configuration_keys
            .as_ref()
            .filter(|names| !names.is_empty())
        {
            configs.retain(|setting| names.contains(&setting.name));
        }
        result.with_configs(configs)
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

pub(super) fn unsupported_resource(resource_type: i8) -> Refusal {
    let what = match resource_type {
        CLIENT_METRICS => "client metrics".to_owned(),
        other => format!("resources of type {other}"),
    };
    let message =
        format!("Highwater has settings for topics, groups and brokers, and none for {what}.");
    Refusal::new(ErrorCode::InvalidRequest, message)
}

/// A broker's settings count as the cluster's. As in Kafka, rights come before all other faults.
pub(super) fn authorize(context: &Context, resource_type: i8, name: &str) -> Result<(), Refusal> {
    match resource_type {
        TOPIC => context.permit.check_topic(name).map_err(denied),
        BROKER | BROKER_LOGGER | CLIENT_METRICS => context.permit.check_cluster().map_err(denied),
        GROUP => context.permit.group(name).map(drop).map_err(denied),
        other => Err(unsupported_resource(other)),
    }
}

fn settings_of(
    context: &Context,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Described>, Refusal> {
    let (image, parts, name) = (
        &context.view.image,
        &context.parts,
        resource.resource_name.as_str(),
    );
    authorize(context, resource.resource_type, name)?;
    match resource.resource_type {
        TOPIC => {
            check_topic_name(name)?;
            let unknown = || {
                Refusal::new(
                    ErrorCode::UnknownTopicOrPartition,
                    format!("There is no topic {name}."),
                )
            };
            let topic = image.topic_named(name).ok_or_else(unknown)?;
            Ok(describe_topic_on(
                parts.broker.id,
                &topic.configs,
                image,
                &parts.broker.settings.explicit,
            ))
        }
        BROKER if name.is_empty() => Ok(describe_cluster(image.configs())),
        BROKER if name.parse() == Ok(parts.broker.id.0) => Ok(describe_broker(
            image.broker_configs(parts.broker.id),
            image.configs(),
            &parts.broker.settings.explicit,
        )),
        GROUP if name.is_empty() => Err(Refusal::new(
            ErrorCode::InvalidRequest,
            "The group's id is missing.",
        )),
        GROUP => Ok(group::describe(name, image, &parts.broker.settings)),
        BROKER_LOGGER if name.parse() == Ok(parts.broker.id.0) => {
            Ok(live_configs::loggers(context)?.levels().describe())
        }
        BROKER | BROKER_LOGGER => Err(Refusal::new(
            ErrorCode::InvalidRequest,
            format!("This is broker {}, not {name:?}.", parts.broker.id),
        )),
        other => Err(unsupported_resource(other)),
    }
}

/// The settings with a listener's prefix, of a resource that has been found and authorized.
fn of_listeners(context: &Context, resource: &DescribeConfigsResource) -> Vec<(String, Described)> {
    let (image, broker, none) = (&context.view.image, &context.parts.broker, Configs::new());
    match resource.resource_type {
        BROKER if resource.resource_name.is_empty() => {
            describe_listeners(&none, image.configs(), &none)
        }
        BROKER => describe_listeners(
            image.listener_configs(broker.id),
            image.configs(),
            &broker.settings.explicit,
        ),
        _ => Vec::new(),
    }
}

fn describe(request: &DescribeConfigsRequest, setting: Described) -> DescribeConfigsResourceResult {
    let is_sensitive = setting.is_sensitive();
    let synonyms = setting
        .synonyms
        .iter()
        .filter(|_| request.include_synonyms)
        .map(|(name, value, source)| {
            DescribeConfigsSynonym::default()
                .with_name((*name).into())
                .with_value((!is_sensitive).then(|| text(value)))
                .with_source(*source)
        });
    DescribeConfigsResourceResult::default()
        .with_name(setting.name.into())
        .with_value(setting.value.as_deref().map(text))
        .with_read_only(setting.read_only)
        .with_is_sensitive(is_sensitive)
        .with_config_source(setting.source)
        .with_config_type(setting.kind)
        .with_synonyms(synonyms.collect())
        .with_documentation(
            request
                .include_documentation
                .then(|| setting.documentation.into()),
        )
}

//! IncrementalAlterConfigs, for topics and the cluster's defaults.

use std::collections::BTreeMap;

use highwater_metadata::check_topic_name;
use highwater_metadata::control::{AlterConfigs, ConfigEdit, ConfigResource};
use highwater_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use highwater_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use highwater_protocol::messages::{
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
};
use highwater_protocol::{ErrorCode, Refusal};

use super::describe_configs::{BROKER, TOPIC, unsupported_resource};
use super::forward;
use crate::api::Context;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub(super) async fn answer(
    context: Context,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let asked = &request.resources;
    let mut mentions = BTreeMap::new();
    for resource in asked {
        *mentions.entry(identity(resource)).or_insert(0) += 1;
    }
    let resources = asked
        .iter()
        .map(|resource| match mentions[&identity(resource)] {
            1 => Ok((target(&context, resource)?, edits(resource)?)),
            _ => Err(invalid("The request names this resource twice.")),
        })
        .collect();
    let call = |resources| AlterConfigs {
        resources,
        validate_only: request.validate_only,
    };
    let results = forward::decide(&context, resources, call, forward::deadline(0)).await;

    let answers = asked.iter().zip(results).map(|(resource, result)| {
        AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_error_code(result.as_ref().err().map_or(0, Refusal::code))
            .with_error_message(result.err().and_then(|refusal| refusal.message()))
    });
    IncrementalAlterConfigsResponse::default().with_responses(answers.collect())
}

fn identity(resource: &AlterConfigsResource) -> (i8, &str) {
    (resource.resource_type, &resource.resource_name)
}

fn target(context: &Context, resource: &AlterConfigsResource) -> Result<ConfigResource, Refusal> {
    let ((kind, name), me) = (identity(resource), context.node.id);
    match kind {
        TOPIC if name.is_empty() => Err(invalid("The topic's name is missing.")),
        TOPIC => check_topic_name(name).map(|()| ConfigResource::Topic(name.into())),
        BROKER if name.is_empty() => Ok(ConfigResource::Cluster),
        BROKER if name.parse() != Ok(me.0) => {
            Err(invalid(format!("This is broker {me}, not {name:?}.")))
        }
        BROKER => {
            let message = "One broker's settings come from its file. Change the cluster's default (--entity-default) or the topic.";
            Err(Refusal::new(ErrorCode::InvalidConfig, message))
        }
        other => Err(unsupported_resource(other)),
    }
}

fn edits(resource: &AlterConfigsResource) -> Result<Vec<(String, ConfigEdit)>, Refusal> {
    let configs = forward::without_repeats(&resource.configs, |config| &config.name).into_iter();
    let edits = configs.map(|(config, is_repeated)| match is_repeated {
        true => Err(invalid(format!(
            "The request names {:?} twice.",
            config.name
        ))),
        false => Ok((config.name.to_string(), edit(config)?)),
    });
    edits.collect()
}

fn edit(config: &AlterableConfig) -> Result<ConfigEdit, Refusal> {
    match (
        config.config_operation,
        config.value.as_deref().map(str::to_owned),
    ) {
        (DELETE, _) => Ok(ConfigEdit::Delete),
        (SET, Some(value)) => Ok(ConfigEdit::Set(value)),
        (APPEND, Some(value)) => Ok(ConfigEdit::Append(value)),
        (SUBTRACT, Some(value)) => Ok(ConfigEdit::Subtract(value)),
        (_, None) => Err(invalid(format!(
            "The setting {:?} has no value.",
            config.name
        ))),
        (other, _) => Err(invalid(format!("Operation {other} is unknown."))),
    }
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message)
}

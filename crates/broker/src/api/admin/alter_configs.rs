//! IncrementalAlterConfigs and the older AlterConfigs, for topics, groups, this broker,
//! its loggers and the cluster's defaults.

use std::collections::BTreeMap;

use highwater_metadata::check_topic_name;
use highwater_metadata::control::{AlterConfigs, ConfigEdit, ConfigResource};
use highwater_metadata::settings::{AlterSettings, SettingsEdit};
use highwater_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};
use highwater_protocol::{ErrorCode, Refusal};

use super::describe_configs::{
    BROKER, BROKER_LOGGER, GROUP, TOPIC, authorize, unsupported_resource,
};
use super::{forward, live_configs};
use crate::api::Context;
use crate::security::{Operation, ResourceType};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// A resource as either request names it.
struct Asked<'a> {
    /// Its type and its name.
    identity: (i8, &'a str),
    /// Each setting's name, operation and value.
    edits: Vec<(&'a str, i8, Option<&'a str>)>,
}

pub(in crate::api) async fn edit(
    context: Context,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let asked = request.resources.iter().map(|resource| Asked {
        identity: (resource.resource_type, &resource.resource_name),
        edits: (resource.configs.iter())
            .map(|config| {
                (
                    &*config.name,
                    config.config_operation,
                    config.value.as_deref(),
                )
            })
            .collect(),
    });
    let results = decide(&context, asked.collect(), false, request.validate_only).await;

    let answers = request
        .resources
        .iter()
        .zip(results)
        .map(|(resource, result)| {
            let (code, message) = forward::error_fields(result);
            incremental_alter_configs_response::AlterConfigsResourceResponse::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name.clone())
                .with_error_code(code)
                .with_error_message(message)
        });
    IncrementalAlterConfigsResponse::default().with_responses(answers.collect())
}

pub(in crate::api) async fn replace(
    context: Context,
    request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let asked = request.resources.iter().map(|resource| Asked {
        identity: (resource.resource_type, &resource.resource_name),
        edits: (resource.configs.iter())
            .map(|config| (&*config.name, SET, config.value.as_deref()))
            .collect(),
    });
    let results = decide(&context, asked.collect(), true, request.validate_only).await;

    let answers = request
        .resources
        .iter()
        .zip(results)
        .map(|(resource, result)| {
            let (code, message) = forward::error_fields(result);
            alter_configs_response::AlterConfigsResourceResponse::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name.clone())
                .with_error_code(code)
                .with_error_message(message)
        });
    AlterConfigsResponse::default().with_responses(answers.collect())
}

/// Who makes a resource's change.
enum Step {
    Controller(ConfigResource, Vec<(String, ConfigEdit)>),
    ControllerForGroup(SettingsEdit),
    Done,
}

async fn decide(
    context: &Context,
    asked: Vec<Asked<'_>>,
    replaces_all: bool,
    validate_only: bool,
) -> Vec<Result<(), Refusal>> {
    let mut mentions = BTreeMap::new();
    for resource in &asked {
        *mentions.entry(resource.identity).or_insert(0) += 1;
    }
    // Each call gets its own resources, and the place of each among the results.
    let (mut results, mut usual, mut groups) = (Vec::new(), Vec::new(), Vec::new());
    for (place, resource) in asked.iter().enumerate() {
        let step = match mentions[&resource.identity] {
            1 => prepare(context, resource, replaces_all, validate_only).await,
            _ => Err(invalid("The request names this resource twice.")),
        };
        results.push(step.map(|step| match step {
            Step::Controller(target, edits) => usual.push((place, Ok((target, edits)))),
            Step::ControllerForGroup(edit) => groups.push((place, Ok(edit))),
            Step::Done => {}
        }));
    }

    let deadline = forward::deadline(0);
    if !usual.is_empty() {
        let (places, items): (Vec<usize>, Vec<_>) = usual.into_iter().unzip();
        let call = |resources| AlterConfigs {
            resources,
            replaces_all,
            validate_only,
        };
        let decided = forward::decide(context, items, call, deadline).await;
        for (place, result) in places.into_iter().zip(decided) {
            results[place] = result.map_err(|it| without_hidden_topic(context, it));
        }
    }
    if !groups.is_empty() {
        let (places, items): (Vec<usize>, Vec<_>) = groups.into_iter().unzip();
        let call = |edits| AlterSettings {
            edits,
            replaces_all,
            validate_only,
        };
        let decided = forward::decide(context, items, call, deadline).await;
        for (place, result) in places.into_iter().zip(decided) {
            results[place] = result;
        }
    }
    results
}

/// A default is refused if it conflicts with the settings of any topic, which the message names.
fn without_hidden_topic(context: &Context, refusal: Refusal) -> Refusal {
    let (message, caller) = (refusal.to_string(), &context.permit.caller);
    let conflict = message.strip_prefix("For topic ");
    match conflict.and_then(|rest| rest.split_once(", ")) {
        Some((name, _)) if !caller.may(Operation::Describe, ResourceType::Topic, name) => {
            let message = "It conflicts with the settings of a topic that you may not describe.";
            Refusal::new(refusal.error_code(), message)
        }
        _ => refusal,
    }
}

async fn prepare(
    context: &Context,
    resource: &Asked<'_>,
    replaces_all: bool,
    validate_only: bool,
) -> Result<Step, Refusal> {
    let ((kind, name), me) = (resource.identity, context.parts.broker.id);
    authorize(context, kind, name)?;
    let target = match kind {
        TOPIC if name.is_empty() => return Err(invalid("The topic's name is missing.")),
        TOPIC => check_topic_name(name).map(|()| ConfigResource::Topic(name.into()))?,
        GROUP if name.is_empty() => return Err(invalid("The group's id is missing.")),
        GROUP => {
            let edits = edits(resource)?;
            live_configs::check_group(context, name, &edits, replaces_all)?;
            return Ok(Step::ControllerForGroup(SettingsEdit::Group(
                name.into(),
                edits,
            )));
        }
        BROKER if name.is_empty() => ConfigResource::Cluster,
        BROKER if context.parts.broker.is_for_controller => {
            live_configs::broker_named(context, name, &edits(resource)?, replaces_all)?
        }
        BROKER | BROKER_LOGGER if name.parse() != Ok(me.0) => {
            return Err(invalid(format!("This is broker {me}, not {name:?}.")));
        }
        BROKER => {
            live_configs::check_listeners(context, &edits(resource)?, replaces_all).await?;
            ConfigResource::Broker(me)
        }
        BROKER_LOGGER if replaces_all => {
            return Err(invalid("Only IncrementalAlterConfigs can change loggers."));
        }
        BROKER_LOGGER => {
            live_configs::change_loggers(context, &edits(resource)?, validate_only).await?;
            return Ok(Step::Done);
        }
        other => return Err(unsupported_resource(other)),
    };
    Ok(Step::Controller(target, edits(resource)?))
}

fn edits(resource: &Asked) -> Result<Vec<(String, ConfigEdit)>, Refusal> {
    let edits = forward::without_repeats(&resource.edits, |(name, ..)| *name).into_iter();
    let edits = edits.map(|(&(name, operation, value), is_repeated)| {
        let edit = match (operation, value.map(str::to_owned)) {
            _ if is_repeated => Err(format!("The request names {name:?} twice.")),
            (DELETE, _) => Ok(ConfigEdit::Delete),
            (SET, Some(value)) => Ok(ConfigEdit::Set(value)),
            (APPEND, Some(value)) => Ok(ConfigEdit::Append(value)),
            (SUBTRACT, Some(value)) => Ok(ConfigEdit::Subtract(value)),
            (_, None) => Err(format!("The setting {name:?} has no value.")),
            (other, _) => Err(format!("Operation {other} is unknown.")),
        };
        Ok((name.to_owned(), edit.map_err(invalid)?))
    });
    edits.collect()
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message)
}

//! DescribeClientQuotas and AlterClientQuotas.

use std::collections::BTreeMap;

use highwater_metadata::quotas::{AlterQuotas, QuotaEdit};
use highwater_protocol::messages::alter_client_quotas_request::{EntryData, OpData};
use highwater_protocol::messages::describe_client_quotas_request::ComponentData;
use highwater_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, alter_client_quotas_response as altered,
    describe_client_quotas_response as described,
};
use highwater_protocol::{ErrorCode, Frame, Refusal, WireError, text};
use highwater_security::quota::{Entity, EntityType, Name, Quota, Rates};

use super::forward;
use crate::api::{Context, denied};

const MATCH_EXACT: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

const ENTRIES_MAX: usize = 10_000;

/// For each type that an entity must have: the name, unless any will do.
type Filter = BTreeMap<EntityType, Option<Name>>;

pub(in crate::api) fn describe(
    context: &Context,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let filter = match read_filter(&request.components) {
        Ok(filter) => filter,
        Err(refusal) => return refuse_description(&refusal),
    };
    let matches = |entity: &Entity| {
        let has = |(&kind, wanted): (&EntityType, &Option<Name>)| {
            let name = entity.part(kind);
            name.is_some() && (wanted.is_none() || wanted.as_ref() == name)
        };
        filter.iter().all(has) && (!request.strict || entity.parts().count() == filter.len())
    };
    let entries = (context.view.image.quotas().iter())
        .filter(|(entity, _)| matches(entity))
        .map(|(entity, rates)| entry(entity, rates));
    DescribeClientQuotasResponse::default().with_entries(Some(entries.collect()))
}

fn read_filter(components: &[ComponentData]) -> Result<Filter, Refusal> {
    let mut filter = Filter::new();
    for component in components {
        let written = component.entity_type.as_str();
        let kind = EntityType::named(written).ok_or_else(|| {
            let message = format!("The entity type {written:?} is not user, client-id or ip.");
            match written {
                "" => invalid(message),
                _ => Refusal::new(ErrorCode::UnsupportedVersion, message),
            }
        })?;
        let wanted = match (component.match_type, component._match.as_deref()) {
            // A name that could not be stored simply matches nothing.
            (MATCH_EXACT, Some(name)) => Some(
                kind.read_name(Some(name))
                    .unwrap_or_else(|_| Name::Is("".into())),
            ),
            (MATCH_DEFAULT, None) => Some(Name::Default),
            (MATCH_ANY, None) => None,
            (MATCH_EXACT, None) => return Err(invalid("An exact match needs a name.")),
            (MATCH_DEFAULT | MATCH_ANY, Some(_)) => {
                return Err(invalid("Only an exact match takes a name."));
            }
            (other, _) => return Err(invalid(format!("Match type {other} is unknown."))),
        };
        if filter.insert(kind, wanted).is_some() {
            return Err(invalid(format!("The filter has more than one {written}.")));
        }
    }
    if filter.contains_key(&EntityType::Ip) && filter.len() > 1 {
        let message = "An ip cannot be combined with a user or a client-id.";
        return Err(invalid(message));
    }
    Ok(filter)
}

fn entry(entity: &Entity, rates: &Rates) -> described::EntryData {
    let parts = entity.parts().map(|(kind, name)| {
        described::EntityData::default()
            .with_entity_type(kind.name().into())
            .with_entity_name(name.as_str().map(text))
    });
    let values = rates.iter().map(|(quota, rate)| {
        described::ValueData::default()
            .with_key(quota.name().into())
            .with_value(rate.value())
    });
    described::EntryData::default()
        .with_entity(parts.collect())
        .with_values(values.collect())
}

fn refuse_description(refusal: &Refusal) -> DescribeClientQuotasResponse {
    DescribeClientQuotasResponse::default()
        .with_error_code(refusal.code())
        .with_error_message(refusal.message())
        .with_entries(None)
}

pub(in crate::api) fn deny_describe(
    context: &Context,
    _: DescribeClientQuotasRequest,
) -> Result<Frame, WireError> {
    let response = refuse_description(&denied(ErrorCode::ClusterAuthorizationFailed));
    context.encode(&response)
}

/// Each entry gets a message, which may be far longer than the entry.
pub(in crate::api) fn bounds(request: &AlterClientQuotasRequest) -> Result<(), WireError> {
    match request.entries.len() {
        ..=ENTRIES_MAX => Ok(()),
        count => Err(WireError::new(format!(
            "it has {count} quota entities, and the limit is {ENTRIES_MAX}"
        ))),
    }
}

pub(in crate::api) async fn alter(
    context: Context,
    request: AlterClientQuotasRequest,
) -> AlterClientQuotasResponse {
    let entities = Vec::from_iter(request.entries.iter().map(|entry| {
        let parts = entry.entity.iter();
        Entity::read(parts.map(|it| (it.entity_type.as_str(), it.entity_name.as_deref())))
    }));
    let mut mentions = BTreeMap::new();
    for entity in entities.iter().flatten() {
        *mentions.entry(entity).or_insert(0) += 1;
    }
    let edits = entities
        .iter()
        .zip(&request.entries)
        .map(|(entity, entry)| {
            let edit = match entity {
                Ok(entity) if mentions[entity] == 1 => read_edit(entity, &entry.ops),
                Ok(_) => Err("The request names this entity twice.".to_owned()),
                Err(fault) => Err(fault.clone()),
            };
            edit.map_err(invalid)
        });
    let call = |edits| AlterQuotas {
        edits,
        validate_only: request.validate_only,
    };
    let results = forward::decide(&context, edits.collect(), call, forward::deadline(0)).await;

    let answers = request.entries.iter().zip(results);
    AlterClientQuotasResponse::default().with_entries(answers.map(answer).collect())
}

fn read_edit(entity: &Entity, operations: &[OpData]) -> Result<QuotaEdit, String> {
    let mut changes = BTreeMap::new();
    for operation in operations {
        let quota = match Quota::named(&operation.key) {
            // As in Kafka, to remove what is not there is no fault.
            Err(_) if operation.remove => continue,
            quota => quota?,
        };
        let rate = (!operation.remove).then(|| quota.check(entity, operation.value));
        if changes.insert(quota, rate.transpose()?).is_some() {
            return Err(format!("The request names {} twice.", quota.name()));
        }
    }
    Ok(QuotaEdit {
        entity: entity.clone(),
        changes: changes.into_iter().collect(),
    })
}

fn answer((entry, result): (&EntryData, Result<(), Refusal>)) -> altered::EntryData {
    let parts = entry.entity.iter().map(|part| {
        altered::EntityData::default()
            .with_entity_type(part.entity_type.clone())
            .with_entity_name(part.entity_name.clone())
    });
    let (code, message) = forward::error_fields(result);
    altered::EntryData::default()
        .with_entity(parts.collect())
        .with_error_code(code)
        .with_error_message(message)
}

pub(in crate::api) fn deny_alter(
    context: &Context,
    request: AlterClientQuotasRequest,
) -> Result<Frame, WireError> {
    let refusal = denied(ErrorCode::ClusterAuthorizationFailed);
    let answers = (request.entries.iter()).map(|entry| answer((entry, Err(refusal.clone()))));
    let response = AlterClientQuotasResponse::default().with_entries(answers.collect());
    context.encode(&response)
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message)
}

//! DescribeAcls, CreateAcls and DeleteAcls.
//!
//! Filters are matched here, on a compute thread. The controller is sent the ACLs themselves, since
//! its one thread also carries Raft and the heartbeats.

use std::collections::{BTreeMap, BTreeSet};

use highwater_metadata::control::AlterAcls;
use highwater_protocol::messages::create_acls_request::AclCreation;
use highwater_protocol::messages::create_acls_response::AclCreationResult;
use highwater_protocol::messages::delete_acls_request::DeleteAclsFilter;
use highwater_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use highwater_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use highwater_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};
use highwater_protocol::{ErrorCode, Frame, Refusal, WireError, text};
use highwater_security::acl::{
    Acl, AclChange, AclFilter, Acls, Operation, PatternFilter, PatternType, Permission,
    ResourceType,
};
use tokio::time::Instant;

use super::forward;
use crate::api::{Context, denied};

/// As in Kafka: the ACLs that one request may add or remove.
const CHANGES_MAX: usize = 10_000;

/// The codes that only a filter may hold.
const ANY: i8 = 1;
const MATCH: i8 = 2;

pub(in crate::api) fn create_bounds(request: &CreateAclsRequest) -> Result<(), WireError> {
    check_count("ACLs", request.creations.len())
}

pub(in crate::api) fn delete_bounds(request: &DeleteAclsRequest) -> Result<(), WireError> {
    check_count("filters", request.filters.len())
}

/// Each item that is refused gets a message, which is longer than the item need be.
fn check_count(what: &str, count: usize) -> Result<(), WireError> {
    match count {
        ..=CHANGES_MAX => Ok(()),
        _ => Err(WireError::new(format!(
            "it has {count} {what}, and the limit is {CHANGES_MAX}"
        ))),
    }
}

pub(in crate::api) fn describe(
    context: &Context,
    request: DescribeAclsRequest,
) -> DescribeAclsResponse {
    let asked = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let filter = match check_enabled(context).and_then(|()| read_filter(&asked)) {
        Ok(filter) => filter,
        Err(refusal) => return refuse_description(refusal),
    };

    let acls = current_acls(context);
    let mut by_pattern = BTreeMap::<_, Vec<_>>::new();
    for acl in filter.select(&acls) {
        let entry = AclDescription::default()
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation.code())
            .with_permission_type(acl.permission.code());
        let pattern = (acl.resource_type, &*acl.name, acl.pattern_type);
        by_pattern.entry(pattern).or_default().push(entry);
    }
    let resources = by_pattern.into_iter().map(|(pattern, entries)| {
        let (kind, name, pattern_type) = pattern;
        DescribeAclsResource::default()
            .with_resource_type(kind.code())
            .with_resource_name(text(name))
            .with_pattern_type(pattern_type.code())
            .with_acls(entries)
    });
    DescribeAclsResponse::default().with_resources(resources.collect())
}

pub(in crate::api) async fn create(
    context: Context,
    request: CreateAclsRequest,
) -> CreateAclsResponse {
    let enabled = check_enabled(&context);
    let changes = request.creations.iter().map(|creation| {
        enabled.clone()?;
        read_acl(creation).map(AclChange::Add)
    });
    let changes = changes.collect();
    answer_creations(alter(&context, changes, forward::deadline(0)).await)
}

pub(in crate::api) async fn delete(
    context: Context,
    request: DeleteAclsRequest,
) -> DeleteAclsResponse {
    let deadline = forward::deadline(0);
    let matched = match match_filters(&context, &request.filters, deadline).await {
        Ok(matched) => matched,
        Err(refusal) => return refuse_deletion(&request, &refusal),
    };
    let doomed = BTreeSet::from_iter(matched.iter().flatten().flatten());
    let changes = doomed.iter().map(|&acl| Ok(AclChange::Remove(acl.clone())));
    let changes = changes.collect();
    let results = alter(&context, changes, deadline).await;

    // The controller removes all of them or none.
    if let Some(refusal) = results.into_iter().find_map(Result::err) {
        return refuse_deletion(&request, &refusal);
    }
    let results = matched.iter().map(|matched| match matched {
        Ok(acls) => DeleteAclsFilterResult::default()
            .with_error_message(None)
            .with_matching_acls(acls.iter().map(describe_deleted).collect()),
        Err(refusal) => refuse_filter(refusal),
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

/// What each filter matches in metadata that shows every change from before the request.
async fn match_filters(
    context: &Context,
    filters: &[DeleteAclsFilter],
    deadline: Instant,
) -> Result<Vec<Result<Vec<Acl>, Refusal>>, Refusal> {
    check_enabled(context)?;
    let image = context.parts.controller.confirmed_image(deadline).await?;

    let (mut matched, mut count) = (Vec::new(), 0);
    for filter in filters {
        let found = read_filter(filter).map(|filter| {
            let found = filter.select(image.acls()).take(CHANGES_MAX + 1);
            Vec::from_iter(found.cloned())
        });
        count += found.as_ref().map_or(0, Vec::len);
        if count > CHANGES_MAX {
            return Err(invalid(format!(
                "Nothing was removed: the filters match more than {CHANGES_MAX} ACLs."
            )));
        }
        matched.push(found);
    }
    Ok(matched)
}

async fn alter(
    context: &Context,
    changes: Vec<Result<AclChange, Refusal>>,
    deadline: Instant,
) -> Vec<Result<(), Refusal>> {
    if changes.iter().all(Result::is_err) {
        return changes.into_iter().map(|it| it.map(drop)).collect();
    }
    forward::decide(context, changes, AlterAcls, deadline).await
}

fn current_acls(context: &Context) -> Acls {
    context.parts.metadata.received.borrow().acls().clone()
}

fn check_enabled(context: &Context) -> Result<(), Refusal> {
    let message = "This broker has no authorizer. Set authorizer.class.name on every node.";
    let viewer = context.permit.caller.viewer();
    (viewer.map(drop)).ok_or_else(|| Refusal::new(ErrorCode::SecurityDisabled, message))
}

fn read_acl(creation: &AclCreation) -> Result<Acl, Refusal> {
    let acl = Acl {
        principal: creation.principal.as_str().into(),
        resource_type: term(
            "resource type",
            creation.resource_type,
            ResourceType::of_code,
        )?,
        pattern_type: term(
            "pattern type",
            creation.resource_pattern_type,
            PatternType::of_code,
        )?,
        name: creation.resource_name.as_str().into(),
        operation: term("operation", creation.operation, Operation::of_code)?,
        permission: term(
            "permission type",
            creation.permission_type,
            Permission::of_code,
        )?,
        host: creation.host.as_str().into(),
    };
    acl.check().map_err(invalid)?;
    Ok(acl)
}

fn read_filter(filter: &DeleteAclsFilter) -> Result<AclFilter<'_>, Refusal> {
    let kind = filter.resource_type_filter;
    Ok(AclFilter {
        resource_type: term_or_any("resource type", kind, ResourceType::of_code)?,
        pattern: match filter.pattern_type_filter {
            ANY => PatternFilter::Any,
            MATCH => PatternFilter::Match,
            code => PatternFilter::Only(term("pattern type", code, PatternType::of_code)?),
        },
        name: filter.resource_name_filter.as_deref(),
        principal: filter.principal_filter.as_deref(),
        host: filter.host_filter.as_deref(),
        operation: term_or_any("operation", filter.operation, Operation::of_code)?,
        permission: term_or_any(
            "permission type",
            filter.permission_type,
            Permission::of_code,
        )?,
    })
}

fn term<T>(what: &str, code: i8, read: fn(i8) -> Option<T>) -> Result<T, Refusal> {
    read(code).ok_or_else(|| invalid(format!("No ACL can have the {what} {code}.")))
}

fn term_or_any<T>(what: &str, code: i8, read: fn(i8) -> Option<T>) -> Result<Option<T>, Refusal> {
    (code != ANY).then(|| term(what, code, read)).transpose()
}

fn invalid(message: String) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message)
}

fn describe_deleted(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.resource_type.code())
        .with_resource_name(text(&acl.name))
        .with_pattern_type(acl.pattern_type.code())
        .with_principal(text(&acl.principal))
        .with_host(text(&acl.host))
        .with_operation(acl.operation.code())
        .with_permission_type(acl.permission.code())
}

fn answer_creations(results: Vec<Result<(), Refusal>>) -> CreateAclsResponse {
    let results = results.into_iter().map(|result| match result {
        Ok(()) => AclCreationResult::default(),
        Err(refusal) => AclCreationResult::default()
            .with_error_code(refusal.code())
            .with_error_message(refusal.message()),
    });
    CreateAclsResponse::default().with_results(results.collect())
}

fn refuse_description(refusal: Refusal) -> DescribeAclsResponse {
    DescribeAclsResponse::default()
        .with_error_code(refusal.code())
        .with_error_message(refusal.message())
}

fn refuse_filter(refusal: &Refusal) -> DeleteAclsFilterResult {
    DeleteAclsFilterResult::default()
        .with_error_code(refusal.code())
        .with_error_message(refusal.message())
}

fn refuse_deletion(request: &DeleteAclsRequest, refusal: &Refusal) -> DeleteAclsResponse {
    let results = vec![refuse_filter(refusal); request.filters.len()];
    DeleteAclsResponse::default().with_filter_results(results)
}

pub(in crate::api) fn deny_describe(
    context: &Context,
    _: DescribeAclsRequest,
) -> Result<Frame, WireError> {
    let refusal = denied(ErrorCode::ClusterAuthorizationFailed);
    context.encode(&refuse_description(refusal))
}

pub(in crate::api) fn deny_create(
    context: &Context,
    request: CreateAclsRequest,
) -> Result<Frame, WireError> {
    let refusal = denied(ErrorCode::ClusterAuthorizationFailed);
    let results = vec![Err(refusal); request.creations.len()];
    context.encode(&answer_creations(results))
}

pub(in crate::api) fn deny_delete(
    context: &Context,
    request: DeleteAclsRequest,
) -> Result<Frame, WireError> {
    let refusal = denied(ErrorCode::ClusterAuthorizationFailed);
    context.encode(&refuse_deletion(&request, &refusal))
}

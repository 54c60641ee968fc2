//! Routes the requests that a group's coordinator answers.

mod bounds;
mod requests;

use highwater_protocol::messages::ApiKey;
use highwater_protocol::{Request, WireError, apis};
use highwater_rpc::Reply;

use super::{Context, later, now};

pub(super) const APIS: &[ApiKey] = &[
    ApiKey::JoinGroup,
    ApiKey::SyncGroup,
    ApiKey::Heartbeat,
    ApiKey::LeaveGroup,
    ApiKey::OffsetCommit,
    ApiKey::OffsetFetch,
    ApiKey::DescribeGroups,
    ApiKey::ListGroups,
    ApiKey::DeleteGroups,
    ApiKey::OffsetDelete,
    ApiKey::ConsumerGroupHeartbeat,
    ApiKey::ConsumerGroupDescribe,
];

pub(super) fn handle(api: ApiKey, context: Context, request: Request) -> Result<Reply, WireError> {
    match api {
        ApiKey::JoinGroup => later(context, request, requests::join),
        ApiKey::SyncGroup => later(context, request, requests::sync),
        ApiKey::Heartbeat => now(context, request, requests::heartbeat),
        ApiKey::LeaveGroup => later(context, request, requests::leave),
        ApiKey::OffsetCommit => later(context, request, requests::commit),
        ApiKey::OffsetFetch => later(context, request, requests::fetch_offsets),
        ApiKey::DescribeGroups => now(context, request, requests::describe),
        ApiKey::ListGroups => now(context, request, requests::list),
        ApiKey::DeleteGroups => later(context, request, requests::delete),
        ApiKey::OffsetDelete => later(context, request, requests::delete_offsets),
        ApiKey::ConsumerGroupHeartbeat => later(context, request, requests::consumer_heartbeat),
        ApiKey::ConsumerGroupDescribe => now(context, request, requests::describe_consumers),
        _ => Err(apis::not_served(&context.header)),
    }
}

//! Routes the requests that a group's coordinator answers.

mod bounds;
mod requests;
mod shard_client;

use highwater_protocol::messages::ApiKey;
use highwater_protocol::{Request, WireError, apis};
use highwater_rpc::Reply;

use super::Context;
use shard_client::serve;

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
        ApiKey::JoinGroup => serve(context, request, requests::join),
        ApiKey::SyncGroup => serve(context, request, requests::sync),
        ApiKey::Heartbeat => serve(context, request, requests::heartbeat),
        ApiKey::LeaveGroup => serve(context, request, requests::leave),
        ApiKey::OffsetCommit => serve(context, request, requests::commit),
        ApiKey::OffsetFetch => serve(context, request, requests::fetch_offsets),
        ApiKey::DescribeGroups => serve(context, request, requests::describe),
        ApiKey::ListGroups => serve(context, request, requests::list),
        ApiKey::DeleteGroups => serve(context, request, requests::delete),
        ApiKey::OffsetDelete => serve(context, request, requests::delete_offsets),
        ApiKey::ConsumerGroupHeartbeat => serve(context, request, requests::consumer_heartbeat),
        ApiKey::ConsumerGroupDescribe => serve(context, request, requests::describe_consumers),
        _ => Err(apis::not_served(&context.header)),
    }
}

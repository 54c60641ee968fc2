//! The requests of consumer groups.

use std::sync::Arc;

use highwater_groups::{
    Event, Response, offset_fetch_groups, offset_fetch_response, precheck, refuse,
};
use highwater_metadata::deletions::Deletion;
use highwater_protocol::ErrorCode;
use highwater_protocol::messages::delete_groups_response::DeletableGroupResult;
use highwater_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use highwater_protocol::messages::offset_fetch_response::OffsetFetchResponseGroup;
use highwater_protocol::messages::*;
use tokio::sync::oneshot;

use super::shard_client::ShardClient;
use super::{topic_access, topic_ids};
use crate::coordinator::{CoordinatorShard, Groups};
use crate::peer::Doubt;
use crate::security::ResourceType;

type Outcome = Result<(), ErrorCode>;

pub(in crate::api) async fn join(
    client: Arc<ShardClient>,
    request: Arc<JoinGroupRequest>,
) -> JoinGroupResponse {
    let settings = &client.context.parts.coordinator.group_settings;
    let admitted = client.admit(&request.group_id);
    if let Err(error) = admitted.and_then(|()| precheck::join(&request, settings)) {
        return refuse::join(&request, client.version(), error);
    }
    let ((waiter, answer), shared) = (oneshot::channel(), request.clone());
    let joined =
        client.with_the_group(Event::Join(&request), answer, |groups, context, journal| {
            groups.join(context, Arc::unwrap_or_clone(shared), waiter, journal)
        });
    match joined.await {
        Ok(Response::Join(response)) => response,
        other => refuse::join(
            &request,
            client.version(),
            other.err().unwrap_or(ErrorCode::UnknownServerError),
        ),
    }
}

pub(in crate::api) async fn sync(
    client: Arc<ShardClient>,
    request: Arc<SyncGroupRequest>,
) -> SyncGroupResponse {
    if let Err(error) = client.admit(&request.group_id) {
        return refuse::sync(error);
    }
    let ((waiter, answer), shared) = (oneshot::channel(), request.clone());
    let synced =
        client.with_the_group(Event::Sync(&request), answer, |groups, context, journal| {
            groups.sync(context, Arc::unwrap_or_clone(shared), waiter, journal)
        });
    match synced.await {
        Ok(Response::Sync(response)) => response,
        other => refuse::sync(other.err().unwrap_or(ErrorCode::UnknownServerError)),
    }
}

pub(in crate::api) async fn heartbeat(
    client: Arc<ShardClient>,
    request: Arc<HeartbeatRequest>,
) -> HeartbeatResponse {
    if let Err(error) = client.admit(&request.group_id) {
        return refuse::heartbeat(error);
    }
    let shared = request.clone();
    let heard = client.step(Event::Heartbeat(&request), |groups, context, _| {
        groups.heartbeat(context, Arc::unwrap_or_clone(shared))
    });
    let heard = heard.await;
    heard.map_or_else(refuse::heartbeat, |(_, response)| response)
}

pub(in crate::api) async fn leave(
    client: Arc<ShardClient>,
    request: Arc<LeaveGroupRequest>,
) -> LeaveGroupResponse {
    if let Err(error) = client.admit(&request.group_id) {
        return refuse::leave(error);
    }
    let (event, shared) = (Event::WholeGroup(&request.group_id), request.clone());
    let left = client.durably(event, |groups, context, journal| {
        groups.leave(context, Arc::unwrap_or_clone(shared), journal)
    });
    left.await.unwrap_or_else(refuse::leave)
}

pub(in crate::api) async fn commit(
    client: Arc<ShardClient>,
    request: Arc<OffsetCommitRequest>,
) -> OffsetCommitResponse {
    if client.version() < topic_ids::FIRST_VERSION {
        return commit_by_name(client, request).await;
    }
    let by_name = |request| commit_by_name(client.clone(), request);
    topic_ids::commit(&client.context, request, by_name).await
}

async fn commit_by_name(
    client: Arc<ShardClient>,
    mut request: Arc<OffsetCommitRequest>,
) -> OffsetCommitResponse {
    let refused = topic_access::screen_commit(&client.context.permit, &mut request);
    let shared = request.clone();
    let committed = client.durably(Event::Commit(&request), |groups, context, journal| {
        groups.commit(context, Arc::unwrap_or_clone(shared), journal)
    });
    let mut response = committed
        .await
        .unwrap_or_else(|error| refuse::commit(&request, error));
    response.topics.extend(refused);
    response
}

pub(in crate::api) async fn fetch_offsets(
    client: Arc<ShardClient>,
    request: Arc<OffsetFetchRequest>,
) -> OffsetFetchResponse {
    let (mut answers, version) = (Vec::new(), client.version());
    let requires_stable = request.require_stable;
    let (image, has_ids) = (
        &client.context.view.image,
        version >= topic_ids::FIRST_VERSION,
    );
    let groups = offset_fetch_groups(Arc::unwrap_or_clone(request), version);
    let shards = match groups.as_slice() {
        [only] => vec![client.await_shard(&only.group_id).await],
        many => Vec::from_iter(many.iter().map(|group| client.shard(&group.group_id))),
    };
    let doubts = client.doubts_about(shards.iter().flatten().collect()).await;
    for (mut group, shard) in groups.into_iter().zip(shards) {
        let unknown = has_ids.then(|| topic_ids::name_fetches(image, &mut group));
        let group = Arc::new(group);
        let fetched = match shard {
            Ok(shard) => match doubts.get(&shard.id()) {
                None => fetch_offsets_of(&client, shard, &group, requires_stable).await,
                Some(Doubt::Superseded) => Err(ErrorCode::NotCoordinator),
                // After the other errors of a coordinator, librdkafka's consumer never asks again.
                Some(Doubt::Unconfirmed) => Err(ErrorCode::CoordinatorLoadInProgress),
            },
            Err(error) => Err(error),
        };
        let mut answer = fetched.unwrap_or_else(|it| refuse::fetch_offsets(&group, version, it));
        if let Some(unknown) = unknown {
            topic_ids::identify_fetches(image, &mut answer, unknown);
        }
        answers.push(answer);
    }
    offset_fetch_response(answers, version)
}

async fn fetch_offsets_of(
    client: &Arc<ShardClient>,
    shard: Arc<CoordinatorShard<Groups>>,
    group: &Arc<OffsetFetchRequestGroup>,
    requires_stable: bool,
) -> Result<OffsetFetchResponseGroup, ErrorCode> {
    let shared = group.clone();
    let fetch = match requires_stable {
        true => Groups::fetch_stable_offsets,
        false => Groups::fetch_offsets,
    };
    let fetched = client.step_in(
        &shard,
        Event::FetchOffsets(group),
        move |groups, context, _| fetch(groups, context, Arc::unwrap_or_clone(shared)),
    );
    let mut fetched = fetched.await?;
    topic_access::screen_offsets(&client.context.permit, group, &mut fetched);
    shard.committed().await.map(|()| fetched)
}

pub(in crate::api) async fn describe(
    client: Arc<ShardClient>,
    request: Arc<DescribeGroupsRequest>,
) -> DescribeGroupsResponse {
    let mut response = DescribeGroupsResponse::default();
    for id in &request.groups {
        let described = client.step_for(id, |groups, context, id, _| groups.describe(context, id));
        let described = described.await.map(|(_, described)| described);
        let mut described = described.unwrap_or_else(|error| refuse::describe(id, error));
        if request.include_authorized_operations && described.error_code == 0 {
            described.authorized_operations = client.operations_on(id);
        }
        response.groups.push(described);
    }
    response
}

/// A shard that is loading soon will have, so the client is asked to try again. One that cannot
/// load is left out, as is one that has no leader.
pub(in crate::api) async fn list(
    client: Arc<ShardClient>,
    request: Arc<ListGroupsRequest>,
) -> ListGroupsResponse {
    let mut response = ListGroupsResponse::default();
    for shard in client.context.parts.coordinator.groups.shards() {
        let request = request.clone();
        let listed = client.step_in(&shard, Event::WholeShard, move |groups, _, _| {
            groups.list(&request)
        });
        match listed.await {
            Ok(groups) => response.groups.extend(groups),
            Err(ErrorCode::NotCoordinator | ErrorCode::CoordinatorNotAvailable) => {}
            Err(error) => return ListGroupsResponse::default().with_error_code(error.code()),
        }
    }
    let permit = &client.context.permit;
    response
        .groups
        .retain(|group| permit.allows(ResourceType::Group, &group.group_id));
    response
}

pub(in crate::api) async fn delete(
    client: Arc<ShardClient>,
    request: Arc<DeleteGroupsRequest>,
) -> DeleteGroupsResponse {
    let mut ids = Arc::unwrap_or_clone(request).groups_names;
    ids.sort();
    ids.dedup();

    // Every step comes before any wait, so that the waits overlap.
    let mut begun = Vec::new();
    for id in &ids {
        begun.push(begin_deletion(&client, id).await);
    }
    let mut response = DeleteGroupsResponse::default();
    for (id, begun) in ids.into_iter().zip(begun) {
        let outcome = match begun {
            Ok((outcome, committed)) => committed.await.and(outcome),
            Err(error) => Err(error),
        };
        let result = DeletableGroupResult::default()
            .with_group_id(id)
            .with_error_code(outcome.err().map_or(0, |error| error.code()));
        response.results.push(result);
    }
    response
}

/// A deletion is noted within its step, since the client may not stay for the answer.
async fn begin_deletion(
    client: &Arc<ShardClient>,
    id: &GroupId,
) -> Result<(Outcome, impl Future<Output = Outcome> + use<>), ErrorCode> {
    let (shard, author, group) = (client.shard(id)?, client.clone(), id.clone());
    let event = Event::WholeGroup(id);
    let deleted = client.step_in(&shard, event, move |groups, context, journal| {
        let outcome = groups.delete_group(context, &group, journal);
        if outcome.is_ok() {
            author.context.note_deletions(&[Deletion::Group(&group)]);
        }
        outcome
    });
    Ok((deleted.await?, shard.committed()))
}

pub(in crate::api) async fn delete_offsets(
    client: Arc<ShardClient>,
    mut request: Arc<OffsetDeleteRequest>,
) -> OffsetDeleteResponse {
    if let Err(error) = client.admit(&request.group_id) {
        return refuse::delete_offsets(error);
    }
    let refused = topic_access::screen_deletion(&client.context.permit, &mut request);
    let (event, shared) = (Event::WholeGroup(&request.group_id), request.clone());
    let author = client.clone();
    let deleted = client.durably(event, move |groups, context, journal| {
        let mut gone = groups.committed_among(&shared);
        let response = groups.delete_offsets(context, &shared, journal);
        let left = groups.committed_among(&shared);
        gone.retain(|partition| !left.contains(partition));
        let id = &shared.group_id;
        let gone = (gone.iter()).map(|&(topic, index)| Deletion::Offset(id, topic, index));
        author.context.note_deletions(&Vec::from_iter(gone));
        response
    });
    let mut response = deleted.await.unwrap_or_else(refuse::delete_offsets);
    if response.error_code == 0 {
        response.topics.extend(refused);
    }
    response
}

pub(in crate::api) async fn consumer_heartbeat(
    client: Arc<ShardClient>,
    request: Arc<ConsumerGroupHeartbeatRequest>,
) -> ConsumerGroupHeartbeatResponse {
    if let Err(error) = topic_access::check_subscription(&client.context.permit, &request) {
        return refuse::consumer_heartbeat(refuse::plainly(error));
    }
    let settings = &client.context.parts.coordinator.group_settings;
    if let Err(refusal) = precheck::consumer_heartbeat_fields(&request, client.version(), settings)
    {
        return refuse::consumer_heartbeat(refusal);
    }
    let viewer = client.context.permit.caller.viewer();
    let (event, shared) = (Event::ConsumerHeartbeat(&request), request.clone());
    let heard = client.durably(event, move |groups, context, journal| {
        let requester = viewer.as_ref().map(|viewer| viewer.requester());
        groups.check_and_hear_from(requester, context, &shared, journal)
    });
    heard
        .await
        .unwrap_or_else(|error| refuse::consumer_heartbeat(refuse::plainly(error)))
}

pub(in crate::api) async fn describe_consumers(
    client: Arc<ShardClient>,
    request: Arc<ConsumerGroupDescribeRequest>,
) -> ConsumerGroupDescribeResponse {
    let mut response = ConsumerGroupDescribeResponse::default();
    for id in &request.group_ids {
        let described = async {
            client.admit(id)?;
            let described = client.step_for(id, |groups, context, id, _| {
                groups.describe_consumers(context, id)
            });
            let (_, mut described) = described.await?;
            topic_access::screen_description(&client.context.permit, &mut described)
                .map(|()| described)
        };
        let mut described = described
            .await
            .unwrap_or_else(|error| refuse::describe_consumers(id, refuse::plainly(error)));
        if request.include_authorized_operations && described.error_code == 0 {
            described.authorized_operations = client.operations_on(id);
        }
        response.groups.push(described);
    }
    response
}

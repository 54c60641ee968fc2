//! The requests of consumer groups. Each is routed to its group's shard, and its answer
//! is held back until what it reveals is committed.

use std::sync::Arc;

use highwater_groups::{
    Journal, Response, offset_fetch_groups, offset_fetch_response, precheck, refuse,
};
use highwater_protocol::ErrorCode;
use highwater_protocol::messages::delete_groups_response::DeletableGroupResult;
use highwater_protocol::messages::*;
use tokio::sync::oneshot;

use crate::api::{Context, GROUP_OPERATIONS};
use crate::coordinator::{Groups, Led};

impl Context {
    fn shard(&self, group_id: &str) -> Result<Arc<Led>, ErrorCode> {
        self.node.coordinator.shard_of(&self.view.image, group_id)
    }

    fn step<T>(
        &self,
        shard: &Led,
        step: impl FnOnce(&mut Groups, &highwater_groups::Context, &mut dyn Journal) -> T,
    ) -> Result<T, ErrorCode> {
        shard.step(&self.node, |groups, moment, journal| {
            let context = highwater_groups::Context {
                now: moment.now,
                wall_clock_ms: moment.wall_clock_ms,
                random: self.node.host.random(),
                version: self.version(),
                client_id: &self.client_id,
                client_host: &self.client_host,
                image: moment.image,
            };
            step(groups, &context, journal)
        })
    }

    /// Runs a step that answers at once, and waits until its answer may be given.
    async fn durably<T>(
        &self,
        group_id: &str,
        step: impl FnOnce(&mut Groups, &highwater_groups::Context, &mut dyn Journal) -> T,
    ) -> Result<T, ErrorCode> {
        let shard = self.shard(group_id)?;
        let answer = self.step(&shard, step)?;
        shard.committed().await.map(|()| answer)
    }

    /// Runs a step for each group, and only then waits, so that the waits overlap.
    async fn each_durably<T>(
        &self,
        group_ids: &[GroupId],
        step: impl Fn(
            &mut Groups,
            &highwater_groups::Context,
            &str,
            &mut dyn Journal,
        ) -> Result<T, ErrorCode>,
    ) -> Vec<Result<T, ErrorCode>> {
        let begin = |id: &GroupId| {
            let shard = self.shard(id)?;
            let answer = self.step(&shard, |groups, context, journal| {
                step(groups, context, id, journal)
            })?;
            Ok((answer, shard.committed()))
        };
        let mut answers = Vec::new();
        for begun in Vec::from_iter(group_ids.iter().map(begin)) {
            answers.push(match begun {
                Ok((answer, committed)) => committed.await.and(answer),
                Err(error) => Err(error),
            });
        }
        answers
    }

    /// Runs a step whose answer comes when the rest of the group is ready.
    async fn with_the_group(
        &self,
        group_id: &str,
        step: impl FnOnce(
            &mut Groups,
            &highwater_groups::Context,
            oneshot::Sender<Response>,
            &mut dyn Journal,
        ),
    ) -> Result<Response, ErrorCode> {
        let shard = self.shard(group_id)?;
        let (waiter, answer) = oneshot::channel();
        self.step(&shard, |groups, context, journal| {
            step(groups, context, waiter, journal)
        })?;
        let answer = answer.await.map_err(|_| ErrorCode::NotCoordinator)?;
        shard.committed().await.map(|()| answer)
    }
}

pub(super) async fn join(context: Context, request: JoinGroupRequest) -> JoinGroupResponse {
    if let Err(error) = precheck::join(&request, context.node.coordinator.settings()) {
        return refuse::join(&request, context.version(), error);
    }
    let joined = context.with_the_group(&request.group_id, |groups, context, waiter, journal| {
        groups.join(context, request.clone(), waiter, journal)
    });
    match joined.await {
        Ok(Response::Join(response)) => response,
        other => refuse::join(
            &request,
            context.version(),
            other.err().unwrap_or(ErrorCode::UnknownServerError),
        ),
    }
}

pub(super) async fn sync(context: Context, request: SyncGroupRequest) -> SyncGroupResponse {
    if let Err(error) = precheck::group_id(&request.group_id) {
        return refuse::sync(error);
    }
    let synced = context.with_the_group(&request.group_id, |groups, context, waiter, journal| {
        groups.sync(context, request.clone(), waiter, journal)
    });
    match synced.await {
        Ok(Response::Sync(response)) => response,
        other => refuse::sync(other.err().unwrap_or(ErrorCode::UnknownServerError)),
    }
}

pub(super) fn heartbeat(context: &Context, request: HeartbeatRequest) -> HeartbeatResponse {
    let shard =
        precheck::group_id(&request.group_id).and_then(|()| context.shard(&request.group_id));
    let answer = shard.and_then(|shard| {
        context.step(&shard, |groups, context, _| {
            groups.heartbeat(context, request)
        })
    });
    answer.unwrap_or_else(refuse::heartbeat)
}

pub(super) async fn leave(context: Context, request: LeaveGroupRequest) -> LeaveGroupResponse {
    if let Err(error) = precheck::group_id(&request.group_id) {
        return refuse::leave(error);
    }
    let left = context.durably(&request.group_id, |groups, context, journal| {
        groups.leave(context, request.clone(), journal)
    });
    left.await.unwrap_or_else(refuse::leave)
}

pub(super) async fn commit(context: Context, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let committed = context.durably(&request.group_id, |groups, context, journal| {
        groups.commit(context, request.clone(), journal)
    });
    committed
        .await
        .unwrap_or_else(|error| refuse::commit(&request, error))
}

pub(super) async fn fetch_offsets(
    context: Context,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    let mut answers = Vec::new();
    for group in offset_fetch_groups(request, context.version()) {
        let fetched = context.durably(&group.group_id, |groups, context, _| {
            groups.fetch_offsets(context, group.clone())
        });
        answers.push(
            fetched
                .await
                .unwrap_or_else(|error| refuse::fetch_offsets(&group, context.version(), error)),
        );
    }
    offset_fetch_response(answers, context.version())
}

pub(super) fn describe(
    context: &Context,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let describe = |id: &GroupId| {
        let described = context.shard(id).and_then(|shard| {
            context.step(&shard, |groups, context, _| groups.describe(context, id))
        });
        let mut described = described.unwrap_or_else(|error| refuse::describe(id, error));
        if request.include_authorized_operations && described.error_code == 0 {
            described.authorized_operations = GROUP_OPERATIONS;
        }
        described
    };
    DescribeGroupsResponse::default().with_groups(request.groups.iter().map(describe).collect())
}

pub(super) fn list(context: &Context, request: ListGroupsRequest) -> ListGroupsResponse {
    let mut response = ListGroupsResponse::default();
    for shard in context.node.coordinator.shards() {
        match context.step(&shard, |groups, _, _| groups.list(&request)) {
            Ok(groups) => response.groups.extend(groups),
            Err(ErrorCode::NotCoordinator) => {}
            Err(error) => return ListGroupsResponse::default().with_error_code(error.code()),
        }
    }
    response
}

pub(super) async fn delete(context: Context, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut ids = request.groups_names;
    ids.sort();
    ids.dedup();
    let outcomes = context.each_durably(&ids, Groups::delete_group).await;
    let results = ids.into_iter().zip(outcomes).map(|(id, outcome)| {
        DeletableGroupResult::default()
            .with_group_id(id)
            .with_error_code(outcome.err().map_or(0, |error| error.code()))
    });
    DeleteGroupsResponse::default().with_results(results.collect())
}

pub(super) async fn delete_offsets(
    context: Context,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    if let Err(error) = precheck::group_id(&request.group_id) {
        return refuse::delete_offsets(error);
    }
    let deleted = context.durably(&request.group_id, |groups, context, journal| {
        groups.delete_offsets(context, &request, journal)
    });
    deleted.await.unwrap_or_else(refuse::delete_offsets)
}

pub(super) async fn consumer_heartbeat(
    context: Context,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let settings = context.node.coordinator.settings();
    let checked = match precheck::consumer_heartbeat(&request, context.version(), settings) {
        Ok(checked) => checked,
        Err(refusal) => return refuse::consumer_heartbeat(refusal),
    };
    let heard = context.durably(&request.group_id, |groups, context, journal| {
        groups.consumer_heartbeat(context, checked, journal)
    });
    heard
        .await
        .unwrap_or_else(|error| refuse::consumer_heartbeat(refuse::plainly(error)))
}

pub(super) fn describe_consumers(
    context: &Context,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let describe = |id: &GroupId| {
        let shard = precheck::group_id(id).and_then(|()| context.shard(id));
        let described = shard.and_then(|shard| {
            context.step(&shard, |groups, context, _| {
                groups.describe_consumers(context, id)
            })
        });
        let mut described = described
            .unwrap_or_else(|error| refuse::describe_consumers(id, refuse::plainly(error)));
        if request.include_authorized_operations && described.error_code == 0 {
            described.authorized_operations = GROUP_OPERATIONS;
        }
        described
    };
    ConsumerGroupDescribeResponse::default()
        .with_groups(request.group_ids.iter().map(describe).collect())
}

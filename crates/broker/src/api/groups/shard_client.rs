//! Takes a request's steps in its group's shard, and holds each answer back until what it
//! reveals is committed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use highwater_groups::{Event, Journal, Response, precheck};
use highwater_protocol::messages::GroupId;
use highwater_protocol::{ErrorCode, KafkaRequest, PartitionId};
use highwater_rpc::Reply;
use tokio::sync::oneshot;

use crate::api::Context;
use crate::coordinator::{
    Appender, Content, CoordinatorShard, Groups, Moment, TransactionalJournal, VerifiedTransaction,
};
use crate::peer::Doubt;
use crate::security::ResourceType;

/// A larger request makes a long step.
const SMALL_REQUEST_BYTES_MAX: usize = 64 << 10;

/// One step on behalf of a request.
pub(super) trait Step<T>:
    FnOnce(&mut Groups, &highwater_groups::Context<'_>, &mut dyn Journal) -> T + Send + 'static
{
}

impl<T, F> Step<T> for F where
    F: FnOnce(&mut Groups, &highwater_groups::Context<'_>, &mut dyn Journal) -> T + Send + 'static
{
}

/// One request's way to the shards.
pub(in crate::api) struct ShardClient {
    pub context: Context,
    is_large: bool,
    /// The response may then be large too.
    took_long: AtomicBool,
}

/// Answers a request, and encodes the response on a compute thread if it may be large.
pub(in crate::api) fn serve<R, F>(
    context: Context,
    request: R,
    answer: fn(Arc<ShardClient>, Arc<R>) -> F,
) -> Reply
where
    R: KafkaRequest + Send + Sync + 'static,
    R::Response: Send,
    F: Future<Output = R::Response> + Send + 'static,
{
    let is_large = context.request_bytes > SMALL_REQUEST_BYTES_MAX;
    let client = Arc::new(ShardClient {
        context,
        is_large,
        took_long: AtomicBool::new(is_large),
    });
    let request = Arc::new(request);
    Reply::later(async move {
        let response = answer(client.clone(), request).await;
        let (context, encoder) = (&client.context, client.clone());
        let encode = move || encoder.context.encode(&response);
        if client.took_long.load(Ordering::Relaxed) {
            context
                .parts
                .broker
                .host
                .compute(&context.cpu_share, encode)
                .await
        } else {
            encode()
        }
    })
}

impl ShardClient {
    pub(super) fn version(&self) -> i16 {
        self.context.version()
    }

    /// Rights come before the faults that `precheck` finds, as in Kafka.
    pub(super) fn admit(&self, group_id: &str) -> Result<(), ErrorCode> {
        self.context.permit.group(group_id)?;
        precheck::group_id(group_id)
    }

    /// What the caller may do to a group, as Kafka's bit set.
    pub(super) fn operations_on(&self, group_id: &str) -> i32 {
        (self.context.permit.caller).operations_on(ResourceType::Group, group_id)
    }

    /// Those of these shards that may have been deposed unawares, and so lack a successor's changes.
    /// The others, if they still answer after this, have every change that was acknowledged before.
    pub(super) async fn doubts_about(
        &self,
        shards: Vec<&Arc<CoordinatorShard<Groups>>>,
    ) -> BTreeMap<PartitionId, Doubt> {
        let shards = BTreeMap::from_iter(shards.into_iter().map(|shard| (shard.id(), shard)));
        let led = shards.values().map(|it| (it.partition(), it.epoch()));
        let (parts, led) = (&self.context.parts, Vec::from_iter(led));
        let mut doubts = parts.leadership_check.doubts(led).await;
        if !doubts.is_empty() && parts.controller.is_metadata_current().await {
            doubts.clear();
        }
        doubts
    }

    pub(super) fn shard(&self, group_id: &str) -> Result<Arc<CoordinatorShard<Groups>>, ErrorCode> {
        let Context {
            parts,
            view,
            permit,
            ..
        } = &self.context;
        parts
            .coordinator
            .groups
            .shard_of(&view.image, permit.group(group_id)?)
    }

    /// The same for a request about one group, which may wait for this broker to take it over.
    pub(super) async fn await_shard(
        &self,
        group_id: &str,
    ) -> Result<Arc<CoordinatorShard<Groups>>, ErrorCode> {
        let context = &self.context;
        let (groups, group) = (
            &context.parts.coordinator.groups,
            context.permit.group(group_id)?,
        );
        groups.await_shard_of(&context.view.image, group).await
    }

    fn in_context<T, S: Step<T>>(
        self: &Arc<Self>,
        transaction: Option<VerifiedTransaction>,
        step: S,
    ) -> impl crate::coordinator::Step<Groups, T> + use<T, S> {
        let client = self.clone();
        move |groups: &mut Groups, moment: Moment<'_>, appender: &mut Appender<'_, Content>| {
            let context = highwater_groups::Context {
                now: moment.now,
                wall_clock_ms: moment.wall_clock_ms,
                random: client.context.parts.broker.host.random(),
                version: client.version(),
                client_id: &client.context.client_id,
                client_host: &client.context.permit.caller.host,
                image: moment.image,
            };
            match transaction {
                None => step(groups, &context, appender),
                Some(transaction) => {
                    let mut journal = TransactionalJournal {
                        appender,
                        transaction,
                    };
                    step(groups, &context, &mut journal)
                }
            }
        }
    }

    /// Takes one of the steps of a request that asks about many groups.
    pub(super) async fn step_in<T: Send + 'static>(
        self: &Arc<Self>,
        shard: &Arc<CoordinatorShard<Groups>>,
        event: Event<'_>,
        step: impl Step<T>,
    ) -> Result<T, ErrorCode> {
        let stepped = shard.step(event, self.in_context(None, step));
        let stepped = stepped.await?;
        self.took_long.fetch_or(stepped.was_long, Ordering::Relaxed);
        Ok(stepped.outcome)
    }

    /// The same, for a step that needs no more of the request than a group's id.
    pub(super) async fn step_for<T: Send + 'static>(
        self: &Arc<Self>,
        id: &GroupId,
        step: fn(&mut Groups, &highwater_groups::Context<'_>, &str, &mut dyn Journal) -> T,
    ) -> Result<(Arc<CoordinatorShard<Groups>>, T), ErrorCode> {
        let (shard, group_id) = (self.shard(id)?, id.clone());
        let outcome = self.step_in(
            &shard,
            Event::WholeGroup(id),
            move |groups, context, journal| step(groups, context, &group_id, journal),
        );
        let outcome = outcome.await?;
        Ok((shard, outcome))
    }

    /// Takes the one step that handles a whole request.
    pub(super) async fn step<T: Send + 'static>(
        self: &Arc<Self>,
        event: Event<'_>,
        step: impl Step<T>,
    ) -> Result<(Arc<CoordinatorShard<Groups>>, T), ErrorCode> {
        let shard = self
            .await_shard(event.group_id().unwrap_or_default())
            .await?;
        let outcome = if self.is_large {
            let stepped = shard.long_step(event, self.in_context(None, step));
            stepped.await?.outcome
        } else {
            self.step_in(&shard, event, step).await?
        };
        Ok((shard, outcome))
    }

    /// Takes a step whose records are part of a transaction, and waits until they are committed.
    pub(super) async fn in_transaction<T: Send + 'static>(
        self: &Arc<Self>,
        shard: &Arc<CoordinatorShard<Groups>>,
        event: Event<'_>,
        transaction: VerifiedTransaction,
        step: impl Step<T>,
    ) -> Result<T, ErrorCode> {
        let step = self.in_context(Some(transaction), step);
        let stepped = match self.is_large {
            true => shard.long_step(event, step).await?,
            false => shard.step(event, step).await?,
        };
        shard.committed().await.map(|()| stepped.outcome)
    }

    /// Takes a step that answers at once, and waits until its answer may be given.
    pub(super) async fn durably<T: Send + 'static>(
        self: &Arc<Self>,
        event: Event<'_>,
        step: impl Step<T>,
    ) -> Result<T, ErrorCode> {
        let (shard, answer) = self.step(event, step).await?;
        shard.committed().await.map(|()| answer)
    }

    /// Takes a step that sends its `answer` when the rest of the group is ready.
    pub(super) async fn with_the_group(
        self: &Arc<Self>,
        event: Event<'_>,
        answer: oneshot::Receiver<Response>,
        step: impl Step<()>,
    ) -> Result<Response, ErrorCode> {
        let (shard, ()) = self.step(event, step).await?;
        let answer = answer.await.map_err(|_| ErrorCode::NotCoordinator)?;
        if let Response::Join(joined) = &answer {
            // The leader is sent every subscription, whoever's step ended the wait.
            let bytes = joined.members.iter().map(|member| member.metadata.len());
            let is_large = bytes.sum::<usize>() > SMALL_REQUEST_BYTES_MAX;
            self.took_long.fetch_or(is_large, Ordering::Relaxed);
        }
        shard.committed().await.map(|()| answer)
    }
}

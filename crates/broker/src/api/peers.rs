//! Greets the other nodes of this cluster, and answers its brokers.

use std::sync::atomic::Ordering;

use highwater_metadata::condition::DescribeCondition;
use highwater_metadata::groups::InspectGroups;
use highwater_metadata::survey::Inspect;
use highwater_metadata::transactions::{FindOwners, InspectTransactions};
use highwater_protocol::{Call, Hello, Levels, WireError};
use highwater_rpc::Reply;

use super::pipeline::refuse_call;
use super::{Client, Context};
use crate::coordinator::Relay;
use crate::peer::{
    CleanedUntil, ListHoldings, ReadBatches, ReadLeaderEpochs, ReadStartState,
    ReadStartWithTransactions,
};
use crate::security::Operation;

type ReplyTo<C> = <C as Call>::Reply;

/// Anyone is told who we are, but one who would become a peer and lacks the right is told that.
pub(super) fn greet(context: Context, client: &Client, hello: Hello) -> Result<Reply, WireError> {
    let broker = &context.parts.broker;
    let me = broker.identity();
    let is_peer = is_between_brokers(&context, &client.listener)
        && hello.node == Some(me.node)
        && hello.founding.is_some()
        && hello.founding == me.founding;
    let is_refused = is_peer && !context.permit.allows_cluster();
    (client.is_peer).store(is_peer && !is_refused, Ordering::Relaxed);
    if is_refused {
        return Ok(Reply::now(refuse_call(&context, Operation::ClusterAction)));
    }
    let levels = Levels::of_this_release(context.view.image.feature_level());
    Ok(Reply::now(context.header.encode_greeting(me, levels)))
}

/// While a rolling restart moves the brokers to another listener, both are in use.
fn is_between_brokers(context: &Context, listener: &str) -> bool {
    if listener == context.parts.broker.settings.inter_broker_listener {
        return true;
    }
    let image = context.parts.metadata.received.borrow().clone();
    let mut running = image.brokers().filter(|broker| !broker.is_fenced());
    running.any(|broker| broker.registration.inter_broker_listener == listener)
}

pub(super) fn relay(context: Context, client: &Client, call: Relay) -> Result<Reply, WireError> {
    let (header, transactions) = (context.header, &context.parts.coordinator.transactions);
    let finished = transactions.relay(client.relay_session.clone(), call)?;
    Ok(Reply::Overlapped(Box::pin(async move {
        header.encode_reply::<Relay>(&finished.await).into()
    })))
}

pub(super) async fn read_batches(context: Context, call: ReadBatches) -> ReplyTo<ReadBatches> {
    let parts = context.into_parts();
    (call.answer(parts.broker.clone(), parts.partitions.clone())).await
}

pub(super) async fn list_holdings(context: Context, call: ListHoldings) -> ReplyTo<ListHoldings> {
    let parts = context.into_parts();
    (call.answer(parts.broker.clone(), parts.partitions.clone())).await
}

pub(super) fn read_start_state(context: &Context, call: ReadStartState) -> ReplyTo<ReadStartState> {
    call.answer(&context.parts.partitions)
}

pub(super) fn read_start_with_transactions(
    context: &Context,
    call: ReadStartWithTransactions,
) -> ReplyTo<ReadStartWithTransactions> {
    call.answer(&context.parts.partitions)
}

pub(super) fn read_leader_epochs(
    context: &Context,
    call: ReadLeaderEpochs,
) -> ReplyTo<ReadLeaderEpochs> {
    call.answer(&context.parts.broker, &context.parts.metadata)
}

pub(super) fn cleaned_until(context: &Context, call: CleanedUntil) -> ReplyTo<CleanedUntil> {
    call.answer(&context.parts.partitions)
}

pub(super) async fn inspect(context: Context, call: Inspect) -> ReplyTo<Inspect> {
    let status = context.into_parts().local_status.clone();
    status.report_replicas(call).await
}

pub(super) async fn describe_condition(
    context: Context,
    _: DescribeCondition,
) -> ReplyTo<DescribeCondition> {
    let status = context.into_parts().local_status.clone();
    status.condition().await
}

pub(super) async fn inspect_transactions(
    context: Context,
    call: InspectTransactions,
) -> ReplyTo<InspectTransactions> {
    let status = context.into_parts().local_status.clone();
    status.inspect_transactions(call).await
}

pub(super) async fn inspect_groups(
    context: Context,
    call: InspectGroups,
) -> ReplyTo<InspectGroups> {
    let status = context.into_parts().local_status.clone();
    status.inspect_groups(call).await
}

pub(super) async fn find_owners(context: Context, call: FindOwners) -> ReplyTo<FindOwners> {
    context.into_parts().transaction_watch.answer(call).await
}

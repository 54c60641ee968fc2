//! The calls of `highwater link`, and those between brokers that serve them.

use std::sync::Arc;

use highwater_host::Task;
use highwater_metadata::link::{
    ChangeLink, CheckSource, CreateLink, DescribeLinks, LinkStatus, PromoteTopics,
};
use highwater_protocol::{Call, WireError};

use super::Rows;
use crate::api::bounds::proportional;
use crate::api::pipeline::Access::*;
use crate::api::pipeline::Senders::*;
use crate::api::pipeline::{Message, Row, call, command, reply_later};
use crate::api::{Context, cost};
use crate::link::{FinishOffsets, InspectLinks, Links};
use crate::observe::StatusCollector;
use crate::security::Author;
use crate::security::Operation::*;

/// Enough for a trust store with every public authority, or for the names of 1,000 topics.
const CALL_BYTES_MAX: usize = 512 << 10;

fn long_command<C: Call>() -> Message<C> {
    call::<C>().decoded_by(|request| match request.size() {
        ..=CALL_BYTES_MAX => request.decode_call(),
        _ => Err(WireError::new("a call about a link may have 512 KiB")),
    })
}

/// The work is a task of its own, so that its many short steps wait for no compute thread.
fn in_task<F>(
    context: Context,
    work: impl FnOnce(Arc<Links>, Option<Author>) -> F,
) -> Task<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let parts = &context.parts;
    let working = work(parts.local_status.links.clone(), context.permit.author());
    parts.broker.host.spawn(working)
}

async fn describe(context: Context, call: DescribeLinks) -> Vec<LinkStatus> {
    let viewer = context.permit.caller.viewer();
    let parts = context.into_parts();
    let _turn = parts.status_turns.acquire().await;
    let collector = StatusCollector::on(&parts.local_status, parts.broker.host.clone());
    let mut links = collector.links(&parts.metadata.image()).await;
    links.retain(|link| call.name.as_ref().is_none_or(|name| *name == link.name));
    if let Some(viewer) = viewer {
        viewer.redact_links(&mut links);
    }
    links
}

pub(super) fn rows() -> Rows {
    vec![
        Box::new(Row {
            request: command::<DescribeLinks>(),
            senders: Clients(cost::of_survey),
            bounds: proportional,
            access: OfCall(Describe),
            handler: reply_later(describe),
        }),
        Box::new(Row {
            request: long_command::<CreateLink>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OfCall(Alter),
            handler: reply_later(|context, call: CreateLink| {
                in_task(context, |links, author| links.create(call, author))
            }),
        }),
        Box::new(Row {
            request: long_command::<ChangeLink>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OfCall(Alter),
            handler: reply_later(|context, call: ChangeLink| {
                in_task(context, |links, author| links.change(call, author))
            }),
        }),
        Box::new(Row {
            request: long_command::<PromoteTopics>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OfCall(Alter),
            handler: reply_later(|context, call: PromoteTopics| {
                in_task(context, |links, author| links.promote(call, author))
            }),
        }),
        Box::new(Row {
            request: long_command::<CheckSource>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OfCall(Alter),
            handler: reply_later(|context, call: CheckSource| {
                in_task(context, |links, _| links.check(call))
            }),
        }),
        Box::new(Row {
            request: call::<InspectLinks>(),
            senders: Peers,
            bounds: proportional,
            access: OfCall(ClusterAction),
            handler: reply_later(|context, call: InspectLinks| {
                in_task(context, |links, _| links.inspect(call))
            }),
        }),
        Box::new(Row {
            request: call::<FinishOffsets>(),
            senders: Peers,
            bounds: proportional,
            access: OfCall(ClusterAction),
            handler: reply_later(|context, call: FinishOffsets| {
                in_task(context, |links, _| links.finish_offsets(call))
            }),
        }),
    ]
}

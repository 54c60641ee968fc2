//! Tells `highwater groups` of one group's members and rebalances.

use highwater_groups::Event;
use highwater_metadata::groups::{DescribeGroup, GroupStatus};
use highwater_protocol::{ErrorCode, Refusal, WireError};

use crate::api::Context;

pub(in crate::api) fn bounds(call: &DescribeGroup) -> Result<(), WireError> {
    match i16::try_from(call.group.len()) {
        Ok(_) => Ok(()),
        Err(_) => Err(WireError::new("the group's id is longer than any can be")),
    }
}

pub(in crate::api) async fn describe(
    context: Context,
    call: DescribeGroup,
) -> Result<GroupStatus, Refusal> {
    let refuse = |error| Refusal::new(error, "The broker cannot describe the group.");
    let id = context.permit.group(&call.group).map_err(refuse)?;
    let shards = &context.parts.coordinator.groups;
    let shard = shards.shard_of(&context.view.image, id).map_err(refuse)?;
    let (id, viewer) = (call.group.clone(), context.permit.caller.viewer());
    let looked = shard.long_step(Event::WholeGroup(&call.group), move |groups, moment, _| {
        let mut status = groups.status(&id, moment.into())?;
        if let Some(viewer) = viewer {
            status.redact(&viewer);
        }
        Some(status)
    });
    let status = looked.await.map_err(refuse)?.outcome;
    status.ok_or_else(|| refuse(ErrorCode::GroupIdNotFound))
}

//! Checks that need no group, so that a broker can make them before it routes a request.
//!
//! A [`Shard`](crate::Shard) makes them too. Offset commits, offset fetches and descriptions
//! have none: they accept the empty group id, which old clients use.

use highwater_protocol::ErrorCode;
use highwater_protocol::messages::JoinGroupRequest;

use crate::GroupSettings;
use crate::context::duration;
use crate::record::STRING_BYTES_MAX;

/// For SyncGroup, Heartbeat and LeaveGroup.
pub fn group_id(group_id: &str) -> Result<(), ErrorCode> {
    if group_id.is_empty() || group_id.len() > STRING_BYTES_MAX {
        return Err(ErrorCode::InvalidGroupId);
    }
    Ok(())
}

pub fn join(request: &JoinGroupRequest, settings: &GroupSettings) -> Result<(), ErrorCode> {
    group_id(&request.group_id)?;

    let allowed = settings.session_timeout_min..=settings.session_timeout_max;
    if request.session_timeout_ms < 0 || !allowed.contains(&duration(request.session_timeout_ms)) {
        return Err(ErrorCode::InvalidSessionTimeout);
    }

    // Flexible versions can carry a string that neither a record nor an older member's
    // response could hold.
    let protocols = request.protocols.iter().map(|protocol| &protocol.name);
    let mut kept = protocols
        .chain([&request.protocol_type])
        .chain(&request.group_instance_id);
    if kept.any(|text| text.len() > STRING_BYTES_MAX) {
        return Err(ErrorCode::InvalidRequest);
    }
    Ok(())
}

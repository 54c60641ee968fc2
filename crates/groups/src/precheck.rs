//! Checks that need no group, so that a broker can make them before it routes a request.
//!
//! A [`Shard`](crate::Shard) makes them too. Offset commits, offset fetches, DescribeGroups and
//! DeleteGroups have none: they accept the empty group id, which old clients use.

use highwater_protocol::messages::{ConsumerGroupHeartbeatRequest, JoinGroupRequest};
use highwater_protocol::{ErrorCode, Refusal};

use crate::GroupSettings;
use crate::consumer::pattern::expression;
use crate::consumer::{JOINING, LEAVING, PAUSING, UNCHANGED_TIMEOUT, pattern};
use crate::context::duration;
use crate::record::STRING_BYTES_MAX;

const OWN_MEMBER_ID_SINCE: i16 = 1;

/// For SyncGroup, Heartbeat, LeaveGroup, OffsetDelete and ConsumerGroupDescribe.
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
        .chain([&request.protocol_type, &request.member_id])
        .chain(&request.group_instance_id);
    if kept.any(|text| text.len() > STRING_BYTES_MAX) {
        return Err(ErrorCode::InvalidRequest);
    }
    Ok(())
}

/// A heartbeat that has passed, so that a shard need not compile its regular expression again.
pub struct CheckedHeartbeat<'a>(pub(crate) &'a ConsumerGroupHeartbeatRequest);

pub fn consumer_heartbeat<'a>(
    request: &'a ConsumerGroupHeartbeatRequest,
    version: i16,
    settings: &GroupSettings,
) -> Result<CheckedHeartbeat<'a>, Refusal> {
    consumer_heartbeat_fields(request, version, settings)?;
    if let Some(regex) = expression(request) {
        pattern::compile(regex)?;
    }
    Ok(CheckedHeartbeat(request))
}

/// All of [`consumer_heartbeat`] but compiling the regular expression, which is long work.
pub fn consumer_heartbeat_fields(
    request: &ConsumerGroupHeartbeatRequest,
    version: i16,
    settings: &GroupSettings,
) -> Result<(), Refusal> {
    let invalid = |cause: String| Err(Refusal::new(ErrorCode::InvalidRequest, cause));
    let epoch = request.member_epoch;

    let needs_id = version >= OWN_MEMBER_ID_SINCE || epoch > JOINING || epoch == LEAVING;
    let names = [
        (
            "MemberId",
            Some(&request.member_id).filter(|id| needs_id || !id.is_empty()),
        ),
        ("GroupId", Some(&request.group_id.0)),
        ("InstanceId", request.instance_id.as_ref()),
        ("RackId", request.rack_id.as_ref()),
    ];
    for (field, name) in names {
        if name.is_some_and(|name| name.trim().is_empty() || name.len() > STRING_BYTES_MAX) {
            return invalid(format!(
                "{field} must not be blank, or longer than {STRING_BYTES_MAX} bytes."
            ));
        }
    }
    let mut topics = request.subscribed_topic_names.iter().flatten();
    if topics.any(|name| name.len() > STRING_BYTES_MAX) {
        return invalid(format!(
            "A topic's name is longer than {STRING_BYTES_MAX} bytes."
        ));
    }

    let regex = request.subscribed_topic_regex.as_ref();
    let fault = match epoch {
        JOINING if request.rebalance_timeout_ms == UNCHANGED_TIMEOUT => {
            Some("A member that joins must give its RebalanceTimeoutMs.")
        }
        JOINING
            if request
                .topic_partitions
                .as_ref()
                .is_none_or(|owned| !owned.is_empty()) =>
        {
            Some("A member that joins must give an empty list of TopicPartitions.")
        }
        JOINING if request.subscribed_topic_names.is_none() && regex.is_none() => {
            Some("A member that joins must give SubscribedTopicNames or SubscribedTopicRegex.")
        }
        PAUSING if request.instance_id.is_none() => {
            Some("Only a member with an InstanceId may leave for a while.")
        }
        ..PAUSING => Some("MemberEpoch must be -2 or more."),
        _ => None,
    };
    if let Some(fault) = fault {
        return invalid(fault.to_owned());
    }

    let offered = settings.assignors.iter().map(|assignor| assignor.name());
    if let Some(wanted) = &request.server_assignor
        && !offered.clone().any(|name| name == wanted.as_str())
    {
        let offered = Vec::from_iter(offered).join(", ");
        let cause =
            format!("The assignor is not among those in group.consumer.assignors: {offered}.");
        return Err(Refusal::new(ErrorCode::UnsupportedAssignor, cause));
    }
    Ok(())
}

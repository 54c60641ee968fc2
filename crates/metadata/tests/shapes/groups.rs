//! A sample of each call that describes groups or tells of a deletion.

use highwater_metadata::ImageVersion;
use highwater_metadata::deletions::RecordEvent;
use highwater_metadata::groups::*;
use highwater_protocol::Offset;

use crate::pins::Pins;

pub fn pin(pins: &mut Pins) {
    pins.variants(Cause::ALL);
    let name = MemberName {
        id: "m".into(),
        instance_id: Some("i".into()),
        client_id: "c".into(),
        host: "h".into(),
    };
    let rebalance = Rebalance {
        triggers: vec![Trigger {
            time_ms: 1,
            cause: Cause::SessionExpired,
            member: Some(name.clone()),
            timeout_ms: Some(2),
            reason: Some("r".into()),
        }],
        omitted: 3,
        outcome: Some(Settled {
            took_ms: 4,
            epoch: 5,
            member_count: 6,
        }),
    };
    let position = Position {
        partition: 7,
        committed: Offset(8),
        high_watermark: Some(Offset(9)),
    };
    let status = GroupStatus {
        id: "g".into(),
        state: "s".into(),
        protocol: "p".into(),
        assignor: "a".into(),
        epoch: 10,
        member_count: 11,
        members: vec![MemberStatus {
            name,
            assignment: vec![("t".into(), vec![12])],
        }],
        topics: vec![TopicPositions {
            topic: "t".into(),
            partitions: vec![position],
        }],
        rebalances: vec![rebalance],
        rebalance_count: 13,
        watched_ms: 14,
    };
    let call = DescribeGroup { group: "g".into() };
    pins.call("DescribeGroup", call, Ok(status.clone()));
    let listing = GroupListing {
        groups: vec![status],
        is_partial: true,
    };
    let group = Some("g".into());
    pins.call("InspectGroups", InspectGroups { group }, listing);

    let event = RecordEvent {
        after: 1,
        text: "e".into(),
        partitions: [("t".into(), [2].into())].into(),
    };
    pins.call("RecordEvent", event, Ok(ImageVersion(3)));
}

#[test]
fn the_causes_are_listed_by_their_numbers() {
    assert!((Cause::ALL.iter().zip(0..)).all(|(&cause, number)| cause as usize == number));
}
